//! Measures how the time of each command grows when a workflow or project is ten times larger.
//!
//! Run: `cargo bench --bench growth [-- FILTER...]`

mod support;

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use support::{build_flow_command, is_case_selected, measure_medians_ms, time_operation};

const ROLES: &str = "roles: { r: { prompt: P } }\n";
const COMMAND_STEP: &str = "run: [\"true\"]";
const SKIPPED_STEP: &str = "fail: x, if: false";
/// The last step of every workflow. Its gate provides an artifact to show and approve.
const GATED_STEP: &str = "role: r, task: T, artifact: LAST";

/// The timed commands, in the order in which they run.
const COMMANDS: [&str; 5] = [
    "validate flow.yaml",
    "run flow.yaml --agent script:script.yaml",
    "status",
    "show LAST",
    "approve",
];

/// A workload whose size can be scaled.
struct Shape {
    name: &'static str,
    /// The smaller of the two measured sizes.
    base_size: usize,
    /// Writes `flow.yaml` and any other files for a size into a directory.
    prepare: fn(&Path, usize),
}

const SHAPES: [Shape; 10] = [
    Shape {
        name: "steps in a chain",
        base_size: 1000,
        prepare: |directory, size| write_graph(directory, size, COMMAND_STEP, get_previous_step),
    },
    Shape {
        name: "steps side by side",
        base_size: 1000,
        prepare: |directory, size| write_graph(directory, size, COMMAND_STEP, |_| 0..0),
    },
    Shape {
        name: "steps in layers of ten",
        base_size: 1000,
        prepare: |directory, size| write_graph(directory, size, COMMAND_STEP, get_previous_layer),
    },
    Shape {
        name: "skipped steps",
        base_size: 9999,
        prepare: |directory, size| write_graph(directory, size, SKIPPED_STEP, get_previous_step),
    },
    Shape {
        name: "items with a command",
        base_size: 1000,
        prepare: |directory, size| {
            write_loop(
                directory,
                size,
                &format!("steps: {{ a: {{ {COMMAND_STEP} }} }}"),
            );
        },
    },
    Shape {
        name: "items with a report",
        base_size: 300,
        prepare: |directory, size| {
            write_loop(
                directory,
                size,
                "steps: { a: { role: r, task: T, approve: false } }",
            );
        },
    },
    Shape {
        name: "items of `uses`, five deep",
        base_size: 300,
        prepare: write_nested_calls,
    },
    Shape {
        name: "rounds of rework",
        base_size: 100,
        prepare: write_rework_loop,
    },
    Shape {
        name: "earlier runs",
        base_size: 1000,
        prepare: |directory, size| create_earlier_runs(directory, size, SKIPPED_STEP),
    },
    Shape {
        name: "versions of an artifact",
        base_size: 100,
        prepare: |directory, size| {
            create_earlier_runs(directory, size, &format!("{GATED_STEP}, approve: false"));
        },
    },
];

fn get_previous_step(index: usize) -> Range<usize> {
    index.saturating_sub(1)..index
}

fn get_previous_layer(index: usize) -> Range<usize> {
    let layer = index / 10;
    layer.saturating_sub(1) * 10..layer * 10
}

fn format_step_names(indices: Range<usize>) -> String {
    indices
        .map(|index| format!("s{index}"))
        .collect::<Vec<_>>()
        .join(",")
}

/// Writes `flow.yaml` with `steps`, followed by a gated step that runs after `final_steps`.
fn write_workflow(directory: &Path, steps: &str, final_steps: &str) {
    let last_step = format!("  last: {{ {GATED_STEP}, after: [{final_steps}] }}\n");
    fs::write(
        directory.join("flow.yaml"),
        format!("{ROLES}steps:\n{steps}{last_step}"),
    )
    .unwrap();
}

/// Writes a workflow of `size` steps with the keys `step_keys`. `get_predecessors` maps a step's
/// index to the indices of the steps that it runs after.
fn write_graph(
    directory: &Path,
    size: usize,
    step_keys: &str,
    get_predecessors: fn(usize) -> Range<usize>,
) {
    let mut steps = String::new();
    for index in 0..size {
        let predecessors = format_step_names(get_predecessors(index));
        steps += &format!("  s{index}: {{ {step_keys}, after: [{predecessors}] }}\n");
    }
    // In a connected graph, the last ten steps depend on all others.
    let is_connected = !get_predecessors(size - 1).is_empty();
    let final_steps = if is_connected {
        size - 10..size
    } else {
        0..size
    };
    write_workflow(directory, &steps, &format_step_names(final_steps));
}

fn write_loop(directory: &Path, item_count: usize, body: &str) {
    let items: Vec<usize> = (0..item_count).collect();
    let step = format!("  each: {{ for_each: {items:?}, parallel: 8, {body} }}\n");
    write_workflow(directory, &step, "each");
}

fn write_nested_calls(directory: &Path, item_count: usize) {
    for depth in 1..=5 {
        let step_keys = if depth == 5 {
            COMMAND_STEP.to_owned()
        } else {
            format!("uses: {}.yaml", depth + 1)
        };
        let workflow = format!("steps: {{ a: {{ {step_keys} }} }}");
        fs::write(directory.join(format!("{depth}.yaml")), workflow).unwrap();
    }
    write_loop(directory, item_count, "uses: 1.yaml");
}

fn write_rework_loop(directory: &Path, round_count: usize) {
    let mut script = "replies:\n  r:\n".to_owned();
    for round in 0..=round_count {
        script += &format!("  - report: {{ status: COMPLETE, summary: Round {round}. }}\n");
    }
    fs::write(directory.join("script.yaml"), script).unwrap();
    let rule = format!(
        "{{ step: make, if: steps.make.summary != 'Round {round_count}.', max: {round_count} }}"
    );
    let steps = format!(
        "  make: {{ role: r, task: T, approve: false }}\n  \
         judge: {{ {COMMAND_STEP}, needs: make, rework: {rule} }}\n"
    );
    write_workflow(directory, &steps, "judge");
}

/// Completes `run_count` runs of a single step with the keys `step_keys`.
fn create_earlier_runs(directory: &Path, run_count: usize, step_keys: &str) {
    let workflow = format!("{ROLES}steps: {{ a: {{ {step_keys} }} }}");
    fs::write(directory.join("earlier.yaml"), workflow).unwrap();
    for _ in 0..run_count {
        time_flow(directory, "run earlier.yaml --agent script:script.yaml");
    }
    write_workflow(directory, "", "");
}

/// Times flow with the space-separated `arguments`. It must succeed or stop at a gate.
fn time_flow(directory: &Path, arguments: &str) -> Duration {
    let mut command = build_flow_command(directory, &arguments.split(' ').collect::<Vec<_>>());
    time_operation(|| {
        let status = command.status().unwrap();
        assert!(
            matches!(status.code(), Some(0 | 3)),
            "flow {arguments} failed with {status}"
        );
    })
}

/// Returns the median of three times for each of [`COMMANDS`], in milliseconds.
fn measure_shape(shape: &Shape, size: usize) -> [f64; 5] {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    let script = "replies: { r: [report: { status: COMPLETE, summary: Done. }] }";
    fs::write(directory.join("script.yaml"), script).unwrap();
    (shape.prepare)(directory, size);
    measure_medians_ms(3, |_| {
        COMMANDS.map(|arguments| time_flow(directory, arguments))
    })
}

fn main() {
    println!("| shape | validate | run | status | show | approve |\n|---|---|---|---|---|---|");
    for shape in SHAPES.iter().filter(|shape| is_case_selected(shape.name)) {
        let large_size = shape.base_size * 10;
        let small_times = measure_shape(shape, shape.base_size);
        let large_times = measure_shape(shape, large_size);
        let cells: Vec<String> = small_times
            .iter()
            .zip(large_times)
            .map(|(small_ms, large_ms)| format!("{large_ms:.0} ms, {:.1}×", large_ms / small_ms))
            .collect();
        let size = flow::text::format_thousands(large_size as u64);
        println!("| {size} {} | {} |", shape.name, cells.join(" | "));
    }
}
