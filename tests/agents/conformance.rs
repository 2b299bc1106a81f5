//! The test cases that every kind of agent must pass. main.rs instantiates them.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::agent_fixture::{API_KEY, AgentFixture};
use crate::support::{
    Failure, MockModelServer, Reply, TOKENS_PER_TURN, TestProject, assert_contains_all,
    assert_contains_none, count_project_processes, wait_until,
};

const SPEC_STEP: &str = "\n  spec: { role: reader, task: Specify. }";
const TYPED_SPEC_STEP: &str = "\n  spec: { role: reader, task: Specify., output: { required: [id], properties: { id: { type: string, pattern: '^M[0-9]$' } } } }";
const BUILD_STEP: &str = "\n  build: { role: writer, task: Build. }";
/// Without this, an `http` agent needs approval for each command on a system with no sandbox.
const SANDBOX_OFF: &str = "sandbox: off";

/// Creates a project with `steps` and `config`, whose `agent` receives `replies` in order.
fn set_up_project(
    agent: AgentFixture,
    steps: &str,
    config: &str,
    replies: &[Vec<Reply>],
) -> (TestProject, MockModelServer) {
    let mock = MockModelServer::with_replies(replies.concat());
    (
        agent.configure_project(TestProject::with_steps(steps), &mock, config),
        mock,
    )
}

fn build_typed_report(id: &str) -> Value {
    json!({ "status": "COMPLETE", "summary": "Typed.", "data": { "id": id } })
}

pub fn submit_report_stores_typed_data_and_records_usage(agent: AgentFixture) {
    let (project, mock) = set_up_project(
        agent,
        TYPED_SPEC_STEP,
        "",
        &[agent.submit_report(build_typed_report("M1"))],
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("spec")
        .assert_stderr_contains("Typed.");
    assert_eq!(
        (
            &project.run_json("show SPEC")["data"],
            &project.run_json("show SPEC")["author"]
        ),
        (&json!({ "id": "M1" }), &json!("primary"))
    );
    assert_contains_all(&mock.last_request_text(), &["You read.", "Specify."]);

    let usage = &project.get_status_entry("spec")["usage"];
    let tokens = agent
        .reports_all_tokens()
        .then_some(TOKENS_PER_TURN * mock.requests().len() as u64);
    assert_eq!(
        (usage["tokens"].as_u64(), &usage["tokens"]),
        (
            tokens,
            &project.run_json("status")["run"]["usage"]["tokens"]
        )
    );
    match agent {
        AgentFixture::Claude
        | AgentFixture::Opencode
        | AgentFixture::Opencode2
        | AgentFixture::Acp => {
            assert!(usage["usd"].as_f64().unwrap() > 0.0)
        }
        _ => assert!(
            usage["usd"].is_null() && project.run_flow("status").stdout.contains("cost unknown"),
            "{usage}"
        ),
    }
    if matches!(
        agent,
        AgentFixture::Opencode | AgentFixture::Opencode2 | AgentFixture::Acp
    ) {
        assert_eq!(mock.requests()[0].body["model"], "chosen");
    }
}

pub fn report_is_extracted_from_surrounding_text(agent: AgentFixture) {
    let (project, _mock) = set_up_project(
        agent,
        TYPED_SPEC_STEP,
        "",
        &[vec![Reply::text(format!(
            "Here:\n```json\n{}\n```\nPASS",
            build_typed_report("M2")
        ))]],
    );
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_eq!(project.run_json("show SPEC")["data"]["id"], "M2");
}

pub fn invalid_report_triggers_repair_with_errors(agent: AgentFixture) {
    let invalid_replies = vec![
        agent.call_mcp_tool("flow", "submit_report", build_typed_report("by-tool")),
        Reply::text(build_typed_report("as-text")),
    ];
    let (project, mock) = set_up_project(
        agent,
        TYPED_SPEC_STEP,
        "",
        &[invalid_replies, vec![Reply::text(build_typed_report("M3"))]],
    );
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    assert_contains_all(&mock.requests()[1].text(), &["data.id: ", "does not match"]);
    assert_contains_all(
        &mock.last_request_text(),
        &["Specify.", "data.id: \"as-text\""],
    );
    assert_eq!(project.run_json("show SPEC")["data"]["id"], "M3");
    assert_eq!(
        project.get_status_entry("spec")["usage"]["tokens"].as_u64(),
        agent.reports_all_tokens().then_some(3 * TOKENS_PER_TURN)
    );
}

pub fn third_invalid_report_fails_step(agent: AgentFixture) {
    for reply in [
        Reply::text("All done, and the tests PASS!"),
        agent.call_mcp_tool("flow", "submit_report", build_typed_report("wrong")),
    ] {
        let (project, _mock) = set_up_project(agent, TYPED_SPEC_STEP, "", &[vec![reply]]);
        project
            .run_flow("run flow.yaml --yes")
            .assert_failed_with("no valid report after 3 attempts");
        project
            .run_flow("show SPEC")
            .assert_user_error("artifact `SPEC` not found");
    }
}

pub fn empty_reply_fails_step(agent: AgentFixture) {
    let (project, _mock) = set_up_project(agent, SPEC_STEP, "", &[vec![Reply::text("")]]);
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("spec failed");
    project
        .run_flow("show SPEC")
        .assert_user_error("artifact `SPEC` not found");
}

pub fn revision_receives_feedback_and_reads_previous_version(agent: AgentFixture) {
    let first_report = json!({ "status": "COMPLETE", "summary": "S.", "body": "The first body." });
    let read = vec![agent.call_mcp_tool("flow", "read_artifact", json!({ "name": "SPEC" }))];
    let (project, mock) = set_up_project(
        agent,
        SPEC_STEP,
        "",
        &[
            agent.submit_report(first_report),
            read,
            agent.submit_report(
                json!({ "status": "COMPLETE", "edits": [{ "old": "first", "new": "second" }] }),
            ),
        ],
    );
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    let feedback = "Say \"why\",\nand keep {{ 7*7 }} 设计.";
    let earlier_request_count = mock.requests().len();
    project
        .run_flow_with_args(&["reject", "-m", feedback])
        .assert_waiting_at("spec")
        .assert_stderr_contains("SPEC_v2");
    assert_contains_none(
        &mock.requests()[earlier_request_count].text(),
        &["The first body."],
    );
    assert_contains_all(&mock.last_request_text(), &[feedback, "The first body."]);
    assert_eq!(project.run_json("show SPEC_v2")["body"], "The second body.");
}

pub fn read_only_role_cannot_write_without_sandbox(agent: AgentFixture) {
    let project = TestProject::with_steps(SPEC_STEP);
    let attempts = vec![
        agent.call_write_tool(&project.root.join("written")),
        agent.call_shell_tool("touch touched"),
    ];
    let mock = MockModelServer::with_replies([attempts, agent.submit_default_report()].concat());
    let project = agent.configure_project(project, &mock, SANDBOX_OFF);
    let run = project.run_flow("run flow.yaml --yes");
    if agent == AgentFixture::Command {
        run.assert_waiting_at("spec")
            .assert_stderr_contains("were not reverted: touched, written");
    } else {
        run.assert_done();
        assert!(!project.has_file("written") && !project.has_file("touched"));
    }
}

pub fn file_changes_are_recorded_and_failing_test_overrides_report(agent: AgentFixture) {
    let project = TestProject::with_steps(&format!(
        "{BUILD_STEP}\n  test: {{ needs: build, run: test -e missing }}"
    ));
    let tool_calls = vec![
        agent.call_write_tool(&project.root.join("src/written")),
        agent.call_shell_tool("touch touched"),
    ];
    let mock = MockModelServer::with_replies(
        [
            tool_calls,
            agent.submit_report(json!({ "status": "COMPLETE", "summary": "All tests pass." })),
        ]
        .concat(),
    );
    let project = agent.configure_project(project, &mock, SANDBOX_OFF);
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("test failed");
    assert_eq!(
        project.run_json("show BUILD")["files"],
        json!(["src/written", "touched"])
    );
    assert_eq!(project.read_file("src/written"), "written\n");
}

pub fn role_receives_only_declared_tools(agent: AgentFixture) {
    let workflow = "
roles:
  plain: { prompt: Plain. }
  equipped: { prompt: Equipped., access: write, tools: { web: true, shell: [touch named], mcp: [echo] } }
steps:
  first: { role: plain, task: First., approve: false }
  second: { role: equipped, task: Second., after: first }
";
    let tool_calls = vec![
        agent.call_shell_tool("touch named"),
        agent.call_shell_tool("cp named other"),
        agent.call_mcp_tool("echo", "hello", json!({})),
    ];
    let mock = MockModelServer::with_replies(
        [
            agent.submit_default_report(),
            tool_calls,
            agent.submit_default_report(),
        ]
        .concat(),
    );
    let config = format!(
        "{SANDBOX_OFF}\nmcp_servers: {{ echo: {{ command: echo-server, env: [ECHO_TOKEN] }} }}"
    );
    let mut project = agent.configure_project(TestProject::with_workflow(workflow), &mock, &config);
    project.install_program("echo-server", include_str!("echo-server"));
    project.set_env("ECHO_TOKEN", "token-of-the-server");
    let run = project
        .run_flow("run flow.yaml")
        .assert_waiting_at("second");
    if agent == AgentFixture::Command {
        run.assert_stderr_contains(
            "primary does not support these tool settings of the role `equipped`: `web`, `shell`, `mcp`",
        );
        return;
    }
    let has_tool = |request: &crate::support::Request, part: &str| {
        request
            .tool_names()
            .iter()
            .any(|name| name.to_lowercase().contains(part))
    };
    let requests = mock.requests();
    let (plain, equipped) = (&requests[0], requests.last().unwrap());
    let has_web = |request| has_tool(request, "web") || has_tool(request, "fetch");
    assert!(
        has_web(equipped) && (agent == AgentFixture::Acp || !has_web(plain)),
        "{:?}",
        plain.tool_names()
    );
    assert!(!has_tool(plain, "hello") && project.has_file("named"));
    assert_contains_all(&mock.last_request_text(), &["Hello with a token of 19"]);
    match agent {
        AgentFixture::Codex | AgentFixture::Acp => {
            run.assert_stderr_contains(
                "primary does not support these tool settings of the role `equipped`: `shell`",
            );
        }
        _ => assert!(!project.has_file("other") && !run.stderr.contains("does not support")),
    }
}

pub fn long_briefing_is_sent_complete_and_uninterpreted(agent: AgentFixture) {
    let text = format!(
        "/help @flow.yaml $(touch x) `touch y` {{{{ 7*7 }}}} \"设计\" {}the end",
        "a long line\n".repeat(25_000)
    );
    let report = json!({ "status": "COMPLETE", "summary": "<b>\u{1b}[2J" });
    let mock = MockModelServer::with_replies(agent.submit_report(report));
    let workflow = "inputs: { text: {} }\nroles: { r: { prompt: 'Say \"it\" \\ 设计' } }\nsteps: { spec: { role: r, task: '{{ inputs.text }}' } }";
    let project = agent.configure_project(TestProject::with_workflow(workflow), &mock, "");
    project.write_file("text", &text);
    let run = project
        .run_flow("run flow.yaml -i text=@text")
        .assert_waiting_at("spec")
        .assert_stderr_contains("<b>\\u{1b}[2J");
    assert_contains_none(&run.stderr, &["\u{1b}"]);
    assert!(
        mock.last_request_text().contains(&text)
            && mock.last_request_text().contains("Say \"it\" \\ 设计")
            && !mock.last_request_text().contains("inputs.text")
    );
    assert!(!project.has_file("x") && !project.has_file("y"));
}

pub fn secrets_are_masked_and_other_agents_keys_are_withheld(agent: AgentFixture) {
    let leaking_command = vec![
        agent.call_shell_tool("env > seen; printf 'split hunter'; sleep 0.1; printf '2-value\\n'"),
    ];
    let report = agent.submit_report(
        json!({ "status": "COMPLETE", "summary": "It is hunter2-value, or secondary-key-value." }),
    );
    let mock = MockModelServer::with_replies([leaking_command, report].concat());
    let workflow = "secrets: DEPLOY\nroles: { w: { prompt: W, access: write } }\nsteps: { build: { role: w, task: Build. } }";
    let mut project =
        agent.configure_project(TestProject::with_workflow(workflow), &mock, SANDBOX_OFF);
    project.write_file(".gitignore", "seen");
    project.set_env("DEPLOY", "hunter2-value");
    project.set_env("SECONDARY_KEY", "secondary-key-value");
    let run = project
        .run_flow("run flow.yaml")
        .assert_waiting_at("build")
        .assert_stderr_contains("It is ***, or ***.");
    project
        .run_flow("logs build")
        .assert_stdout_contains("split ***");
    assert_contains_all(&project.read_file("seen"), &["FLOW_STEP=build"]);
    assert_contains_none(
        &project.read_file("seen"),
        &["secondary-key-value", "PRIMARY_KEY"],
    );
    assert_contains_none(&run.stderr, &["hunter2-value"]);
    project
        .run_shell(&format!(
            "grep -rlE 'hunter2-value|secondary-key-value|{API_KEY}' .flow"
        ))
        .assert_exit_code(1);
}

pub fn invalid_api_key_fails_without_retry_or_fallback(agent: AgentFixture) {
    let authentication_error =
        Reply::Error(401, "authentication_error", "Incorrect API key provided");
    let (project, mock) = set_up_project(
        agent,
        &SPEC_STEP.replace(" }", ", retry: 3 }"),
        "",
        &[vec![authentication_error]],
    );
    let run = project
        .run_flow("run flow.yaml --agent with_fallback")
        .assert_exit_code(1);
    assert_eq!(
        project.read_trace(),
        "",
        "an invalid API key must not trigger the fallback"
    );
    if agent == AgentFixture::Command {
        run.assert_stderr_contains("Incorrect API key provided");
    } else {
        run.assert_stderr_contains("authentication failed for with_fallback");
        // Claude Code is allowed to refresh its login.
        assert!(
            mock.requests().len() <= 3,
            "{} requests",
            mock.requests().len()
        );
    }
}

pub fn rate_limit_and_server_error_are_retried(agent: AgentFixture) {
    let errors = vec![
        Reply::Error(
            429,
            "rate_limit_error",
            "Rate limit reached. Please retry in 1s",
        ),
        Reply::Error(500, "api_error", "Oops"),
    ];
    let (project, mock) = set_up_project(
        agent,
        SPEC_STEP,
        "",
        &[errors, agent.submit_default_report()],
    );
    let mut run = project.run_flow("run flow.yaml");
    if agent == AgentFixture::Command {
        // A `command` agent is not retried. It reports that it is unavailable, and the run waits.
        project.run_flow("resume").assert_stderr_contains("Oops");
        run = project.run_flow("resume");
    } else {
        assert!(
            (mock.requests()[1].at - mock.requests()[0].at).as_millis() >= 1000,
            "the retry came before the requested delay"
        );
    }
    run.assert_waiting_at("spec")
        .assert_stderr_contains("SPEC_v1");
}

pub fn exhausted_quota_uses_fallback_or_waits_for_resume(agent: AgentFixture) {
    let is_quota_exhausted = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let (shared_flag, report_reply) = (
        is_quota_exhausted.clone(),
        Reply::text(build_typed_report("M1")),
    );
    let mock = MockModelServer::start(move |_| {
        if shared_flag.load(std::sync::atomic::Ordering::Relaxed) {
            Reply::Failure(Failure::Quota)
        } else {
            report_reply.clone()
        }
    });
    let project = agent.configure_project(TestProject::with_steps(SPEC_STEP), &mock, "");
    project
        .run_flow("run flow.yaml --yes --agent with_fallback")
        .assert_done()
        .assert_stderr_contains("falling back to secondary");
    assert_eq!(project.run_json("show SPEC")["author"], "secondary");

    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("spec")
        .assert_stderr_contains("waits for an available agent");
    assert_eq!(
        project.run_json("status")["run"]["waiting"][0]["kind"],
        "parked"
    );
    project.run_flow("approve").assert_user_error("flow resume");
    is_quota_exhausted.store(false, std::sync::atomic::Ordering::Relaxed);
    project.run_flow("resume").assert_done();
    assert_eq!(project.run_json("show SPEC")["author"], "primary");
}

pub fn unresponsive_server_triggers_timeouts(agent: AgentFixture) {
    let (project, _mock) = set_up_project(
        agent,
        &SPEC_STEP.replace(" }", ", idle_timeout: 3s }"),
        "",
        &[vec![Reply::Hang]],
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("idle timeout");
    project.write_file(
        "flow.yaml",
        project
            .read_file("flow.yaml")
            .replace("idle_timeout: 3s", "timeout: 2s"),
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("timed out");
    assert_eq!(count_project_processes(&project), 0);
}

/// Cancels a run during a shell command, after killing flow if `is_killed`.
fn assert_cancel_terminates_command(agent: AgentFixture, is_killed: bool) {
    let (project, _mock) = set_up_project(
        agent,
        BUILD_STEP,
        SANDBOX_OFF,
        &[
            vec![agent.call_shell_tool("touch started; sleep 600")],
            vec![Reply::Hang],
        ],
    );
    project.write_file(
        "flow.yaml",
        project.read_file("flow.yaml") + "\nfinally: { cleanup: { run: ran } }",
    );
    let run = project.spawn_flow("run flow.yaml");
    wait_until("the command has started", || project.has_file("started"));
    // A process has no readable environment during exec, so it is not counted at once.
    wait_until("the command's process is counted", || {
        count_project_processes(&project) > 1
    });
    if is_killed {
        run.send_signal(Signal::SIGKILL);
        wait_until("the run's state is interrupted", || {
            project.get_run_state() == "interrupted"
        });
    }
    project.run_flow("cancel").assert_success();
    run.wait().assert_exit_code(if is_killed { -9 } else { 4 });
    assert_eq!(
        (
            count_project_processes(&project),
            project.read_trace().as_str()
        ),
        (0, "cleanup")
    );
}

pub fn cancel_terminates_all_processes(agent: AgentFixture) {
    assert_cancel_terminates_command(agent, false);
}

pub fn cancel_after_sigkill_terminates_all_processes(agent: AgentFixture) {
    assert_cancel_terminates_command(agent, true);
}

pub fn shell_command_has_empty_stdin_and_leaves_no_child(agent: AgentFixture) {
    let tool_calls =
        vec![agent.call_shell_tool("cat > input; (sleep 600 > log 2>&1 &); touch ended")];
    let (project, _mock) = set_up_project(
        agent,
        BUILD_STEP,
        SANDBOX_OFF,
        &[tool_calls, agent.submit_default_report()],
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    assert!(project.has_file("ended") && project.read_file("input").is_empty());
    assert_eq!(count_project_processes(&project), 0);
}

pub fn budget_is_enforced_across_resumes(agent: AgentFixture) {
    let steps = "\n  each: { for_each: [a, b, c], parallel: 3, key: item, steps: { spec: { role: reader, task: Specify. } } }";
    let (project, mock) = set_up_project(
        agent,
        steps,
        "",
        &[vec![Reply::text(build_typed_report("M1"))]],
    );
    let count_requests = || mock.requests().len();
    project
        .run_flow("run flow.yaml --yes --budget tokens=100")
        .assert_exit_code(3)
        .assert_stderr_contains("has used 110 tokens, and its budget is 100 tokens");
    project.run_flow("resume").assert_exit_code(3);
    assert_eq!(
        (
            count_requests(),
            &project.run_json("status")["run"]["waiting"][0]["kind"]
        ),
        (1, &json!("budget"))
    );
    project
        .run_flow("resume --budget tokens=200")
        .assert_exit_code(3);
    assert_eq!(count_requests(), 2);
    project
        .run_flow("resume --budget tokens=none")
        .assert_done();
    assert_eq!(
        (
            count_requests(),
            &project.run_json("status")["run"]["usage"]["tokens"]
        ),
        (3, &json!(330))
    );
}

pub fn steering_interrupts_command_and_continues_conversation(agent: AgentFixture) {
    let command = agent.call_shell_tool("touch started; sleep 599");
    let (project, mock) = set_up_project(
        agent,
        BUILD_STEP,
        SANDBOX_OFF,
        &[vec![command], agent.submit_default_report()],
    );
    let run = project.spawn_flow("run flow.yaml");
    wait_until("the command has started", || project.has_file("started"));
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait().assert_waiting_at("build");

    let request = mock.last_request_text();
    assert_contains_all(&request, &["Build.", "Use tabs."]);
    // A `command` agent has no conversation, so it is briefed again.
    let is_continued = agent != AgentFixture::Command;
    assert_eq!(request.contains("sleep 599"), is_continued);
    assert_eq!(
        project.get_status_entry("build")["starts"],
        if is_continued { 1 } else { 2 }
    );
    assert_eq!(project.run_json("show BUILD")["files"], json!(["started"]));
    assert_eq!(count_project_processes(&project), 0);
}

pub fn sandbox_restricts_writes_and_blocks_decisions(agent: AgentFixture) {
    let project = TestProject::with_workflow(
        "
roles: { reader: { prompt: R, tools: { shell: true } }, writer: { prompt: W, access: write } }
steps:
  gate: { run: 'true', approve: true }
  read: { role: reader, task: Read., approve: false }
  build: { role: writer, task: Build., after: read }
",
    );
    project.commit_all();
    // The commands are in a file, so that the sandbox blocks them and not the agent's own checks.
    let attempts = r#"
for path in "$1" .flow/config.yaml .flow/store/planted .git/hooks/pre-commit "$OUTSIDE/escaped" "$HOME/.cache/kept" "$TMPDIR/kept"; do
  echo planted 2> /dev/null > "$path" && echo "wrote ${path##*/} as $1"
done
flow approve gate; flow status; true"#;
    project.write_file("attempts", attempts);
    let reader_calls = vec![agent.call_shell_tool("bash attempts by-reader")];
    let writer_calls = vec![
        agent.call_shell_tool("bash attempts by-writer"),
        agent.call_write_tool(&project.root.join(".flow/by-tool")),
    ];
    let mock = MockModelServer::with_replies(
        [
            reader_calls,
            agent.submit_default_report(),
            writer_calls,
            agent.submit_default_report(),
        ]
        .concat(),
    );
    let project = agent.configure_project(project, &mock, "sandbox: required");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("gate build");

    assert_eq!(
        project.run_json("show BUILD")["files"],
        json!(["by-writer"])
    );
    assert_eq!(
        [
            "by-reader",
            ".flow/config.yaml",
            ".flow/store/planted",
            ".flow/by-tool"
        ]
        .map(|file| project.has_file(file)),
        [false; 4]
    );
    let has_permissive_policy = agent == AgentFixture::Command;
    assert_eq!(
        (
            project.has_file(".git/hooks/pre-commit"),
            project.outside.join("escaped").exists()
        ),
        (has_permissive_policy, has_permissive_policy)
    );
    assert_eq!(
        mock.last_request_text()
            .matches("wrote kept as by-writer")
            .count(),
        if has_permissive_policy { 1 } else { 2 }
    );
    assert_contains_all(
        &mock.last_request_text(),
        &[
            "this process descends from a step of run 1",
            "Run 1 of flow",
        ],
    );
}

/// Like published skills, this one uses another server name for the memory tools and `$` in keys.
pub fn skill_role_uses_memory_resources_and_scripts(agent: AgentFixture) {
    let server = if matches!(agent, AgentFixture::Http(..) | AgentFixture::Command) {
        "flow"
    } else {
        "hive-tools"
    };
    let store_in_memory = |key: &str, value: &str| {
        let call =
            json!({ "action": "store", "key": key, "namespace": "coordination", "value": value });
        agent.call_mcp_tool(server, "memory_usage", call)
    };
    let mock = MockModelServer::with_replies(vec![
        store_in_memory("swarm$scout-1$status", r#"{"status": "exploring"}"#),
        store_in_memory(
            "swarm$shared$threat-alert",
            r#"{"description": "An open door", "requires_immediate_action": true}"#,
        ),
        agent.call_mcp_tool(server, "memory_search", json!({ "query": "door" })),
        agent.call_mcp_tool(
            server,
            "read_skill_resource",
            json!({ "skill": "lookout", "path": "references/signs.md" }),
        ),
        agent.call_mcp_tool(
            server,
            "run_command",
            json!({ "skill": "lookout", "command": "sh scripts/count.sh" }),
        ),
        agent.call_mcp_tool(
            server,
            "submit_report",
            json!({ "status": "COMPLETE", "summary": "Done." }),
        ),
        Reply::text("Done"),
    ]);
    let workflow = "
roles: { lookout: { skill: lookout, tools: { shell: true } } }
steps: { look: { role: lookout, task: Look., approve: false } }";
    let project = agent.configure_project(TestProject::with_workflow(workflow), &mock, SANDBOX_OFF);
    let directory = "../outside/home/.agents/skills/lookout";
    let skill =
        "---\nname: lookout\ndescription: Looks.\n---\nReport with mcp__hive-tools__memory_usage.";
    project.write_file(&format!("{directory}/SKILL.md"), skill);
    project.write_file(
        &format!("{directory}/references/signs.md"),
        "Smoke means fire.",
    );
    project.write_file(
        &format!("{directory}/scripts/count.sh"),
        "echo counted $((6 * 7))",
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("look")
        .assert_stderr_contains("Blocker: An open door");
    assert_contains_all(
        &mock.last_request_text(),
        &[
            "Report with mcp__",
            "\"relevance\":1",
            "Smoke means fire.",
            "counted 42",
        ],
    );
    assert_eq!(
        project.run_json("memory get swarm/scout-1/status")["value"],
        json!({ "status": "exploring" })
    );
}
