//! Role steps that the user performs: flow writes the briefing and later accepts the report.

use std::path::Path;

use super::briefing::{self, BriefingOptions};
use super::changes::record_file_changes;
use super::{ExecutionRequest, ExecutionResponse, ExecutionResult};
use crate::agent::Agent;
use crate::error::{Error, Result};
use crate::schedule::{AgentTask, RenderedStep};
use crate::tools;

/// Renders the briefing of a role step, saves it with the role prompt, and returns it.
///
/// # Errors
///
/// If the role's briefing template fails, the error's cause is
/// [`BriefingError::Template`](super::BriefingError::Template).
pub(crate) fn write_briefing(request: &ExecutionRequest) -> Result<String> {
    let task = get_agent_task(request)?;
    let options = BriefingOptions {
        agent: &Agent::Manual,
        is_retry: false,
        has_sandboxed_shell: false,
        steering_messages: &[],
    };
    Ok(briefing::render_and_save(request, task, options)?)
}

/// Validates the report that the user submitted in `reply`, and returns the step's response.
///
/// # Errors
///
/// Returns an error of kind [`InvalidInput`](crate::ErrorKind::InvalidInput) if the report is
/// invalid.
pub(crate) fn accept_manual_report(
    request: &ExecutionRequest,
    reply: &str,
    report_file: Option<&Path>,
) -> Result<ExecutionResponse> {
    let data_schema = get_agent_task(request)?.output_schema.as_ref();
    let base = request.build_revision_base();
    let secrets = request.secrets();
    let report = match tools::parse_and_mask_report(reply, data_schema, base.as_ref(), &secrets) {
        Ok(report) => report,
        Err(errors) => {
            let message = format!("the report is not valid:\n- {}", errors.join("\n- "));
            return Err(Error::invalid_input(message));
        }
    };
    let response = ExecutionResponse::from_result(ExecutionResult::Report(report.into(), None));
    if !request.job.records_tree || !request.job.isolated {
        return Ok(response);
    }
    record_file_changes(request, response, report_file)
}

fn get_agent_task(request: &ExecutionRequest) -> Result<&AgentTask> {
    match &*request.job.rendered {
        RenderedStep::Agent(task) => Ok(task),
        RenderedStep::Command(_) => Err(Error::invalid_input(format!(
            "`{}` is not a step with a role",
            request.job.step
        ))),
    }
}
