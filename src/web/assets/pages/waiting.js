// /: the pending actions of all runs.

import { getJson } from "../api.js";
import { renderActionCards } from "../components/pending-actions.js";
import { createLivePage, h, renderEmptyState } from "../dom.js";
import { renderRunsTable } from "./runs.js";

export function createWaitingPage() {
  return createLivePage("Waiting", async () => {
    const runs = await getJson("/api/waiting");
    const otherRuns = runs.filter((run) => !run.waiting.length);
    const cards = renderActionCards(runs);
    const hint = otherRuns.some((run) => run.state === "running")
      ? ["A gate appears here as soon as a run reaches it."]
      : [
          h("a", { href: "/start" }, "Start a workflow"),
          ", or browse ",
          h("a", { href: "/runs" }, "earlier runs"),
          ".",
        ];
    return [
      h("h1", {}, "Waiting for you"),
      cards.length ? cards : renderEmptyState("No pending actions.", hint),
      otherRuns.length > 0 && [h("h2", {}, "Other unfinished runs"), renderRunsTable(otherRuns)],
    ];
  });
}
