//! Measures the bytes that an agent outputs to change one line of its report, as edits and as the
//! whole report.
//!
//! The reports are the demo's, both as they are and with their bodies extended to the sizes in
//! [`REPORT_BODIES`]. A `script` agent submits each revision, and the stored version must equal the
//! whole report. The results are counts, so they do not depend on the build profile.
//!
//! Run: `cargo bench --bench revisions`

mod support;

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use support::build_flow_command;

/// The demo's artifacts, each with the size of its `body` in the squad benchmark.
const REPORT_BODIES: [(&str, usize); 7] = [
    ("REX_REPORT", 6000),
    ("ALEX_PLAN", 4000),
    ("ARIA_BLUEPRINT", 10_000),
    ("MASON_M1", 3000),
    ("LUNA_REVIEW_M1", 3000),
    ("QUINN_REPORT", 4000),
    ("DEP_PACKAGE", 3000),
];
const WORKFLOW: &str = "
roles: { author: { prompt: Write. } }
steps: { draft: { role: author, task: Write. } }";

/// The bytes that one revision takes in each form.
struct RevisionSize {
    whole_bytes: usize,
    edit_bytes: usize,
}

/// Repeats the lines of `body` until it has `size` bytes. Each line is numbered to keep it unique.
fn extend_body(body: &str, size: usize) -> String {
    let mut extended = String::new();
    let lines = body.lines().filter(|line| !line.is_empty());
    for (index, line) in lines.cycle().enumerate() {
        if extended.len() >= size {
            break;
        }
        extended.push_str(&format!("{line} ({index})\n"));
    }
    extended.trim_end().to_owned()
}

/// Runs flow with `arguments`, and returns its standard output.
fn read_flow_stdout(directory: &Path, arguments: &[&str]) -> String {
    let mut command = build_flow_command(directory, arguments);
    String::from_utf8(command.stdout(Stdio::piped()).output().unwrap().stdout).unwrap()
}

/// Rewrites the longest unique line of `report`. The edit has the whole line twice, although a part
/// of it would suffice.
fn measure_revision(report: &Value) -> RevisionSize {
    let body = report["body"].as_str().unwrap().trim_end();
    let unique_lines = body.lines().filter(|line| body.matches(line).count() == 1);
    let old_line = unique_lines.max_by_key(|line| line.len()).unwrap();
    let new_line = old_line.to_uppercase();
    let mut whole = report.clone();
    whole["body"] = body.replace(old_line, &new_line).into();
    let edits = json!([{ "old": old_line, "new": new_line }]);
    let submission = json!({ "status": report["status"], "edits": edits });

    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    let replies = json!([{ "report": report }, { "report": submission }, { "report": whole }]);
    let script = json!({ "replies": { "draft": replies } });
    fs::write(directory.join("script.yaml"), script.to_string()).unwrap();
    fs::write(directory.join("flow.yaml"), WORKFLOW).unwrap();
    read_flow_stdout(
        directory,
        &["run", "flow.yaml", "--agent", "script:script.yaml"],
    );
    // The third reply creates no version if it equals the one that the edits produced.
    for _ in 0..2 {
        read_flow_stdout(directory, &["reject", "-m", "Change one line."]);
        let output = read_flow_stdout(directory, &["show", "DRAFT", "--json"]);
        let version: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(version["label"], "DRAFT_v2");
        assert_eq!(version["body"], whole["body"]);
    }
    RevisionSize {
        whole_bytes: whole.to_string().len(),
        edit_bytes: submission.to_string().len(),
    }
}

fn print_row(name: &str, sizes: &[RevisionSize]) {
    let whole_bytes: usize = sizes.iter().map(|size| size.whole_bytes).sum();
    let edit_bytes: usize = sizes.iter().map(|size| size.edit_bytes).sum();
    let worst_ratio = sizes
        .iter()
        .map(|size| size.edit_bytes as f64 / size.whole_bytes as f64)
        .fold(0.0, f64::max);
    println!(
        "| {name} | {whole_bytes} | {edit_bytes} | {:.3}× | {worst_ratio:.3}× |",
        edit_bytes as f64 / whole_bytes as f64
    );
}

fn main() {
    let demo: Value = serde_saphyr::from_str(include_str!("../examples/demo.yaml")).unwrap();
    let mut extended_sizes = Vec::new();
    let mut demo_sizes = Vec::new();
    for (artifact, body_size) in REPORT_BODIES {
        let mut report = demo["replies"][artifact][0]["report"].clone();
        demo_sizes.push(measure_revision(&report));
        report["body"] = extend_body(report["body"].as_str().unwrap(), body_size).into();
        extended_sizes.push(measure_revision(&report));
    }
    println!("| seven reports | whole | as edits | ratio | worst report |\n|---|---|---|---|---|");
    print_row("bodies of 3 to 10 KB", &extended_sizes);
    print_row("the demo's bodies", &demo_sizes);
}
