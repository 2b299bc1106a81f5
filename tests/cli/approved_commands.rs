//! An approval names the results of the commands under its gate.

use crate::fixtures::remove_event_field;
use crate::support::TestProject;

const PLAN_REVIEW_APPLY: &str = r#"
  plan: { run: 'cat "$OUTSIDE/plan"' }
  review: { role: reviewer, needs: plan, task: Review. }
  apply: { needs: [plan, review], run: 'echo "$PLAN" >> "$OUTSIDE/applied"', env: { PLAN: "{{ steps.plan.output }}" } }"#;

/// Runs `steps` to the gate of `review`, whose agent always returns the same report.
fn create_project_at_review(steps: &str, plan: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.set_role_script("reviewer", "SUMMARY=Fine report");
    project.write_file("../outside/plan", plan);
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("review");
    project
}

#[test]
fn changed_output_reopens_the_gate_of_an_identical_report() {
    let project = create_project_at_review(PLAN_REVIEW_APPLY, "add");
    project.run_flow("approve").assert_done();
    project.write_file("../outside/plan", "destroy");
    project.run_flow("redo plan").assert_waiting_at("review");
    assert_eq!(project.read_file("../outside/applied"), "add\n");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_file("../outside/applied"), "add\ndestroy\n");
}

#[test]
fn identical_output_keeps_the_approval() {
    let project = create_project_at_review(PLAN_REVIEW_APPLY, "add");
    project.run_flow("approve").assert_done();
    project.run_flow("redo plan").assert_done();
}

#[test]
fn approval_names_the_data_of_a_check_and_not_its_output() {
    let steps = r#"
  plan: { run: 'cat "$OUTSIDE/plan"', check: true, output: { type: array } }
  review: { role: reviewer, needs: plan, task: Review. }"#;
    let project = create_project_at_review(steps, "[1]");
    project.run_flow("approve").assert_done();
    project.write_file("../outside/plan", "[ 1 ]");
    project.run_flow("redo plan").assert_done();
    project.write_file("../outside/plan", "[2]");
    project.run_flow("redo plan").assert_waiting_at("review");
}

#[test]
fn approval_without_commands_stands_until_an_output_changes_again() {
    let project = create_project_at_review(PLAN_REVIEW_APPLY, "add");
    project.run_flow("approve").assert_done();
    remove_event_field(&project, "$.approved.commands");
    project.run_flow("redo apply").assert_done();
    project.write_file("../outside/plan", "destroy");
    project.run_flow("redo plan").assert_waiting_at("review");
}

/// Returns a project in which a finished run has approved the report that `review` always returns.
pub fn create_project_with_approved_review() -> TestProject {
    let steps = PLAN_REVIEW_APPLY.replace("task: Review.", "task: Review., amends: 'REVIEW?'");
    let project = create_project_at_review(&steps, "add");
    project.run_flow("approve").assert_done();
    project
}

#[test]
fn report_that_earlier_run_approved_does_not_approve_output() {
    let project = create_project_with_approved_review();
    project.write_file("../outside/plan", "destroy");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("review");
    assert_eq!(project.run_json("show REVIEW")["version"], 1);
    assert_eq!(project.read_file("../outside/applied"), "add\n");
    project.run_flow("approve").assert_done();

    // An empty output has nothing to approve.
    project.write_file("../outside/plan", "");
    project.run_flow("run flow.yaml").assert_done();
}

#[test]
fn report_that_user_wrote_does_not_approve_unpresented_output() {
    let project = TestProject::with_steps(PLAN_REVIEW_APPLY);
    project.set_role_script(
        "reviewer",
        r#"SUMMARY=Fine report '"blockers": ["Unclear"]' BLOCKED"#,
    );
    project.write_file("../outside/plan", "destroy");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("review");
    project.run_shell(
        r#"flow show REVIEW | sed 's/BLOCKED/COMPLETE/; /Unclear/d; /^blockers/d' > "$OUTSIDE/report.md"
           flow edit REVIEW --from "$OUTSIDE/report.md""#,
    );
    assert_eq!(project.run_json("show REVIEW")["version"], 2);
    project.run_flow("resume").assert_waiting_at("review");
    assert!(!project.has_file("../outside/applied"));
    project.run_flow("approve").assert_done();
}
