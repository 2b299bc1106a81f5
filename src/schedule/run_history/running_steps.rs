//! The set of steps that have a process.

use std::collections::{BTreeMap, BTreeSet};

use crate::journal::{Event, StepStart};
use crate::workflow::{Access, StepPath};

/// The steps that have a local or remote process. Manual steps are not included.
#[derive(Debug, Default)]
pub(super) struct RunningSteps {
    /// Each running step, with its access to the project's worktree, or `None` if it is isolated.
    pub steps: BTreeMap<StepPath, Option<Access>>,
    pub(crate) non_isolated_count: usize,
    /// The running steps that were sent to a queue.
    pub(crate) remote_steps: BTreeSet<StepPath>,
    /// The step that has exclusive access to the project's worktree.
    pub(crate) exclusive_writer: Option<StepPath>,
}

impl RunningSteps {
    pub(crate) fn apply_event(&mut self, event: &Event) {
        match event {
            Event::Started { step, start } if !start.manual => self.insert_step(step, start),
            Event::Finished { step, .. } | Event::Interrupted { step, .. } => {
                self.remove_step(step)
            }
            _ => {}
        }
    }

    fn insert_step(&mut self, step: &StepPath, start: &StepStart) {
        if start.queue.is_some() {
            self.remote_steps.insert(step.clone());
        }
        if start.isolated {
            self.steps.insert(step.clone(), None);
            return;
        }
        self.steps.insert(step.clone(), Some(start.access));
        self.non_isolated_count += 1;
        if start.access == Access::Write {
            self.exclusive_writer = Some(step.clone());
        }
    }

    fn remove_step(&mut self, step: &StepPath) {
        let worktree_access = self.steps.remove(step).flatten();
        if worktree_access.is_some() {
            self.non_isolated_count -= 1;
        }
        self.remote_steps.remove(step);
        self.exclusive_writer.take_if(|writer| writer == step);
    }
}
