//! Child processes that print one JSON object per line, as an event stream or as one side of a
//! JSON-RPC connection.

use std::io;
use std::sync::atomic::Ordering;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use serde_json::Value;

use super::turn::TurnOutcome;
use super::{Invocation, lenient_json};
use crate::limits;
use crate::process::{self, OutputHandler, OutputStream, ProcessSpec, StepLog};

/// One line can contain the report twice, with JSON escaping.
const MAX_LINE_BYTES: usize = 4 * limits::MAX_REPORT_BYTES;
const MAX_STDERR_LINE_BYTES: usize = 16 * 1024;

/// Interprets the events of one process.
pub(super) trait EventHandler: Send {
    /// Handles the next event. `Err` terminates the process and becomes the outcome of the turn.
    fn handle_event(&mut self, event: Value) -> Result<(), TurnOutcome>;

    /// Like [`Self::handle_event`], for the start of a line on stderr, which is already logged.
    fn handle_stderr_line(&mut self, _line: &str) -> Result<(), TurnOutcome> {
        Ok(())
    }

    /// Returns whether the event that ends the turn has been received.
    fn has_result(&self) -> bool;

    /// Returns whether the process is working on something for which it prints no events, in which
    /// case the idle timeout does not apply.
    fn is_working_silently(&self) -> bool {
        false
    }

    /// Takes the channel whose lines are written to the process's stdin, if the handler has one.
    fn take_stdin_receiver(&mut self) -> Option<UnboundedReceiver<String>> {
        None
    }
}

/// How a process ended.
pub(super) enum ProgramExit {
    /// The process exited with this code.
    Code(i32),
    /// The process exited with code 0, and the last event that it printed is malformed.
    MalformedLastEvent,
    /// The process did not start or was terminated, which ends the turn with this outcome.
    Aborted(TurnOutcome),
}

impl ProgramExit {
    /// Returns the outcome of a turn whose final event was not received. The agent's
    /// `last_message` counts only if the process succeeded and that event was malformed.
    pub(crate) fn into_outcome_without_result(
        self,
        invocation: &Invocation,
        last_message: String,
    ) -> TurnOutcome {
        match self {
            Self::MalformedLastEvent if last_message.is_empty() => TurnOutcome::failed(format!(
                "the agent printed no report, and its last event is not valid JSON: {}",
                invocation.quote_last_log_line()
            )),
            Self::MalformedLastEvent => TurnOutcome::Text(last_message),
            Self::Code(code) => TurnOutcome::Ended(invocation.build_early_exit_outcome(code)),
            Self::Aborted(outcome) => outcome,
        }
    }
}

/// Runs `program` until it ends, and passes each JSON object on its stdout to `handler`. All other
/// output goes to the step's log.
pub(super) async fn run_program(
    invocation: &Invocation<'_>,
    program: &ProcessSpec<'_>,
    handler: &mut impl EventHandler,
) -> io::Result<ProgramExit> {
    let mut parser = LineParser {
        invocation,
        log: invocation.context.log.clone(),
        handler,
        line: Vec::new(),
        stderr_line: Vec::new(),
        is_last_event_malformed: false,
        abort_outcome: None,
    };
    let mut exit =
        process::run_process(program, &invocation.context.process_scope, &mut parser).await;
    // The last line may lack a newline.
    if exit.is_ok() && !parser.line.is_empty() {
        exit = parser.handle_output(OutputStream::Stdout, b"\n").and(exit);
    }
    // An abort also makes `exit` an error, so it must be checked first.
    if let Some(outcome) = parser.abort_outcome {
        return Ok(ProgramExit::Aborted(outcome));
    }
    Ok(match invocation.check_exit(exit?, program) {
        Ok(0) if parser.is_last_event_malformed => ProgramExit::MalformedLastEvent,
        Ok(code) => ProgramExit::Code(code),
        Err(outcome) => ProgramExit::Aborted(TurnOutcome::Ended(outcome)),
    })
}

/// Splits stdout into lines and passes them to an [`EventHandler`].
struct LineParser<'a, H> {
    invocation: &'a Invocation<'a>,
    log: StepLog,
    handler: &'a mut H,
    /// The incomplete last line.
    line: Vec<u8>,
    /// The start of the incomplete last line of stderr.
    stderr_line: Vec<u8>,
    /// Whether the latest line that starts like an event could not be parsed.
    is_last_event_malformed: bool,
    /// Set when the process must be terminated. Later stdout is discarded.
    abort_outcome: Option<TurnOutcome>,
}

impl<H: EventHandler> LineParser<'_, H> {
    /// Handles `chunk`, which contains no newline except at its end.
    fn handle_stdout_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.line.extend_from_slice(chunk);
        if self.line.len() > MAX_LINE_BYTES {
            self.abort_outcome = Some(TurnOutcome::failed(format!(
                "the agent printed a line that exceeds the size limit of {}",
                limits::format_size(MAX_LINE_BYTES)
            )));
        } else if chunk.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            if let Some(event) = lenient_json::parse_object(&line) {
                self.is_last_event_malformed = false;
                self.abort_outcome = self.handler.handle_event(event).err();
            } else {
                self.is_last_event_malformed |= line.starts_with(b"{");
                self.log.handle_output(OutputStream::Stdout, &line)?;
            }
        }
        Ok(())
    }

    fn handle_stderr_chunk(&mut self, chunk: &[u8]) {
        let free_bytes = MAX_STDERR_LINE_BYTES.saturating_sub(self.stderr_line.len());
        self.stderr_line.extend(chunk.iter().take(free_bytes));
        if chunk.ends_with(b"\n") {
            let bytes = std::mem::take(&mut self.stderr_line);
            let line = String::from_utf8_lossy(&bytes);
            self.abort_outcome = self.handler.handle_stderr_line(line.trim_end()).err();
        }
    }
}

impl<H: EventHandler> OutputHandler for LineParser<'_, H> {
    fn handle_output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        if stream == OutputStream::Stderr {
            self.log.handle_output(stream, bytes)?;
        }
        if self.abort_outcome.is_some() {
            return Ok(());
        }
        for chunk in bytes.split_inclusive(|byte| *byte == b'\n') {
            if stream == OutputStream::Stderr {
                self.handle_stderr_chunk(chunk);
            } else {
                self.handle_stdout_chunk(chunk)?;
            }
            if self.abort_outcome.is_some() {
                // An error from the output handler terminates the process.
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        Ok(())
    }

    fn has_result(&mut self) -> bool {
        self.handler.has_result()
    }

    fn is_awaiting_response(&self) -> bool {
        let is_paused = &self.invocation.context.is_idle_timeout_paused;
        is_paused.load(Ordering::Relaxed) || self.handler.is_working_silently()
    }

    fn take_stdin_lines(&mut self) -> Option<UnboundedReceiver<String>> {
        self.handler.take_stdin_receiver()
    }
}

/// An [`EventHandler`] that connects the stdin and stdout of a process to a JSON-RPC client.
pub(super) struct JsonRpcTransport {
    incoming_sender: UnboundedSender<Value>,
    outgoing_receiver: Option<UnboundedReceiver<String>>,
}

/// The client's ends of a [`JsonRpcTransport`].
pub(super) struct JsonRpcChannels {
    /// Accepts the lines to write to the process.
    pub(crate) outgoing: UnboundedSender<String>,
    /// Yields the messages that the process prints.
    pub(crate) incoming: UnboundedReceiver<Value>,
}

impl JsonRpcTransport {
    /// Creates a transport and the channels for its client.
    pub(crate) fn new() -> (Self, JsonRpcChannels) {
        let (outgoing, outgoing_receiver) = unbounded();
        let (incoming_sender, incoming) = unbounded();
        let transport = Self {
            incoming_sender,
            outgoing_receiver: Some(outgoing_receiver),
        };
        (transport, JsonRpcChannels { outgoing, incoming })
    }
}

impl EventHandler for JsonRpcTransport {
    fn handle_event(&mut self, message: Value) -> Result<(), TurnOutcome> {
        // The client may already have disconnected.
        let _ = self.incoming_sender.unbounded_send(message);
        Ok(())
    }

    fn has_result(&self) -> bool {
        false
    }

    fn take_stdin_receiver(&mut self) -> Option<UnboundedReceiver<String>> {
        self.outgoing_receiver.take()
    }
}
