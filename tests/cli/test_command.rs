//! `flow test`.

use crate::support::{TestProject, assert_contains_all};

const REWORK_WORKFLOW: &str = "
roles: { writer: { prompt: You write., access: write } }
inputs: { strict: { default: false } }
steps:
  build: { role: writer, task: Build., approve: false }
  test: { needs: build, run: ran; test -e good, rework: { step: build, if: failed }, approve: true }
  lint: { needs: test, if: inputs.strict, run: ran }
  name: { needs: test, ask: Which name?, type: string }
outputs: { name: '{{ steps.name.answer }}' }
";

fn create_project_with_test(test: &str) -> TestProject {
    let project = TestProject::with_workflow(REWORK_WORKFLOW);
    let replies = "replies: { build: [{ report: { status: COMPLETE, summary: S } }] }";
    project.write_file(
        "flow.test.yaml",
        format!("workflow: flow.yaml\ntests:\n  it:\n    {replies}\n    {test}\n"),
    );
    project
}

#[test]
fn builtin_tests_pass_and_cover_every_branch() {
    let project = TestProject::empty();
    project.run_flow("init").assert_success();
    project.run_flow("test --all-branches").assert_success();
    for workflow in flow::builtin::list_workflows() {
        assert!(
            project.has_file(&format!("workflows/tests/{workflow}.test.yaml")),
            "{workflow}"
        );
    }
    assert_eq!(project.run_json("runs"), serde_json::json!([]));
}

#[test]
fn test_mocks_commands_and_agents_and_reports_uncovered_branches() {
    let project = create_project_with_test(
        "expect: { outcome: waiting, waits_at: name, path: [build, test] }",
    );
    let stdout = project.run_flow("test").assert_success().stdout;
    assert_contains_all(
        &stdout,
        &[
            "1 of 3",
            "flow.yaml:6: test never sends work back",
            "flow.yaml:7: the `if` of lint is never true",
        ],
    );
    project.run_flow("test --all-branches").assert_exit_code(1);
    assert!(project.read_trace().is_empty());
    assert!(!project.has_file(".flow"));
}

#[test]
fn each_failed_expectation_is_explained() {
    for (test, expected_failure) in [
        (
            "expect: { outcome: done }",
            "the outcome is waiting, not done. name waits",
        ),
        (
            "expect: { outcome: waiting, waits_at: test }",
            "test does not wait",
        ),
        (
            "expect: { outcome: waiting, reason: broken }",
            "the reason lacks",
        ),
        (
            "expect: { outcome: waiting, path: [build] }",
            "the path is [build, test], not [build]",
        ),
        (
            "expect: { outcome: waiting, starts: { test: 2 } }",
            "test started 1 time, not 2",
        ),
        (
            "expect: { outcome: waiting, starts: { lnit: 0 } }",
            "no step lnit",
        ),
        (
            "expect: { outcome: waiting, briefings: { build: [Paint.] } }",
            "lacks \"Paint.\"",
        ),
        (
            "expect: { outcome: waiting, commands: { test: make } }",
            "is `ran; test -e good`",
        ),
        (
            "decisions: { name: [{ answer: a }] }
    expect: { outcome: done, outputs: { name: b } }",
            "is \"a\", not \"b\"",
        ),
        (
            "decisions: { name: [approve] }\n    expect: { outcome: waiting }",
            "was refused",
        ),
        (
            "decisions: { lint: [approve] }\n    expect: { outcome: waiting }",
            "never asked for",
        ),
        (
            "commands: { tset: [{ exit_code: 1 }] }\n    expect: { outcome: waiting }",
            "tset never ran",
        ),
    ] {
        create_project_with_test(test)
            .run_flow("test")
            .assert_exit_code(1)
            .assert_stdout_contains(expected_failure);
    }
}

#[test]
fn invalid_or_missing_test_file_is_rejected() {
    create_project_with_test("expect: { outcom: done }")
        .run_flow("test")
        .assert_exit_code(2)
        .assert_stderr_contains("flow.test.yaml:5")
        .assert_stderr_contains("`outcome`");
    create_project_with_test("after: it\n    expect: { outcome: done }")
        .run_flow("validate flow.test.yaml")
        .assert_user_error("no earlier test");
    create_project_with_test("files: { ../out: x }\n    expect: { outcome: done }")
        .run_flow("test")
        .assert_user_error("invalid path `../out` in `files`");
    TestProject::empty()
        .run_flow("test")
        .assert_user_error("no tests were found");
}

#[test]
fn saved_test_passes_until_workflow_changes() {
    let project = TestProject::with_workflow(REWORK_WORKFLOW);
    project.set_role_script(
        "writer",
        "echo $CALL_NUMBER > code; [ $CALL_NUMBER = 1 ] || touch good; report",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("test");
    project
        .run_flow("test --save")
        .assert_user_error("has not ended");
    project
        .run_flow("reject -m 'Once: more'")
        .assert_waiting_at("test");
    project.run_flow("approve").assert_waiting_at("name");
    project.run_flow("answer no").assert_done();
    project
        .run_shell("flow test --save > flow.test.yaml && flow test")
        .assert_success();
    assert_contains_all(
        &project.read_file("flow.test.yaml"),
        &["Once: more", "build: 3"],
    );
    project.write_file(
        "flow.yaml",
        REWORK_WORKFLOW.replace("if: failed", "if: 'false'"),
    );
    project.run_flow("test").assert_exit_code(1);
}

#[test]
fn unreplayable_run_is_not_saved() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: T }");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("cancel").assert_success();
    project
        .run_flow("test --save")
        .assert_user_error("was cancelled");
    assert_eq!(project.get_status_entry("spec")["state"], "pending");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.write_file(
        "later.yaml",
        "roles: { r: { prompt: R } }\nsteps: { later: { role: r, task: T, reads: SPEC } }",
    );
    project.run_flow("run later.yaml --yes").assert_done();
    project
        .run_flow("test --save")
        .assert_user_error("has a different result");
}
