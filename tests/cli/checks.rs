//! Revalidation of checks and gates when files change after a step has finished.

use crate::fixtures::{BUILD_TEST_REVIEW, REPORT_PASS, WRITE_GOOD_CODE};
use crate::support::TestProject;

fn create_project_at_test_gate() -> TestProject {
    let project = TestProject::with_steps(BUILD_TEST_REVIEW);
    project
        .set_role_script("writer", WRITE_GOOD_CODE)
        .set_role_script("reviewer", REPORT_PASS);
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    project
}

#[test]
fn files_changed_after_report_become_new_version() {
    let project = create_project_at_test_gate();
    project.write_file("code", "good, by hand\n");
    project
        .run_flow("approve BUILD_v1")
        .assert_waiting_at("test")
        .assert_stderr_contains("files changed after BUILD_v1 was reported: code")
        .assert_stderr_contains("Nothing was approved");
    assert_eq!(project.read_trace(), "build test test");
    project
        .run_flow("show BUILD_v2 --patch")
        .assert_stdout_contains("+good, by hand");
    project.run_flow("approve").assert_waiting_at("review");
    assert_eq!(project.run_json("show BUILD_v1")["standing"], "pending");
    assert_eq!(project.run_json("show BUILD_v2")["standing"], "approved");
}

#[test]
fn check_reruns_if_files_changed_before_approval() {
    let project = create_project_at_test_gate();
    project.write_file("other", "by hand");
    project
        .run_flow("approve")
        .assert_waiting_at("review")
        .assert_stderr_contains("test runs again, because files changed after it passed: other");
    assert_eq!(project.read_trace(), "build test test review");
}

#[test]
fn check_reruns_before_dependent_step_without_staling_finished_steps() {
    let project = TestProject::with_steps(
        "
  test: { run: ran; ! test -e bug || exit 1; echo $RANDOM, check: true }
  early: { needs: test, run: ran, env: { SEEN: '{{ steps.test.output }}' } }
  modify: { after: early, run: ran; touch notes }
  pause: { after: modify, ask: Go on? }
  publish: { needs: [test, pause], run: ran }
",
    );
    project
        .run_flow("run flow.yaml --answer pause=yes")
        .assert_done();
    assert_eq!(project.read_trace(), "test early modify test publish");

    project.run_flow("run flow.yaml").assert_waiting_at("pause");
    project.write_file("bug", "");
    project
        .run_flow("answer yes")
        .assert_failed_with("test: exit code 1");
    assert_eq!(project.count_calls("publish"), 1);
}

#[test]
fn check_reruns_through_group_review_and_ask_dependencies() {
    let project = TestProject::with_steps(
        "
  each:
    for_each: [a, b]
    steps:
      build: { role: writer, task: Build., approve: false }
      test: { needs: build, run: ran; grep -q good code, check: true }
      review: { needs: [build, test], role: reader, task: Review. }
  ship: { needs: each, ask: Publish? }
  publish: { needs: ship, run: ran }
",
    );
    project.set_role_script("writer", WRITE_GOOD_CODE);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship");
    project.write_file("code", "bad");
    project
        .run_flow("answer yes")
        .assert_failed_with("each[1].test: exit code 1");
    assert_eq!(project.count_calls("each[0].test"), 1);
    assert_eq!(project.count_calls("publish"), 0);
}

#[test]
fn moved_file_stays_in_version_and_unrelated_file_is_reported() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: Build. }");
    project.set_role_script("writer", WRITE_GOOD_CODE);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_shell("mv code moved; flow approve")
        .assert_waiting_at("build");
    assert_eq!(
        project.run_json("show BUILD_v2")["files"],
        serde_json::json!(["moved"])
    );
    project
        .run_shell("touch unrelated; flow approve")
        .assert_done()
        .assert_stderr_contains("belong to no version: unrelated");
}

#[test]
fn own_earlier_changes_do_not_invalidate_check() {
    let project = TestProject::with_steps(
        "\n  test: { run: ran, check: true }\n  tune: { role: writer, needs: test, task: Tune. }",
    );
    project.set_role_script("writer", WRITE_GOOD_CODE);
    project.run_flow("run flow.yaml").assert_waiting_at("tune");
    project.run_flow("reject -m more").assert_waiting_at("tune");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "test tune tune");
}

#[test]
fn command_changes_are_not_attributed_to_user() {
    let project = TestProject::with_steps(
        "
  build: { role: writer, task: Build., approve: false }
  format: { needs: build, run: echo formatted >> code }
  test: { needs: format, run: ran; echo $RANDOM > coverage, check: true, approve: true }
",
    );
    project.set_role_script("writer", WRITE_GOOD_CODE);
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "build test");
    assert_eq!(project.get_status_entry("BUILD")["label"], "BUILD_v1");
}

#[test]
fn log_file_in_project_does_not_cause_endless_rechecks() {
    for redirect in ["> run.log 2>&1", "2>&1 | tee run.log"] {
        // No reader takes part: a late write by `tee` would count as a change during its step.
        let project = TestProject::with_steps(
            "
  build: { role: writer, task: Build., approve: false }
  test: { needs: build, run: ran; grep -q good code, check: true, approve: true }
  ship: { needs: test, run: ran }",
        );
        project.set_role_script("writer", WRITE_GOOD_CODE);
        project
            .run_shell(&format!("flow run flow.yaml --yes {redirect}"))
            .assert_success();
        assert_eq!(project.count_calls("build"), 1);
        assert_eq!(project.count_calls("ship"), 1);
        assert!(
            redirect.contains("tee") || project.count_calls("test") == 1,
            "{}",
            project.read_trace()
        );
    }
}
