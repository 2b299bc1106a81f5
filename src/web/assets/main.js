// Entry point: routes the URL to a page, and polls the server to keep that page current.

import { getJson, storeTokenFromUrl } from "./api.js";
import { h, navigateTo, renderEmptyState, renderError, updateChildren } from "./dom.js";
import { updateTimeElements } from "./format.js";
import { createArtifactPage } from "./pages/artifact.js";
import { createArtifactsPage } from "./pages/artifacts.js";
import { createGatePage } from "./pages/gate.js";
import { createMemoryPage } from "./pages/memory.js";
import { createRunPage } from "./pages/run.js";
import { createRunsPage } from "./pages/runs.js";
import { createStartPage } from "./pages/start.js";
import { createWaitingPage } from "./pages/waiting.js";
import { registerShortcuts } from "./shortcuts.js";

/** @typedef {import("./dom.js").Page} Page */

/** @type {[RegExp, (pathParameter: string, query: URLSearchParams) => Promise<Page>][]} */
const ROUTES = [
  [/^\/$/, createWaitingPage],
  [/^\/runs\/?$/, createRunsPage],
  [/^\/runs\/(\d+)$/, (runId, query) => createRunPage(Number(runId), query.get("step"))],
  [/^\/runs\/(\d+)\/gate$/, (runId, query) => createGatePage(Number(runId), query.get("step") ?? "")],
  [/^\/artifacts\/?$/, createArtifactsPage],
  [/^\/artifacts\/([^/]+)$/, createArtifactPage],
  [/^\/memory$/, createMemoryPage],
  [/^\/start$/, createStartPage],
];
const POLL_INTERVAL_MS = 400;
const HIDDEN_TAB_POLL_INTERVAL_MS = 4000;

/** @type {Page | undefined} */
let currentPage;
let latestNavigationId = 0;
/** The change token that the page reflects. An empty string forces a refresh on the next poll. */
let changeToken = "";
let pendingActionCount = 0;

/** @param {string} selector */
function getElement(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

function renderHomeLink() {
  return h("a", { href: "/" }, "Show pending actions");
}

/** @returns {Promise<Page>} */
async function createPageForLocation() {
  for (const [pattern, createPage] of ROUTES) {
    const match = location.pathname.match(pattern);
    if (match) return createPage(decodeURIComponent(match[1] ?? ""), new URLSearchParams(location.search));
  }
  return { title: "Not found", node: renderEmptyState("Page not found.", renderHomeLink()) };
}

/**
 * @param {unknown} error
 * @returns {Page}
 */
function createErrorPage(error) {
  const node = h("div", "narrow", h("h1", {}, "Failed to load this page"), renderError(error), renderHomeLink());
  return { title: "Error", node };
}

async function showCurrentPage() {
  const navigationId = ++latestNavigationId;
  const page = await createPageForLocation().catch(createErrorPage);
  if (navigationId !== latestNavigationId) return;
  currentPage = page;
  // The project may have changed while the page was loading.
  changeToken = "";
  getElement("main").replaceChildren(page.node);
  const sectionPath = `/${location.pathname.split("/")[1]}`;
  for (const link of document.querySelectorAll("header nav a")) {
    link.setAttribute("aria-current", String(link.getAttribute("href") === sectionPath));
  }
  scrollTo(0, 0);
  getElement("main").focus({ preventScroll: true });
  updateTitle();
}

function updateTitle() {
  const prefix = pendingActionCount ? `(${pendingActionCount}) ` : "";
  document.title = `${prefix}${currentPage?.title ?? ""} · flow`;
  getElement("#pending-count").textContent = pendingActionCount ? String(pendingActionCount) : "";
}

async function pollServer() {
  const startTime = performance.now();
  const offlineBanner = getElement("#offline");
  try {
    const response = await getJson("/api/pulse");
    getElement("#project").textContent = response.project;
    if (response.pulse !== changeToken) {
      changeToken = response.pulse;
      const [runs] = await Promise.all([getJson("/api/waiting"), currentPage?.refresh?.()]);
      pendingActionCount = runs.reduce((sum, run) => sum + run.waiting.length, 0);
      updateTitle();
    }
    if (!document.hidden) await currentPage?.onPoll?.();
    offlineBanner.hidden = true;
  } catch (error) {
    changeToken = "";
    updateChildren(offlineBanner, [...renderError(error).childNodes]);
    offlineBanner.hidden = false;
  }
  updateTimeElements();
  // Backing off by three times the poll's duration limits polling to a quarter of the time, whatever the run's size.
  const interval = document.hidden ? HIDDEN_TAB_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
  setTimeout(pollServer, interval + 3 * (performance.now() - startTime));
}

function applyStoredTheme() {
  const theme = localStorage.getItem("theme");
  if (theme) document.documentElement.dataset.theme = theme;
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const currentTheme = document.documentElement.dataset.theme ?? systemTheme;
  localStorage.setItem("theme", currentTheme === "dark" ? "light" : "dark");
  applyStoredTheme();
}

/**
 * Follows a same-origin link without reloading the document.
 * @param {MouseEvent} event
 */
function interceptLinkClick(event) {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  if (!href || !href.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigateTo(href);
}

storeTokenFromUrl();
applyStoredTheme();
getElement("#theme").addEventListener("click", toggleTheme);
getElement("#help").addEventListener("click", () => {
  /** @type {HTMLDialogElement} */ (getElement("#shortcuts")).showModal();
});
document.addEventListener("click", interceptLinkClick);
addEventListener("popstate", showCurrentPage);
registerShortcuts();
await showCurrentPage();
pollServer();
