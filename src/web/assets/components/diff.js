// Diff viewer. Lines are fetched in chunks as they come near the viewport, so a diff can have any length.

import { getJson } from "../api.js";
import { h, renderLazily } from "../dom.js";
import { formatCount } from "../format.js";

/** @typedef {import("../api.js").Schemas} Schemas */
/** @typedef {import("./comments.js").CommentStore} CommentStore */
/**
 * @typedef {object} DiffContext
 * @property {string} label
 * @property {string | null} from
 * @property {CommentStore | null} commentStore
 * @property {(first: number, last: number) => Promise<Schemas["Line"][]>} loadLines
 */

const LINES_PER_CHUNK = 250;
const MAX_FILES_WITHOUT_INDEX = 3;
const LINE_SIGNS = /** @type {Record<string, string>} */ ({ added: "+", removed: "−" });

/** @param {Schemas["Token"][]} tokens */
export function renderTokens(tokens) {
  const spans = tokens.map(([kind, text]) => (kind ? h("span", kind, text) : text));
  return h("code", {}, spans);
}

/**
 * @param {Schemas["Line"]} diffLine
 * @param {string} fileName
 * @param {DiffContext} context
 */
function renderDiffLine({ line, kind, old: oldLine, new: newLine, tokens }, fileName, { label, from, commentStore }) {
  const element = h("div", `line ${kind}`);
  const lineNumbers = [h("span", {}, oldLine), h("span", {}, newLine)];
  const displayLine = newLine ?? oldLine ?? 0;
  /** @type {import("./comments.js").LineRange} */
  const range = { label, sheet: "diff", from, first: line, last: line, name: fileName, displayLine };
  const gutter =
    commentStore && kind !== "hunk"
      ? commentStore.createGutterButton(range, element, lineNumbers)
      : h("span", "line-number", lineNumbers);
  element.append(gutter, h("span", "sign", LINE_SIGNS[kind]), renderTokens(tokens));
  return element;
}

/** @param {Pick<Schemas["DiffFile"], "added" | "removed">} lineCounts */
function renderDiffstat({ added, removed }) {
  return h("span", "diffstat", h("span", "added-count", `+${added}`), " ", h("span", "removed-count", `−${removed}`));
}

/**
 * @param {Schemas["DiffFile"]} file
 * @param {DiffContext} context
 */
function renderFileDiff(file, context) {
  const chunks = [];
  for (let first = file.first; first <= file.last; first += LINES_PER_CHUNK) {
    const last = Math.min(first + LINES_PER_CHUNK - 1, file.last);
    const chunk = renderLazily("diff-chunk", async () => {
      const lines = await context.loadLines(first, last);
      return lines.map((line) => renderDiffLine(line, file.name, context));
    });
    chunk.style.setProperty("--line-count", String(last - first + 1));
    chunks.push(chunk);
  }
  const title = file.name === context.label ? "Report" : file.name;
  return h(
    "details",
    { class: "card flush file", open: true },
    h("summary", {}, h("span", "mono", title), renderDiffstat(file)),
    h("div", "code", chunks),
  );
}

/**
 * Renders a collapsible list of `files` in which each entry scrolls to its element in `fileElements`.
 * @param {Schemas["DiffFile"][]} files
 * @param {HTMLElement[]} fileElements
 */
function renderFileIndex(files, fileElements) {
  const totals = { added: 0, removed: 0 };
  for (const file of files) {
    totals.added += file.added;
    totals.removed += file.removed;
  }
  const items = files.map((file, index) => {
    const link = h("button", { class: "link mono", onclick: () => fileElements[index]?.scrollIntoView() }, file.name);
    return h("li", {}, link, renderDiffstat(file));
  });
  const summary = h("summary", {}, formatCount(files.length, "file"), " ", renderDiffstat(totals));
  return h("details", "card file-index", summary, h("ul", "unstyled", items));
}

/**
 * Renders the diff from version `from` to version `label`, or the file changes of `label` if `from` is null.
 * @param {string} label
 * @param {string | null} from
 * @param {CommentStore | null} commentStore Null disables comments.
 */
export function renderDiff(label, from, commentStore) {
  return renderLazily("diff", async () => {
    const files = await getJson("/api/artifacts/{name}/diff", { name: label, from });
    /** @type {DiffContext["loadLines"]} */
    const loadLines = (first, last) => getJson("/api/artifacts/{name}/diff/lines", { name: label, from, first, last });
    return renderFileDiffs(files, { label, from, commentStore, loadLines });
  });
}

/**
 * Renders changes at a gate that belong to no version. They take no line comments.
 * @param {Schemas["AuthorDiff"]} authorDiff
 */
export function renderAuthorDiff({ files, lines }) {
  /** @type {DiffContext["loadLines"]} */
  const loadLines = async (first, last) => lines.filter(({ line }) => first <= line && line <= last);
  return h("div", "diff", renderFileDiffs(files, { label: "", from: null, commentStore: null, loadLines }));
}

/**
 * @param {Schemas["DiffFile"][]} files
 * @param {DiffContext} context
 */
function renderFileDiffs(files, context) {
  if (!files.length) return h("p", "card muted", "No differences.");
  const fileElements = files.map((file) => renderFileDiff(file, context));
  return [files.length > MAX_FILES_WITHOUT_INDEX && renderFileIndex(files, fileElements), ...fileElements];
}
