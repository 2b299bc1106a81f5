//! Cases in which a successful exit code or an agent's claim must not count as success.

use crate::support::{TestProject, assert_contains_all};

const TYPED_REPORT_STEP: &str = "
  spec:
    role: reader
    task: Specify.
    output: { type: object, required: [count], properties: { count: { type: integer } } }
";

#[test]
fn agent_without_report_fails_despite_exit_code_0() {
    let project = TestProject::with_steps(TYPED_REPORT_STEP);
    project.set_role_script("reader", "true");
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("printed no report");
    assert_eq!(project.get_status_entry("SPEC")["state"], "not_started");
    project
        .run_flow("approve")
        .assert_user_error("run 1 has failed");
}

#[test]
fn nonzero_exit_code_fails_step_despite_valid_report() {
    let project = TestProject::with_steps(TYPED_REPORT_STEP);
    project.set_role_script(
        "reader",
        r#"report '"data": {"count": 1}'; echo "quota spent" >&2; exit 7"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("exited with code 7");
}

#[test]
fn invalid_report_data_fails_after_two_repairs() {
    let project = TestProject::with_steps(TYPED_REPORT_STEP);
    project.set_role_script("reader", r#"report '"data": {"count": "many"}'"#);
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("no valid report after 3 attempts");
    assert_eq!(project.count_calls("spec"), 3);
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["data.count", "is not of type \"integer\"", "Specify."],
    );
}

#[test]
fn repaired_report_becomes_first_version() {
    let project = TestProject::with_steps(TYPED_REPORT_STEP);
    project.set_role_script(
        "reader",
        r#"if [ $CALL_NUMBER = 1 ]; then echo "All done!"; else report '"data": {"count": 2}'; fi"#,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_eq!(project.run_json("show SPEC_v1")["data"]["count"], 2);
}

#[test]
fn failing_check_overrides_agent_claim() {
    let project = TestProject::with_steps(
        "
  build: { role: writer, task: Build., approve: false }
  test: { needs: build, run: exit 1, check: true }
  ship: { needs: test, run: ran }
",
    );
    project.set_role_script("writer", r#"report '"note": "47/47 passing"'"#);
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("test: exit code 1");
    assert_eq!(project.read_trace(), "build");
}

#[test]
fn failure_in_pipeline_or_earlier_line_fails_step() {
    for step in [
        "{ run: false | cat }",
        r#"{ run: "false\necho two\necho three" }"#,
        r#"{ run: "false\ntrue", shell: sh }"#,
    ] {
        TestProject::with_steps(&format!("\n  a: {step}"))
            .run_flow("run flow.yaml")
            .assert_failed_with("exit code 1");
    }
}

#[test]
fn output_that_violates_schema_fails_command() {
    let project = TestProject::with_steps("\n  a: { run: echo 1, output: { type: object } }");
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("does not match the `output` schema");
}

#[test]
fn non_list_or_duplicate_keys_fail_loop_at_expression() {
    let build_workflow = |items: &str| {
        format!(
            "steps:
  each:
    for_each: {items}
    key: item.id
    steps:
      a: {{ run: ran }}
"
        )
    };
    let project = TestProject::with_workflow(&build_workflow("\"'abc'\""));
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("flow.yaml:3:15")
        .assert_stderr_contains("the string \"abc\"")
        .assert_stderr_contains("must give a list");
    project.write_file("flow.yaml", build_workflow("[{id: A}, {id: B}, {id: A}]"));
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("flow.yaml:4:10")
        .assert_stderr_contains("items 0 and 2 have the same key `A`");
    assert_eq!(project.read_trace(), "");
    project.write_file("flow.yaml", build_workflow("[]"));
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("each has no items");
}

#[test]
fn rework_uses_typed_verdict_not_report_text() {
    let project = TestProject::with_steps(
        r#"
  build: { role: writer, task: Build., approve: false }
  review:
    role: reviewer
    needs: build
    task: Review.
    output: { type: object, required: [verdict], properties: { verdict: { type: string } } }
    rework: { step: build, if: data.verdict != "PASS", max: 0 }
  ship: { needs: review, run: ran }
"#,
    );
    project.set_role_script(
        "reviewer",
        r#"echo PASS; report '"body": "Verdict: PASS", "data": {"verdict": "NOT PASS"}'"#,
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("review");
    assert_eq!(project.count_calls("ship"), 0);
}
