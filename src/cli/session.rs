//! The terminal's UI thread: shows progress and prompts for decisions while the engine runs.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use flow::Result;
use flow::engine::{ControlMessage, Drive, Engine, ProgressEvent, Stop};
use flow::journal::Event;
use flow::schedule::PendingAction;
use tokio::sync::mpsc::UnboundedSender;

use super::error::print_error;
use super::output::{Styler, print_message, print_stderr};
use super::prompt::{Prompt, PromptOutcome};
use super::render::progress::ProgressRenderer;
use super::terminal;
use crate::frontend::Context;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Executes the run on this thread, with a [`TerminalSession`] on another.
pub fn drive_on_terminal(
    context: &Context,
    engine: &mut Engine,
    run_id: u32,
    options: Drive,
    controls: UnboundedSender<ControlMessage>,
) -> Result<Stop> {
    let (sender, receiver) = mpsc::channel();
    let is_dumb_terminal = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let session = TerminalSession {
        context: context.clone(),
        run_id,
        is_interactive: options.interactive,
        inbox: EventInbox {
            receiver,
            deferred: VecDeque::new(),
        },
        controls,
        progress: if is_dumb_terminal {
            ProgressRenderer::default()
        } else {
            ProgressRenderer::with_live_list()
        },
        pending_actions: VecDeque::new(),
    };
    let thread = std::thread::spawn(move || session.run_event_loop());
    let result = engine.drive(options, &mut |event| {
        let _ = sender.send(event);
    });
    drop(sender);
    // The thread cannot be joined while it is blocked in the line editor or a pager.
    while !thread.is_finished() && !terminal::has_saved_termios() {
        std::thread::sleep(Duration::from_millis(1));
    }
    terminal::restore_termios();
    result
}

struct TerminalSession {
    context: Context,
    run_id: u32,
    /// False if there is no user to prompt, or the user has dismissed a prompt.
    is_interactive: bool,
    inbox: EventInbox,
    controls: UnboundedSender<ControlMessage>,
    progress: ProgressRenderer,
    /// The pending actions that have not been prompted for yet.
    pending_actions: VecDeque<PendingAction>,
}

impl TerminalSession {
    fn run_event_loop(mut self) {
        let mut last_drawn_at = Instant::now();
        loop {
            // A prompt opens only once all queued events are printed.
            let is_prompt_due = self.is_interactive && !self.pending_actions.is_empty();
            let timeout = if is_prompt_due {
                Duration::ZERO
            } else {
                REDRAW_INTERVAL
            };
            match self.inbox.receive_event(timeout) {
                Ok(ProgressEvent::PendingActionsChanged(actions)) => {
                    self.pending_actions = actions.into()
                }
                Ok(event) => self.progress.handle_progress(event),
                Err(RecvTimeoutError::Timeout) => {
                    if is_prompt_due && let Some(pending) = self.pending_actions.pop_front() {
                        self.prompt_for_action(&pending);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => {
                    self.progress.clear_live_steps();
                    return;
                }
            }
            if last_drawn_at.elapsed() >= REDRAW_INTERVAL {
                self.progress.draw_live_steps();
                last_drawn_at = Instant::now();
            }
        }
    }

    fn prompt_for_action(&mut self, pending: &PendingAction) {
        self.progress.clear_live_steps();
        if let Some(steps) = self.progress.format_running_steps() {
            print_stderr(&Styler::Stderr.dim(&format!("Still running: {steps}")));
        }
        let summarized_labels = std::mem::take(&mut self.progress.summarized_labels);
        let prompt = Prompt {
            context: &self.context,
            run_id: self.run_id,
            pending,
        };
        match prompt.read_decision(&summarized_labels, &mut || self.inbox.defer_events(pending)) {
            Ok(PromptOutcome::Resolved) => {}
            Ok(PromptOutcome::Dismissed) => self.stop_prompting(),
            Err(error) => {
                print_error(&error);
                self.stop_prompting();
            }
        }
    }

    /// Tells the engine to return once nothing can run without a decision.
    fn stop_prompting(&mut self) {
        if let Some(steps) = self.progress.format_running_steps() {
            print_message(&format!(
                "flow exits once {steps} and their dependents have finished. Ctrl-C stops them now."
            ));
        }
        self.is_interactive = false;
        let _ = self.controls.send(ControlMessage::Detach);
    }
}

/// The engine's progress events, which are deferred while a prompt is open.
struct EventInbox {
    receiver: Receiver<ProgressEvent>,
    deferred: VecDeque<ProgressEvent>,
}

impl EventInbox {
    fn receive_event(&mut self, timeout: Duration) -> Result<ProgressEvent, RecvTimeoutError> {
        match self.deferred.pop_front() {
            Some(event) => Ok(event),
            None => self.receiver.recv_timeout(timeout),
        }
    }

    /// Defers the events that have arrived. Returns false if the prompt for `pending` must close:
    /// the action is resolved, the workflow was reloaded or failed to reload, or the engine has stopped.
    fn defer_events(&mut self, pending: &PendingAction) -> bool {
        loop {
            let event = match self.receiver.try_recv() {
                Ok(event) => event,
                Err(error) => return error == TryRecvError::Empty,
            };
            let closes_prompt = match &event {
                ProgressEvent::StepActivity { .. } => continue,
                ProgressEvent::PendingActionsChanged(actions) => !actions.contains(pending),
                ProgressEvent::ReloadRejected(_)
                | ProgressEvent::Recorded(Event::Reloaded { .. }) => true,
                _ => false,
            };
            self.deferred.push_back(event);
            if closes_prompt {
                return false;
            }
        }
    }
}
