//! Compares `flow validate` with Task listing the same number of tasks, and measures the latency of
//! diagnostics after a keystroke and of a reload after a save.
//!
//! Run: `TASK=/path/to/task cargo bench --bench validate`

#[path = "../tests/support/lsp_client.rs"]
#[allow(dead_code, reason = "only text changes are timed")]
mod lsp_client;
mod support;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use lsp_client::LspClient;
use support::{
    ROUNDS, build_command, build_flow_command, measure_medians_ms, time_command, time_operation,
};

/// Returns a chain of `step_count` steps that waits at its first. Only the last command depends on
/// `revision`.
fn generate_workflow(step_count: usize, revision: usize) -> String {
    let mut workflow = "steps:\n  s0: { ask: Go? }\n".to_owned();
    for index in 1..step_count {
        workflow += &format!("  s{index}: {{ run: 'true', needs: [s{}] }}\n", index - 1);
    }
    workflow + &format!("  last: {{ run: echo {revision}, needs: s0 }}\n")
}

fn generate_taskfile(step_count: usize) -> String {
    let mut taskfile = "version: '3'\ntasks:\n  s0: { cmds: ['true'] }\n".to_owned();
    for index in 1..=step_count {
        taskfile += &format!("  s{index}: {{ cmds: ['true'], deps: [s{}] }}\n", index - 1);
    }
    taskfile
}

/// Returns the median time from a text change to the language server's diagnostics.
fn measure_keystroke_ms(directory: &Path, step_count: usize) -> f64 {
    let mut command = build_flow_command(directory, &["lsp"]);
    let mut client = LspClient::start(&mut command, &directory.join("flow.yaml"));
    let [median_ms] = measure_medians_ms(ROUNDS, |revision| {
        let workflow = generate_workflow(step_count, revision);
        [time_operation(|| {
            assert_eq!(client.replace_text(&workflow), serde_json::json!([]))
        })]
    });
    median_ms
}

/// Returns the median time from saving the workflow to `flow run --watch` reporting the reload.
fn measure_reload_ms(directory: &Path, step_count: usize) -> f64 {
    let mut command = build_flow_command(directory, &["run", "flow.yaml", "--watch"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr_lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    stderr_lines
        .find(|line| line.contains("flow answer"))
        .unwrap();
    let [median_ms] = measure_medians_ms(ROUNDS, |index| {
        // Let the previous reload finish.
        std::thread::sleep(Duration::from_millis(500));
        let workflow = generate_workflow(step_count, index + 1);
        [time_operation(|| {
            fs::write(directory.join("flow.yaml"), workflow).unwrap();
            stderr_lines
                .find(|line| line.contains("reloaded the workflow"))
                .unwrap();
        })]
    });
    child.kill().unwrap();
    child.wait().unwrap();
    median_ms
}

fn main() {
    let task_path =
        std::env::var("TASK").expect("set TASK to the path of Task (go-task on conda-forge)");
    println!("| steps | `task --list-all` | `flow validate` | ratio | keystroke | save |");
    println!("|---|---|---|---|---|---|");
    for step_count in [10, 1000, 10_000] {
        let temp_directory = tempfile::tempdir().unwrap();
        let directory = temp_directory.path();
        fs::write(
            directory.join("Taskfile.yml"),
            generate_taskfile(step_count),
        )
        .unwrap();
        fs::write(
            directory.join("flow.yaml"),
            generate_workflow(step_count, 0),
        )
        .unwrap();
        let [task_ms, validate_ms] = measure_medians_ms(ROUNDS, |_| {
            [
                time_command(&mut build_command(&task_path, directory, &["--list-all"])),
                time_command(&mut build_flow_command(
                    directory,
                    &["validate", "flow.yaml"],
                )),
            ]
        });
        let ratio = validate_ms / task_ms;
        let keystroke_ms = measure_keystroke_ms(directory, step_count);
        let reload_ms = measure_reload_ms(directory, step_count);
        println!(
            "| {step_count} | {task_ms:.1} ms | {validate_ms:.1} ms | {ratio:.2}× \
             | {keystroke_ms:.1} ms | {reload_ms:.0} ms |"
        );
    }
}
