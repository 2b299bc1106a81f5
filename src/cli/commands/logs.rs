//! `flow logs`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use flow::project::StepLogs;
use flow::{Result, limits};
use serde_json::{Value, json};

use crate::cli::args::FormatArgs;
use crate::cli::output::{copy_to_stdout, flush_stdout, print_json, print_message};
use crate::frontend::Context;

const FOLLOW_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn show_logs(
    context: &Context,
    name: Option<&str>,
    shows_all: bool,
    follows: bool,
    format: FormatArgs,
) -> Result<()> {
    let logs = context.project.list_logs(context.run_id, name)?;
    let first_index = if shows_all { 0 } else { logs.files.len() - 1 };
    let files = &logs.files[first_index..];
    if format.json {
        let entries: Vec<Value> = files.iter().map(|file| log_to_json(file)).collect();
        return print_json(&json!({ "run": logs.run_id, "step": logs.step, "logs": entries }));
    }
    let step = &logs.step;
    for (index, file) in files.iter().enumerate() {
        if files.len() > 1 {
            print_message(&format!(
                "==== {step}, start {} of {} ====",
                index + 1,
                files.len()
            ));
        }
        let is_last = index + 1 == files.len();
        match print_log(context, &logs, file, follows && is_last)? {
            LogOutcome::Printed => {}
            LogOutcome::StdoutClosed => break,
            LogOutcome::Missing if logs.is_unfinished && !follows => {
                print_message(&format!("{step} has printed nothing yet."));
            }
            LogOutcome::Missing => print_message(&format!("{step} printed nothing.")),
        }
    }
    Ok(())
}

enum LogOutcome {
    Printed,
    /// The file does not exist. A log is created at the step's first output.
    Missing,
    StdoutClosed,
}

/// Copies the log at `path` to stdout. If `follows`, keeps copying until the step ends.
fn print_log(context: &Context, logs: &StepLogs, path: &Path, follows: bool) -> Result<LogOutcome> {
    let mut reader = None;
    loop {
        // Checked before copying, so that the last copy includes all of the step's output.
        let is_growing = follows && context.project.is_log_growing(logs)?;
        if reader.is_none() {
            reader = File::open(path).ok().map(BufReader::new);
        }
        if let Some(reader) = &mut reader
            && let Err(error) = copy_to_stdout(reader)
        {
            flush_stdout(Err(error))?;
            return Ok(LogOutcome::StdoutClosed);
        }
        if !is_growing {
            return Ok(if reader.is_some() {
                LogOutcome::Printed
            } else {
                LogOutcome::Missing
            });
        }
        std::thread::sleep(FOLLOW_POLL_INTERVAL);
    }
}

fn log_to_json(path: &Path) -> Value {
    let byte_count = path.metadata().map_or(0, |metadata| metadata.len());
    // A longer log has no `text`, and must be read from its file.
    let mut text = None;
    if byte_count <= limits::MAX_OUTPUT_BYTES as u64 {
        text = Some(String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned());
    }
    let file = if path.exists() { Some(path) } else { None };
    json!({ "file": file, "bytes": byte_count, "text": text })
}
