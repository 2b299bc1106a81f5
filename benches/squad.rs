//! Measures the briefing sizes and the number of agent calls of the built-in workflows.
//!
//! The agents are scripted with the demo's reports, scaled to the number of milestones and padded
//! to the sizes in [`REPORT_BODIES`].
//!
//! Run: `cargo bench --bench squad`

mod support;

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use support::{build_flow_command, time_command};

/// For each role, the demo artifact that its report is based on, and the size of its `body`.
const REPORT_BODIES: [(&str, &str, usize); 7] = [
    ("rex", "REX_REPORT", 6000),
    ("alex", "ALEX_PLAN", 4000),
    ("aria", "ARIA_BLUEPRINT", 10_000),
    ("mason", "MASON_M1", 3000),
    ("luna", "LUNA_REVIEW_M1", 3000),
    ("quinn", "QUINN_REPORT", 4000),
    ("dep", "DEP_PACKAGE", 3000),
];
const STORIES_PER_MILESTONE: usize = 3;

struct AgentCall {
    step: String,
    briefing_bytes: usize,
    report_bytes: usize,
    /// The total size of the reports that the briefing refers to.
    referenced_bytes: usize,
}

/// Returns an agent script for a project with `milestone_count` milestones.
fn generate_script(milestone_count: usize) -> Value {
    let demo: Value = serde_saphyr::from_str(include_str!("../examples/demo.yaml")).unwrap();
    let mut replies = json!({});
    for (role, artifact, body_size) in REPORT_BODIES {
        let mut report = demo["replies"][artifact][0]["report"].clone();
        let body: String = report["body"]
            .as_str()
            .unwrap()
            .chars()
            .cycle()
            .take(body_size)
            .collect();
        report["body"] = json!(body);
        replies[role] = json!([{ "report": report }]);
    }
    for (role, field, id_prefix, entry_count) in [
        (
            "rex",
            "stories",
            'S',
            milestone_count * STORIES_PER_MILESTONE,
        ),
        ("alex", "milestones", 'M', milestone_count),
    ] {
        let entries = &mut replies[role][0]["report"]["data"][field];
        let mut copies = vec![entries[0].clone(); entry_count];
        for (index, entry) in copies.iter_mut().enumerate() {
            entry["id"] = json!(format!("{id_prefix}{}", index + 1));
        }
        *entries = copies.into();
    }
    for number in 1..=milestone_count {
        let files = json!({ format!("src/part{number}.py"): "pass\n".repeat(200) });
        replies[format!("MASON_M{number}")] =
            json!([{ "report": replies["mason"][0]["report"], "files": files }]);
    }
    json!({ "replies": replies })
}

fn read_flow_stdout(directory: &Path, arguments: &[&str]) -> String {
    let output = build_flow_command(directory, arguments)
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `workflow` with `input` and the agent `script`, and returns its agent calls in order.
fn run_workflow(directory: &Path, script: &Value, workflow: &str, input: &str) -> Vec<AgentCall> {
    fs::write(directory.join("script.yaml"), script.to_string()).unwrap();
    let mut command = build_flow_command(directory, &["run", workflow, "-i", input]);
    command.args([
        "-i",
        "test_command=true",
        "--agent",
        "script:script.yaml",
        "--yes",
        "--here",
    ]);
    time_command(&mut command);

    let status: Value =
        serde_json::from_str(&read_flow_stdout(directory, &["status", "--json"])).unwrap();
    let mut calls = Vec::new();
    for step in status["run"]["steps"].as_array().unwrap() {
        if !step["role"].is_string() || step["starts"] == 0 {
            continue;
        }
        assert_eq!(step["starts"], 1);
        let step_path = step["step"].as_str().unwrap();
        let briefing = read_flow_stdout(directory, &["brief", step_path]);
        let report = read_flow_stdout(directory, &["show", step["label"].as_str().unwrap()]);
        let referenced_files = briefing
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Report: "));
        calls.push(AgentCall {
            step: step_path.to_owned(),
            briefing_bytes: briefing.len(),
            report_bytes: report.len(),
            referenced_bytes: referenced_files
                .map(|path| fs::read(path).unwrap().len())
                .sum(),
        });
    }
    calls
}

fn print_row(measure: &str, baseline: usize, actual: usize) {
    println!(
        "| {measure} | {baseline} | {actual} | {:.2}× |",
        actual as f64 / baseline as f64
    );
}

fn main() {
    println!("| measure | baseline | flow | ratio |\n|---|---|---|---|");
    let directory = tempfile::tempdir().unwrap();
    let mut script = generate_script(10);
    let calls = run_workflow(directory.path(), &script, "new-project", "idea=Count words");
    let briefing_bytes: usize = calls.iter().map(|call| call.briefing_bytes).sum();
    // In this baseline, each report is pasted into the briefing of every later call.
    let upstream_bytes: usize = calls
        .iter()
        .rev()
        .enumerate()
        .map(|(later_call_count, call)| later_call_count * call.report_bytes)
        .sum();
    print_row(
        "bytes, against pasting every upstream report",
        briefing_bytes + upstream_bytes,
        briefing_bytes,
    );
    let referenced_bytes: usize = calls.iter().map(|call| call.referenced_bytes).sum();
    print_row(
        "bytes, against pasting only the referenced reports",
        briefing_bytes + referenced_bytes,
        briefing_bytes,
    );

    let replies = &mut script["replies"];
    replies["rex"][0]["report"]["summary"] = json!("Amended.");
    replies["alex"][0]["report"]["data"]["milestones"][4]["goal"] = json!("Something else");
    let amendment_calls = run_workflow(
        directory.path(),
        &script,
        "amendment",
        "change=Change the fifth",
    );
    print_row(
        "agent calls after one milestone of ten changes",
        calls.len(),
        amendment_calls.len(),
    );

    let directory = tempfile::tempdir().unwrap();
    let calls = run_workflow(
        directory.path(),
        &generate_script(50),
        "new-project",
        "idea=Count words",
    );
    let sum_briefing_bytes = |item: &str| {
        calls
            .iter()
            .filter(|call| call.step.contains(item))
            .map(|call| call.briefing_bytes)
            .sum()
    };
    print_row(
        "bytes at milestone 50, against milestone 2",
        sum_briefing_bytes("[M2]"),
        sum_briefing_bytes("[M50]"),
    );
    let amended_steps: Vec<&str> = amendment_calls
        .iter()
        .map(|call| call.step.as_str())
        .collect();
    println!("\nThe amendment called: {}", amended_steps.join(", "));
}
