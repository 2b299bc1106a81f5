//! `--yes` and `--yes-until`.

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::TestProject;

#[test]
fn yes_does_not_approve_unchanged_rejected_content() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", "SUMMARY=stubborn report");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
        .run_flow("reject -m change --yes")
        .assert_waiting_at("spec")
        .assert_stderr_contains("came back unchanged");
    assert_eq!(project.get_status_entry("SPEC")["label"], "SPEC_v1");
    project.run_flow("approve").assert_done();
}

#[test]
fn yes_until_stops_at_given_loop_item() {
    let project = TestProject::with_steps(
        "
  each:
    for_each: [a, b, c]
    key: item
    steps:
      work: { role: reader, task: Work. }",
    );
    project
        .run_flow("run flow.yaml --yes-until 'each[b].work'")
        .assert_waiting_at("each[b].work");
    project
        .run_flow("approve")
        .assert_waiting_at("each[c].work");
    project
        .run_flow("resume --yes-until wrok")
        .assert_user_error("did you mean `work`?");
}

#[test]
fn yes_persists_until_run_finishes() {
    let project = TestProject::with_steps(
        "
  go: { ask: Begin? }
  spec: { role: reader, needs: go, task: Specify. }
  plan: { role: reader, needs: spec, task: Plan. }",
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("go");
    project.run_flow("answer yes").assert_done();
    project.run_flow("redo plan").assert_waiting_at("plan");
}
