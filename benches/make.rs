//! Compares flow with make on the same commands, and measures flow's peak memory.
//!
//! Run: `cargo bench --bench make [-- FILTER...]`

mod support;

use std::fs;
use std::path::Path;
use std::process::Stdio;

use support::{
    ROUNDS, build_command, build_flow_command, is_case_selected, measure_medians_ms, time_command,
    time_operation,
};

/// The value of `run` that executes the same command as the Makefile's recipes.
const ARGUMENT_LIST: &str = r#"[sh, -c, "true"]"#;

/// A dependency graph that both programs execute.
struct Case {
    name: &'static str,
    /// For each step, the index of the step that it depends on.
    dependencies: Vec<Option<usize>>,
    /// The value of each step's `run` key.
    flow_command: &'static str,
    max_jobs: usize,
}

impl Case {
    fn new_chain(name: &'static str, step_count: usize, flow_command: &'static str) -> Self {
        let dependencies = (0..step_count).map(|index| index.checked_sub(1)).collect();
        Self {
            name,
            dependencies,
            flow_command,
            max_jobs: 1,
        }
    }

    /// Writes `flow.yaml` and the equivalent `Makefile` into `directory`.
    fn write_files(&self, directory: &Path) {
        let mut workflow = "steps:\n".to_owned();
        let mut targets = String::new();
        let mut rules = String::new();
        let command = self.flow_command;
        for (index, dependency) in self.dependencies.iter().enumerate() {
            let dependency = dependency
                .map(|index| format!("s{index}"))
                .unwrap_or_default();
            workflow += &format!("  s{index}: {{ run: {command}, needs: [{dependency}] }}\n");
            targets += &format!(" s{index}");
            rules += &format!("s{index}: {dependency}\n\t@sh -c true\n");
        }
        fs::write(directory.join("flow.yaml"), workflow).unwrap();
        let makefile = format!(".PHONY: all{targets}\nall:{targets}\n{rules}");
        fs::write(directory.join("Makefile"), makefile).unwrap();
    }
}

fn print_row(name: &str, [make_ms, flow_ms]: [f64; 2]) {
    println!(
        "| {name} | {make_ms:.1} ms | {flow_ms:.1} ms | {:.2}× |",
        flow_ms / make_ms
    );
}

fn measure_case(case: &Case) -> [f64; 2] {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    case.write_files(directory);
    let jobs_flag = format!("-j{}", case.max_jobs);
    measure_medians_ms(ROUNDS, |_| {
        [
            // `-r` disables make's built-in rules, which would only slow it down here.
            time_command(&mut build_command("make", directory, &["-r", &jobs_flag])),
            time_command(&mut build_flow_command(
                directory,
                &["run", "flow.yaml", &jobs_flag],
            )),
        ]
    })
}

/// Compares make with the lower bound for any engine with a journal: one spawn and one commit for
/// each step, with no workflow to parse.
fn measure_lower_bound() -> [f64; 2] {
    const STEP_COUNT: usize = 1000;
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    Case::new_chain("", STEP_COUNT, ARGUMENT_LIST).write_files(directory);
    let journal = rusqlite::Connection::open(directory.join("journal")).unwrap();
    let setup_sql =
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE events (event)";
    journal.execute_batch(setup_sql).unwrap();
    let run_steps = || {
        for _ in 0..STEP_COUNT {
            let insert_sql = "INSERT INTO events VALUES (zeroblob(300))";
            journal
                .prepare_cached(insert_sql)
                .unwrap()
                .execute([])
                .unwrap();
            let mut command = build_command("/bin/sh", directory, &["-c", "true"]);
            let output = command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .output()
                .unwrap();
            assert!(output.status.success());
        }
    };
    measure_medians_ms(ROUNDS, |_| {
        [
            time_command(&mut build_command("make", directory, &["-r"])),
            time_operation(run_steps),
        ]
    })
}

/// Returns flow's peak resident memory in MB after a step prints `output_bytes`. A second step
/// reads it from `/proc`.
fn measure_peak_memory_mb(output_bytes: u64) -> f64 {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    let workflow = format!(
        "steps:
  print: {{ run: yes | head -c {output_bytes} || true }}
  measure: {{ needs: print, run: grep VmHWM /proc/$PPID/status | tr -dc 0-9 > peak }}"
    );
    fs::write(directory.join("flow.yaml"), workflow).unwrap();
    time_command(&mut build_flow_command(directory, &["run", "flow.yaml"]));
    let peak_kib: f64 = fs::read_to_string(directory.join("project/peak"))
        .unwrap()
        .parse()
        .unwrap();
    peak_kib * 1024.0 / 1e6
}

fn main() {
    let cases = [
        Case::new_chain("one step", 1, ARGUMENT_LIST),
        Case::new_chain("chain of 1,000", 1000, ARGUMENT_LIST),
        Case::new_chain("chain of 1,000, as shell strings", 1000, r#""true""#),
        Case::new_chain("chain of 10,000", 10_000, ARGUMENT_LIST),
        Case {
            name: "fan-out of 1,000, 2 at once",
            dependencies: vec![None; 1000],
            flow_command: ARGUMENT_LIST,
            max_jobs: 2,
        },
    ];
    println!("| median of {ROUNDS} | make | flow | ratio |\n|---|---|---|---|");
    for case in cases.iter().filter(|case| is_case_selected(case.name)) {
        print_row(case.name, measure_case(case));
    }
    if is_case_selected("lower bound") {
        print_row(
            "lower bound: a minimal loop instead of flow",
            measure_lower_bound(),
        );
    }
    if cfg!(target_os = "linux") && is_case_selected("memory") {
        println!("\n| step output | flow's peak memory |\n|---|---|");
        for output_mb in [0, 20, 200] {
            println!(
                "| {output_mb} MB | {:.1} MB |",
                measure_peak_memory_mb(output_mb * 1_000_000)
            );
        }
    }
}
