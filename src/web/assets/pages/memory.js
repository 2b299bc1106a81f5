// /memory: scout findings and memory entries, with search.

import { getJson } from "../api.js";
import { h, renderEmptyState, renderError, updateChildren } from "../dom.js";
import { formatCount, renderBadge, renderMetadata, renderRelativeTime } from "../format.js";

/** @typedef {import("../api.js").Schemas} Schemas */

/** Must equal `PAGE_SIZE` in handlers/memory.rs. */
const PAGE_SIZE = 50;
const SEARCH_DEBOUNCE_MS = 150;

/** @param {Schemas["Finding"]} finding */
function renderFinding({ kind, severity, urgent, description, location, mitigation, impact, effort, author, found }) {
  return h(
    "div",
    "card",
    h(
      "p",
      "badges",
      urgent && h("span", "badge failed", "urgent"),
      renderBadge(["threat", "opportunity", "bottleneck"].includes(kind) ? kind : "information"),
      severity && h("span", "badge", severity),
    ),
    h("p", { dir: "auto" }, description),
    mitigation && h("p", { dir: "auto" }, h("b", {}, "Mitigation: "), mitigation),
    renderMetadata(
      location && h("code", {}, location),
      impact && `impact: ${impact}`,
      effort && `effort: ${effort}`,
      author,
      renderRelativeTime(found),
    ),
  );
}

/** @param {Schemas["Entry"]} entry */
function renderEntry({ key, namespace, value, author, created, tags }) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return h(
    "div",
    "card",
    h("h3", "mono", key),
    h("pre", { class: "data-block", dir: "auto" }, text),
    renderMetadata(namespace, author, renderRelativeTime(created), tags.length > 0 && tags.join(", ")),
  );
}

/** @returns {Promise<import("../dom.js").Page>} */
export async function createMemoryPage() {
  const queryInput = h("input", {
    type: "search",
    placeholder: "Search memory and findings",
    "aria-label": "Search",
    "data-key": "/",
  });
  const modeOptions = ["keyword", "semantic", "hybrid"].map((mode) => h("option", {}, mode));
  const modeSelect = h("select", { "aria-label": "Search mode" }, modeOptions);
  const resultsContainer = h("div");
  let pageCount = 1;
  let latestRequestId = 0;
  let debounceTimer = 0;

  async function renderResults() {
    const terms = queryInput.value.trim().toLowerCase().split(/\s+/);
    const pageRequests = Array.from({ length: pageCount }, (_, index) =>
      getJson("/api/memory", { query: queryInput.value, mode: modeSelect.value, offset: index * PAGE_SIZE }),
    );
    const [allFindings, ...pages] = await Promise.all([getJson("/api/findings"), ...pageRequests]);
    const findings = allFindings.filter((finding) => {
      const text = Object.values(finding).join(" ").toLowerCase();
      return terms.every((term) => text.includes(term));
    });
    const entries = pages.flat();
    if (!findings.length && !entries.length) {
      if (terms[0]) return renderEmptyState("No results.", "Try fewer search terms.");
      const hint = ["Agents store entries here, and ", h("code", {}, "flow run scout"), " adds findings on the code."];
      return renderEmptyState("Memory is empty.", hint);
    }
    const limit = pageCount * PAGE_SIZE;
    const elements = [];
    if (findings.length) {
      elements.push(h("h2", {}, formatCount(findings.length, "finding")));
      elements.push(...findings.slice(0, limit).map(renderFinding));
    }
    if (entries.length) elements.push(h("h2", {}, "Entries"), ...entries.map(renderEntry));
    if (entries.length === limit || findings.length > limit) {
      elements.push(h("button", { onclick: loadNextPage }, "Show more"));
    }
    return elements;
  }

  async function refresh() {
    const requestId = ++latestRequestId;
    const results = await renderResults().catch(renderError);
    if (requestId === latestRequestId) updateChildren(resultsContainer, results);
  }

  function loadNextPage() {
    pageCount++;
    refresh();
  }

  function scheduleSearch() {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => {
      pageCount = 1;
      refresh();
    }, SEARCH_DEBOUNCE_MS);
  }

  await refresh();
  const searchBar = h("div", { class: "search", oninput: scheduleSearch }, queryInput, modeSelect);
  return { title: "Memory", node: h("div", "narrow", h("h1", {}, "Memory"), searchBar, resultsContainer), refresh };
}
