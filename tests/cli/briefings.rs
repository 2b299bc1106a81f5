//! The contents of briefings, and the report summary that flow prints at a gate.

use crate::fixtures::{BUILD_TEST_REVIEW, REPORT_PASS, SPEC_THEN_PLAN, WRITE_GOOD_CODE};
use crate::support::{
    MockModelServer, Reply, TestProject, assert_contains_all, assert_contains_none, wait_until,
};

const DETAILED_REPORT_SCRIPT: &str = r#"report '
    "key_outputs": ["first point", "second point", "third point", "fourth point"],
    "body": "THE WHOLE BODY", "data": {"deep": "THE DATA"}'"#;

#[test]
fn briefing_has_upstream_summary_and_path_but_not_body() {
    let project = TestProject::with_steps(&SPEC_THEN_PLAN.replace(
        "task: Plan.",
        "task: Plan., constraints: ['No {{ \"magic\" }}.']",
    ));
    project.set_role_script("reader", DETAILED_REPORT_SCRIPT);
    project.run_flow("run flow.yaml --yes").assert_done();
    let briefing = project.read_last_briefing("plan");
    assert_contains_all(
        &briefing,
        &[
            "You read.",
            "Project: my project",
            "SPEC_v1 by reader: spec, take 1",
            "third point",
            "Plan.",
            "- No magic.",
        ],
    );
    assert_contains_none(&briefing, &["fourth point", "THE WHOLE BODY", "THE DATA"]);
    let path = briefing
        .lines()
        .find_map(|line| line.trim().strip_prefix("Report: "))
        .unwrap();
    assert_contains_all(&project.read_file(path), &["THE WHOLE BODY", "THE DATA"]);
    assert_eq!(
        project.run_flow("brief plan").assert_success().stdout,
        briefing
    );
}

#[test]
fn gate_output_has_report_summary_but_not_body() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", DETAILED_REPORT_SCRIPT);
    let stderr = project
        .run_flow("run flow.yaml")
        .assert_waiting_at("spec")
        .stderr;
    assert_contains_all(
        &stderr,
        &[
            "What happened  spec, take 1",
            "Key outputs    - first point",
            "Blockers       none",
            "Next           plan, with reader. The full report is SPEC_v1.",
        ],
    );
    assert_contains_none(&stderr, &["THE WHOLE BODY"]);
}

#[test]
fn briefing_budget_shortens_oldest_summaries_but_not_task() {
    let task = "A long task. ".repeat(600);
    let project = TestProject::with_steps(&format!(
        "
  each: {{ for_each: range(12), steps: {{ part: {{ role: reader, task: Part. }} }} }}
  sum: {{ role: reviewer, needs: each, task: {task} }}"
    ));
    project.set_role_script(
        "reader",
        r#"report "\"key_outputs\": [\"point of $FLOW_STEP $(printf '%0900d' 0)\"]""#,
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    let briefing = project.read_last_briefing("sum");
    assert_contains_all(
        &briefing,
        &[
            "PART_0_v1.md",
            "point of each[11].part",
            "point of each[8].part",
            task.trim(),
        ],
    );
    assert_contains_none(&briefing, &["point of each[7].part"]);

    project.write_file(".flow/config.yaml", "briefing_budget: 1000");
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(
        project
            .read_last_briefing("sum")
            .matches("point of")
            .count(),
        1
    );
}

#[test]
fn reads_supplies_approved_version_without_staleness() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    project.write_file(
        "use.yaml",
        "roles: { reader: { prompt: R } }
steps:
  use:
    role: reader
    reads: [SPEC, OTHER?]
    task: 'See {{ artifacts.SPEC.label }}, {{ artifacts.OTHER.exists }}.'",
    );
    project.write_file(
        "bare.yaml",
        "roles: { reader: { prompt: R } }
steps:
  use: { role: reader, reads: SPEC, task: Use. }",
    );
    project
        .run_flow("run bare.yaml")
        .assert_failed_with("the project has no approved `SPEC`")
        .assert_stderr_contains("`SPEC?`");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("run use.yaml").assert_waiting_at("use");
    assert_contains_all(
        &project.read_last_briefing("use"),
        &["SPEC_v1.md", "See SPEC_v1, false."],
    );
    project.run_flow("approve spec").assert_done();
    project.run_flow("approve").assert_done();
    assert_eq!(project.count_calls("use"), 1);
}

#[test]
fn approved_locks_appear_in_later_briefings_until_removed() {
    let project = TestProject::with_steps(
        "
  design: { role: reviewer, task: Design. }
  pause: { after: design, run: ran }
  build: { role: reader, after: pause, task: Build. }",
    );
    project.write_file(
        "later.yaml",
        "roles: { reader: { prompt: R } }
steps: { later: { role: reader, task: Later., approve: false } }",
    );
    project.set_role_script(
        "reviewer",
        r#"[ $CALL_NUMBER = 1 ] && report '"locks": ["SQLite only"]' || report"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("design")
        .assert_stderr_contains("Locks for all later work: SQLite only");
    project.run_flow("run later.yaml").assert_done();
    assert_contains_none(&project.read_last_briefing("later"), &["SQLite only"]);
    project.run_flow("approve --yes").assert_done();
    project.run_flow("run later.yaml").assert_done();
    for step in ["build", "later"] {
        assert_contains_all(
            &project.read_last_briefing(step),
            &["- SQLite only (locked by DESIGN_v1)"],
        );
    }
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_none(&project.read_last_briefing("build"), &["SQLite only"]);
}

#[test]
fn reviewer_briefing_has_patch_and_test_output() {
    let project = TestProject::with_steps(BUILD_TEST_REVIEW);
    project
        .set_role_script("writer", WRITE_GOOD_CODE)
        .set_role_script("reviewer", REPORT_PASS);
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_all(
        &project.read_last_briefing("review"),
        &[
            "Changed: code",
            "BUILD_v1.patch",
            "exit code 0",
            "saw good 1",
            "\"enum\":[\"PASS\",\"BLOCK\"]",
        ],
    );
}

#[test]
fn reviewer_briefing_has_feedback_and_diff_since_last_review() {
    let project = TestProject::with_steps(BUILD_TEST_REVIEW);
    project
        .set_role_script("writer", WRITE_GOOD_CODE)
        .set_role_script("reviewer", REPORT_PASS);
    project
        .run_flow("run flow.yaml --yes-until review")
        .assert_waiting_at("review");
    project
        .run_flow("reject --to build -m 'use tabs' --yes")
        .assert_done();
    assert_contains_all(
        &project.read_last_briefing("review"),
        &["In answer to the person: use tabs", "-good 1\n+good 2"],
    );
}

#[test]
fn role_can_override_briefing_template() {
    let project = TestProject::with_workflow(&format!(
        "roles: {{ reader: {{ prompt: R, briefing: brief.j2 }} }}\nsteps:{SPEC_THEN_PLAN}"
    ));
    project.write_file(
        "brief.j2",
        "DO {{ task }}{% for entry in context %} WITH {{ entry.body }}{% endfor %}",
    );
    project.set_role_script("reader", DETAILED_REPORT_SCRIPT);
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_all(
        &project.read_last_briefing("plan"),
        &["DO Plan. WITH THE WHOLE BODY", "## Your report"],
    );
    project.write_file("brief.j2", "{{ tsak }}");
    project
        .run_flow("run flow.yaml")
        .assert_user_error("brief.j2:1:4")
        .assert_stderr_contains("did you mean `task`?");
}

#[test]
fn briefing_names_only_instruction_files_that_exist() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_contains_none(&project.read_last_briefing("spec"), &["instructions"]);

    project.write_file("AGENTS.md", "Use tabs.");
    project.write_file(".github/CONTRIBUTING.md", "Write tests.");
    project.write_file("CLAUDE.local.md", "");
    project.write_file("../outside/shared.md", "Shared rules.");
    project
        .run_shell("ln -s AGENTS.md CLAUDE.md; ln -s ../outside/shared.md GEMINI.md")
        .assert_success();
    project.run_flow("approve").assert_waiting_at("plan");
    let briefing = project.read_last_briefing("plan");
    assert_contains_all(
        &briefing,
        &["that you were not given: AGENTS.md, .github/CONTRIBUTING.md\n"],
    );
    assert_contains_none(&briefing, &["Use tabs."]);
    // The files are in no fingerprint, so `spec` is not stale.
    assert_eq!(project.read_trace(), "spec plan");
}

#[test]
fn briefing_describes_sandbox_only_to_role_with_sandboxed_shell() {
    let project = TestProject::with_steps(
        "
  spec: { role: reader, task: Specify. }
  build: { role: writer, needs: spec, task: Build. }",
    );
    project.commit_all();
    project.set_role_script(
        "writer",
        r#"touch .git/probe || touch "$OUTSIDE/confined"; report"#,
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_none(&project.read_last_briefing("spec"), &["sandbox"]);
    let briefing = project.read_last_briefing("build");
    let is_confined = project.has_file("../outside/confined");
    assert_eq!(briefing.contains("`.git` is read-only"), is_confined);

    project.write_user_config("default: command:agent\nsandbox: off");
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_none(&project.read_last_briefing("build"), &["sandbox"]);
}

#[test]
fn approval_comment_reaches_custom_template_beyond_briefing_budget() {
    let project = TestProject::with_workflow(&format!(
        "roles: {{ reader: {{ prompt: R, briefing: 'DO {{{{ task }}}}' }} }}\nsteps:{SPEC_THEN_PLAN}"
    ));
    project.write_file(".flow/config.yaml", "briefing_budget: 100");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["DO Specify.\n\n## Your report"],
    );
    let comment = format!("Keep {{{{ 7*7 }}}} small.{}", " Really.".repeat(50));
    project
        .run_flow_with_args(&["approve", "-m", &comment])
        .assert_waiting_at("plan");
    let expected = format!(
        "DO Plan.\n\n## From the person\n\nOn approving spec:\n\n{comment}\n\n## Your report"
    );
    assert_contains_all(&project.read_last_briefing("plan"), &[&expected]);
}

#[test]
fn steered_command_agent_is_briefed_with_message_and_partial_changes() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: Build. }");
    project.set_role_script(
        "writer",
        r#"if [ $CALL_NUMBER = 1 ]; then touch draft; echo $$ > "$OUTSIDE/started"; sleep 60; fi
        report"#,
    );
    let run = project.spawn_flow("run flow.yaml --yes");
    project.wait_for_pid_file("started");
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait().assert_done();
    let briefing = project.read_last_briefing("build");
    assert_contains_all(&briefing, &["before you go on: draft", "Use tabs."]);
    assert_contains_none(&briefing, &["Revision", "edits"]);
}

#[test]
fn retry_is_briefed_with_steering_message_of_failed_attempt() {
    let mock = MockModelServer::with_replies(vec![
        Reply::Hang,
        Reply::Error(400, "invalid_request_error", "The request is invalid."),
        Reply::text(r#"{"status": "COMPLETE", "summary": "Done."}"#),
    ]);
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify., retry: 1 }");
    project.write_user_config(&format!(
        "default: mock\nagents: {{ mock: {{ kind: http, model: openai/m, base_url: '{}/v1' }} }}",
        mock.url()
    ));
    let run = project.spawn_flow("run flow.yaml --yes");
    wait_until("the model gets a request", || !mock.requests().is_empty());
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait().assert_done();
    assert_eq!(mock.requests().len(), 3);
    assert_contains_all(
        &mock.last_request_text(),
        &["It takes precedence over the task:\n\nUse tabs."],
    );
}
