//! Compares flow with other workflow engines on the same commands. Each engine has its persistence
//! enabled, and their measurements are interleaved.
//!
//! Run: `benches/peers/run`

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use support::{build_command, build_flow_command, compute_median_ms, time_command, time_operation};

const ENGINES: [&str; 6] = ["flow", "make", "Task", "LangGraph", "DBOS", "spec-kit"];
const FLOW_INDEX: usize = 0;
const SPEC_KIT_INDEX: usize = 5;
const RUN_ROUNDS: usize = 3;
/// An engine that takes this long on a workflow is not timed on it again.
const SLOW_THRESHOLD: Duration = Duration::from_secs(15);
const SPEC_KIT_HEADER: &str =
    "schema_version: '1.0'\nworkflow: { id: bench, name: bench, version: 1.0.0 }\n";

/// The measurements of each of [`ENGINES`].
type EngineTimes = [Vec<Duration>; ENGINES.len()];

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Chain,
    FanOut,
}

fn build_peer_command(program: &str, directory: &Path, arguments: &[&str]) -> Command {
    let bin_directory = std::env::var("PEERS").expect("PEERS is not set: use benches/peers/run");
    build_command(&format!("{bin_directory}/{program}"), directory, arguments)
}

/// Writes the definition of `step_count` commands for each engine that reads one from a file.
fn write_workflows(directory: &Path, shape: Shape, step_count: usize) {
    let step_names: Vec<String> = (0..step_count).map(|index| format!("s{index}")).collect();
    let final_steps = match shape {
        Shape::Chain => &step_names[step_count - 1..],
        Shape::FanOut => &step_names[..],
    };
    let mut workflow = "steps:\n".to_owned();
    let mut makefile = format!("all: {}\n", final_steps.join(" "));
    let mut taskfile = format!("version: 3\ntasks:\n  default: {{ deps: {final_steps:?} }}\n");
    // spec-kit passes each command to `sh -c` itself.
    let mut spec_kit = format!("{SPEC_KIT_HEADER}steps:\n");
    let mut dependency = "";
    for name in &step_names {
        workflow += &format!("  {name}: {{ run: [sh, -c, 'true'], needs: [{dependency}] }}\n");
        makefile += &format!("{name}: {dependency}\n\t@sh -c true\n");
        taskfile += &format!("  {name}: {{ cmd: sh -c true, deps: [{dependency}] }}\n");
        if shape == Shape::Chain {
            spec_kit += &format!("  - {{ id: {name}, type: shell, run: 'true' }}\n");
            dependency = name;
        }
    }
    if shape == Shape::FanOut {
        spec_kit += &format!(
            "  - {{ id: all, type: fan-out, items: {step_names:?}, max_concurrency: 2, \
             step: {{ id: one, type: shell, run: 'true' }} }}"
        );
    }
    fs::write(directory.join("flow.yaml"), workflow).unwrap();
    fs::write(directory.join("Makefile"), makefile).unwrap();
    fs::write(directory.join("Taskfile.yml"), taskfile).unwrap();
    fs::write(directory.join("spec-kit.yml"), spec_kit).unwrap();
}

/// Builds the command with which `engine` runs the workflow. The Python engines generate it from
/// `shape` and `step_count`.
fn build_run_command(engine: &str, directory: &Path, shape: Shape, step_count: usize) -> Command {
    let build_python_command = |script_name: &str| {
        let script = format!("{}/benches/peers/{script_name}", env!("CARGO_MANIFEST_DIR"));
        let shape_name = if shape == Shape::Chain {
            "chain"
        } else {
            "fan"
        };
        build_peer_command(
            "python",
            directory,
            &[&script, shape_name, &step_count.to_string()],
        )
    };
    match engine {
        "flow" => build_flow_command(directory, &["run", "flow.yaml", "-j2"]),
        "make" => build_command("make", directory, &["-r", "-j2"]),
        "Task" => build_peer_command("task", directory, &["--silent", "--concurrency", "2"]),
        "LangGraph" => build_python_command("with_langgraph.py"),
        "DBOS" => build_python_command("with_dbos.py"),
        "spec-kit" => {
            build_peer_command("specify", directory, &["workflow", "run", "spec-kit.yml"])
        }
        _ => unreachable!("unknown engine {engine}"),
    }
}

/// Prints flow's median time, and each measured peer's median as a multiple of it.
fn print_row(name: &str, [flow_times, peer_times @ ..]: EngineTimes) {
    let flow_ms = compute_median_ms(flow_times);
    let cells = peer_times.map(|times| {
        if times.is_empty() {
            return String::new();
        }
        format!("{:.2}×", compute_median_ms(times) / flow_ms)
    });
    println!("| {name} | {flow_ms:.1} ms | {} |", cells.join(" | "));
}

fn compare_runs(name: &str, shape: Shape, step_count: usize) {
    let directory = tempfile::tempdir().unwrap();
    write_workflows(directory.path(), shape, step_count);
    let mut engine_times = EngineTimes::default();
    for _ in 0..RUN_ROUNDS {
        for (engine, times) in ENGINES.iter().zip(&mut engine_times) {
            if times.iter().all(|time| *time < SLOW_THRESHOLD) {
                let mut command = build_run_command(engine, directory.path(), shape, step_count);
                times.push(time_command(&mut command));
            }
        }
    }
    print_row(name, engine_times);
}

/// Starts a run in flow and in spec-kit that waits at a gate between two commands. Returns the ID
/// of spec-kit's run.
fn start_gated_runs(directory: &Path) -> String {
    let workflow = "steps:
  a: { run: [sh, -c, 'true'], approve: true }
  b: { run: [sh, -c, 'true'], needs: a }";
    let spec_kit = "inputs: { word: { type: string, default: '' } }
steps:
  - { id: a, type: shell, run: 'true' }
  - { id: g, type: gate, message: Go, verdict_input: word }
  - { id: b, type: shell, run: 'true' }";
    fs::write(directory.join("flow.yaml"), workflow).unwrap();
    fs::write(
        directory.join("spec-kit.yml"),
        format!("{SPEC_KIT_HEADER}{spec_kit}"),
    )
    .unwrap();
    let status = build_run_command("flow", directory, Shape::Chain, 2)
        .status()
        .unwrap();
    assert_eq!(status.code(), Some(3));
    time_command(&mut build_run_command(
        "spec-kit",
        directory,
        Shape::Chain,
        2,
    ));
    let mut runs = fs::read_dir(directory.join(".specify/workflows/runs")).unwrap();
    runs.next()
        .unwrap()
        .unwrap()
        .file_name()
        .into_string()
        .unwrap()
}

/// Times the status and approval commands, which only flow and spec-kit have.
fn compare_gate_commands() {
    let mut status_times = EngineTimes::default();
    let mut approval_times = EngineTimes::default();
    for _ in 0..support::ROUNDS {
        let temp_directory = tempfile::tempdir().unwrap();
        let directory = temp_directory.path();
        let run_id = start_gated_runs(directory);
        let time_flow =
            |arguments: &[&str]| time_command(&mut build_flow_command(directory, arguments));
        let time_spec_kit = |arguments: &[&str]| {
            time_command(&mut build_peer_command("specify", directory, arguments))
        };
        status_times[FLOW_INDEX].push(time_flow(&["status"]));
        status_times[SPEC_KIT_INDEX].push(time_spec_kit(&["workflow", "status", &run_id]));
        approval_times[FLOW_INDEX].push(time_flow(&["approve"]));
        approval_times[SPEC_KIT_INDEX].push(time_spec_kit(&[
            "workflow",
            "resume",
            &run_id,
            "-i",
            "word=approve",
        ]));
    }
    print_row("status", status_times);
    print_row("approve, from a new process", approval_times);
}

fn main() {
    println!(
        "| flow's time, and each peer's as a multiple of it | {} |",
        ENGINES.join(" | ")
    );
    println!("|{}", "---|".repeat(ENGINES.len() + 1));
    let total = time_operation(|| {
        compare_runs("one step", Shape::Chain, 1);
        compare_gate_commands();
        compare_runs("chain of 1,000", Shape::Chain, 1000);
        compare_runs("fan-out of 1,000, 2 at once", Shape::FanOut, 1000);
    });
    eprintln!("Finished in {}.", flow::text::format_duration(total));
}
