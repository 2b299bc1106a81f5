//! The pending action that follows a denial by the sandbox.

use serde_json::json;

use crate::support::{
    PseudoTerminal, TestProject, WebServer, assert_contains_all, assert_contains_none,
};

/// `test` changes a file, which alone would make a check run again, and then writes outside.
const STEPS: &str = r#"
  build: { role: writer, task: Build., approve: false }
  test:
    needs: build
    run: 'echo x >> starts; echo x > "$HOME/.unknown-tool/state"'
    sandbox: true
    check: true
    retry: 2
    rework: { step: build, if: failed, max: 1 }
"#;

fn create_project() -> TestProject {
    let project = TestProject::with_steps(STEPS);
    project.write_file("../outside/home/.unknown-tool/state", "");
    project.write_user_config("default: command:agent\nsandbox: required\n");
    project.set_role_script("writer", r#"echo $$ >> builds; report"#);
    project
}

fn count_lines(project: &TestProject, file: &str) -> usize {
    project.read_file(file).lines().count()
}

fn get_pending_kind(project: &TestProject) -> serde_json::Value {
    project.run_json("status")["run"]["waiting"][0]["kind"].clone()
}

#[test]
#[ignore = "needs a Linux sandbox: run tests/agents/run"]
fn lock_owner_reads_changed_config_before_retry() {
    let project = create_project();
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml --yes");
    terminal
        .wait_for_output("writable:")
        .wait_for_output("[s] stop");
    assert_eq!(get_pending_kind(&project), "sandbox_denial");
    assert_eq!(count_lines(&project, "starts"), 1);

    project.write_file(".flow/config.yaml", "writable: 5");
    terminal
        .send_line("t")
        .wait_for_output("error")
        .wait_for_output("[s] stop");
    assert_eq!(count_lines(&project, "starts"), 1);

    project.write_file(".flow/config.yaml", "writable: [~/.unknown-tool]");
    terminal
        .send_line("t")
        .wait_for_output("is done")
        .assert_exit_code(0);
    assert_eq!(count_lines(&project, "builds"), 1);
}

#[test]
#[ignore = "needs a Linux sandbox: run tests/agents/run"]
fn dismissed_denial_starts_rework_and_does_not_wait_again() {
    let project = create_project();
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("test");
    project
        .run_flow("approve")
        .assert_user_error("sandbox probably denied access");
    project
        .run_flow("reject -m 'The test is wrong.'")
        .assert_waiting_at("test");
    assert_eq!(count_lines(&project, "builds"), 2);
    assert_eq!(get_pending_kind(&project), "gate");
    assert_contains_all(
        &project.run_json("status")["run"]["decisions"].to_string(),
        &["as an ordinary failure: The test is wrong."],
    );
}

#[test]
#[ignore = "needs a Linux sandbox: run tests/agents/run"]
fn api_shows_denial_and_skips_step() {
    let project = create_project();
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    let server = WebServer::start(&project);
    let review = server.wait_for_pending_action("test");
    assert_contains_all(
        &review["notes"].to_string(),
        &[".unknown-tool", "writable:"],
    );
    let actions = review["actions"].as_array().unwrap();
    let verbs: Vec<_> = actions.iter().map(|action| &action["verb"]).collect();
    assert_eq!(verbs, ["resume", "reject", "skip"]);
    server.post_decision(&review, "skip", json!({})).unwrap();
    server.wait_for_run_state("done");
    assert_eq!(count_lines(&project, "starts"), 1);
}

#[test]
#[ignore = "needs a Linux sandbox: run tests/agents/run"]
fn invalid_config_at_retry_has_one_error_label() {
    let project = create_project();
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    project.write_file(".flow/config.yaml", "writable: [/a]\nwritable: [/b]");
    let run = project
        .run_flow("resume")
        .assert_user_error("error: duplicate key");
    assert_contains_none(&run.stderr, &["error: error"]);
}
