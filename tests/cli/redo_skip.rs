//! `flow redo` and `flow skip`.

use crate::fixtures::{SPEC_THEN_PLAN, create_spec_project};
use crate::support::{TestProject, assert_contains_all};

#[test]
fn redo_accepts_feedback_group_or_artifact_name() {
    let project = TestProject::with_steps(
        "
  both: { steps: { a: { run: ran }, spec: { role: reader, task: S., after: a } } }
  never: { if: false, run: ran }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("redo SPEC -m shorter --yes").assert_done();
    assert_contains_all(&project.read_last_briefing("both.spec"), &["shorter"]);
    project.run_flow("redo both --yes").assert_done();
    assert_eq!(
        project.read_trace(),
        "both.a both.spec both.spec both.a both.spec"
    );
    project
        .run_flow("redo never")
        .assert_user_error("has not run");
}

#[test]
fn skip_shows_risk_and_is_reversed_by_redo() {
    let project = TestProject::with_steps(&format!(
        "{}  last: {{ needs: plan, run: ran }}",
        SPEC_THEN_PLAN.replace("task: Plan.", "task: Plan., risk: No milestones.")
    ));
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
        .run_flow("skip plan")
        .assert_user_error("Risk: No milestones.");
    project
        .run_flow("skip plan --yes")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Risk: No milestones.");
    project.run_flow("approve").assert_done();
    project
        .run_flow("skip spec")
        .assert_user_error("already done");
    project.run_flow("redo plan --yes").assert_done();
    assert_eq!(project.read_trace(), "spec last plan last");
}

#[test]
fn skip_applies_to_failed_step_and_unstarted_loop_step() {
    let project = TestProject::with_steps(
        "
  bad: { run: 'false' }
  each: { after: bad, for_each: [a, b], key: item, steps: { work: { run: ran } } }",
    );
    project.run_flow("run flow.yaml").assert_exit_code(1);
    project.run_flow("skip 'each[a].work'").assert_exit_code(1);
    project.run_flow("skip bad").assert_done();
    assert_eq!(project.read_trace(), "each[b].work");
}

#[test]
fn skip_cannot_bypass_gate_or_ask_and_reports_remaining_changes() {
    let project = TestProject::with_steps(
        "
  build: { role: writer, task: Build., approve: false }
  test: { needs: build, run: 'false', approve: true }
  ship: { needs: test, ask: Publish? }
",
    );
    project.set_role_script("writer", "touch code; report");
    project
        .run_flow("run flow.yaml")
        .assert_exit_code(1)
        .assert_stderr_contains("flow redo build");
    project
        .run_flow("skip test")
        .assert_waiting_at("test")
        .assert_stderr_contains("approval of BUILD_v1");
    project.run_flow("approve").assert_waiting_at("ship");
    project
        .run_flow("skip ship")
        .assert_user_error("would count as \"yes\"");

    project.set_role_script("writer", "touch half; exit 1");
    project.run_flow("redo build").assert_exit_code(1);
    project
        .run_flow("skip build")
        .assert_stderr_contains("leaves its changes in place: code, half");
}

#[test]
fn redo_with_unchanged_result_does_not_rerun_dependents() {
    let project = create_spec_project();
    project.set_role_script("reader", r#"SUMMARY=Same report '"data": {"limit": 10}'"#);
    project.run_flow("run flow.yaml --yes").assert_done();
    project
        .run_flow("redo spec")
        .assert_done()
        .assert_stderr_contains("plan");
    assert_eq!(
        ["spec", "plan"].map(|step| project.count_calls(step)),
        [2, 1]
    );
}
