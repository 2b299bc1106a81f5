//! Finds the confirmations that allow a step to start. Each is valid for one start of that step.

use super::graph::RunGraph;
use super::node::NodeId;
use crate::journal::StepResult;
use crate::workflow::StepPath;

/// Returns the confirmed `ask` steps that directly precede the node `id` or one of its ancestors,
/// as `(step, answer_count)`.
pub(super) fn list_confirmations(graph: &RunGraph, id: NodeId) -> Vec<(StepPath, u32)> {
    let mut confirmations = Vec::new();
    if !graph.plan.has_confirmations {
        return confirmations;
    }
    for ancestor in graph.tree.ancestors(id) {
        // A confirmation at the end of a loop item does not apply to the next item.
        if graph.tree[ancestor].step_id().is_none() {
            continue;
        }
        for predecessor in graph.tree.predecessors(ancestor) {
            collect_terminal_confirmations(graph, predecessor, &mut confirmations);
        }
    }
    confirmations
}

/// Adds `id` to `confirmations` if it is a confirmed `ask` step. For a group, adds the
/// confirmations among its terminal steps.
fn collect_terminal_confirmations(
    graph: &RunGraph,
    id: NodeId,
    confirmations: &mut Vec<(StepPath, u32)>,
) {
    let node = &graph.tree[id];
    let is_confirmation = node
        .step_id()
        .is_some_and(|step_id| graph.plan[step_id].is_confirmation());
    let result = node
        .resolution()
        .and_then(|resolution| resolution.result.as_ref());
    if is_confirmation && matches!(result, Some(StepResult::Answer { .. })) {
        confirmations.push((
            node.path.clone(),
            graph.step_history(id).output.result_count,
        ));
    }
    for child in graph.tree.terminal_children(id) {
        collect_terminal_confirmations(graph, child, confirmations);
    }
}
