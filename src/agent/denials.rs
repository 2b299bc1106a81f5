//! The tool calls that a coding client was denied, and how they are added to its report.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;

use super::Invocation;
use crate::artifact::report::FLOW_BLOCKER_PREFIX;
use crate::text;
use crate::tools::{Operation, PolicyDecision};

const KEY_OUTPUT_PREFIX: &str = "these tool calls were denied: ";
const BLOCKER_PREFIX: &str = "the work may be incomplete, because these edits were denied: ";
const MAX_LISTED_CALLS: usize = 8;
const MAX_CALL_CHARS: usize = 120;

/// A tool call that the client, or flow on the client's request, did not allow.
pub(super) struct DeniedCall {
    /// The tool's name.
    pub tool: String,
    /// The command, path or other argument that identifies the call. It may be empty.
    pub argument: String,
    /// The file that the call would have changed, if it is an edit. `.` stands for an unknown file.
    pub edited_path: Option<PathBuf>,
}

/// The denied calls of one invocation.
#[derive(Default)]
pub(super) struct DeniedCalls(Mutex<Vec<DeniedCall>>);

impl DeniedCalls {
    pub(super) fn record(&self, call: DeniedCall) {
        let mut calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        calls.push(call);
    }

    /// Lists the calls in the accepted report of `invocation`, if it has one.
    ///
    /// An edit that the role allows is a blocker, because the agent may claim a change that it could
    /// not make. Any other call is a key output, which does not stop the run.
    pub(super) async fn add_to_report(self, invocation: &Invocation<'_>) {
        let context = &invocation.context;
        let responses = context.permissions.lock().await;
        let is_unexpected_edit = |path: &Path| {
            let resolved_path = context.resolve_path(path).display().to_string();
            let was_denied_by_user = responses
                .iter()
                .any(|response| !response.granted && response.request.ends_with(&resolved_path));
            context.evaluate_policy(Operation::Write(path)) == PolicyDecision::Allow
                && !was_denied_by_user
        };
        let directory_prefix = format!("{}/", context.layout.working_directory.display());
        let (mut edits, mut other_calls) = (IndexSet::new(), IndexSet::new());
        for call in self.0.into_inner().unwrap_or_else(PoisonError::into_inner) {
            let argument = call.argument.trim_start_matches(&directory_prefix);
            // Mask before truncating, because part of a secret would not be recognized.
            let masked = context.secrets.mask(&format!("{} {argument}", call.tool));
            let description = format!("`{}`", text::truncate_line(masked.trim(), MAX_CALL_CHARS));
            if call.edited_path.as_deref().is_some_and(is_unexpected_edit) {
                edits.insert(description);
            } else {
                other_calls.insert(description);
            }
        }
        invocation.submissions.update_accepted_report(|report| {
            replace_entry(&mut report.blockers, BLOCKER_PREFIX, &edits);
            replace_entry(&mut report.key_outputs, KEY_OUTPUT_PREFIX, &other_calls);
        });
    }
}

/// Appends an entry that lists `calls` after `prefix`, unless `calls` is empty. Removes such an
/// entry that a revision has copied from the previous version.
fn replace_entry(entries: &mut Vec<String>, prefix: &str, calls: &IndexSet<String>) {
    let prefix = format!("{FLOW_BLOCKER_PREFIX}{prefix}");
    entries.retain(|entry| !entry.starts_with(&prefix));
    if !calls.is_empty() {
        let list = text::format_list(calls, MAX_LISTED_CALLS);
        entries.push(format!("{prefix}{list}"));
    }
}
