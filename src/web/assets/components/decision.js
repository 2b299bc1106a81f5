// The form in which the user submits a decision on a pending action.

import { postJson } from "../api.js";
import { confirmAction, h, navigateTo, onControlEnter, renderError, showToast } from "../dom.js";
import { formatCount } from "../format.js";
import { formatLineRange } from "./comments.js";
import { getEditStorageKey } from "./version.js";

/** @typedef {import("../api.js").Schemas} Schemas */
/** @typedef {import("./comments.js").CommentStore} CommentStore */

const MAX_LISTED_LABELS = 4;

/** @param {CommentStore} commentStore */
function renderCommentList(commentStore) {
  const items = commentStore.comments.map((comment) => {
    const removeButton = h("button", { class: "link", onclick: () => commentStore.removeComment(comment) }, "Remove");
    const heading = h("div", "muted", formatLineRange(comment), " ", removeButton);
    return h("li", {}, heading, h("div", "comment-text", comment.text));
  });
  return items.length ? [h("h3", {}, formatCount(items.length, "comment")), h("ul", "unstyled", items)] : [];
}

/**
 * Returns a `<select>` of the steps that can receive a rejection, or null if there is no choice.
 * @param {Schemas["Gate"]} review
 */
function renderTargetSelect(review) {
  if (!review.send_back) return null;
  const steps = [...new Set([review.send_back, ...review.receivers])];
  const options = steps.map((step) => h("option", { value: step }, step));
  return options.length > 1 ? h("select", {}, options) : null;
}

/** @param {string[]} labels */
function renderReviewedLabels(labels) {
  const omittedCount = labels.length - MAX_LISTED_LABELS;
  const listedLabels = h("span", "mono", labels.slice(-MAX_LISTED_LABELS).join(", "));
  return h("p", "muted", "On ", listedLabels, omittedCount > 0 && ` and ${omittedCount} more`);
}

/**
 * @param {Schemas["Gate"]} review
 * @param {CommentStore} commentStore
 */
export function createDecisionPanel(review, commentStore) {
  const { wait: pendingAction, run: runId, actions } = review;
  // An approval's comment is optional, so it decides the field's label only if nothing else uses the field.
  const promptingActions = actions.filter((action) => action.prompt);
  const feedbackActions = promptingActions.filter((action) => action.verb !== "approve");
  const textActions = feedbackActions.length > 0 ? feedbackActions : promptingActions;
  const textLabel = textActions.length > 1 ? "Your feedback or answer" : textActions[0]?.prompt;

  const draftKey = `${commentStore.storageKey} text`;
  const textarea = h("textarea", { rows: pendingAction.kind === "report" ? 12 : 4, dir: "auto", "data-key": "r" });
  textarea.value = [sessionStorage.getItem(draftKey), ...commentStore.outdatedComments].filter(Boolean).join("\n\n");
  sessionStorage.setItem(draftKey, textarea.value);
  textarea.addEventListener("input", () => sessionStorage.setItem(draftKey, textarea.value));
  textarea.addEventListener(
    "keydown",
    onControlEnter(() => {
      if (textActions.length === 1 && textActions[0]) submitDecision(textActions[0]);
    }),
  );

  const targetSelect = renderTargetSelect(review);
  const ignoreNewerCheckbox = review.newer.length ? h("input", { type: "checkbox" }) : null;
  const errorContainer = h("div");
  const commentList = h("div");
  commentStore.onChange = () => commentList.replaceChildren(...renderCommentList(commentStore));
  commentStore.onChange();

  /**
   * Returns the warnings to confirm before `action`: user input that it would discard, and the risks of a skip.
   * @param {Schemas["Action"]} action
   */
  function collectWarnings(action) {
    const warnings = [];
    if (action.verb !== "reject" && commentStore.comments.length > 0) {
      warnings.push("Your comments will not be sent with this decision.");
    }
    if (!action.prompt && textarea.value.trim()) warnings.push("Your text will not be sent with this decision.");
    for (const label of pendingAction.labels) {
      if (sessionStorage.getItem(getEditStorageKey(label)) !== null) {
        warnings.push(
          `Your edit of ${label} is not saved and will not be included. To keep it, use “Save and approve” below the editor.`,
        );
      }
    }
    if (action.verb === "skip") warnings.push(...review.risks);
    return warnings;
  }

  /** @param {Schemas["Action"]} action */
  function buildRequestBody(action) {
    const body = {
      verb: action.verb,
      step: pendingAction.step,
      subject: pendingAction.subject,
      text: action.value ?? (action.prompt ? textarea.value : ""),
      despite: ignoreNewerCheckbox?.checked ? review.newer : [],
    };
    if (action.verb !== "reject") return body;
    const comments = commentStore.comments.map(({ label, sheet, from, first, last, text }) => {
      return { label, sheet, from, first, last, text };
    });
    const to = targetSelect && targetSelect.value !== review.send_back ? targetSelect.value : null;
    return { ...body, comments, to };
  }

  /** @param {Schemas["Action"]} action */
  async function submitDecision(action) {
    commentStore.commitDraft();
    if (fieldset.disabled) return;
    const warnings = collectWarnings(action);
    const needsConfirmation = action.is_grave || warnings.length > 0;
    if (needsConfirmation && !(await confirmAction(action.title, warnings))) return;
    fieldset.disabled = true;
    try {
      const response = await postJson("/api/runs/{run}/decisions", { run: runId }, buildRequestBody(action));
      if (response.recorded) {
        showToast(`Recorded: ${action.title}`);
        sessionStorage.removeItem(commentStore.storageKey);
        sessionStorage.removeItem(draftKey);
      } else {
        for (const message of response.remarks) showToast(message);
      }
      navigateTo(`/runs/${runId}`);
    } catch (error) {
      errorContainer.replaceChildren(renderError(error));
      fieldset.disabled = false;
    }
  }

  const buttons = actions.map((action, index) => {
    const variant = action.is_grave ? "destructive" : index === 0 ? "primary" : "";
    const attributes = {
      class: `decision-button ${variant}`,
      "data-key": action.verb === "approve" && !action.prompt && "a",
      onclick: () => submitDecision(action),
    };
    return h("button", attributes, action.title);
  });
  const hasVersions = review.versions.length > 0;
  const canComment = hasVersions && actions.some((action) => action.verb === "reject");
  const fieldset = h(
    "fieldset",
    {},
    h("h2", {}, "Your decision"),
    hasVersions && renderReviewedLabels(pendingAction.labels),
    textActions.length > 0 && h("label", {}, textLabel, textarea),
    canComment && h("p", "muted hint", "Click beside any line to comment on it."),
    commentList,
    targetSelect && h("label", {}, "Send feedback to", targetSelect),
    ignoreNewerCheckbox &&
      h("label", "inline text-warning", ignoreNewerCheckbox, ` Decide although ${review.newer.join(", ")} is newer`),
    errorContainer,
    h("div", "buttons", buttons),
  );
  return { node: h("aside", "card sidebar decision", fieldset), fieldset };
}
