//! examples/three-reviewers.yaml.

use serde_json::json;

use super::{build_barrier_script, create_example_project, get_run_outputs};
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

const RUN_COMMAND: &str = "run flow.yaml -i base=HEAD~1";

const REVIEWERS: [&str; 3] = ["correctness", "security", "operations"];

fn create_project_with_verdicts(verdicts: [&str; 3]) -> TestProject {
    let project = create_example_project("three-reviewers");
    project.commit_all();
    project.write_file("login.py", "check(password)\n");
    project.commit_all();
    for (role, verdict) in REVIEWERS.into_iter().zip(verdicts) {
        let report = format!(
            r#"SUMMARY="The view from {role}"; report '"data": {{"verdict": "{verdict}"}}'"#
        );
        project.set_role_script(role, &(build_barrier_script(3) + &report));
    }
    project
}

#[test]
fn reviewers_run_concurrently_and_unanimous_verdict_needs_no_user() {
    let project = create_project_with_verdicts(["PASS"; 3]);
    project.run_flow(RUN_COMMAND).assert_done();
    assert_eq!(
        get_run_outputs(&project),
        json!({ "passed_by": "reviewers" })
    );
    for role in REVIEWERS {
        let briefing = project.read_last_briefing(role);
        let diff = briefing
            .lines()
            .find_map(|line| line.strip_prefix("Review the change in "))
            .unwrap();
        assert_contains_all(&project.read_file(diff), &["+check(password)"]);
        assert_contains_none(&briefing, &["The view from"]);
    }

    let project = create_project_with_verdicts(["BLOCK"; 3]);
    project
        .run_flow(RUN_COMMAND)
        .assert_failed_with("The change is blocked");
    assert_eq!(project.get_status_entry("decide")["state"], "skipped");
}

#[test]
fn any_dissent_asks_user() {
    let project = create_project_with_verdicts(["BLOCK", "PASS", "PASS"]);
    project
        .run_flow(RUN_COMMAND)
        .assert_waiting_at("decide")
        .assert_stderr_contains("CORRECTNESS_v1 says BLOCK: The view from correctness");
    project.run_flow("answer PASS").assert_done();
    assert_eq!(get_run_outputs(&project), json!({ "passed_by": "person" }));

    for verdicts in [["PASS", "BLOCK", "PASS"], ["PASS", "PASS", "BLOCK"]] {
        let project = create_project_with_verdicts(verdicts);
        project
            .run_flow(&format!("{RUN_COMMAND} --yes"))
            .assert_waiting_at("decide")
            .assert_stderr_contains("CORRECTNESS_v1 says PASS");
        project
            .run_flow("answer BLOCK")
            .assert_failed_with("The change is blocked");
        assert_eq!(REVIEWERS.map(|role| project.count_calls(role)), [1; 3]);
    }
}

#[test]
fn empty_change_calls_no_reviewer() {
    let project = create_project_with_verdicts(["PASS"; 3]);
    project
        .run_flow("run flow.yaml -i base=HEAD")
        .assert_failed_with("no committed changes since HEAD");
    assert_eq!(project.read_trace(), "");
}
