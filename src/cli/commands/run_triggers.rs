//! `flow run` for a workflow with triggers: starts one run after another until a signal stops it.

use std::sync::mpsc;
use std::time::Duration;

use flow::engine::Engine;
use flow::project::{Launch, PollResult, RunInfo, TriggerWatcher};
use flow::schedule::TriggerKind;
use flow::text::format_list;
use flow::{Error, Result};

use crate::cli::args::RunControlArgs;
use crate::cli::exit::Exit;
use crate::cli::foreground::run_in_foreground;
use crate::cli::output::{Styler, print_stderr, wrap_indented};
use crate::cli::signals::install_signal_handler;
use crate::frontend::Context;

/// Calls `start_run` with a copy of `launch` each time a trigger of `watcher` fires, and executes the run.
pub fn run_on_triggers(
    context: &Context,
    mut watcher: TriggerWatcher,
    mut launch: Launch,
    control: &RunControlArgs,
    start_run: &mut dyn FnMut(Launch) -> Result<Engine>,
) -> Result<Exit> {
    if control.watch {
        return Err(Error::invalid_input(
            "--watch keeps one run open, but this workflow's triggers start new ones; \
             add --once, or omit --watch",
        ));
    }
    // No new run starts while one is unfinished, so a run must outlast a quota by itself.
    let control = &RunControlArgs {
        wait: true,
        ..control.clone()
    };
    let (signal_sender, signals) = mpsc::channel();
    let _signal_guard = install_signal_handler(move |signal| {
        let _ = signal_sender.send(signal);
    })?;
    let mut last_message = None;
    loop {
        let mut poll_interval = Duration::ZERO;
        let message = match watcher.poll()? {
            PollResult::Idle(interval) => {
                poll_interval = interval;
                Some(format!(
                    "Waiting for {}. Ctrl-C stops.",
                    describe_triggers(&watcher)
                ))
            }
            PollResult::RunUnfinished(interval, run_id) => {
                poll_interval = interval;
                let command = context.format_command("status", Some(run_id));
                Some(format!(
                    "Run {run_id} is unfinished, and no new one starts until it ends: see `{command}`."
                ))
            }
            PollResult::BackingOff(files, delay) => Some(format!(
                "{} changed in each of the last runs, so the next waits {}, or for another change.",
                format_list(files, 5),
                humantime::format_duration(delay)
            )),
            PollResult::Due(trigger, changed_files) => {
                if trigger == TriggerKind::FileChange {
                    print_stderr(&wrap_indented(
                        "\n",
                        &format!("Changed: {}", format_list(&changed_files, 8)),
                    ));
                }
                launch.trigger = trigger;
                launch.changed_files = changed_files;
                watcher.apply_series_budget(&mut launch);
                watcher.record_baseline()?;
                let mut engine = start_run(launch.clone())?;
                // From now on, the code in the project may be the first run's.
                launch.allow_existing_code = true;
                watcher.record_started_run(RunInfo::from_engine(&engine).id)?;
                run_in_foreground(context, &mut engine, control)?;
                None
            }
        };
        if message != last_message
            && let Some(message) = &message
        {
            print_stderr(&Styler::Stderr.dim(message));
        }
        last_message = message;
        if let Ok(signal) = signals.recv_timeout(poll_interval) {
            return Ok(Exit::Signal(signal));
        }
    }
}

fn describe_triggers(watcher: &TriggerWatcher) -> String {
    let mut triggers = Vec::new();
    if watcher.watches_files() {
        triggers.push("a change of files".to_owned());
    }
    if let Some(interval) = watcher.interval {
        triggers.push(format!(
            "the next run, every {}",
            humantime::format_duration(interval)
        ));
    }
    triggers.join(", or for ")
}
