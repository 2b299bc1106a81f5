// The form that sends a message to a running agent.

import { postJson } from "../api.js";
import { h, onControlEnter, renderError, showToast } from "../dom.js";

/** @typedef {import("../api.js").Schemas} Schemas */

/**
 * Creates the form for the run `runId`. It is hidden while no agent is running and it has no text.
 * @param {number} runId
 */
export function createSteeringForm(runId) {
  const stepSelect = h("select");
  const textarea = h("textarea", { rows: 2, dir: "auto" });
  const errorContainer = h("div");
  const fieldset = h(
    "fieldset",
    {},
    h("label", {}, "Running agent", stepSelect),
    h("label", {}, "Interrupt it with a message", textarea),
    errorContainer,
    h("div", "buttons", h("button", { onclick: sendMessage }, "Steer")),
  );
  const node = h("div", { class: "card", hidden: true }, fieldset);
  textarea.addEventListener("keydown", onControlEnter(sendMessage));

  async function sendMessage() {
    fieldset.disabled = true;
    try {
      const step = stepSelect.value;
      await postJson("/api/runs/{run}/decisions", { run: runId }, { verb: "steer", step, text: textarea.value });
      showToast(`Sent to ${step}`);
      textarea.value = "";
      errorContainer.replaceChildren();
    } catch (error) {
      errorContainer.replaceChildren(renderError(error));
    }
    fieldset.disabled = false;
  }

  /** @param {Schemas["ActiveStep"][]} activeSteps */
  function showSteps(activeSteps) {
    const steps = activeSteps.filter(({ agent }) => agent).map(({ step }) => step);
    const selectedStep = stepSelect.value;
    // A message that is being typed must not move to another agent when its own step ends.
    if (textarea.value && selectedStep && !steps.includes(selectedStep)) steps.unshift(selectedStep);
    node.hidden = steps.length === 0;
    if (steps.join() === [...stepSelect.options].map(({ value }) => value).join()) return;
    const options = steps.map((step) => h("option", { value: step, selected: step === selectedStep }, step));
    stepSelect.replaceChildren(...options);
  }

  return { node, showSteps };
}
