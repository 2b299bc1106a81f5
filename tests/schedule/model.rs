//! [`WorkflowModel`], a workflow whose dependencies are computed independently of the scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;

use flow::workflow::{self, Plan, SourceLoader, StepPath, WorkflowSources};
use serde_json::{Value, json};

use crate::generate::generate_workflow;
use crate::random::RandomSource;

/// A workflow file as JSON, and the plan that it loads as.
#[derive(Clone)]
pub struct WorkflowModel {
    pub file: Value,
    pub plan: Arc<Plan>,
}

impl WorkflowModel {
    pub fn generate(random: &mut RandomSource) -> Self {
        Self::from_json(generate_workflow(random))
    }

    pub fn from_json(file: Value) -> Self {
        let branch_file = json!({
            "steps": {
                "inner": { "role": "reader", "task": "T", "artifact": "{{ inputs.name }}" },
            },
            "inputs": { "name": {} },
        });
        let sources = WorkflowSources {
            files: [
                ("flow.yaml".to_owned(), format!("{file:#}")),
                ("branch.yaml".to_owned(), branch_file.to_string()),
            ]
            .into(),
            ..WorkflowSources::default()
        };
        let plan = workflow::load_plan("flow.yaml", &mut SourceLoader::from_snapshot(sources))
            .unwrap_or_else(|error| panic!("{error}"));
        Self {
            file,
            plan: Arc::new(plan),
        }
    }

    /// Returns this workflow with a different task or command for `step`, or with an added step if
    /// `step` has neither. `revision` must be unique.
    pub fn with_changed_step(&self, step: &StepPath, revision: usize) -> Self {
        let mut file = self.file.clone();
        let pointer: String = step
            .segments()
            .iter()
            .map(|(id, _)| format!("/steps/{id}"))
            .collect();
        let keys = file.pointer_mut(&pointer).and_then(Value::as_object_mut);
        match keys
            .into_iter()
            .flatten()
            .find(|(key, _)| matches!(key.as_str(), "task" | "run"))
        {
            Some((_, text)) => *text = json!(format!("x{revision}")),
            None => file["steps"][format!("new{revision}")] = json!({ "run": "x" }),
        }
        Self::from_json(file)
    }

    /// Returns the definition of the step at `path`.
    pub fn get_step(&self, path: &StepPath) -> &Value {
        let mut step = &self.file;
        for (id, _) in path.segments() {
            step = &step["steps"][id];
        }
        step
    }

    /// Returns the steps that `path` and its ancestors list under `key`, which is `needs` or
    /// `after`.
    pub fn list_dependencies(&self, path: &StepPath, key: &str) -> Vec<StepPath> {
        let mut dependencies = Vec::new();
        for prefix in path.prefixes().filter(|prefix| !prefix.ends_with(']')) {
            let step = StepPath::from(prefix);
            let parent = StepPath::from(step.prefixes().rev().nth(1).unwrap_or(""));
            let names: Vec<String> =
                serde_json::from_value(self.get_step(&step)[key].clone()).unwrap_or_default();
            dependencies.extend(names.iter().map(|name| parent.join(name)));
        }
        dependencies
    }

    /// Returns the steps and groups that must be complete before `path` starts.
    pub fn list_upstream(&self, path: &StepPath) -> Vec<StepPath> {
        let mut upstream = BTreeSet::new();
        let mut stack = vec![path.clone()];
        while let Some(step) = stack.pop() {
            for key in ["needs", "after"] {
                for dependency in self.list_dependencies(&step, key) {
                    if upstream.insert(dependency.clone()) {
                        stack.push(dependency);
                    }
                }
            }
        }
        upstream.into_iter().collect()
    }
}
