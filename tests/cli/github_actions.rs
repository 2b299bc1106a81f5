//! Runs the scripts of examples/github-actions.yml. Each job starts with only the previous job's
//! uploaded artifact.

use std::fs;

use serde_json::Value;

use crate::support::{REPOSITORY_ROOT, TestProject, assert_contains_all};

/// Runs one job with the dispatch inputs `action`, `label` and `text`, asserts that its `Work` step
/// exits with `expected_code`, and returns the job summary.
fn run_job(
    project: &mut TestProject,
    action: &str,
    label: &str,
    text: &str,
    expected_code: i32,
) -> String {
    let workflow =
        fs::read_to_string(format!("{REPOSITORY_ROOT}/examples/github-actions.yml")).unwrap();
    let workflow: Value = serde_saphyr::from_str(&workflow).unwrap();
    let get_step_script = |name: &str| {
        let step = workflow["jobs"]["flow"]["steps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == name);
        step.unwrap()["run"].as_str().unwrap()
    };
    let temp_directory = project.outside.join("tmp");
    let summary = project.outside.join("summary");
    project.set_env("RUNNER_TEMP", temp_directory.to_str().unwrap());
    project.set_env("GITHUB_STEP_SUMMARY", summary.to_str().unwrap());
    for (name, value) in [
        ("ACTION", action),
        ("LABEL", label),
        ("TEXT", text),
        ("AGENT", "demo"),
    ] {
        project.set_env(name, value);
    }
    project
        .run_shell(r#"shopt -s dotglob; rm -rf ./* ~/.local "$GITHUB_STEP_SUMMARY""#)
        .assert_success();
    if action != "start" {
        project
            .run_shell(get_step_script("Unpack"))
            .assert_success();
    }
    project
        .run_shell(get_step_script("Work"))
        .assert_exit_code(expected_code);
    project.run_shell(get_step_script("Pack")).assert_success();
    fs::read_to_string(summary).unwrap()
}

#[test]
fn run_waits_at_gate_and_continues_in_later_job() {
    let mut project = TestProject::empty();
    assert_contains_all(
        &run_job(&mut project, "start", "", "@ $(touch x)", 0),
        &["REX_REPORT_v1"],
    );
    assert_contains_all(
        &run_job(&mut project, "approve", "REX_REPORT_v7", "", 2),
        &["REX_REPORT_v1"],
    );
    assert_contains_all(
        &run_job(&mut project, "approve", "REX_REPORT_v1", "", 0),
        &["ALEX_PLAN_v1"],
    );
    run_job(
        &mut project,
        "reject",
        "ALEX_PLAN_v1",
        "--yes, but shorter",
        0,
    );
    let decisions = project.run_json("status")["run"]["decisions"].to_string();
    assert_contains_all(
        &decisions,
        &["approved REX_REPORT_v1", "--yes, but shorter"],
    );
    assert_contains_all(
        &project.run_flow("brief requirements").stdout,
        &["@ $(touch x)"],
    );
}
