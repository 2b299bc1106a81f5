// Graph viewer: the server's SVG of a run, or a grid of squares if the run has too many steps.

import { h, updateChildren } from "../dom.js";

/** @typedef {import("../api.js").Schemas["StepStatus"]} StepStatus */

const MAX_GRID_CELLS = 5000;

/** @param {StepStatus[]} steps */
function renderStepGrid(steps) {
  const cells = steps
    .slice(0, MAX_GRID_CELLS)
    .map(({ step, state }) => h("span", { class: state, "data-step": step, title: `${step}: ${state}` }));
  const limitNote = steps.length > MAX_GRID_CELLS ? ` (first ${MAX_GRID_CELLS} only)` : "";
  return [
    h("p", "muted", `Too many steps to draw. Each square is one step${limitNote}.`),
    h("div", "step-grid", cells),
  ];
}

export function createGraphViewer() {
  const viewport = h("div", { class: "graph", tabindex: 0, "aria-label": "Run graph" });
  const zoomButton = h("button", { class: "link", onclick: toggleZoom }, "Show all");
  /** @type {string | null} */
  let currentSvg = null;

  function toggleZoom() {
    zoomButton.textContent = viewport.classList.toggle("fit-to-view") ? "Zoom in" : "Show all";
    scrollToActiveStep();
  }

  function scrollToActiveStep() {
    const stepBounds = viewport.querySelector(".running, .waiting, .failed")?.getBoundingClientRect();
    if (!stepBounds || viewport.matches(":hover")) return;
    const viewportBounds = viewport.getBoundingClientRect();
    viewport.scrollBy(
      stepBounds.left + stepBounds.width / 2 - viewportBounds.left - viewportBounds.width / 2,
      stepBounds.top - viewportBounds.top - viewportBounds.height / 2,
    );
  }

  /**
   * @param {string | null} svg Null shows `steps` as a grid.
   * @param {StepStatus[]} steps
   */
  function showGraph(svg, steps) {
    if (svg === null) {
      updateChildren(viewport, renderStepGrid(steps));
    } else if (svg !== currentSvg) {
      // The server escapes all text in `svg`.
      viewport.innerHTML = svg;
      const element = viewport.querySelector("svg");
      element?.setAttribute("viewBox", `0 0 ${element.getAttribute("width")} ${element.getAttribute("height")}`);
      element?.style.setProperty("--width", `${element.getAttribute("width")}px`);
      scrollToActiveStep();
    }
    currentSvg = svg;
    zoomButton.hidden = svg === null;
  }

  new ResizeObserver(scrollToActiveStep).observe(viewport);
  const node = h("section", "card flush", h("div", "card-header", h("h2", {}, "Graph"), zoomButton), viewport);
  return { node, showGraph };
}
