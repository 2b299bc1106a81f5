//! The English text that the scheduler produces, other than error messages.

mod journal;
mod pending_action;
mod stale_reason;

use std::collections::BTreeSet;

use serde_json::Value;

pub(crate) use self::stale_reason::StaleReason;

use crate::journal::{UnapprovedChanges, Witness};
use crate::template::Expression;
use crate::text;
use crate::workflow::StepPath;

/// Formats an answer or a choice: a string as it is, and any other `value` as JSON. Choices are
/// hashed in this form.
pub(super) fn format_answer(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns the reason why a route selected a branch that has `condition` and no `reason`.
pub(super) fn format_branch_reason(condition: Option<&Expression>) -> String {
    match condition {
        Some(condition) => format!("`{}` is true", condition.code.text.trim()),
        None => "no earlier branch matches".to_owned(),
    }
}

/// Returns the feedback for the declined confirmation `question`, followed by the user's `message`.
/// Agents read it in their briefings.
pub(super) fn format_declined_question(question: &str, message: &str) -> String {
    let feedback = format!("The answer to \"{question}\" was no. {message}");
    feedback.trim_end().to_owned()
}

pub(super) fn format_declined_step(step: &StepPath) -> String {
    format!("{step} was declined")
}

pub(super) fn format_declined_route(route: &str) -> String {
    format!("the route {route} was declined")
}

/// Returns the end reason of a run in which `witness` declined something, as `reason` describes.
pub(super) fn format_declined_run(reason: &str, witness: &Witness) -> String {
    format!("{reason} ({}, through {})", witness.who, witness.via)
}

/// Returns the end reason of a run that `witness` cancelled.
pub(crate) fn format_cancelled_run(witness: &Witness) -> String {
    format!("cancelled by {}, through {}", witness.who, witness.via)
}

/// Lists at most `max_count` of the distinct files in `changes`.
fn format_changed_files(changes: &[UnapprovedChanges], max_count: usize) -> String {
    let files: BTreeSet<&String> = changes.iter().flat_map(|change| &change.files).collect();
    text::format_list(files, max_count)
}
