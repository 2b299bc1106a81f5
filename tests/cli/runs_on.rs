//! The parts of `runs_on` that need no Temporal server. tests/workers covers the rest.

use crate::support::TestProject;

#[test]
#[cfg(not(feature = "temporal"))]
fn runs_on_without_temporal_feature_names_the_feature() {
    let project = TestProject::with_steps("\n  a: { run: ran, runs_on: q }");
    project
        .run_flow("run flow.yaml")
        .assert_user_error("--features temporal");
    project
        .run_flow("worker --queue q")
        .assert_user_error("--features temporal");
    project.write_file(
        "flow.yaml",
        "inputs: { queue: { default: q } }
steps: { a: { run: ran, runs_on: '{{ inputs.queue }}' } }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("--features temporal");
    project
        .run_flow("run flow.yaml -i queue=local")
        .assert_done();
    project
        .run_flow("run flow.yaml -i queue=")
        .assert_failed_with("`runs_on` is empty");
}

#[test]
fn manual_steps_and_workflow_tests_ignore_queue() {
    let project = TestProject::with_steps(
        "
  all:
    runs_on: \"{{ 'q' }}\"
    steps:
      read: { role: reader, task: R., approve: false }",
    );
    project.write_file("report", r#"{"status": "COMPLETE", "summary": "Read."}"#);
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("all.read");
    project.run_flow("submit report").assert_done();
    project.write_file("flow.yaml", "steps: { a: { run: ran, runs_on: q } }");
    project.write_file(
        "flow.test.yaml",
        "workflow: flow.yaml\ntests: { plain: { expect: { outcome: done } } }",
    );
    project.run_flow("test").assert_success();
}

#[test]
fn runs_on_and_temporal_config_errors_are_located() {
    let project = TestProject::with_steps(
        "\n  a: { ask: Go?, runs_on: q }\n  b: { run: ran, runs_on: '{{ inputs.queue }}' }",
    );
    project
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .assert_stderr_contains("`runs_on` is not valid on a step with `ask`")
        .assert_stderr_contains("queue");
    for (settings, expected_error) in [
        ("{ store: 'ftp://x' }", "s3://BUCKET"),
        ("{ store: x, heartbeat: 5ms }", "from `1s`"),
        ("{ address: x }", "add `store`"),
    ] {
        project.write_file("config.yaml", format!("temporal: {settings}"));
        project
            .run_flow("validate config.yaml")
            .assert_exit_code(2)
            .assert_stderr_contains("config.yaml:1:")
            .assert_stderr_contains(expected_error);
    }
}
