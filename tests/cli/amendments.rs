//! `amends` and `reuse`, which let a run build on the artifacts of an earlier run.

use crate::support::{CommandOutput, TestProject, assert_contains_all, assert_contains_none};

const AMEND_WORKFLOW: &str = "
roles: { reader: { prompt: You read. } }
inputs: { change: { default: true } }
steps:
  spec: { role: reader, task: Amend., amends: SPEC, if: inputs.change }
  plan: { role: reader, task: Plan., needs: spec }
";

#[test]
fn amends_revises_approved_version_and_skip_keeps_it() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    project.write_file("amend.yaml", AMEND_WORKFLOW);
    project
        .run_flow("run amend.yaml")
        .assert_failed_with("no approved `SPEC` to amend");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("cancel").assert_success();

    project
        .run_flow("run amend.yaml -i change=false --yes")
        .assert_done();
    assert_contains_all(&project.read_last_briefing("plan"), &["SPEC_v1.md"]);
    project.run_flow("run amend.yaml --yes").assert_done();
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["This is a revision of SPEC_v1"],
    );
    assert_contains_none(&project.read_last_briefing("spec"), &["Specify."]);
    assert_contains_all(&project.read_last_briefing("plan"), &["SPEC_v3.md"]);
}

const REUSE_WORKFLOW: &str = "
roles: { writer: { prompt: You write., access: write } }
inputs: { parts: { type: array } }
steps:
  parts:
    for_each: inputs.parts
    key: item.id
    reuse: true
    steps:
      build:
        role: writer
        task: 'Build {{ item.goal }} after {{ previous.id if previous else \"nothing\" }}.'
  finish: { role: writer, task: Finish., needs: parts }
";

/// Runs the workflow with `parts`, a space-separated list of `ID=GOAL`, as its input.
fn run_with_parts<'a>(project: &'a TestProject, parts: &str, flags: &str) -> CommandOutput<'a> {
    let parts: Vec<_> = parts
        .split(' ')
        .filter_map(|part| part.split_once('='))
        .map(|(id, goal)| serde_json::json!({ "id": id, "goal": goal }))
        .collect();
    project.run_flow(&format!(
        "run flow.yaml -i 'parts={}' {flags}",
        serde_json::json!(parts)
    ))
}

#[test]
fn reuse_skips_unchanged_items_at_any_index() {
    let project = TestProject::with_workflow(REUSE_WORKFLOW);
    run_with_parts(&project, "a=1 b=1 c=1", "--yes").assert_done();
    run_with_parts(&project, "d=1 b=2 a=1", "--yes")
        .assert_done()
        .assert_stderr_contains("c");
    assert_eq!(
        ["a", "b", "c", "d"].map(|key| project.count_calls(&format!("parts[{key}].build"))),
        [1, 2, 1, 1]
    );
    assert_eq!(project.get_status_entry("parts[a]")["state"], "reused");
    assert_contains_all(
        &project.read_last_briefing("parts[b].build"),
        &["Build 2 after d.", "This is a revision of BUILD_b_v1"],
    );
    assert_contains_all(
        &project.read_last_briefing("finish"),
        &["BUILD_a_v1", "BUILD_b_v2", "BUILD_d_v1"],
    );
    assert_contains_none(&project.read_last_briefing("finish"), &["BUILD_c"]);
}

#[test]
fn unapproved_skipped_and_undone_items_are_not_reused() {
    let project = TestProject::with_workflow(REUSE_WORKFLOW);
    project.set_role_script("writer", "echo $CALL_NUMBER > \"$FLOW_STEP\"; report");
    run_with_parts(&project, "a=1 b=1 c=1 d=1", "").assert_waiting_at("parts[a].build");
    project
        .run_flow("approve")
        .assert_waiting_at("parts[b].build");
    project
        .run_flow("approve")
        .assert_waiting_at("parts[c].build");
    project
        .run_flow("skip 'parts[c].build'")
        .assert_waiting_at("parts[d].build");
    project.run_flow("undo BUILD_b").assert_success();
    project.run_flow("cancel").assert_success();
    run_with_parts(&project, "a=1 b=1 c=1 d=1", "--yes").assert_done();
    assert_eq!(
        ["a", "b", "c", "d"].map(|key| project.count_calls(&format!("parts[{key}].build"))),
        [1, 2, 2, 2]
    );
}

#[test]
fn reused_item_can_be_redone() {
    let project = TestProject::with_workflow(REUSE_WORKFLOW);
    run_with_parts(&project, "a=1", "--yes").assert_done();
    run_with_parts(&project, "a=1", "--yes").assert_done();
    project
        .run_flow("redo 'parts[a]' -m Again. --yes")
        .assert_done();
    assert_contains_all(
        &project.read_last_briefing("parts[a].build"),
        &["Again.", "revision of BUILD_a_v1"],
    );
    run_with_parts(&project, "a=1", "--yes").assert_done();
    project.run_flow("redo 'parts[a]' --yes").assert_done();
    assert_eq!(project.count_calls("parts[a].build"), 3);
}
