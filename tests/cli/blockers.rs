//! Reports with blockers, blocking questions or a partial status.

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

#[test]
fn blocked_and_partial_reports_wait_despite_yes_and_no_gate() {
    let project = TestProject::with_steps(
        "
  spec: { role: reader, task: Specify., approve: false }
  next: { needs: spec, run: ran }",
    );
    project.set_role_script(
        "reader",
        r#"case $CALL_NUMBER in
             1) report '"blockers": ["No API key"]' BLOCKED;;
             2) report '"blockers": ["Still no key"]';;
             *) report '' PARTIAL;;
           esac"#,
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Blocker: No API key");
    assert_eq!(
        project.run_json("status")["run"]["blockers"][0],
        "SPEC_v1: No API key"
    );
    project
        .run_flow("approve")
        .assert_user_error("spec waits for an answer to SPEC_v1");
    project
        .run_flow("answer 'Use the sandbox key'")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Still no key");
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["No API key", "Use the sandbox key"],
    );
    project
        .run_flow("answer 'Leave it out'")
        .assert_waiting_at("spec")
        .assert_stderr_contains("PARTIAL");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "spec spec spec next");
}

#[test]
fn blocking_questions_are_asked_sequentially_before_one_revision() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script(
        "reader",
        r#"[ $CALL_NUMBER = 1 ] && BLOCKING=true || BLOCKING=false
           report '"questions": [{"id": "q1", "text": "Which OS?", "blocking": '$BLOCKING'},
             {"text": "Colours?", "default": "none at all"},
             {"text": "Which DB?", "blocking": '$BLOCKING'}]'"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Question (1 more to come): Which OS?");
    assert_contains_none(
        &project
            .run_flow("answer Linux")
            .assert_waiting_at("spec")
            .assert_stderr_contains("Question: Which DB?")
            .stderr,
        &["Which OS?"],
    );
    assert_eq!(project.count_calls("spec"), 1);
    project
        .run_flow("answer SQLite")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Colours? (default: none at all)");
    assert_eq!(project.count_calls("spec"), 2);
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["Which OS?", "Linux", "Which DB?", "SQLite"],
    );
}
