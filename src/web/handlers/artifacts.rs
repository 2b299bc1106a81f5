//! Handlers for artifact versions, their diffs and user edits.

use flow::artifact::report::Report;
use flow::artifact::{DiffFile, DiffLine, Label, parse_diff_files, parse_diff_lines};
use flow::document::Source;
use flow::project::{Acknowledgement, ApprovalStatus, EditRequest, Explanation, StoredVersion};
use flow::{IoContext, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MutationResponse, continue_after_decision};
use crate::web::highlight::{MAX_HIGHLIGHTED_LINES, Token, highlight_diff, highlight_file};
use crate::web::markdown::render_html;
use crate::web::state::ServerState;

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct ArtifactParams {
    /// A label such as SPEC_v2, or an artifact name for its latest version.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct LabelParams {
    #[serde(rename = "name")]
    label: Label,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct DiffParams {
    #[serde(rename = "name")]
    label: Label,
    /// The base version. If omitted, the diff contains all the file changes of `name`.
    from: Option<Label>,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct DiffLinesParams {
    #[serde(rename = "name")]
    label: Label,
    /// The base version. If omitted, the diff contains all the file changes of `name`.
    from: Option<Label>,
    /// The first line to return, counted from 1.
    first: usize,
    /// The last line to return, inclusive. A response has at most 1,000 lines.
    last: usize,
}

/// One version of an artifact.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Version")]
pub(in crate::web) struct VersionResponse {
    label: Label,
    name: String,
    #[serde(rename = "standing")]
    approval_status: ApprovalStatus,
    role: String,
    author: String,
    run: u32,
    step: String,
    created: String,
    report: Report,
    /// The report's body as sanitized HTML, without scripts or external resources.
    html: String,
    /// The report's data as highlighted YAML: a list of tokens for each line.
    data: Vec<Vec<Token>>,
    /// The version as Markdown, in the format that `flow show` prints and an edit accepts.
    markdown: String,
    /// The paths of the files that this version changed.
    files: Vec<String>,
    /// All versions of the artifact, oldest first.
    history: Vec<VersionSummary>,
}

/// An entry in the version history of an artifact.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Sibling")]
struct VersionSummary {
    label: Label,
    #[serde(rename = "standing")]
    approval_status: ApprovalStatus,
    author: String,
    created: String,
}

impl From<StoredVersion> for VersionSummary {
    fn from(version: StoredVersion) -> Self {
        Self {
            label: version.artifact.label.clone(),
            approval_status: version.status,
            author: version.artifact.author.clone(),
            created: version.artifact.created.clone(),
        }
    }
}

/// A line of a diff, with syntax highlighting.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Line")]
pub(in crate::web) struct HighlightedLine {
    #[serde(flatten)]
    line: DiffLine,
    tokens: Vec<Token>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Edit")]
pub(in crate::web) struct EditBody {
    /// The complete new version, including its front matter.
    markdown: String,
}

pub(in crate::web) fn get_version(
    state: &ServerState,
    params: ArtifactParams,
) -> Result<VersionResponse> {
    let version = state.project().find_version(&params.name, None)?;
    let artifact = &version.artifact;
    let history = state.project().list_versions(&artifact.label.name)?;
    Ok(VersionResponse {
        label: artifact.label.clone(),
        name: artifact.label.name.clone(),
        approval_status: version.status,
        role: artifact.role.clone(),
        author: artifact.author.clone(),
        run: artifact.run,
        step: artifact.step.clone(),
        created: artifact.created.clone(),
        report: artifact.report.clone(),
        html: render_html(&artifact.report.body),
        data: highlight_file("yaml", &artifact.data_to_yaml()),
        markdown: artifact.to_markdown(),
        files: artifact.changed_files().to_vec(),
        history: history.into_iter().map(VersionSummary::from).collect(),
    })
}

pub(in crate::web) fn get_provenance(
    state: &ServerState,
    params: ArtifactParams,
) -> Result<Explanation> {
    state.project().explain_result(&params.name, None)
}

pub(in crate::web) fn list_diff_files(
    state: &ServerState,
    params: DiffParams,
) -> Result<Vec<DiffFile>> {
    let reader = state
        .project()
        .open_diff(&params.label, params.from.as_ref())?;
    parse_diff_files(reader).context(&format!("read the diff of {}", params.label))
}

pub(in crate::web) fn get_diff_lines(
    state: &ServerState,
    params: DiffLinesParams,
) -> Result<Vec<HighlightedLine>> {
    let reader = state
        .project()
        .open_diff(&params.label, params.from.as_ref())?;
    let lines = parse_diff_lines(reader)
        .take(params.last)
        .skip(params.first.saturating_sub(1))
        .take(MAX_HIGHLIGHTED_LINES)
        .collect::<Result<Vec<_>, _>>()
        .context(&format!("read the diff of {}", params.label))?;
    Ok(highlight_lines(lines, &params.label.to_string()))
}

/// Highlights `lines`, in which the file `report_name` is a Markdown report.
pub(super) fn highlight_lines(lines: Vec<DiffLine>, report_name: &str) -> Vec<HighlightedLine> {
    let tokens_by_line = highlight_diff(&lines, report_name);
    lines
        .into_iter()
        .zip(tokens_by_line)
        .map(|(line, tokens)| HighlightedLine { line, tokens })
        .collect()
}

pub(in crate::web) fn edit_artifact(
    state: &ServerState,
    params: LabelParams,
    body: EditBody,
) -> Result<MutationResponse> {
    let project = state.project();
    let label = params.label.to_string();
    let base = project.find_editable_version(&label, None)?;
    let request = EditRequest {
        base: base.label.clone(),
        markdown: Source::new(&label, &body.markdown),
        acknowledged: Acknowledgement::None,
        by: state.witness().clone(),
    };
    match project.edit_version(request)? {
        Some(outcome) => continue_after_decision(project, outcome),
        None => Ok(MutationResponse {
            run: base.run,
            recorded: false,
            messages: vec![format!(
                "The text is identical to {label}, so no version was created."
            )],
        }),
    }
}
