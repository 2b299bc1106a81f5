//! Agent diagnostics: `flow doctor`, agent config errors, and agent selection on the first run.

use serde_json::json;

use crate::support::{PseudoTerminal, TestProject, assert_contains_all, assert_contains_none};

/// A mock agent program that appends its arguments to the trace.
const TRACING_PROGRAM: &str =
    "#!/bin/sh\necho \"$*\" >> \"$OUTSIDE/trace\"\n[ \"$1\" = --version ] && echo 9.9\n";

#[test]
fn doctor_reports_agents_and_probes_only_version_and_login() {
    let mut project = TestProject::empty();
    project.install_program("codex", TRACING_PROGRAM);
    project.set_env("DEEPSEEK_API_KEY", "a-key-of-some-length");
    project.write_user_config(
        "default: cheap
agents:
  cheap: { kind: http, model: deepseek/chat, fallback: codex }
  idle: { kind: gemini }",
    );
    let report = project.run_flow("doctor").assert_success().stdout;
    assert_contains_all(
        &report,
        &[
            "used for default; falls back to codex",
            "9.9, not logged in",
            "`claude` is not on the PATH",
            "idle is configured but unusable",
        ],
    );
    assert_contains_none(&report, &["a-key-of-some-length"]);
    assert_eq!(project.read_trace(), "--version login status");
    assert!(!project.has_file(".flow"));
    let json_report = project.run_json("doctor");
    let codex = json_report["agents"]
        .as_array()
        .unwrap()
        .iter()
        .find(|agent| agent["name"] == "codex")
        .unwrap();
    assert_eq!(codex["abilities"]["shell"], json!(false));
    assert_eq!(codex["abilities"]["cost"], json!(false));

    let closed_address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    project.write_user_config(&format!(
        "roles: {{ luna: local }}
agents: {{ local: {{ kind: http, model: ollama/m, base_url: 'http://{closed_address}' }} }}"
    ));
    project
        .run_flow("doctor")
        .assert_exit_code(1)
        .assert_stdout_contains("local is selected but unusable: nothing listens");
}

#[test]
fn agent_config_errors_are_located_and_fallback_is_checked() {
    let project = TestProject::with_steps("\n  a: { role: reader, task: A. }");
    for (agent, expected_error) in [
        ("kind: claude, base_url: x", "does not support `base_url`"),
        ("kind: http", "PROVIDER/MODEL"),
        (
            "kind: http, model: openai/m, base_url: 'localhost:80'",
            "must be an http or https URL",
        ),
        (
            "kind: http, model: openai/m, base_url: 'http://me:word@localhost'",
            "must not contain credentials",
        ),
        (
            "kind: http, model: openai/m, api_key_env: sk-abc",
            "never the key itself",
        ),
        (
            "kind: codex, price: { input: -1, output: 1 }",
            "must not be negative",
        ),
    ] {
        project.write_user_config(&format!("agents:\n  custom: {{ {agent} }}"));
        project
            .run_flow("run flow.yaml --agent manual")
            .assert_user_error(expected_error)
            .assert_stderr_contains("config.yaml:2:");
    }
    project.write_user_config(
        "default: custom\nagents: { custom: { kind: command, program: agent, fallback: codex } }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_user_error("invalid fallback `codex` for agent `custom`")
        .assert_stderr_contains("not on the PATH");

    let mutual_fallbacks = "one: { kind: command, program: agent, fallback: two }, \
        two: { kind: command, program: agent, fallback: one }";
    project.write_user_config(&format!("default: one\nagents: {{ {mutual_fallbacks} }}"));
    project.set_role_script("reader", "echo 'no credit' >&2; exit 75");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("a")
        .assert_stderr_contains("two exited with code 75: no credit");
    assert_eq!(project.count_calls("a"), 2);
    project
        .run_flow("resume --agent manual")
        .assert_waiting_at("a")
        .assert_stderr_contains("flow brief");
}

#[test]
fn first_run_offers_detected_agents_and_saves_choice() {
    let mut project = TestProject::with_steps("\n  a: { role: reader, task: A. }");
    project.write_user_config("agents: { custom: { kind: command, program: agent } }");
    project.install_program("gemini", TRACING_PROGRAM);
    project.set_env("OPENAI_API_KEY", "a-key-of-some-length");
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml --yes");
    terminal
        .wait_for_output("gemini: Gemini CLI")
        .wait_for_output("http:openai/MODEL")
        .send_line("custom")
        .assert_exit_code(0);
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(project.read_trace(), "a a");
}
