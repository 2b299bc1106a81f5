//! Evaluates a fresh result: it waits for an answer, matches a rework rule, fails, waits at a gate,
//! or resolves.

use super::{failure, gate, rework};
use crate::digest::Digest;
use crate::journal::StepResult;
use crate::schedule::eval_error::EvalError;
use crate::schedule::fingerprint;
use crate::schedule::graph::{RunGraph, StepNode};
use crate::schedule::node::{NodeState, Resolution};
use crate::schedule::pending_action::{PendingAction, PendingActionKind};
use crate::workflow::StepPath;

/// Returns the state of `node`, whose result is fresh for `input_digest`.
pub(super) fn evaluate_result(
    node: &StepNode,
    input_digest: Digest,
) -> Result<NodeState, EvalError> {
    let resolution = Resolution::from_history(node.history);
    if let Some(action) = find_agent_question(node, &resolution) {
        return Ok(action.into());
    }
    if node.history.is_overridden() {
        return gate::evaluate_gate(node, resolution);
    }

    // Rework rules and gates do not apply if the step could not run at all.
    let could_not_run = match &resolution.result {
        Some(StepResult::Command(command)) => command.could_not_run(),
        result => matches!(result, Some(StepResult::Failure(_))),
    };
    if !could_not_run && let Some(rule_index) = rework::find_matching_rule(node, &resolution)? {
        return rework::apply_rework_rule(node, rule_index, input_digest, &resolution);
    }
    if let Some(message) = resolution.failure.clone()
        && (could_not_run || !node.step.continue_on_error)
    {
        return Ok(failure::resolve_failure(
            node.graph, node.id, message, resolution,
        ));
    }
    gate::evaluate_gate(node, resolution)
}

/// Returns the request to answer the report in `resolution`, if that is blocked on an answer.
fn find_agent_question(node: &StepNode, resolution: &Resolution) -> Option<PendingAction> {
    let artifact = resolution.artifact()?;
    if !artifact.report.awaits_answer() {
        return None;
    }
    let feedback = &node.history.feedback;
    let mut unanswered = artifact
        .report
        .blocking_questions()
        .skip(feedback.answered_question_count);
    let question = unanswered.next().cloned();
    let kind = PendingActionKind::AgentQuestion {
        artifact: artifact.clone(),
        question,
        remaining_count: unanswered.count(),
    };
    let subject = fingerprint::hash_recurring_subject(
        resolution.output_digest,
        feedback.entries.len() as u64,
    );
    Some(node.build_action(subject, kind))
}

/// Returns the subject that the gate of `step` has when no rework rule blocks it. An override
/// records this subject, so that the gate counts as approved afterwards.
pub(crate) fn compute_unblocked_subject(graph: &RunGraph, step: &StepPath) -> Option<Digest> {
    let node = graph.find_step_node(graph.tree.find_node(step.as_str())?)?;
    Some(build_unblocked_gate(&node).subject)
}

/// Builds the gate of `node` for its latest result, as if no rework rule matched.
pub(crate) fn build_unblocked_gate(node: &StepNode) -> PendingAction {
    gate::build_gate_action(node, &Resolution::from_history(node.history), None)
}
