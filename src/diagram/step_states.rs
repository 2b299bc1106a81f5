//! Annotates a diagram with the states of a run's steps.

use std::collections::HashMap;

use super::{Diagram, Node, NodeKind};
use crate::schedule::{Schedule, StepState};
use crate::workflow::StepId;

/// A node that represents several loop items shows the first of these states that any item has.
const STATES_BY_PRIORITY: [StepState; 10] = [
    StepState::Failed,
    StepState::Waiting,
    StepState::Interrupted,
    StepState::Running,
    StepState::Stale,
    StepState::Pending,
    StepState::NotStarted,
    StepState::Done,
    StepState::Reused,
    StepState::Skipped,
];

impl Diagram {
    /// Builds the diagram of the run that `schedule` describes, with the state of each step.
    pub(crate) fn from_schedule(schedule: &Schedule) -> Self {
        let mut states_by_step: HashMap<StepId, Vec<StepState>> = HashMap::new();
        for summary in schedule.query().list_steps() {
            states_by_step
                .entry(summary.step)
                .or_default()
                .push(summary.state);
        }
        let mut diagram = Self::from_plan(schedule.plan(), schedule.context().inputs.clone());
        for node in &mut diagram.nodes {
            let states = collect_node_states(node, schedule, &states_by_step);
            node.item_count = states.len();
            node.done_item_count = states
                .iter()
                .filter(|state| matches!(state, StepState::Done | StepState::Reused))
                .count();
            let state = STATES_BY_PRIORITY
                .into_iter()
                .find(|state| states.contains(state));
            // The steps of a branch that was not taken have no state.
            node.state = Some(state.unwrap_or(StepState::Skipped));
        }
        diagram
    }
}

/// Returns the state of each instance of the step that `node` represents.
fn collect_node_states(
    node: &Node,
    schedule: &Schedule,
    states_by_step: &HashMap<StepId, Vec<StepState>>,
) -> Vec<StepState> {
    let plan = schedule.plan();
    // A group that is not expanded has one summary, which applies to all of its descendants.
    let states: Vec<StepState> = plan
        .self_and_ancestors(node.id)
        .filter_map(|step| states_by_step.get(&step))
        .flatten()
        .copied()
        .collect();

    if plan[node.id].as_nested().is_some() {
        // An expanded route or group is listed through its descendants only.
        let is_descendant = |step: &StepId| {
            plan.self_and_ancestors(*step)
                .any(|ancestor| ancestor == node.id)
        };
        if states.is_empty() && states_by_step.keys().any(is_descendant) {
            let state = if node.kind == NodeKind::Route {
                StepState::Done
            } else {
                schedule.query().get_step_state(&plan.step_path(node.id))
            };
            return vec![state];
        }
    } else if !states_by_step.contains_key(&node.id) && states.contains(&StepState::Waiting) {
        // The pending action belongs to an ancestor, not to this step.
        return vec![StepState::NotStarted];
    }
    states
}
