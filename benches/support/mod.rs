//! Helpers that the benchmarks share: commands with a cleared environment, timing and case filters.

#![allow(dead_code, reason = "each benchmark uses a subset")]

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The default number of measurements of which a benchmark reports the median.
pub const ROUNDS: usize = 7;

/// Builds a command that runs `program` in `directory`, with a cleared environment and no I/O.
pub fn build_command(program: &str, directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(directory)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", directory.join("home"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// Builds a command that runs flow in `directory`, on the project `directory/project`.
pub fn build_flow_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = build_command(env!("CARGO_BIN_EXE_flow"), directory, arguments);
    command.args(["--project", "project"]);
    command
}

/// Returns the wall-clock time that `operation` takes.
pub fn time_operation(operation: impl FnOnce()) -> Duration {
    let started_at = Instant::now();
    operation();
    started_at.elapsed()
}

/// Runs `command` and returns its wall-clock time. Panics unless it succeeds.
pub fn time_command(command: &mut Command) -> Duration {
    time_operation(|| {
        let status = command
            .status()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        assert!(status.success(), "{command:?} failed with {status}");
    })
}

/// Returns the median of `durations`, in milliseconds.
pub fn compute_median_ms(mut durations: Vec<Duration>) -> f64 {
    durations.sort();
    durations[durations.len() / 2].as_secs_f64() * 1000.0
}

/// Calls `run_round` with each index in `0..round_count`, and returns the median of each of its
/// durations, in milliseconds. Interleaving the measurements exposes all to the same system load.
pub fn measure_medians_ms<const N: usize>(
    round_count: usize,
    run_round: impl FnMut(usize) -> [Duration; N],
) -> [f64; N] {
    let rounds: Vec<[Duration; N]> = (0..round_count).map(run_round).collect();
    std::array::from_fn(|index| {
        compute_median_ms(rounds.iter().map(|round| round[index]).collect())
    })
}

/// Returns whether `case_name` contains every positional command-line argument.
pub fn is_case_selected(case_name: &str) -> bool {
    let mut filters = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'));
    filters.all(|filter| case_name.contains(&filter))
}
