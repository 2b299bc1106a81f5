//! Handlers that report the state of runs and submit decisions.

use flow::Result;
use flow::digest::Digest;
use flow::events::{PublicEvent, Span};
use flow::project::{DecisionBody, PendingActionType, Review, RunSummary, Status};
use flow::workflow::StepPath;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MutationResponse, NoParams, continue_after_decision};
use crate::frontend::describe::explain_pending_action;
use crate::web::state::ServerState;

const MAX_EVENTS_PER_REQUEST: usize = 1000;
/// A larger graph is unreadable, and its layout takes longer than the page's polling interval.
const MAX_GRAPH_STEPS: usize = 150;

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct StatusParams {
    /// The run ID. Defaults to the last active run.
    run: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct RunParams {
    run: u32,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct StepParams {
    pub run: u32,
    pub step: StepPath,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct EventsParams {
    run: u32,
    /// Return only events with a greater `sequence`. A response has at most 1,000 events.
    after: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Pulse")]
pub(in crate::web) struct ChangeTokenResponse {
    #[serde(rename = "pulse")]
    change_token: Digest,
    /// The project's display name.
    project: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Graph")]
pub(in crate::web) struct GraphResponse {
    /// Null if the workflow has more than 150 steps.
    svg: Option<String>,
}

/// A pending action, with the results under review and an explanation.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Gate")]
pub(in crate::web) struct ReviewResponse {
    #[serde(flatten)]
    review: Review,
    /// Lines of text that explain the pending action.
    notes: Vec<String>,
    /// The step's briefing, if the pending action is a manual report.
    briefing: Option<String>,
}

pub(in crate::web) fn get_status(state: &ServerState, params: StatusParams) -> Result<Status> {
    state.project().status(params.run)
}

pub(in crate::web) fn get_change_token(
    state: &ServerState,
    _: NoParams,
) -> Result<ChangeTokenResponse> {
    Ok(ChangeTokenResponse {
        change_token: state.project().get_change_token()?,
        project: state.project().get_display_name(),
    })
}

pub(in crate::web) fn list_unfinished_runs(
    state: &ServerState,
    _: NoParams,
) -> Result<Vec<RunSummary>> {
    state.project().list_unfinished_runs()
}

pub(in crate::web) fn list_runs(state: &ServerState, _: NoParams) -> Result<Vec<RunSummary>> {
    state.project().list_runs()
}

pub(in crate::web) fn list_events(
    state: &ServerState,
    params: EventsParams,
) -> Result<Vec<PublicEvent>> {
    let after = params.after.unwrap_or(0);
    state
        .project()
        .list_events(params.run, after, MAX_EVENTS_PER_REQUEST)
}

pub(in crate::web) fn get_timeline(state: &ServerState, params: RunParams) -> Result<Vec<Span>> {
    state.project().load_timeline(params.run)
}

pub(in crate::web) fn get_graph(state: &ServerState, params: RunParams) -> Result<GraphResponse> {
    let graph = state.project().build_run_diagram(Some(params.run))?;
    if graph.step_count > MAX_GRAPH_STEPS {
        return Ok(GraphResponse { svg: None });
    }
    Ok(GraphResponse {
        svg: Some(graph.diagram.to_svg()?),
    })
}

pub(in crate::web) fn get_review(
    state: &ServerState,
    params: StepParams,
) -> Result<Option<ReviewResponse>> {
    let project = state.project();
    let Some(review) = project.load_review(params.run, &params.step)? else {
        return Ok(None);
    };
    let mut briefing = None;
    if review.pending_action.kind == PendingActionType::Report {
        let (_, path) = project.briefing(Some(params.run), Some(params.step.as_str()))?;
        briefing = std::fs::read_to_string(path).ok();
    }
    let notes = explain_pending_action(
        state.context(),
        params.run,
        &review.pending_action.pending_action,
    );
    Ok(Some(ReviewResponse {
        review,
        notes,
        briefing,
    }))
}

pub(in crate::web) fn submit_decision(
    state: &ServerState,
    params: RunParams,
    body: DecisionBody,
) -> Result<MutationResponse> {
    let request = body.into_request(params.run, state.witness().clone())?;
    let outcome = state.project().perform_action(request)?;
    continue_after_decision(state.project(), outcome)
}
