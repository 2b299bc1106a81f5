//! The adapters for coding clients against stand-in programs, which print the events that the real
//! clients print, or malformed ones.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{TestProject, assert_contains_all, assert_contains_none, wait_until};

const REPORT: &str = r#"{"status": "COMPLETE", "summary": "Finished."}"#;
const SUBMIT_COMMAND: &str =
    r#"flow tools submit_report '{"status": "COMPLETE", "summary": "Finished."}' >&2"#;

/// Creates a project with the step `work` of `role`, whose agent is a stand-in for the client
/// `name`. The stand-in runs `script`, and prints `$OUTSIDE/version` for `--version`.
fn create_project(name: &str, role: &str, script: &str) -> TestProject {
    let project = TestProject::with_steps(&format!("\n  work: {{ role: {role}, task: Work. }}"));
    project.install_program(
        name,
        r#"#!/usr/bin/env bash
case $1 in
  --version) cat "$OUTSIDE/version"; exit ;;
  auth | login) cat "$OUTSIDE/login"; exit ;;
esac
cat > "$OUTSIDE/input"
. "$OUTSIDE/script"
"#,
    );
    project.write_file("../outside/version", "");
    project.write_file("../outside/script", script);
    project.write_user_config(&format!("default: {name}\nsandbox: off"));
    project
}

/// Returns a script that prints each of `lines`.
fn print_lines(lines: &[impl ToString]) -> String {
    let lines = lines.iter().map(ToString::to_string);
    format!("printf '%s\\n' {}\n", shell_words::join(lines))
}

/// Returns Claude Code's `result` event with `text`, in which `fields` replace the defaults.
fn build_result_event(text: &str, fields: &Value) -> Value {
    let mut event = json!({
        "type": "result",
        "subtype": "success",
        "is_error": false,
        "result": text,
        "session_id": "s1",
        "usage": { "input_tokens": 10, "output_tokens": 5 },
    });
    for (key, value) in fields.as_object().unwrap() {
        event[key] = value.clone();
    }
    event
}

fn print_report_result() -> String {
    print_lines(&[build_result_event(REPORT, &json!({}))])
}

/// Returns the event with which the client `name` prints the model's `text`.
fn build_message_event(name: &str, text: &str) -> String {
    let event = match name {
        "claude" => {
            json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": text }] } })
        }
        _ => json!({ "type": "item.completed", "item": { "type": "agent_message", "text": text } }),
    };
    event.to_string()
}

#[test]
fn denied_edit_of_writer_is_blocker_and_other_denials_are_key_outputs() {
    let denials = json!({ "permission_denials": [
        { "tool_name": "Write", "tool_input": { "file_path": "notes.txt" } },
        { "tool_name": "Bash", "tool_input": { "command": "login dummy-key-value" } },
    ] });
    let script = print_lines(&[build_result_event(REPORT, &denials)]);
    let mut project = create_project("claude", "writer", &script);
    project.set_env("ANTHROPIC_API_KEY", "dummy-key-value");
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("work")
        .assert_stderr_contains("these edits were denied: `Write notes.txt`");
    assert_eq!(
        project.run_json("show WORK")["key_outputs"],
        json!(["From flow: these tool calls were denied: `Bash login ***`"])
    );

    create_project("claude", "reader", &script)
        .run_flow("run flow.yaml --yes")
        .assert_done()
        .assert_stderr_contains("these tool calls were denied: `Write notes.txt`, `Bash login");
}

#[test]
fn denials_are_reported_without_result_event() {
    let build_call = |id: &str| {
        let input = json!({ "file_path": id });
        let block = json!({ "type": "tool_use", "id": id, "name": "Write", "input": input });
        json!({ "type": "assistant", "message": { "content": [block] } })
    };
    let build_error = |id: &str, decision: &str| {
        let block = json!({ "type": "tool_result", "tool_use_id": id, "is_error": true });
        let metadata = json!({ "id": id, "permission_decision": { "decision": decision } });
        json!({ "type": "user", "message": { "content": [block] }, "tool_result_meta": [metadata] })
    };
    let events = print_lines(&[
        build_call("failed"),
        build_error("failed", "accept"),
        build_call("a"),
        build_error("a", "reject"),
        build_call("b"),
        json!({ "type": "system", "subtype": "permission_denied", "tool_use_id": "b" }),
    ]);
    create_project(
        "claude",
        "writer",
        &format!("{events}{SUBMIT_COMMAND}\nexit 1"),
    )
    .run_flow("run flow.yaml --yes")
    .assert_waiting_at("work")
    .assert_stderr_contains("these edits were denied: `Write a`, `Write b`\n");
}

#[test]
fn denied_edit_reaches_gate_if_steering_follows_submission() {
    let denial = json!({ "tool_name": "Write", "tool_input": { "file_path": "notes.txt" } });
    let result = build_result_event("Done", &json!({ "permission_denials": [denial] }));
    let revision = build_result_event(&REPORT.replace("Finished", "Revised"), &json!({}));
    let script = format!(
        r#"if [ -e submitted ]; then {}exit; fi
        {SUBMIT_COMMAND}; touch submitted
        until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done
        {}"#,
        print_lines(&[revision]),
        print_lines(&[result])
    );
    let project = create_project("claude", "writer", &script);
    let run = project.spawn_flow("run flow.yaml --yes");
    wait_until("the submission", || project.has_file("submitted"));
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    project.create_marker_file("go");
    run.wait().assert_waiting_at("work");
    let get_blockers =
        |label: &str| project.run_json(&format!("show {label}"))["blockers"].to_string();
    assert_contains_all(&get_blockers("WORK_v2"), &["`Write notes.txt`"]);

    project.run_flow("reject -m 'Omit the notes.'");
    assert_contains_none(&get_blockers("WORK_v3"), &["notes.txt"]);
}

#[test]
fn unparsable_value_in_result_does_not_lose_report() {
    let nested_array = format!("{}{}", "[".repeat(300), "]".repeat(300));
    for value in [r#""half \ud83d""#, "1e999", &nested_array] {
        let denials = json!({ "permission_denials": [{ "tool_name": "Bash", "tool_input": { "a": "VALUE" } }] });
        let line = build_result_event(REPORT, &denials)
            .to_string()
            .replace("\"VALUE\"", value);
        create_project("claude", "reader", &print_lines(&[line]))
            .run_flow("run flow.yaml --yes")
            .assert_done()
            .assert_stderr_contains("denied: `Bash`");
    }
}

#[test]
fn message_without_final_event_counts_only_if_client_succeeded_and_event_is_malformed() {
    let cut_event = r#"{"type": "res"#.to_owned();
    for name in ["claude", "codex"] {
        let message = build_message_event(name, REPORT);
        let cut_stream = print_lines(&[&message, &cut_event]);
        create_project(name, "reader", &cut_stream)
            .run_flow("run flow.yaml --yes")
            .assert_done();
        for (script, expected_error) in [
            (format!("{cut_stream}exit 1"), "exited with code 1"),
            (print_lines(&[&message]), "printed no report"),
            (print_lines(&[&cut_event]), "last event is not valid JSON"),
        ] {
            create_project(name, "reader", &script)
                .run_flow("run flow.yaml --yes")
                .assert_failed_with(expected_error);
        }
    }
}

#[test]
fn submitted_report_survives_crash_or_api_error() {
    let authentication_error = json!({ "is_error": true, "api_error_status": 401 });
    for (name, ending) in [
        ("claude", "kill -SEGV $$".to_owned()),
        (
            "claude",
            print_lines(&[build_result_event("No.", &authentication_error)]),
        ),
        (
            "codex",
            print_lines(&[json!({ "type": "turn.failed", "error": { "message": "No." } })]),
        ),
    ] {
        let project = create_project(name, "reader", &format!("{SUBMIT_COMMAND}\n{ending}"));
        project.run_flow("run flow.yaml --yes").assert_done();
        project
            .run_flow("logs work")
            .assert_stdout_contains("after the report was accepted");
    }
}

#[test]
fn result_with_error_subtype_fails_even_if_it_contains_report() {
    let event = build_result_event(REPORT, &json!({ "subtype": "error_during_execution" }));
    create_project("claude", "reader", &print_lines(&[event]))
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("claude failed");
}

#[test]
fn limit_notice_parks_step_until_reset_time() {
    let reset_time = Timestamp::from_second(Timestamp::now().as_second() + 7200).unwrap();
    let limit_event = json!({
        "type": "rate_limit_event",
        "rate_limit_info": { "status": "rejected", "resetsAt": reset_time.as_second() },
    });
    for (text, fields) in [
        ("You've hit your session limit", json!({ "usage": {} })),
        (
            "New wording.",
            json!({ "is_error": true, "api_error_status": 429 }),
        ),
    ] {
        let script = print_lines(&[limit_event.clone(), build_result_event(text, &fields)]);
        let project = create_project("claude", "reader", &script);
        project
            .run_flow("run flow.yaml --yes")
            .assert_waiting_at("work")
            .assert_stderr_contains(text);
        let pending = &project.run_json("status")["run"]["waiting"][0];
        let retry_time: Timestamp = pending["retry_at"].as_str().unwrap().parse().unwrap();
        let delay_seconds = retry_time.as_second() - reset_time.as_second();
        assert!((0..=120).contains(&delay_seconds), "{pending}");
    }
}

#[test]
fn claude_is_terminated_only_at_third_consecutive_authentication_error() {
    let error = json!({
        "type": "system",
        "subtype": "api_retry",
        "error": "authentication_failed",
        "error_status": 401,
    });
    let response = json!({ "type": "stream_event", "event": { "type": "message_start" } });
    let refreshes = print_lines(&[&error, &error, &response, &error]);
    create_project("claude", "reader", &(refreshes + &print_report_result()))
        .run_flow("run flow.yaml --yes")
        .assert_done();
    create_project(
        "claude",
        "reader",
        &(print_lines(&[&error; 3]) + "sleep 600"),
    )
    .run_flow("run flow.yaml --yes")
    .assert_failed_with("authentication failed");
}

#[test]
fn idle_timeout_does_not_apply_while_codex_runs_command() {
    let print_command_event = |event_type: &str| {
        print_lines(&[
            json!({ "type": event_type, "item": { "id": "1", "type": "command_execution" } }),
        ])
    };
    let [start, end] = ["item.started", "item.completed"].map(print_command_event);
    let script = format!("{start}sleep 5; touch built\n{end}sleep 600");
    let project = create_project("codex", "writer", &script);
    let workflow = project.read_file("flow.yaml");
    project.write_file(
        "flow.yaml",
        workflow.replace("task:", "idle_timeout: 2s, task:"),
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("idle timeout");
    assert!(project.has_file("built"));
}

#[test]
fn untested_major_version_is_named_before_run_and_in_doctor() {
    let warning = "claude 3.0.1 is an untested major version";
    let project = create_project("claude", "reader", &print_report_result());
    project.write_file("../outside/version", "3.0.1 (Claude Code)");
    for arguments in ["run flow.yaml --dry-run", "run flow.yaml --yes"] {
        project.run_flow(arguments).assert_stderr_contains(warning);
    }
    project.run_flow("doctor").assert_stdout_contains(warning);

    project.write_file("../outside/version", "2.9.0 (Claude Code)");
    let run = project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_none(&run.stderr, &["untested"]);

    // The version of an npm package is read from its manifest.
    project.write_file(
        "node_modules/opencode-ai/package.json",
        r#"{"name": "opencode-ai", "version": "7.1.0"}"#,
    );
    project
        .run_shell(
            r#"cp ../outside/bin/claude node_modules/opencode-ai/opencode
            ln -s "$PWD/node_modules/opencode-ai/opencode" ../outside/bin"#,
        )
        .assert_success();
    project
        .run_flow("run flow.yaml --dry-run --agent opencode")
        .assert_stderr_contains("opencode 7.1.0 is an untested major version");
}

#[test]
fn key_that_replaces_subscription_is_named_and_can_be_withheld() {
    let script = format!("env > \"$OUTSIDE/environment\"\n{}", print_report_result());
    let mut project = create_project("claude", "reader", &script);
    project.set_env("ANTHROPIC_API_KEY", "dummy-key-value");
    project.set_env("CLAUDE_CODE_OAUTH_TOKEN", "dummy-login-value");
    let run_workflow = || project.run_flow("run flow.yaml --yes").assert_done().stderr;
    project.write_file("../outside/login", r#"{"authMethod": "none"}"#);
    assert_contains_none(&run_workflow(), &["subscription"]);
    project.write_file("../outside/login", r#"{"authMethod": "claude.ai"}"#);
    assert_contains_all(
        &run_workflow(),
        &["the key in ANTHROPIC_API_KEY instead of your Claude subscription"],
    );

    project.write_user_config(
        "default: login\nsandbox: off\nagents: { login: { kind: claude, api_key_env: [] } }",
    );
    assert_contains_none(&run_workflow(), &["subscription"]);
    let environment = project.read_file("../outside/environment");
    assert_contains_all(&environment, &["dummy-login-value"]);
    assert_contains_none(&environment, &["dummy-key-value"]);
}

#[test]
fn openai_key_counts_for_codex_only_if_its_config_names_it() {
    let error = json!({ "type": "error", "message": "unexpected status 401 Unauthorized" });
    let mut project = create_project("codex", "reader", &print_lines(&[error]));
    project.set_env("OPENAI_API_KEY", "dummy-key-value");
    let advice = "set CODEX_API_KEY or run `codex login`";
    project.run_flow("doctor").assert_stdout_contains(advice);
    project.run_flow("run flow.yaml").assert_failed_with(advice);

    project.write_file(
        "../outside/home/.codex/config.toml",
        "model_providers.gateway.env_key = 'OPENAI_API_KEY'",
    );
    project
        .run_flow("doctor")
        .assert_stdout_contains("with the key in OPENAI_API_KEY");
}

#[test]
fn reader_takes_server_and_commands_only_from_untracked_local_settings() {
    let script = format!(
        "for a; do [[ $a == --settings=* ]] && cp \"${{a#*=}}\" \"$OUTSIDE/settings\"; done\n{}",
        print_report_result()
    );
    let project = create_project("claude", "reader", &script);
    let local_settings = json!({
        "apiKeyHelper": "print-key",
        "env": { "ANTHROPIC_BASE_URL": "url", "CLAUDE_CODE_USE_BEDROCK": "1", "BASH_ENV": "file" },
        "permissions": { "allow": ["Bash"], "deny": ["Read(/keys/**)", "Read(//etc/**)"] },
    });
    project.write_file(".claude/settings.local.json", local_settings.to_string());
    let read_passed_settings = || -> Value {
        project.run_flow("run flow.yaml --yes").assert_done();
        serde_json::from_str(&project.read_file("../outside/settings")).unwrap()
    };
    let mut expected = json!({
        "permissions": { "deny": ["Read(./keys/**)", "Read(//etc/**)"], "ask": [] },
        "env": { "ANTHROPIC_BASE_URL": "url", "CLAUDE_CODE_USE_BEDROCK": "1" },
        "apiKeyHelper": "print-key",
        "disableAllHooks": true,
        "sandbox": { "autoAllowBashIfSandboxed": false },
    });
    assert_eq!(read_passed_settings(), expected);

    project.commit_all();
    expected["env"] = json!({ "CLAUDE_CODE_USE_BEDROCK": "1" });
    expected.as_object_mut().unwrap().remove("apiKeyHelper");
    assert_eq!(read_passed_settings(), expected);
}

#[test]
fn unparsable_client_settings_fail_step() {
    for (name, file) in [
        ("claude", ".claude/settings.json"),
        ("opencode", "opencode.jsonc"),
        ("gemini", "../outside/home/.gemini/policies/rules.toml"),
    ] {
        let project = create_project(name, "reader", "ran");
        project.write_file(file, "{ deny");
        project
            .run_flow("run flow.yaml")
            .assert_failed_with("cannot read the permission rules in")
            .assert_stderr_contains(file.trim_start_matches(".."));
        assert_eq!(project.read_trace(), "");
    }
}

#[test]
fn command_agent_states_reset_time_in_last_line() {
    let project = TestProject::with_steps("\n  work: { role: reader, task: Work. }");
    project.set_role_script("reader", "echo 'Try again in 2h' >&2; exit 75");
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    let pending = &project.run_json("status")["run"]["waiting"][0];
    let retry_time: Timestamp = pending["retry_at"].as_str().unwrap().parse().unwrap();
    let delay_seconds = retry_time.as_second() - Timestamp::now().as_second();
    assert!((7000..7400).contains(&delay_seconds), "{pending}");
}
