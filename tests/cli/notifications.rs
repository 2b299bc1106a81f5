//! The `notify` config key.

use crate::support::{
    TestProject, WebServer, WebhookReceiver, assert_contains_all, assert_contains_none,
};

fn create_notifying_project(steps: &str, recipients: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_file(".flow/config.yaml", format!("notify: {recipients}"));
    project
}

#[test]
fn webhook_receives_each_wait_and_outcome_once_with_link_and_no_token() {
    let webhook = WebhookReceiver::with_status(200);
    let steps =
        "\n  spec: { role: reader, task: S. }\n  ship: { needs: spec, run: '[ -e ready ]' }";
    let project = create_notifying_project(steps, &format!("{{ webhook: '{}' }}", webhook.address));
    let server = WebServer::start(&project);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("resume").assert_waiting_at("spec");
    project
        .run_flow("reject -m Again.")
        .assert_waiting_at("spec");
    project.run_flow("approve").assert_failed_with("ship");
    project
        .run_shell("touch ready; flow resume")
        .assert_success();

    let requests = webhook.json_bodies();
    assert_eq!(
        requests
            .iter()
            .map(|request| &request["event"])
            .collect::<Vec<_>>(),
        ["waiting", "waiting", "failed", "done"]
    );
    assert_eq!(
        requests[1]["text"],
        format!(
            "my project, run 1 of flow: spec waits for approval of SPEC_v2\n{}/runs/1",
            server.address
        )
    );
    assert_contains_none(&format!("{requests:?}"), &[&server.token]);
}

#[test]
fn step_text_is_escaped_and_secrets_are_masked() {
    let webhook = WebhookReceiver::with_status(200);
    let mut project = TestProject::with_workflow(
        "secrets: KEY
steps:
  say: { run: 'echo \"<!channel> \\$(touch x) $KEY\"' }
  ask: { needs: say, ask: '{{ steps.say.output }}' }",
    );
    project.write_file(
        ".flow/config.yaml",
        "public_url: https://flow.example/
notify:
  - webhook_env: HOOK
  - command: echo \"$FLOW_EVENT $FLOW_MESSAGE $FLOW_LINK\" >> notified; cat >> notified
  - { command: touch ended, on: [done, failed] }",
    );
    project.set_env("KEY", "hunter2hunter2");
    project.set_env("HOOK", &webhook.address);
    project.run_flow("run flow.yaml").assert_waiting_at("ask");
    assert_contains_all(
        webhook.json_bodies()[0]["text"].as_str().unwrap(),
        &["&lt;!channel&gt; $(touch x) ***"],
    );
    assert_contains_all(
        &project.read_file("notified"),
        &[
            "waiting my project, run 1",
            "<!channel> $(touch x) *** https://flow.example/runs/1\n{\"event\":\"waiting\"",
        ],
    );
    assert!(!project.has_file("x"));
    assert!(!project.has_file("ended"));
}

#[test]
fn simultaneous_gates_produce_one_message() {
    let webhook = WebhookReceiver::with_status(200);
    let steps = "\n  each: { for_each: range(30), parallel: 30, steps: { go: { ask: Go? } } }";
    create_notifying_project(steps, &format!("{{ webhook: '{}' }}", webhook.address))
        .run_flow("run flow.yaml")
        .assert_exit_code(3);
    assert_eq!(webhook.json_bodies().len(), 1);
    assert_contains_all(
        &webhook.json_bodies()[0]["message"].to_string(),
        &["27 more"],
    );
}

#[test]
fn failing_recipient_is_reported_without_secret_and_run_succeeds() {
    let webhook = WebhookReceiver::with_status(500);
    let recipients = format!(
        "[{{ webhook: '{}/T0/s3cret' }}, {{ command: exit 7 }}, {{ webhook_env: UNSET }}]",
        webhook.address
    );
    let project = create_notifying_project("\n  a: { run: ran }", &recipients);
    let output = project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("the webhook 127.0.0.1: the server responded with 500")
        .assert_stderr_contains("status: 7")
        .assert_stderr_contains("UNSET is not set");
    project
        .run_flow("status")
        .assert_stdout_contains("not delivered to the command `exit`");
    assert_contains_none(&output.stderr, &["s3cret"]);
    project
        .run_shell("! grep -r -D skip s3cret .flow/store")
        .assert_success();
}

#[test]
fn invalid_recipient_is_config_error() {
    for (recipient, expected_error) in [
        ("{ on: done }", "set exactly one of"),
        ("{ webhook: hooks.example }", "starts with http"),
        ("{ command: x, on: wait }", "`waiting`"),
    ] {
        create_notifying_project("\n  a: { run: ran }", recipient)
            .run_flow("run flow.yaml")
            .assert_exit_code(2)
            .assert_stderr_contains("config.yaml:1:")
            .assert_stderr_contains(expected_error);
    }
}

#[test]
fn workflow_test_sends_no_notification() {
    let project = TestProject::with_steps("\n  a: { run: ran }");
    project.write_user_config("notify: { command: ran }");
    project.write_file(
        "flow.test.yaml",
        "workflow: flow.yaml\ntests: { plain: { expect: { outcome: done } } }",
    );
    project.run_flow("test").assert_success();
    assert!(!project.outside.join("trace").exists());
}

#[test]
fn discord_and_google_chat_receive_only_their_own_fields_without_mentions() {
    let discord = WebhookReceiver::with_status(204);
    let google_chat = WebhookReceiver::with_status(200);
    let project = TestProject::with_steps("\n  go: { ask: '@everyone <users/all> [a_b](c)?' }");
    project.write_file(
        ".flow/config.yaml",
        format!(
            "public_url: https://flow.example/
notify:
  - {{ webhook: '{}', format: discord }}
  - {{ webhook: '{}', format: google_chat }}",
            discord.address, google_chat.address
        ),
    );
    project.run_flow("run flow.yaml").assert_waiting_at("go");

    let payload = &discord.json_bodies()[0];
    let expected = serde_json::json!({
        "content": payload["content"], "allowed_mentions": { "parse": [] },
    });
    assert_eq!(*payload, expected);
    assert_contains_all(
        payload["content"].as_str().unwrap(),
        &[
            r"\<users/all\> \[a\_b\](c)?",
            "\nhttps://flow.example/runs/1",
        ],
    );
    let payload = &google_chat.json_bodies()[0];
    assert_eq!(*payload, serde_json::json!({ "text": payload["text"] }));
    assert_contains_all(
        payload["text"].as_str().unwrap(),
        &["‹users/all› [a_b](c)?", "\nhttps://flow.example/runs/1"],
    );

    project.write_file(
        ".flow/config.yaml",
        "notify: { command: ran, format: discord }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_user_error("`format` applies only to `webhook`");
}
