//! The comments that the user added to approvals.

use std::collections::BTreeMap;

use super::steps::StepHistories;
use crate::artifact::Label;
use crate::digest::Digest;
use crate::journal::Event;
use crate::workflow::StepPath;

/// The comments on the latest approval of each gate.
#[derive(Debug, Default)]
pub(crate) struct ApprovalComments {
    by_gate: BTreeMap<StepPath, CommentedApproval>,
    /// The approval to which an [`Event::ApprovalCommented`] belongs.
    latest_approval: CommentedApproval,
}

/// What a gate approved, and the comments on that.
#[derive(Debug, Default, Clone)]
pub(crate) struct CommentedApproval {
    /// The approved versions.
    pub(crate) labels: Vec<Label>,
    /// The output digest of the gate's step when it was approved.
    pub(crate) output_digest: Digest,
    /// The comments, oldest first.
    pub(crate) comments: Vec<String>,
}

impl ApprovalComments {
    pub(super) fn apply_event(&mut self, event: &Event, steps: &StepHistories) {
        match event {
            Event::Approved { step, versions, .. } => {
                let approval = CommentedApproval {
                    labels: versions.iter().map(|(label, _)| label.clone()).collect(),
                    output_digest: steps.get(step).output.digest,
                    comments: Vec::new(),
                };
                // A gate that is approved again for the same results keeps its comments.
                if self.by_gate.get(step).is_some_and(|earlier| {
                    earlier.labels != approval.labels
                        || earlier.output_digest != approval.output_digest
                }) {
                    self.by_gate.remove(step);
                }
                self.latest_approval = approval;
            }
            Event::ApprovalCommented { step, comment, .. } => {
                let entry = self.by_gate.entry(step.clone());
                let approval = entry.or_insert_with(|| self.latest_approval.clone());
                approval.comments.push(comment.clone());
            }
            _ => {}
        }
    }

    /// Returns each gate whose latest approval has comments.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&StepPath, &CommentedApproval)> {
        self.by_gate.iter()
    }
}
