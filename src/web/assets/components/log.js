// Log viewer. It shows one byte range of a step's log at a time, and by default follows the end.

import { getJson } from "../api.js";
import { h, renderError, updateChildren } from "../dom.js";

const AUTO_SCROLL_THRESHOLD_PX = 30;

/** @param {number} byteCount */
function formatBytes(byteCount) {
  if (byteCount < 1e3) return `${byteCount} B`;
  if (byteCount < 1e6) return `${(byteCount / 1e3).toFixed(1)} kB`;
  return `${(byteCount / 1e6).toFixed(2)} MB`;
}

/** @param {number} runId */
export function createLogViewer(runId) {
  let logWindow = { offset: 0, end: 0, size: 0, text: "" };
  let stepPath = "";
  let isFollowing = true;
  let isRunning = false;
  let latestRequestId = 0;

  const title = h("h2", {}, "Log");
  const output = h("pre", { class: "log", tabindex: 0, "aria-label": "Log output" });
  const rangeLabel = h("span", "muted");
  const startSelect = h("select", { "aria-label": "Step start", hidden: true, onchange: () => loadWindow(null) });
  /** @type {HTMLInputElement} */
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Log offset",
    onchange: () => loadWindow(Number(slider.value)),
  });
  const controls = h(
    "div",
    { class: "buttons padded", hidden: true },
    h("button", { onclick: () => loadWindow(0) }, "Start"),
    h("button", { onclick: () => loadWindow(Math.max(0, 2 * logWindow.offset - logWindow.end)) }, "Earlier"),
    slider,
    h("button", { onclick: () => loadWindow(logWindow.end) }, "Later"),
    h("button", { onclick: () => loadWindow(null) }, "End"),
    rangeLabel,
  );

  /** @param {number | null} offset The first byte to show, or null to follow the end. */
  async function loadWindow(offset) {
    const requestId = ++latestRequestId;
    const wasAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < AUTO_SCROLL_THRESHOLD_PX;
    isFollowing = offset === null;
    try {
      const parameters = { run: runId, step: stepPath, start: startSelect.value, offset };
      const response = await getJson("/api/runs/{run}/log", parameters);
      if (requestId !== latestRequestId) return;
      // Assigning identical text would clear the user's selection.
      if (response.text !== logWindow.text || !response.text) {
        const placeholder = isRunning ? "No output yet." : "No output.";
        output.textContent = response.size ? response.text : placeholder;
      }
      logWindow = response;
    } catch (error) {
      updateChildren(output, renderError(error));
      return;
    }
    const { offset: start, end, size } = logWindow;
    controls.hidden = start === 0 && end >= size;
    slider.max = String(size);
    slider.value = String(start);
    rangeLabel.textContent = `${formatBytes(start)} to ${formatBytes(end)} of ${formatBytes(size)}`;
    if (!isFollowing) output.scrollTop = 0;
    else if (wasAtEnd || !isRunning) output.scrollTop = output.scrollHeight;
  }

  /** @param {import("../api.js").Schemas["StepStatus"] | undefined} step */
  async function showStep(step) {
    const wasRunning = isRunning;
    const isDifferentLog = step?.step !== stepPath || step.starts !== startSelect.length;
    const startCount = step?.starts ?? 0;
    stepPath = step?.step ?? "";
    isRunning = step?.state === "running";
    if (isDifferentLog) {
      updateChildren(title, "Log", step && [" of ", h("span", "mono", stepPath)]);
      startSelect.replaceChildren();
      for (let start = 1; start <= startCount; start++) {
        startSelect.append(h("option", { value: start }, `Start ${start} of ${startCount}`));
      }
      startSelect.value = String(startCount);
      startSelect.hidden = startCount < 2;
      logWindow.text = "";
    }
    if (startCount === 0) {
      // Invalidates any request in flight.
      latestRequestId++;
      output.textContent = step ? "This step has not started a process." : "No step has started yet.";
      controls.hidden = true;
    } else if (isDifferentLog || (wasRunning && !isRunning && isFollowing)) {
      await loadWindow(null);
    }
  }

  async function pollOutput() {
    if (isRunning && isFollowing) await loadWindow(null);
  }

  const node = h("section", "card flush", h("div", "card-header", title, startSelect), output, controls);
  return { node, showStep, pollOutput };
}
