// /artifacts: the latest version of each artifact.

import { getJson } from "../api.js";
import { createLivePage, h, renderEmptyState } from "../dom.js";
import { buildArtifactUrl, renderBadge, renderRelativeTime, renderTable } from "../format.js";

/** @typedef {import("../api.js").Schemas["ArtifactStatus"]} ArtifactStatus */

/** @param {ArtifactStatus} artifact */
function renderArtifactCells(artifact) {
  return [
    artifact.label
      ? h("a", { href: buildArtifactUrl(artifact.label), class: "mono nav-target" }, artifact.label)
      : h("span", "mono muted", artifact.name),
    h(
      "span",
      "badges",
      artifact.state !== "complete" && renderBadge(artifact.state),
      artifact.standing && renderBadge(artifact.standing),
    ),
    h(
      "div",
      { class: "wrap-text", dir: "auto" },
      artifact.summary,
      artifact.note && h("span", "muted", ` ${artifact.note}`),
      artifact.replaced_inputs.length > 0 &&
        h("div", "text-warning", `Outdated inputs: ${artifact.replaced_inputs.join(", ")}`),
    ),
    artifact.role,
    artifact.created && renderRelativeTime(artifact.created),
  ];
}

/** @param {ArtifactStatus[]} artifacts */
export function renderArtifactsTable(artifacts) {
  return renderTable(["Artifact", "State", "Summary", "Role", "Created"], artifacts.map(renderArtifactCells));
}

export function createArtifactsPage() {
  return createLivePage("Artifacts", async () => {
    const { artifacts } = await getJson("/api/status");
    return [
      h("h1", {}, "Artifacts"),
      artifacts.length
        ? renderArtifactsTable(artifacts)
        : renderEmptyState("No artifacts yet.", "Each agent report is stored here with all its versions."),
    ];
  });
}
