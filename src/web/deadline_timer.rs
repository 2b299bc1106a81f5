//! A background thread that enforces the deadlines of waiting runs that have no lock owner.

use std::sync::Arc;
use std::time::Duration;

use flow::digest::Digest;
use flow::project::Project;
use flow::{Error, Result};
use jiff::Timestamp;

use super::state::ServerState;
use crate::frontend::supervisor::continue_in_background;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the thread. `on_error` is not called again while the same error repeats.
pub(super) fn spawn_deadline_timer(state: Arc<ServerState>, on_error: fn(&Error)) {
    std::thread::spawn(move || {
        let mut timer = DeadlineTimer::default();
        let mut last_error_message = None;
        loop {
            match timer.enforce_deadlines(state.project()) {
                Ok(()) => last_error_message = None,
                Err(error) => {
                    let message = Some(error.to_string());
                    if message != last_error_message {
                        on_error(&error);
                    }
                    last_error_message = message;
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    });
}

/// Caches the deadlines, because listing them replays every unfinished run.
#[derive(Default)]
struct DeadlineTimer {
    /// The project's change token when `deadlines` was loaded.
    change_token: Digest,
    /// The next deadline of each run, as `(run_id, deadline)`.
    deadlines: Vec<(u32, Timestamp)>,
}

impl DeadlineTimer {
    fn enforce_deadlines(&mut self, project: &Project) -> Result<()> {
        let change_token = project.get_change_token()?;
        if change_token != self.change_token {
            self.deadlines = project.list_unowned_deadlines()?;
            self.change_token = change_token;
        }
        for &(run_id, deadline) in &self.deadlines {
            if deadline > Timestamp::now() {
                continue;
            }
            if let Some(engine) = project.enforce_run_deadlines(run_id)? {
                continue_in_background(project, *engine)?;
            }
        }
        Ok(())
    }
}
