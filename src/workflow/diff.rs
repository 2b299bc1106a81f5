//! [`PlanDiff`], the differences between two versions of a workflow.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{BoolOrExpression, Plan, Step, StepId, StepKind, StepPath};
use crate::digest::Digest;
use crate::text;

/// The differences between two plans. Comments, layout and key order are ignored, and the paths
/// have no item keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanDiff {
    /// The steps that only the new plan has.
    pub(crate) added: Vec<StepPath>,
    /// The steps that only the old plan has.
    pub(crate) removed: Vec<StepPath>,
    /// The steps whose keys, role, or used workflow's top-level keys differ.
    pub(crate) changed: Vec<StepPath>,
    /// Whether the skills differ, or top-level keys such as `env` and `constraints`.
    #[serde(rename = "settings")]
    pub(crate) settings_changed: bool,
    /// The gates and confirmations of the old plan that may block fewer steps in the new plan.
    pub(crate) lost_gates: Vec<StepPath>,
    /// The commands that have `once` in the old plan but not in the new plan.
    pub(crate) lost_once: Vec<StepPath>,
}

impl PlanDiff {
    /// Compares the `old` plan with the `new` plan. Steps are matched by path.
    pub fn between(old: &Plan, new: &Plan) -> Self {
        let mut diff = Self {
            // Skills are compared here, since no step's digest covers one that a task mentions.
            settings_changed: old.root.source_digest != new.root.source_digest
                || old.skills != new.skills,
            ..Self::default()
        };
        let old_ids_by_path: HashMap<StepPath, StepId> = old
            .steps()
            .map(|(old_id, _)| (old.step_path(old_id), old_id))
            .collect();
        let mut matching = StepMatching {
            old,
            new,
            new_ids: HashMap::new(),
            reordered: Vec::new(),
        };
        for (new_id, new_step) in new.steps() {
            let path = new.step_path(new_id);
            let Some(&old_id) = old_ids_by_path.get(&path) else {
                diff.added.push(path);
                continue;
            };
            matching.new_ids.insert(old_id, new_id);
            if compute_step_digests(&old[old_id]) == compute_step_digests(new_step) {
                continue;
            }
            if runs_once(&old[old_id]) && !runs_once(new_step) {
                diff.lost_once.push(path.clone());
            }
            if list_predecessor_names(old, old_id) != list_predecessor_names(new, new_id) {
                matching.reordered.push((old_id, new_id));
            }
            diff.changed.push(path);
        }
        for (old_id, old_step) in old.steps() {
            if !matching.new_ids.contains_key(&old_id) {
                diff.removed.push(old.step_path(old_id));
            }
            if get_gate_condition(old_step).is_some() && !matching.is_gate_preserved(old_id) {
                diff.lost_gates.push(old.step_path(old_id));
            }
        }
        diff
    }

    /// Returns whether the two plans are equivalent.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for PlanDiff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Do not reword: this text is exported to decisions.md, whose lines are merged by equality.
        let mut clauses = Vec::new();
        for (verb, paths) in [
            ("adds", &self.added),
            ("removes", &self.removed),
            ("changes", &self.changed),
        ] {
            if !paths.is_empty() {
                clauses.push(format!("{verb} {}", text::format_list(paths, 8)));
            }
        }
        if self.settings_changed {
            clauses.push("changes the workflow's own keys or its skills".to_owned());
        }
        formatter.write_str(&clauses.join("; "))
    }
}

/// The correspondence between the steps of two plans.
struct StepMatching<'a> {
    old: &'a Plan,
    new: &'a Plan,
    /// The new id of each step that both plans have, by its old id.
    new_ids: HashMap<StepId, StepId>,
    /// The `(old_id, new_id)` of each changed step whose predecessors differ.
    reordered: Vec<(StepId, StepId)>,
}

impl StepMatching<'_> {
    /// Returns whether the gate of the step `old_gate` blocks at least as much in the new plan.
    fn is_gate_preserved(&self, old_gate: StepId) -> bool {
        let Self { old, new, .. } = *self;
        let Some(&new_gate) = self.new_ids.get(&old_gate) else {
            return false;
        };
        let gate_condition = get_gate_condition(&new[new_gate]);
        if gate_condition != Some(GateCondition::Always)
            && gate_condition != get_gate_condition(&old[old_gate])
        {
            return false;
        }
        // An additional `if` on the step or on one of its ancestors could skip the gate.
        let old_conditions = list_conditions(old, old_gate);
        if list_conditions(new, new_gate)
            .iter()
            .any(|condition| !old_conditions.contains(condition))
        {
            return false;
        }
        self.reordered
            .iter()
            .filter(|(old_id, _)| old.is_upstream(old_gate, *old_id))
            .all(|(_, new_id)| new.is_upstream(new_gate, *new_id))
    }
}

/// The condition under which a step waits for an approval or a confirmation.
#[derive(PartialEq, Eq)]
enum GateCondition<'a> {
    Always,
    /// The text of the `approve` expression.
    Expression(&'a str),
}

/// Returns the condition under which `step` waits for the user, or `None` if it never does.
fn get_gate_condition(step: &Step) -> Option<GateCondition<'_>> {
    if step.is_confirmation() {
        return Some(GateCondition::Always);
    }
    match &step.approve {
        BoolOrExpression::Constant(true) => Some(GateCondition::Always),
        BoolOrExpression::Constant(false) => None,
        BoolOrExpression::Expression(expression) => {
            Some(GateCondition::Expression(expression.code.text.trim()))
        }
    }
}

/// Returns the digest of the keys of `step`, and the digest of its role or used workflow.
fn compute_step_digests(step: &Step) -> (Digest, Option<Digest>) {
    let referenced_digest = match &step.kind {
        StepKind::Role(role_step) => Some(role_step.role.source_digest),
        StepKind::Nested(nested) => nested.call.as_ref().map(|call| call.workflow.source_digest),
        _ => None,
    };
    (step.source_digest, referenced_digest)
}

fn runs_once(step: &Step) -> bool {
    step.as_run().is_some_and(|run| run.once)
}

fn list_predecessor_names(plan: &Plan, step_id: StepId) -> Vec<&str> {
    plan.predecessors(step_id)
        .map(|predecessor| plan[predecessor].id.as_str())
        .collect()
}

/// Returns the text of each `if` on `step_id` and on its ancestors.
fn list_conditions(plan: &Plan, step_id: StepId) -> Vec<&str> {
    plan.self_and_ancestors(step_id)
        .filter_map(|ancestor| plan[ancestor].condition.as_ref())
        .map(|condition| condition.code.text.trim())
        .collect()
}
