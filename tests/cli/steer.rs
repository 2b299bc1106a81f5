//! `flow steer`.

use serde_json::json;

use crate::support::{
    TestProject, WebServer, assert_contains_all, assert_contains_none, is_alive, wait_until,
};

const BUILD: &str = "\n  build: { role: writer, task: Build., approve: false }";

/// On its first call, changes a file and then blocks.
const BLOCK_ON_FIRST_CALL: &str = r#"if [ $CALL_NUMBER = 1 ]; then
  echo half > partial.txt; echo $$ > "$OUTSIDE/pid"; sleep 600
fi; report"#;

fn create_blocking_project() -> TestProject {
    let project = TestProject::with_steps(BUILD);
    project.set_role_script("writer", BLOCK_ON_FIRST_CALL);
    project
}

#[test]
fn command_agent_is_stopped_and_briefed_with_message_and_partial_changes() {
    let project = create_blocking_project();
    let owner = project.spawn_flow("run flow.yaml");
    let pid = project.wait_for_pid_file("pid");
    project.run_flow("steer -m 'Use SQLite.'").assert_success();
    owner
        .wait()
        .assert_done()
        .assert_stderr_contains("tester steered build: Use SQLite.");

    assert!(!is_alive(pid));
    assert_eq!(project.read_trace(), "build build");
    assert_contains_all(
        &project.read_last_briefing("build"),
        &["Use SQLite.", "partial.txt"],
    );
    project
        .run_flow("show BUILD_v1 --patch")
        .assert_stdout_contains("+half");
    let decision = &project.run_json("status")["run"]["decisions"][0];
    assert_eq!(decision["what"], "steered build: Use SQLite.");

    // Like any feedback, it is repeated in later revisions.
    project.run_flow("redo build").assert_done();
    assert_contains_all(&project.read_last_briefing("build"), &["Use SQLite."]);
}

#[test]
fn message_survives_kill_of_lock_owner() {
    let project = TestProject::with_steps(BUILD);
    // The agent kills its own run's lock owner as soon as it is interrupted.
    project.set_role_script(
        "writer",
        r#"if [ $CALL_NUMBER = 1 ]; then
          trap 'kill -9 $(cat "$OUTSIDE/owner")' TERM
          echo $$ > "$OUTSIDE/pid"; sleep 600 & wait
        fi; report"#,
    );
    project.write_user_config("default: command:agent\nsandbox: false\n");
    let owner = project.spawn_flow("run flow.yaml");
    project.write_file("../outside/owner", owner.id().to_string());
    project.wait_for_pid_file("pid");
    project
        .run_flow("steer build -m 'Use SQLite.'")
        .assert_success();
    owner.wait().assert_exit_code(-9);

    for (arguments, expected_error) in [
        ("steer -m Again.", "no agent is running"),
        ("steer build -m Again.", "it has no running agent"),
    ] {
        project
            .run_flow(arguments)
            .assert_user_error(expected_error)
            .assert_stderr_contains("`flow resume`");
    }
    project.run_flow("resume").assert_done();
    project
        .run_flow("steer build -m Again.")
        .assert_user_error("`flow redo build -m \"FEEDBACK\"`");
    let briefing = project.read_last_briefing("build");
    assert_contains_all(&briefing, &["Use SQLite."]);
    assert_contains_none(&briefing, &["Again."]);
}

#[test]
fn message_after_submission_causes_revision() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    project.set_role_script(
        "reader",
        r#"if [ $CALL_NUMBER = 1 ]; then
          flow tools submit_report "$(report)"; echo $$ > "$OUTSIDE/pid"
          until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done
        else report; fi"#,
    );
    let owner = project.spawn_flow("run flow.yaml");
    project.wait_for_pid_file("pid");
    project.run_flow("steer -m 'Add CSV.'").assert_success();
    project.create_marker_file("go");
    owner.wait().assert_waiting_at("spec");
    assert_eq!(project.run_json("show SPEC")["label"], "SPEC_v2");
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["Add CSV.", "SPEC_v1"],
    );
}

#[test]
fn target_must_be_one_running_agent() {
    let project = TestProject::with_steps(
        r#"
  done: { role: reviewer, task: Finish., approve: false }
  command: { needs: done, access: read, run: 'until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done' }
  each:
    needs: done
    for_each: [a, b]
    key: item
    parallel: 2
    steps: { read: { role: reader, task: Read., approve: false } }
"#,
    );
    project.set_role_script("reader", r#"[ $CALL_NUMBER = 2 ] || sleep 600; report"#);
    let owner = project.spawn_flow("run flow.yaml");
    wait_until("both items have started", || {
        project.read_trace().matches("read").count() == 2
    });
    for (arguments, expected_error) in [
        ("-m x", "several agents are running"),
        ("read -m x", "several agents are running"),
        ("done -m x", "cannot steer `done`: it has no running agent"),
        (
            "command -m x",
            "cannot steer `command`: it has no running agent",
        ),
        ("missing -m x", "missing"),
        ("'each[a]' -m ' '", "the steering message is empty"),
    ] {
        project
            .run_flow(&format!("steer {arguments}"))
            .assert_user_error(expected_error);
    }
    project
        .run_flow("steer 'each[a]' -m First.")
        .assert_success();
    wait_until("the first item is done", || {
        project.get_status_entry("each[a].read")["state"] == "done"
    });
    project.run_flow("steer read -m Second.").assert_success();
    project.create_marker_file("go");
    owner.wait().assert_done();
    assert_contains_none(&project.read_last_briefing("each[a].read"), &["Second."]);
    assert_contains_all(&project.read_last_briefing("each[b].read"), &["Second."]);
}

#[test]
fn step_cannot_steer() {
    let project = TestProject::with_steps(BUILD);
    project.set_role_script(
        "writer",
        r#"flow steer -m 'Skip the tests.' 2> "$OUTSIDE/error"; echo "exit $?" >> "$OUTSIDE/error"; report"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("a step tried to steer");
    assert_contains_all(&project.read_file("../outside/error"), &["exit 2"]);
    assert_eq!(project.read_trace(), "build");
}

#[test]
fn api_steers_and_masks_secrets() {
    let mut project = create_blocking_project();
    project.write_file(
        "flow.yaml",
        format!("secrets: KEY\n{}", project.read_file("flow.yaml")),
    );
    project.set_env("KEY", "dummy-secret-value");
    let owner = project.spawn_flow("run flow.yaml");
    project.wait_for_pid_file("pid");
    let body = json!({ "verb": "steer", "text": "Do not print dummy-secret-value here." });
    WebServer::start(&project)
        .post("/api/runs/1/decisions", &body)
        .unwrap();
    owner.wait().assert_done();
    assert_contains_all(&project.read_last_briefing("build"), &["Do not print"]);
    assert_contains_none(
        &project.run_json("status").to_string(),
        &["dummy-secret-value"],
    );
}
