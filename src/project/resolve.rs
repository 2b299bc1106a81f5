//! Resolves the step names that users type to step paths. An ambiguous name is an error.

use super::error::ProjectError;
use crate::artifact::Label;
use crate::engine::Run;
use crate::error::{Error, Result};
use crate::text;
use crate::workflow::{Plan, StepId, StepPath};

/// Returns the full path and the ID of the step of `plan` that `name` refers to. If `name` is a
/// full path, its item keys are kept.
pub(super) fn resolve_plan_step(plan: &Plan, name: &str) -> Result<(StepPath, StepId)> {
    let requested = StepPath::from(name);
    if let Some(id) = plan.find_step_by_path(&requested) {
        return Ok((requested, id));
    }
    let all_steps = || plan.steps().map(|(id, _)| (plan.step_path(id), id));
    let mut matches: Vec<(StepPath, StepId)> = all_steps()
        .filter(|(path, _)| path.matches_suffix(&requested))
        .collect();
    match matches.len() {
        0 => Err(build_not_found_error(
            name,
            all_steps().map(|(path, _)| path),
        )),
        1 => Ok(matches.remove(0)),
        _ => Err(ProjectError::AmbiguousStep {
            name: name.to_owned(),
            matches: matches.into_iter().map(|(path, _)| path).collect(),
        }
        .into()),
    }
}

/// Returns the step of `run` that `name` refers to: its path, a suffix of its path, or the name or
/// a label of its artifact.
pub(super) fn resolve_step(run: &Run, name: &str) -> Result<StepPath> {
    let requested = StepPath::from(name);
    let mut matches = run.schedule.query().find_matching_paths(&requested);
    if matches.is_empty() {
        matches = list_producers(run, name);
    }
    match matches.len() {
        0 if run.schedule.query().is_in_unopened_scope(&requested) => Ok(requested),
        0 => {
            let steps = run.schedule.query().list_steps();
            let paths = steps.into_iter().map(|step| step.path);
            Err(build_not_found_error(name, paths))
        }
        1 => Ok(matches.remove(0)),
        _ => Err(ProjectError::AmbiguousStep {
            name: name.to_owned(),
            matches,
        }
        .into()),
    }
}

/// Like [`resolve_step`], but of several matches prefers the one in the same loop item or group as
/// `near`. A full path matches only itself, so it is never redirected.
pub(super) fn resolve_step_near(run: &Run, name: &str, near: &StepPath) -> Result<StepPath> {
    let matches = run.schedule.query().find_matching_paths(&name.into());
    for ancestor in near.prefixes().rev().skip(1) {
        let sibling = StepPath::from(ancestor).join(name);
        if matches.contains(&sibling) {
            return Ok(sibling);
        }
    }
    resolve_step(run, name)
}

/// Returns the steps of `run` that produce the artifact that has the name or the label `name`.
fn list_producers(run: &Run, name: &str) -> Vec<StepPath> {
    let label_name = name.parse::<Label>().ok().map(|label| label.name);
    let history = run.schedule.history();
    history
        .artifacts()
        .map(|artifact| &artifact.label.name)
        .filter(|artifact_name| {
            *artifact_name == name || Some(*artifact_name) == label_name.as_ref()
        })
        .filter_map(|artifact_name| history.find_producer(artifact_name).cloned())
        .collect()
}

fn build_not_found_error(name: &str, known_paths: impl Iterator<Item = StepPath>) -> Error {
    let known_paths: Vec<StepPath> = known_paths.collect();
    let known_ids = known_paths
        .iter()
        .filter_map(|path| path.segments().pop())
        .map(|(id, _)| id);
    let suggestion = match text::find_closest_match(name, known_ids) {
        Some(id) => format!("did you mean `{id}`?"),
        None => text::format_suggestion(name, known_paths.iter().map(StepPath::as_str)),
    };
    let name = name.to_owned();
    ProjectError::StepNotFound { name, suggestion }.into()
}
