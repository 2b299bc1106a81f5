//! The options, control messages and result of [`Engine::drive`](super::Engine::drive).

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::error::Result;
use crate::journal::{RunOutcome, Witness};
use crate::workflow::{Plan, WorkflowSources};

/// Options for [`Engine::drive`](super::Engine::drive).
#[derive(Debug)]
pub struct Drive {
    /// The maximum number of concurrent steps. The default is 32 local steps, plus any number of
    /// remote steps.
    pub max_jobs: Option<usize>,
    /// Whether a user is present. If so, the engine waits for decisions until it receives
    /// [`ControlMessage::Detach`].
    pub interactive: bool,
    /// Whether [`ControlMessage::Reload`] may arrive. If so, the engine keeps waiting after the run
    /// has ended, unless it was cancelled.
    pub watch_mode: bool,
    /// Whether to keep waiting, even without a user, while a step is scheduled to be retried after a
    /// quota resets.
    pub waits_for_quota: bool,
    /// The channel on which the front end sends control messages.
    pub controls: mpsc::UnboundedReceiver<ControlMessage>,
}

impl Default for Drive {
    /// Returns non-interactive options with a closed control channel.
    fn default() -> Self {
        Self {
            max_jobs: None,
            interactive: false,
            watch_mode: false,
            waits_for_quota: false,
            controls: mpsc::unbounded_channel().1,
        }
    }
}

/// A message from a front end to the engine's event loop.
#[derive(Debug)]
pub enum ControlMessage {
    /// The workflow's files were saved. Holds the result of loading them, and the user to whom the
    /// reload is attributed.
    Reload(Box<Result<(WorkflowSources, Arc<Plan>)>>, Witness),
    /// The process received this signal. The engine stops all running steps.
    Interrupt(i32),
    /// The user has left. The engine runs the steps that need no decision, and then returns.
    Detach,
}

/// The reason why [`Engine::drive`](super::Engine::drive) returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The run ended with this outcome.
    Ended(RunOutcome),
    /// The run cannot continue until a user resolves a pending action.
    Waiting,
    /// The process received this signal.
    Signal(i32),
}
