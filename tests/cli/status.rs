//! `flow status` and `flow runs`.

use serde_json::json;

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{TestProject, assert_contains_all, wait_until};

#[test]
fn status_shows_phase_active_agent_and_artifacts() {
    let project = TestProject::with_workflow(&format!(
        "roles: {{ reader: {{ prompt: R, title: 'Rex, analyst', phase: requirements }} }}
steps:{SPEC_THEN_PLAN}"
    ));
    project.set_role_script(
        "reader",
        r#"until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; report '"note": "5 stories"'"#,
    );
    let run = project.spawn_flow("run flow.yaml");
    wait_until("the agent is running", || project.count_calls("spec") == 1);
    assert_contains_all(
        &project.run_flow("status").assert_success().stdout,
        &[
            "running",
            "phase: requirements",
            "Running: spec · Rex, analyst (command:agent), for",
            "SPEC  in progress",
            "PLAN  not started",
        ],
    );
    project.create_marker_file("go");
    run.wait().assert_waiting_at("spec");
    assert_contains_all(
        &project.run_flow("status").assert_success().stdout,
        &["SPEC_v1  complete", "5 stories", "flow approve SPEC_v1"],
    );
}

#[test]
fn runs_lists_states_and_read_commands_exit_0_in_any_state() {
    let project = TestProject::with_steps(
        "\n  go: { ask: Go? }\n  work: { needs: go, run: echo hello; test -e fixed }",
    );
    project
        .run_flow("run flow.yaml --answer go=yes")
        .assert_exit_code(1);
    project
        .run_flow("status")
        .assert_success()
        .assert_stdout_contains("failed");
    project
        .run_flow("logs")
        .assert_success()
        .assert_stdout_contains("hello");
    project
        .run_flow("run flow.yaml --answer go=no")
        .assert_exit_code(4);
    project.write_file("fixed", "");
    project
        .run_flow("run flow.yaml --answer go=yes")
        .assert_done();
    project.run_flow("run flow.yaml").assert_exit_code(3);
    let states: Vec<_> = project
        .run_json("runs")
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["state"].clone())
        .collect();
    assert_eq!(
        json!(states),
        json!(["failed", "cancelled", "done", "waiting"])
    );
    project
        .run_flow("status --run 9")
        .assert_user_error("run 9 not found");
}
