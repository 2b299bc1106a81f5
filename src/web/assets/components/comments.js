// Unsent line comments. They are kept in session storage, so they survive a page reload.

import { h, onControlEnter } from "../dom.js";

/**
 * A range of lines in a report's body, its data or a diff.
 * @typedef {object} LineRange
 * @property {string} label The artifact version.
 * @property {import("../api.js").Schemas["Sheet"]} sheet The part of the version that `first` and `last` index.
 * @property {string | null} from The base version, for a diff between two versions.
 * @property {number} first
 * @property {number} last
 * @property {string} name The file or report name that is displayed.
 * @property {number} displayLine The line number that is displayed for `first`, or 0 if it has none.
 */
/** @typedef {LineRange & {text: string}} Comment */

/**
 * @param {LineRange} left
 * @param {LineRange} right
 */
function isSameDocument(left, right) {
  return (
    left.label === right.label && left.sheet === right.sheet && left.from === right.from && left.name === right.name
  );
}

/** @param {LineRange} range */
export function formatLineRange({ name, displayLine, first, last }) {
  if (!displayLine) return name;
  return first === last ? `${name}, line ${displayLine}` : `${name}, ${last - first + 1} lines from ${displayLine}`;
}

export class CommentStore {
  /** @type {Comment[]} */
  comments;
  /** Called after `comments` changes. */
  onChange = () => {};
  /**
   * The comment that is being edited.
   * @type {{comment: Comment, box: HTMLElement, textarea: HTMLTextAreaElement, button: HTMLElement} | null}
   */
  #draft = null;
  /** @type {Map<Comment, HTMLElement[]>} */
  #boxesByComment = new Map();
  /** @type {Map<HTMLElement, LineRange>} */
  #rangesByButton = new Map();

  /**
   * @param {string} storageKey Identifies the gate.
   * @param {string} version Identifies the content under review. Line numbers are valid only for that content.
   */
  constructor(storageKey, version) {
    this.storageKey = storageKey;
    this.version = version;
    /** @type {{version: string, all: Comment[]}} */
    const stored = JSON.parse(sessionStorage.getItem(storageKey) ?? "null") ?? { version, all: [] };
    const isCurrent = stored.version === version;
    this.comments = isCurrent ? stored.all : [];
    /** Unsent comments on an earlier version, as plain text. */
    this.outdatedComments = isCurrent
      ? []
      : stored.all.map((comment) => `On ${formatLineRange(comment)}: ${comment.text}`);
    this.#saveComments(this.comments);
    for (const eventType of ["pagehide", "popstate"]) {
      addEventListener(eventType, () => this.commitDraft(), { once: true, capture: true });
    }
  }

  /**
   * Returns the gutter button that starts a comment on `range`. Its comments are inserted after `anchor`.
   * @param {LineRange} range
   * @param {Element} anchor
   * @param {import("../dom.js").Child} content
   */
  createGutterButton(range, anchor, content) {
    const onclick = (/** @type {MouseEvent} */ event) => this.#openDraft(range, anchor, button, event.shiftKey);
    /** @type {HTMLElement} */
    const button = h(
      "button",
      {
        class: "line-number nav-target",
        tabindex: "-1",
        "aria-label": `Comment on ${formatLineRange(range)}`,
        onclick,
      },
      content,
    );
    this.#rangesByButton.set(button, range);
    for (const comment of this.comments) {
      if (isSameDocument(comment, range) && comment.last >= range.first && comment.last <= range.last) {
        // Deferred, because `anchor` has no parent until the caller attaches it.
        setTimeout(() => this.#insertCommentBox(comment, anchor));
      }
    }
    return button;
  }

  /**
   * @param {LineRange} range
   * @param {Element} anchor
   * @param {HTMLElement} button
   * @param {boolean} shouldExtend Whether to extend the open draft to include `range`.
   */
  #openDraft(range, anchor, button, shouldExtend) {
    const previous = this.#draft;
    const comment = { ...range, text: "" };
    let initialText = "";
    if (shouldExtend && previous && isSameDocument(previous.comment, range)) {
      if (range.first >= previous.comment.first) {
        comment.first = previous.comment.first;
        comment.displayLine = previous.comment.displayLine;
      }
      comment.last = Math.max(range.last, previous.comment.last);
      initialText = previous.textarea.value;
      this.#closeDraft();
    } else {
      this.commitDraft();
    }
    const textarea = h("textarea", {
      rows: 3,
      dir: "auto",
      "aria-label": "Your comment",
      onkeydown: onControlEnter(() => this.commitDraft()),
    });
    textarea.value = initialText;
    textarea.addEventListener("keydown", (event) => {
      if (event.key === "Escape") setTimeout(() => button.focus());
    });
    const buttons = h(
      "div",
      "buttons",
      h("button", { class: "primary", onclick: () => this.commitDraft() }, "Add comment"),
      h("button", { onclick: () => this.#closeDraft() }, "Discard"),
      h("span", "muted", "Shift-click another line to extend the selection."),
    );
    const box = h("div", "comment-box", h("p", "muted", formatLineRange(comment)), textarea, buttons);
    anchor.after(box);
    this.#draft = { comment, box, textarea, button };
    this.#highlightSelection(comment);
    textarea.focus();
  }

  /** @param {LineRange | null} selection */
  #highlightSelection(selection) {
    for (const [button, range] of this.#rangesByButton) {
      const isSelected =
        selection !== null &&
        isSameDocument(selection, range) &&
        range.first >= selection.first &&
        range.last <= selection.last;
      button.classList.toggle("selected", isSelected);
    }
  }

  #closeDraft() {
    const hadFocus = this.#draft?.box.contains(document.activeElement);
    this.#draft?.box.remove();
    if (hadFocus) this.#draft?.button.focus({ preventScroll: true });
    this.#draft = null;
    this.#highlightSelection(null);
  }

  /** Saves the open draft unless it is blank, and closes it. */
  commitDraft() {
    if (this.#draft?.textarea.value.trim()) {
      const comment = { ...this.#draft.comment, text: this.#draft.textarea.value };
      this.#insertCommentBox(comment, this.#draft.box);
      this.#saveComments([...this.comments, comment]);
    }
    this.#closeDraft();
  }

  /**
   * @param {Comment} comment
   * @param {Element} anchor
   */
  #insertCommentBox(comment, anchor) {
    const removeButton = h("button", { class: "link", onclick: () => this.removeComment(comment) }, "Remove");
    const box = h(
      "div",
      "comment-box",
      h("p", "muted", formatLineRange(comment), " ", removeButton),
      h("p", { class: "comment-text", dir: "auto" }, comment.text),
    );
    this.#boxesByComment.set(comment, [...(this.#boxesByComment.get(comment) ?? []), box]);
    anchor.after(box);
  }

  /** @param {Comment} comment */
  removeComment(comment) {
    for (const box of this.#boxesByComment.get(comment) ?? []) box.remove();
    this.#saveComments(this.comments.filter((other) => other !== comment));
  }

  /** @param {Comment[]} comments */
  #saveComments(comments) {
    this.comments = comments;
    sessionStorage.setItem(this.storageKey, JSON.stringify({ version: this.version, all: comments }));
    this.onChange();
  }
}
