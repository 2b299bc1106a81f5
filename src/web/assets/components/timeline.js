// Timeline table: one row for each step, with a bar for each execution and each pending action.

import { h } from "../dom.js";
import { formatCost, formatDuration, formatTokens, renderArtifactLink, renderBadge } from "../format.js";

/** @typedef {import("../api.js").Schemas} Schemas */

/** The maximum width of an idle interval, as a fraction of the total busy time. */
const MAX_IDLE_FRACTION = 1 / 25;

/**
 * Returns a function that maps the start or end time of any span to a position from 0 to 1.
 * Idle intervals are compressed, so that an overnight wait does not fill the axis.
 * @param {Schemas["Span"][]} spans
 * @param {number} now
 */
function createTimeScale(spans, now) {
  const boundaries = spans.flatMap((span) => [
    { time: Date.parse(span.began), runningDelta: span.waits ? 0 : 1 },
    { time: span.ended ? Date.parse(span.ended) : now, runningDelta: span.waits ? 0 : -1 },
  ]);
  boundaries.sort((left, right) => left.time - right.time);

  const intervals = [];
  let runningCount = 0;
  let busyTime = 0;
  for (const [index, boundary] of boundaries.entries()) {
    const duration = boundary.time - (boundaries[index - 1] ?? boundary).time;
    const isIdle = runningCount === 0;
    intervals.push({ endTime: boundary.time, duration, isIdle });
    if (!isIdle) busyTime += duration;
    runningCount += boundary.runningDelta;
  }

  const maxIdleDuration = Math.max(1, busyTime * MAX_IDLE_FRACTION);
  /** @type {Map<number, number>} */
  const offsetsByTime = new Map();
  let totalLength = 0;
  for (const { endTime, duration, isIdle } of intervals) {
    totalLength += isIdle ? Math.min(duration, maxIdleDuration) : duration;
    offsetsByTime.set(endTime, totalLength);
  }
  return (/** @type {number} */ time) => (offsetsByTime.get(time) ?? 0) / (totalLength || 1);
}

/**
 * @param {Schemas["StepStatus"][]} steps
 * @param {Schemas["Span"][]} spans
 * @param {string | undefined} selectedStep
 */
export function renderTimeline(steps, spans, selectedStep) {
  const now = Date.now();
  const toPosition = createTimeScale(spans, now);
  const spansByStep = Map.groupBy(spans, (span) => span.step);

  /** @param {Schemas["Span"]} span */
  function renderBar(span) {
    const startTime = Date.parse(span.began);
    const endTime = span.ended ? Date.parse(span.ended) : now;
    const duration = formatDuration((endTime - startTime) / 1000);
    const title = `${span.waits ? "Waited" : "Ran"} ${duration}, from ${new Date(startTime).toLocaleString()}`;
    const bar = h("span", { class: span.waits ? "waiting" : (span.ending ?? "running"), title });
    bar.style.left = `${(100 * toPosition(startTime)).toFixed(2)}%`;
    bar.style.width = `${(100 * (toPosition(endTime) - toPosition(startTime))).toFixed(2)}%`;
    return bar;
  }

  /** @param {Schemas["StepStatus"]} step */
  function renderRow(step) {
    const hasAgentUsage = step.role && step.starts > 0;
    return h(
      "tr",
      { class: step.step === selectedStep && "selected" },
      h(
        "td",
        {},
        h("button", { class: "link mono nav-target", "data-step": step.step }, step.step),
        step.role && h("span", "muted", ` ${step.role}`),
        step.error && h("div", "text-warning wrap-text", step.error),
      ),
      h("td", {}, renderBadge(step.state), step.overridden && " overridden", step.kept && " kept"),
      h("td", "track", h("div", {}, (spansByStep.get(step.step) ?? []).map(renderBar))),
      h("td", "numeric", step.usage.seconds > 0 && formatDuration(step.usage.seconds)),
      h("td", "numeric", hasAgentUsage && formatTokens(step.usage)),
      h("td", "numeric", hasAgentUsage && formatCost(step.usage)),
      h("td", {}, step.label && renderArtifactLink(step.label)),
    );
  }

  const headerRow = h(
    "tr",
    {},
    ["Step", "State", "Activity (idle time compressed)"].map((heading) => h("th", {}, heading)),
    ["Time", "Tokens", "Cost"].map((heading) => h("th", "numeric", heading)),
    h("th", {}, "Artifact"),
  );
  return h("table", "data-table timeline", h("thead", {}, headerRow), h("tbody", {}, steps.map(renderRow)));
}
