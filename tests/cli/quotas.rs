//! Runs that continue by themselves after an agent's quota resets.

use jiff::Timestamp;
use serde_json::Value;

use crate::support::{
    PseudoTerminal, TestProject, WebServer, WebhookReceiver, assert_contains_all,
    assert_contains_none, wait_until,
};

const ONE_STEP: &str = "\n  work: { role: reader, task: Work., approve: false }";

/// Creates a project whose agent is a mock of Claude Code. Its first `failure_count` calls fail with
/// a usage limit, followed by `reset_text`. Each call uses 100 tokens.
fn create_project(steps: &str, failure_count: u32, reset_text: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_user_config("default: claude\nsandbox: false\n");
    let script = format!(
        r#"#!/usr/bin/env bash
[ -n "$FLOW_STEP" ] || exit 0
cat > /dev/null; ran
common='"type": "result", "session_id": "s", "usage": {{"input_tokens": 100}}'
if [ "$(grep -cx "$FLOW_STEP" "$OUTSIDE/trace")" -le {failure_count} ]; then
  echo "{{$common, "'"is_error": true, "result": "You have hit your usage limit. {reset_text}"}}'
else
  echo "{{$common, "'"result": "{{\"status\": \"COMPLETE\", \"summary\": \"Done.\"}}"}}'
fi
"#
    );
    project.install_program("claude", &script);
    project
}

fn get_pending_action(project: &TestProject) -> Value {
    project.run_json("status")["run"]["waiting"][0].clone()
}

/// Returns the seconds from the opening of the pending `action` to its retry.
fn get_retry_delay(action: &Value) -> i64 {
    let parse_time = |key: &str| action[key].as_str().unwrap().parse::<Timestamp>().unwrap();
    parse_time("retry_at")
        .duration_since(parse_time("since"))
        .as_secs()
}

#[test]
fn wait_retries_step_after_reset_time() {
    let project = create_project(ONE_STEP, 1, "Try again in 2s.");
    let output = project
        .run_flow("run flow.yaml --wait --json")
        .assert_done();
    assert_eq!(project.read_trace(), "work work");

    let lines = output.stdout.lines();
    let events: Vec<Value> = lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let find_last_time = |event_type: &str, key: &str| {
        let event = events.iter().rfind(|event| event["event"] == event_type);
        event.unwrap()[key]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
    };
    assert!(find_last_time("started", "at") >= find_last_time("retry_scheduled", "retry_at"));
}

#[test]
fn watch_terminal_and_server_each_retry_step() {
    let project = create_project(ONE_STEP, 1, "Try again in 1s.");
    project
        .spawn_flow("run flow.yaml --watch")
        .wait_for_output("The run has ended: done", 1);

    let project = create_project(ONE_STEP, 1, "Try again in 2s.");
    PseudoTerminal::spawn(&project, "run flow.yaml")
        .wait_for_output("is done")
        .assert_exit_code(0);

    let project = create_project(ONE_STEP, 1, "Try again in 2s.");
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    WebServer::start(&project).wait_for_run_state("done");
    assert_eq!(project.read_trace(), "work work");
}

#[test]
fn status_and_notification_give_retry_time() {
    let webhook = WebhookReceiver::with_status(200);
    let mut project = create_project(ONE_STEP, 1, "Try again in 2h.");
    project.set_env("TZ", "UTC");
    project.write_file(
        ".flow/config.yaml",
        format!("notify: {{ webhook: '{}' }}", webhook.address),
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("work")
        .assert_stderr_contains("flow resume --wait");

    let action = get_pending_action(&project);
    assert_eq!(action["kind"], "parked");
    assert!(
        (7000..=7201).contains(&get_retry_delay(&action)),
        "{action}"
    );
    let retry_at: Timestamp = action["retry_at"].as_str().unwrap().parse().unwrap();
    let time = retry_at.strftime("%Y-%m-%d %H:%M:%S UTC");
    let expected = format!("work waits for an available agent until {time}");
    project.run_flow("status").assert_stdout_contains(&expected);
    assert_contains_all(
        webhook.json_bodies()[0]["message"].as_str().unwrap(),
        &[&expected],
    );

    for arguments in ["steer -m Hurry.", "steer work -m Hurry."] {
        project
            .run_flow(arguments)
            .assert_user_error("`flow resume`");
    }

    // The user need not wait for that time.
    project.run_flow("resume").assert_done();
}

#[test]
fn persistent_quota_is_retried_with_backoff() {
    let project = create_project(ONE_STEP, 99, "Try again in 1s.");
    let owner = project.spawn_flow("run flow.yaml --wait");
    owner.wait_for_output("is due for a retry", 2);
    let action = get_pending_action(&project);
    assert!((20..=30).contains(&get_retry_delay(&action)), "{action}");
    assert_eq!(project.count_calls("work"), 2);
    project.run_flow("cancel").assert_success();
    owner.wait().assert_exit_code(4);
}

#[test]
fn exhausted_budget_schedules_no_retry() {
    let project = create_project(ONE_STEP, 1, "Try again in 2h.");
    let output = project
        .run_flow("run flow.yaml --wait --budget tokens=50")
        .assert_waiting_at("work");
    assert_contains_none(&output.stderr, &["due for a retry"]);
    assert_eq!(get_pending_action(&project)["kind"], "budget");
    assert_eq!(project.count_calls("work"), 1);
    project.run_flow("resume --budget tokens=500").assert_done();
}

#[test]
fn scheduled_retry_is_dropped_when_another_step_exhausts_budget() {
    let steps = format!("{ONE_STEP}\n  other: {{ role: reader, task: Work., approve: false }}");
    let project = create_project(&steps, 1, "Try again in 2h.");
    project
        .run_flow("run flow.yaml --wait --budget tokens=150")
        .assert_exit_code(3);
    assert_eq!(
        project.count_calls("work") + project.count_calls("other"),
        2
    );
    assert_eq!(get_pending_action(&project)["kind"], "budget");
    assert_contains_none(&project.run_json("status").to_string(), &["retry_at"]);
}

#[test]
fn wait_exits_if_reset_time_is_unknown_or_only_user_can_continue() {
    let project = create_project(ONE_STEP, 1, "");
    project
        .run_flow("run flow.yaml --wait")
        .assert_waiting_at("work");
    assert_eq!(get_pending_action(&project).get("retry_at"), None);

    let project = create_project(
        "\n  work: { role: reader, task: Work. }",
        1,
        "Try again in 1s.",
    );
    project
        .run_flow("run flow.yaml --wait")
        .assert_waiting_at("work");
    assert_eq!(get_pending_action(&project)["kind"], "gate");
}

#[test]
fn decision_through_server_does_not_retry_parked_step() {
    let steps = format!(
        "{ONE_STEP}\n  first: {{ run: 'true', approve: true }}\n  second: {{ needs: first, run: ran, approve: true }}"
    );
    let project = create_project(&steps, 1, "Try again in 2h.");
    project.run_flow("run flow.yaml").assert_exit_code(3);
    let server = WebServer::start(&project);
    let review = server.wait_for_pending_action("first");
    server
        .post_decision(&review, "approve", serde_json::json!({}))
        .unwrap();
    wait_until("`second` has run", || project.count_calls("second") == 1);
    server.wait_for_pending_action("second");
    assert_eq!(project.count_calls("work"), 1);
}
