//! Completes the approvals and `once` results that an earlier release of flow recorded.
//!
//! Those records name no commands and no item values, and are valid for the run's current state.
//! They are bound to that state before a decision can change it.

use crate::journal::Event;
use crate::schedule::graph::RunGraph;
use crate::schedule::query::Query;
use crate::schedule::{coverage, evaluate};

/// Returns the events that complete each such record, ordered by step.
pub(super) fn build_upgrade_events(graph: &RunGraph) -> Vec<Event> {
    let mut events = Vec::new();
    for (step, history) in graph.history.steps() {
        let Some(node) =
            (graph.tree.find_node(step.as_str())).and_then(|id| graph.find_step_node(id))
        else {
            continue;
        };
        if history.gate.approved_commands.is_none() && coverage::is_passed_gate(graph, node.id) {
            let mut commands = Query::new(graph).list_covered_steps(step);
            commands.retain(|covered| covered != step && graph.history.step(covered).is_command());
            // A gate can also have passed because its reports were approved already.
            let is_released = history.gate.approved_subject.is_some()
                || (commands.iter()).any(|command| !graph.history.step(command).requires_approval);
            if !commands.is_empty() && is_released {
                let step = step.clone();
                events.push(Event::ApprovalUpgraded { step, commands });
            }
        }
        if history.once_key.is_none()
            && history.has_outcome()
            && let Some(key) = evaluate::compute_once_key(&node)
            && graph.history.steps.find_once_location(key).is_none()
        {
            events.push(Event::OnceItemChanged {
                step: step.clone(),
                key,
                from: None,
            });
        }
    }
    events.sort_by(|left, right| left.affected_steps().cmp(&right.affected_steps()));
    events
}
