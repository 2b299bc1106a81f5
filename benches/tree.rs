//! Compares the cost of recording a step's file changes with `git status` in the same tree.
//!
//! Run: `cargo bench --bench tree [-- FILTER]`

mod support;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use serde_json::json;
use support::{
    ROUNDS, build_command, build_flow_command, is_case_selected, measure_medians_ms, time_command,
};

const FILES_PER_DIRECTORY: usize = 25;
const WORKFLOW: &str = "
roles: { writer: { prompt: You write., access: write } }
steps: { build: { role: writer, task: Build., approve: false } }
";

struct Measurement {
    /// The median of the runs that start without a store.
    first_run_ms: f64,
    /// The number of blobs that such a run stores, including those of the changed files.
    copied_blob_count: usize,
    /// The median of the later runs.
    run_ms: f64,
    git_status_ms: f64,
}

/// Creates a git repository with `file_count` committed files, in directories two levels deep.
fn create_project(directory: &Path, file_count: usize) {
    let project_directory = directory.join("project");
    for index in 0..file_count {
        let module = index / FILES_PER_DIRECTORY;
        let parent = project_directory.join(format!("package{}/module{module}", module % 50));
        fs::create_dir_all(&parent).unwrap();
        let content = format!("VALUE = {index}\n").repeat(20);
        fs::write(parent.join(format!("file{index}.py")), content).unwrap();
    }
    fs::write(directory.join("flow.yaml"), WORKFLOW).unwrap();
    let script = "git init -q && git add . && \
                  git -c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -qm all";
    run_script(directory, script);
}

/// Runs the shell `script` in the project under `directory`, and returns its output.
fn run_script(directory: &Path, script: &str) -> String {
    let mut command = build_command("sh", &directory.join("project"), &["-ec", script]);
    let output = command.stdout(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "`{script}` failed");
    String::from_utf8(output.stdout).unwrap()
}

/// Measures runs in which a scripted agent changes three files of a project with `file_count`.
fn measure_project(file_count: usize) -> Measurement {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    create_project(directory, file_count);
    let run_round = |round: usize| {
        let reply = json!({
            "report": { "status": "COMPLETE", "summary": "S" },
            "files": {
                "a.py": round.to_string(),
                "package0/b.py": round.to_string(),
                format!("new{round}.py"): "",
            },
        });
        let script = json!({ "replies": { "build": [reply] } });
        fs::write(directory.join("script.yaml"), script.to_string()).unwrap();
        let arguments = ["run", "flow.yaml", "--agent", "script:script.yaml"];
        [
            time_command(&mut build_flow_command(directory, &arguments)),
            time_command(&mut build_command(
                "git",
                &directory.join("project"),
                &["status"],
            )),
        ]
    };
    let [first_run_ms, _] = measure_medians_ms(ROUNDS, |index| {
        let _ = fs::remove_dir_all(directory.join("project/.flow"));
        run_script(directory, "git clean -fdq");
        run_round(index)
    });
    let script = "git -C .flow/store cat-file --batch-all-objects --batch-check";
    let copied_blob_count = run_script(directory, script).matches(" blob ").count();
    let [run_ms, git_status_ms] = measure_medians_ms(ROUNDS, |index| run_round(index + ROUNDS));
    Measurement {
        first_run_ms,
        copied_blob_count,
        run_ms,
        git_status_ms,
    }
}

/// Prints the cost of a first run beside an untracked file of 500 MB that no step changes.
fn measure_large_file() {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    create_project(directory, 1);
    run_script(directory, "head -c 500000000 /dev/urandom > dump.bin");
    let script = "replies: { build: [{ report: { status: COMPLETE, summary: S } }] }";
    fs::write(directory.join("script.yaml"), script).unwrap();
    // The maximum is over flow and every git that it runs.
    let measure_peak = "import resource, subprocess, sys; \
                        subprocess.run(sys.argv[1:], check=True, capture_output=True); \
                        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000)";
    let flow = env!("CARGO_BIN_EXE_flow");
    let script = format!(
        "python3 -c '{measure_peak}' '{flow}' run ../flow.yaml --agent script:../script.yaml"
    );
    let started_at = Instant::now();
    let peak_mb = run_script(directory, &script);
    let elapsed = started_at.elapsed();
    let store_kb = run_script(directory, "du -sk .flow | cut -f1");
    println!(
        "\nBeside an untracked file of 500 MB, the first run takes {elapsed:.1?}, {} MB of memory \
         and {} kB of store.",
        peak_mb.trim(),
        store_kb.trim()
    );
}

fn main() {
    // The fixed cost of a run does not depend on the tree's size, so it is subtracted.
    let fixed_cost = measure_project(1);
    println!(
        "In a tree of one file, a first run takes {:.0} ms, and a later one {:.0} ms.\n",
        fixed_cost.first_run_ms, fixed_cost.run_ms
    );
    println!("| files | `git status` | first writer | blobs stored | later writers |");
    println!("|---|---|---|---|---|");
    for file_count in [5000, 50_000] {
        if !is_case_selected(&format!("{file_count}-files")) {
            continue;
        }
        let measurement = measure_project(file_count);
        let git_status_ms = measurement.git_status_ms;
        let format_cost = |ms: f64| format!("{ms:.0} ms, {:.2}×", ms / git_status_ms);
        println!(
            "| {file_count} | {git_status_ms:.0} ms | {} | {} | {} |",
            format_cost(measurement.first_run_ms - fixed_cost.first_run_ms),
            measurement.copied_blob_count,
            format_cost(measurement.run_ms - fixed_cost.run_ms)
        );
    }
    if is_case_selected("large-file") {
        measure_large_file();
    }
}
