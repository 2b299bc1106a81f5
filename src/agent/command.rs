//! The adapter for `command` agents: programs that read a briefing from stdin and write a report to
//! stdout.

use std::io;

use serde::Deserialize;

use super::api_error::ApiError;
use super::pricing::TokenCounts;
use super::turn::{NextTurn, TurnOutcome};
use super::{Invocation, InvocationOutcome, combine_prompt_and_briefing};
use crate::process::{self, OutputHandler, OutputStream, ProcessSpec, StepLog};
use crate::step_channel::StepMessage;
use crate::{limits, text};

/// `EX_TEMPFAIL` from sysexits.h. The program exits with it when it is temporarily unavailable.
const EXIT_CODE_UNAVAILABLE: i32 = 75;
const MAX_USAGE_LINE_BYTES: usize = 4096;
/// This adapter never produces a transient error.
const MAX_RETRIES: u32 = 0;

pub(super) async fn invoke(
    arguments: &[String],
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    invocation
        .run_turns(MAX_RETRIES, |follow_up| {
            run_turn(arguments, invocation, follow_up)
        })
        .await
}

async fn run_turn(
    arguments: &[String],
    invocation: &Invocation<'_>,
    follow_up: Option<NextTurn>,
) -> io::Result<TurnOutcome> {
    // The program keeps no state between turns, so a repair repeats the briefing and the reply.
    let mut input = combine_prompt_and_briefing(invocation.task, invocation.briefing);
    if let Some(NextTurn::Repair {
        reply,
        repair_prompt,
    }) = follow_up
    {
        input.push_str(&format!(
            "\n## Your last reply\n\n{}\n\n{repair_prompt}\n",
            text::format_code_block("", &reply)
        ));
    }
    let program = ProcessSpec {
        stdin: Some(&input),
        ..invocation.build_program(arguments)
    };
    let mut collector = AgentOutputCollector {
        invocation,
        log: invocation.context.log.clone(),
        stdout: Vec::new(),
        stderr_line: Vec::new(),
        has_reported_usage: false,
    };
    let exit =
        process::run_process(&program, &invocation.context.process_scope, &mut collector).await;
    // The last line of stderr may lack a newline.
    collector.parse_usage_line();

    let exit_code = match exit {
        Ok(exit) => invocation.check_exit(exit, &program),
        Err(_) if collector.is_stdout_too_large() => Err(InvocationOutcome::reply_too_large()),
        Err(error) => return Err(error),
    };
    let used_no_tokens = matches!(
        exit_code,
        Ok(EXIT_CODE_UNAVAILABLE) | Err(InvocationOutcome::PermanentFailure(_))
    );
    if !collector.has_reported_usage && !used_no_tokens {
        invocation.add_usage(invocation.player.unknown_usage());
    }
    let has_output = !collector.stdout.trim_ascii().is_empty();
    Ok(match exit_code {
        Ok(0) if has_output || invocation.submissions.has_report() => {
            TurnOutcome::Text(String::from_utf8_lossy(&collector.stdout).into_owned())
        }
        Ok(EXIT_CODE_UNAVAILABLE) => TurnOutcome::Ended(build_unavailable_outcome(invocation)),
        Ok(code) => TurnOutcome::Ended(invocation.build_early_exit_outcome(code)),
        Err(outcome) => TurnOutcome::Ended(outcome),
    })
}

/// Returns the outcome for [`EXIT_CODE_UNAVAILABLE`], and reports the reset time if the program's
/// last line states one.
fn build_unavailable_outcome(invocation: &Invocation) -> InvocationOutcome {
    let last_line = invocation.quote_last_log_line();
    // The exit code means what HTTP status 429 does.
    if let Some(reset_time) = ApiError::from_message(Some(429), &last_line).resets_at {
        invocation.report_reset_time(reset_time);
    }
    InvocationOutcome::Unavailable(format!(
        "{} exited with code {EXIT_CODE_UNAVAILABLE}: {last_line}",
        invocation.player.name
    ))
}

/// A JSON line on stderr with which the program reports additional usage.
#[derive(Deserialize)]
struct UsageLine {
    usage: ReportedUsage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedUsage {
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    usd: Option<f64>,
}

/// Logs the program's output, buffers stdout as the reply, and parses usage lines from stderr.
struct AgentOutputCollector<'a> {
    invocation: &'a Invocation<'a>,
    log: StepLog,
    stdout: Vec<u8>,
    /// The first [`MAX_USAGE_LINE_BYTES`] of the current line of stderr.
    stderr_line: Vec<u8>,
    has_reported_usage: bool,
}

impl AgentOutputCollector<'_> {
    fn is_stdout_too_large(&self) -> bool {
        self.stdout.len() > limits::MAX_REPORT_BYTES
    }

    /// Consumes `stderr_line`, and records its usage if it is a [`UsageLine`].
    fn parse_usage_line(&mut self) {
        let line = std::mem::take(&mut self.stderr_line);
        let Ok(UsageLine { usage: reported }) = serde_json::from_slice(&line) else {
            return;
        };
        let tokens = TokenCounts::with_cached(
            reported.input_tokens,
            reported.cached_tokens,
            reported.output_tokens,
        );
        let reported_usd = reported.usd.filter(|usd| *usd >= 0.0);
        let mut usage = self.invocation.player.compute_usage(tokens, reported_usd);
        usage.calls_without_tokens = u32::from(tokens.total() == 0);
        if reported.usd.is_none() {
            usage = usage.or_unknown();
        }
        // The first usage line may be the only one, with the report still to come. A later line
        // shows that the program keeps making requests.
        if self.has_reported_usage {
            self.invocation.request_budget_check();
        }
        self.has_reported_usage = true;
        self.invocation.add_usage(usage);
    }
}

impl OutputHandler for AgentOutputCollector<'_> {
    fn handle_output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        self.log.handle_output(stream, bytes)?;
        if stream == OutputStream::Stdout {
            self.stdout.extend_from_slice(bytes);
            if self.is_stdout_too_large() {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            return Ok(());
        }
        for chunk in bytes.split_inclusive(|byte| *byte == b'\n') {
            let free_bytes = MAX_USAGE_LINE_BYTES.saturating_sub(self.stderr_line.len());
            self.stderr_line.extend(chunk.iter().take(free_bytes));
            if chunk.ends_with(b"\n") {
                self.parse_usage_line();
            }
        }
        let activity = StepMessage::Activity(self.log.last_line());
        self.invocation.context.sender.send(activity);
        Ok(())
    }

    fn has_result(&mut self) -> bool {
        let reply = String::from_utf8_lossy(&self.stdout);
        let ends_with_object = reply
            .trim_end_matches(['`', '\n', '\r', ' '])
            .ends_with('}');
        ends_with_object && self.invocation.submissions.contains_report(&reply)
    }
}
