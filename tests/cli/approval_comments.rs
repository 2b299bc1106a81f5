//! `flow approve -m`, and approval comments from the other interfaces.

use serde_json::json;

use crate::actions::elicit_over_mcp;
use crate::fixtures::{BUILD_TEST_REVIEW, SPEC_THEN_PLAN, WRITE_GOOD_CODE, create_spec_project};
use crate::support::{
    PseudoTerminal, TestProject, WebServer, assert_contains_all, assert_contains_none, wait_until,
};

const COMMENT: &str = "Keep the first release small.";

fn create_project_at_spec_gate() -> TestProject {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
}

fn list_decisions(project: &TestProject) -> String {
    project.run_json("status")["run"]["decisions"].to_string()
}

#[track_caller]
fn assert_plan_received_comment(project: &TestProject) {
    wait_until("`plan` waits at its gate", || {
        project.get_status_entry("plan")["state"] == "waiting"
    });
    assert_contains_all(
        &list_decisions(project),
        &[&format!("commented on spec: {COMMENT}")],
    );
    assert_contains_all(&project.read_last_briefing("plan"), &[COMMENT]);
}

#[test]
fn comment_reaches_only_steps_that_need_approved_version() {
    let project = create_spec_project();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
        .run_flow(&format!("approve -m '{COMMENT}'"))
        .assert_exit_code(3);
    assert_plan_received_comment(&project);
    assert_contains_none(&project.read_last_briefing("notes"), &[COMMENT]);

    project
        .run_flow("reject plan -m Again.")
        .assert_exit_code(3);
    assert_contains_all(&project.read_last_briefing("plan"), &[COMMENT]);

    project.run_flow("redo spec -m Larger.").assert_exit_code(3);
    assert_contains_none(&project.read_last_briefing("spec"), &[COMMENT]);
    project.run_flow("approve spec").assert_exit_code(3);
    assert_eq!(project.count_calls("plan"), 3);
    assert_contains_none(&project.read_last_briefing("plan"), &[COMMENT]);
}

#[test]
fn terminal_prompt_api_and_mcp_form_take_comment() {
    let project = create_project_at_spec_gate();
    PseudoTerminal::spawn(&project, "resume")
        .wait_for_output("[s] stop")
        .send_line("c")
        .wait_for_output("Your comment")
        .send_line(COMMENT)
        .wait_for_output("approval of PLAN_v1")
        .send_line("s")
        .assert_exit_code(3);
    assert_plan_received_comment(&project);

    let project = create_project_at_spec_gate();
    let server = WebServer::start(&project);
    let review = server.wait_for_pending_action("spec");
    server
        .post_decision(&review, "approve", json!({ "text": COMMENT }))
        .unwrap();
    assert_plan_received_comment(&project);

    let project = create_project_at_spec_gate();
    let (schema, _) = elicit_over_mcp(&project, &json!({ "decision": "approve", "text": COMMENT }));
    assert_contains_all(
        schema["properties"]["text"]["title"].as_str().unwrap(),
        &["comment"],
    );
    assert_plan_received_comment(&project);
}

#[test]
fn comment_on_route_reaches_its_branch() {
    let project = TestProject::with_steps(
        "
  work:
    route:
      - { name: large, role: reader, task: Read., approve: false }",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    project
        .run_flow(&format!("approve -m '{COMMENT}'"))
        .assert_done();
    assert_contains_all(&project.read_last_briefing("work.large"), &[COMMENT]);
}

#[test]
fn comment_is_not_recorded_if_approval_is_superseded() {
    let project = TestProject::with_steps(BUILD_TEST_REVIEW);
    project.set_role_script("writer", WRITE_GOOD_CODE);
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    project.write_file("code", "good, edited");
    project
        .run_flow(&format!("approve -m '{COMMENT}'"))
        .assert_waiting_at("test")
        .assert_stderr_contains("Nothing was approved");
    assert_contains_none(&list_decisions(&project), &[COMMENT]);
}

#[test]
fn comment_requires_gate() {
    let project = TestProject::with_workflow(
        "roles: { risky: { prompt: You risk., warn: { if: 'true', message: This is risky. } } }
steps: { work: { role: risky, task: Work. } }",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    project
        .run_flow("approve -m Careful.")
        .assert_user_error("`work` is not waiting at a gate");
    assert_eq!(project.read_trace(), "");
}
