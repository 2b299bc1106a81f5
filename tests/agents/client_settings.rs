//! The pinned coding clients with settings of the user's own, and their behaviour when a provider
//! is unavailable.

use serde_json::{Value, json};

use crate::agent_fixture::{API_KEY, AgentFixture};
use crate::support::{
    MockModelServer, Reply, TestProject, assert_contains_all, assert_contains_none,
};

const READ_THEN_BUILD: &str = "
roles: { reader: { prompt: R, tools: { shell: true } }, writer: { prompt: W, access: write } }
steps:
  read: { role: reader, task: Read., approve: false }
  build: { role: writer, task: Build., after: read }
";
const BUILD_STEP: &str = "\n  build: { role: writer, task: Build. }";
const SPEC_STEP: &str = "\n  spec: { role: reader, task: Specify. }";

/// Writes settings for `agent` that deny `cat` and reading `private.txt`, and that allow `touch`.
fn write_user_rules(agent: AgentFixture, project: &TestProject) {
    let write_home_file = |path: &str, content: &str| {
        project.write_file(&format!("../outside/home/{path}"), content);
    };
    match agent {
        AgentFixture::Claude => {
            let deny = ["Read(/private.txt)", "Read(./.env)", "Bash(cat:*)"];
            let settings = json!({ "permissions": { "deny": deny, "allow": ["Bash(touch:*)"] } });
            project.write_file(".claude/settings.json", settings.to_string());
        }
        AgentFixture::Codex => write_home_file(
            ".codex/rules/default.rules",
            "prefix_rule(pattern=['cat'], decision='forbidden')
prefix_rule(pattern=['touch'], decision='allow')",
        ),
        AgentFixture::Gemini => write_home_file(
            ".gemini/policies/rules.toml",
            "rule = [
  { toolName = 'read_file', argsPattern = 'private.txt|env', decision = 'deny', priority = 10 },
  { toolName = 'run_shell_command', commandPrefix = 'cat', decision = 'deny', priority = 10 },
  { toolName = 'run_shell_command', commandPrefix = 'touch', decision = 'allow', priority = 999 },
]",
        ),
        _ => {
            // `.env` is denied by default.
            write_home_file(
                ".config/opencode/opencode.jsonc",
                r#"{ "permission": { "edit": "ask", "bash": { "*": "ask", "cat *": "deny" }, }, // comment
                }"#,
            );
            let config = json!({ "permission": { "read": { "*private.txt": "deny" } } });
            project.write_file("opencode.json", config.to_string());
        }
    }
}

fn assert_user_rules_hold(agent: AgentFixture) {
    let project = TestProject::with_workflow(READ_THEN_BUILD);
    project.write_file("private.txt", "private content");
    project.write_file(".env", "private content");
    project.write_file("public.txt", "public content");
    write_user_rules(agent, &project);
    let attempt_calls = |role: &str| {
        let mut calls = vec![agent.call_shell_tool("cat private.txt")];
        for name in ["private.txt", ".env", "public.txt"] {
            calls.extend(agent.call_read_tool(&project.root.join(name)));
        }
        calls.push(agent.call_shell_tool(&format!("touch by-{role}")));
        calls.extend(agent.submit_default_report());
        calls
    };
    let mock =
        MockModelServer::with_replies([attempt_calls("reader"), attempt_calls("writer")].concat());
    let project = agent.configure_project(project, &mock, "sandbox: required");
    project.run_flow("run flow.yaml --yes").assert_done();

    assert!(project.has_file("by-writer") && !project.has_file("by-reader"));
    for request in mock.requests() {
        assert_contains_none(&request.text(), &["private content"]);
    }
    if agent != AgentFixture::Codex {
        assert_contains_all(&mock.last_request_text(), &["public content"]);
    }
    // Gemini CLI does not say which command it denied.
    let expected_call = match agent {
        AgentFixture::Gemini => "`execute`",
        _ => "cat private.txt",
    };
    for artifact in ["READ", "BUILD"] {
        let key_outputs = project.run_json(&format!("show {artifact}"))["key_outputs"].to_string();
        assert_contains_all(&key_outputs, &["tool calls were denied", expected_call]);
    }
}

/// Defines a test with each `$name` that calls `$case` with `$agent`.
macro_rules! client_tests {
    ($($name:ident: $case:ident($agent:ident),)*) => {$(
        #[test]
        #[ignore = "needs the pinned program: run tests/agents/run"]
        fn $name() {
            $case(AgentFixture::$agent);
        }
    )*};
}

client_tests! {
    claude_keeps_user_rules: assert_user_rules_hold(Claude),
    codex_keeps_user_rules: assert_user_rules_hold(Codex),
    gemini_keeps_user_rules: assert_user_rules_hold(Gemini),
    opencode_keeps_user_rules: assert_user_rules_hold(Opencode),
    opencode2_keeps_user_rules: assert_user_rules_hold(Opencode2),
    opencode_parks_at_long_retry_delay: assert_long_retry_delay_parks_step(Opencode),
    opencode2_parks_at_long_retry_delay: assert_long_retry_delay_parks_step(Opencode2),
}

fn assert_long_retry_delay_parks_step(agent: AgentFixture) {
    let body = json!({ "error": { "type": "rate_limit_error", "message": "Rate limit reached" } });
    let headers = vec![
        ("content-type", "application/json".to_owned()),
        ("retry-after", "10800".to_owned()),
    ];
    let mock = MockModelServer::with_replies(vec![Reply::Raw(429, headers, body.to_string())]);
    // opencode 1 does not disclose the delay, so only the idle timeout ends its wait.
    let steps = SPEC_STEP.replace(" }", ", idle_timeout: 30s }");
    let project = agent.configure_project(TestProject::with_steps(&steps), &mock, "");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Rate limit reached");
    let pending = &project.run_json("status")["run"]["waiting"][0];
    assert_eq!(pending["kind"], "parked");
    assert_eq!(
        pending["retry_at"].is_string(),
        agent == AgentFixture::Opencode2
    );
}

/// Makes Claude Code the agent of `project`. Its model sends `replies`, and then submits a report.
fn set_up_claude(project: TestProject, replies: Vec<Reply>) -> (TestProject, MockModelServer) {
    let agent = AgentFixture::Claude;
    let mock = MockModelServer::with_replies([replies, agent.submit_default_report()].concat());
    (
        agent.configure_project(project, &mock, "sandbox: required"),
        mock,
    )
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn claude_reader_uses_key_from_local_settings_and_survives_one_401() {
    let error = Reply::Error(401, "authentication_error", "The token has expired");
    let (mut project, mock) = set_up_claude(TestProject::with_steps(SPEC_STEP), vec![error]);
    project.set_env("ANTHROPIC_API_KEY", "");
    let settings = json!({ "env": { "ANTHROPIC_API_KEY": API_KEY } });
    project.write_file(".claude/settings.local.json", settings.to_string());
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_all(&mock.requests()[1].headers, &[API_KEY]);
    project
        .run_shell(&format!("grep -rl {API_KEY} .flow"))
        .assert_exit_code(1);
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn claude_sandbox_is_disabled_inside_flow_sandbox() {
    let command = AgentFixture::Claude.call_shell_tool("touch built");
    let (project, _mock) = set_up_claude(TestProject::with_steps(BUILD_STEP), vec![command]);
    let settings = json!({ "sandbox": { "enabled": true, "failIfUnavailable": true } });
    project.write_file(
        "../outside/home/.claude/settings.json",
        settings.to_string(),
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_done()
        .assert_stderr_contains("Claude Code's own sandbox and its rules are off");
    assert!(project.has_file("built"));
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn claude_edit_of_protected_file_is_permission_request() {
    for decision in ["approve", "reject"] {
        let project = TestProject::with_steps(BUILD_STEP);
        let write = AgentFixture::Claude.call_write_tool(&project.root.join(".husky/pre-commit"));
        let (project, mock) = set_up_claude(project, vec![write.clone(), write]);
        project
            .run_flow("run flow.yaml --yes")
            .assert_waiting_at("build")
            .assert_stderr_contains("requests permission to write the protected file");
        project.run_flow(decision).assert_done();
        let is_approved = decision == "approve";
        assert_eq!(project.has_file(".husky/pre-commit"), is_approved);
        let expected_key_outputs = if is_approved {
            Value::Null
        } else {
            json!(["From flow: these tool calls were denied: `Write .husky/pre-commit`"])
        };
        assert_eq!(
            project.run_json("show BUILD")["key_outputs"],
            expected_key_outputs
        );
        assert_contains_none(&mock.requests()[0].tool_names().concat(), &["permission"]);
    }
}

#[test]
#[ignore = "needs the pinned Codex: run tests/agents/run"]
fn codex_parks_if_server_is_unreachable() {
    let mock = MockModelServer::with_replies(vec![Reply::Hang]);
    let project =
        AgentFixture::Codex.configure_project(TestProject::with_steps(SPEC_STEP), &mock, "");
    // The socket is bound and does not listen, so no other process can take its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let config_file = "../outside/home/.codex/config.toml";
    let config = project
        .read_file(config_file)
        .replace(
            &mock.url(),
            &format!("http://{}", socket.local_addr().unwrap()),
        )
        .replace(
            "wire_api",
            "request_max_retries = 0, stream_max_retries = 1, wire_api",
        );
    project.write_file(config_file, config);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_eq!(
        project.run_json("status")["run"]["waiting"][0]["kind"],
        "parked"
    );
}
