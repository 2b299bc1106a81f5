//! The ACP client against a scripted program, for behaviour that real agents cannot be made to show.

use serde_json::{Value, json};

use crate::support::{PseudoTerminal, TestProject, assert_contains_all, count_project_processes};

/// An ACP agent that opens a session, sends each request in `$OUTSIDE/requests`, records the
/// responses in `$OUTSIDE/answers`, and then runs `$OUTSIDE/final-script`.
const AGENT_SCRIPT: &str = r#"#!/usr/bin/env bash
receive() { read -r message; [[ $message =~ \"id\":(\"[^\"]*\"|[0-9]+) ]]; id=${BASH_REMATCH[1]}; }
reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
echo "a banner that is no JSON"
receive; reply '{"protocolVersion":1}'
receive; reply '{"sessionId":"s"}'
receive
: > "$OUTSIDE/answers"
while read -r request <&3; do echo "$request"; read -r answer; echo "$answer" >> "$OUTSIDE/answers"; done 3< "$OUTSIDE/requests"
. "$OUTSIDE/final-script"
"#;

/// Sends a valid report as message text and ends the turn.
const REPORT_SCRIPT: &str = r#"
echo '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"{\"status\":\"COMPLETE\",\"summary\":\"Said.\"}"}}}}'
reply '{"stopReason":"end_turn"}'
"#;

/// Creates a project whose agent requests permission for each of `tools` and runs `final_script`.
fn create_project(role: &str, tools: &[Value], final_script: &str) -> TestProject {
    let project = TestProject::with_workflow(&format!(
        "roles: {{ r: {role} }}\nsteps: {{ work: {{ role: r, task: Work., idle_timeout: 2s }} }}"
    ));
    project.install_program("scripted", AGENT_SCRIPT);
    project.write_user_config("default: acp:scripted\nsandbox: off");
    let options = ["allow_always", "reject_once", "allow_once"]
        .map(|kind| json!({ "optionId": format!("is {kind}"), "name": "?", "kind": kind }));
    let format_request = |(id, tool): (usize, &Value)| {
        let mut tool = tool.clone();
        tool["toolCallId"] = id.to_string().into();
        let params = json!({ "sessionId": "s", "toolCall": tool, "options": options });
        format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": id, "method": "session/request_permission", "params": params })
        )
    };
    std::fs::write(
        project.outside.join("requests"),
        tools
            .iter()
            .enumerate()
            .map(format_request)
            .collect::<String>(),
    )
    .unwrap();
    std::fs::write(project.outside.join("final-script"), final_script).unwrap();
    project
}

/// Returns `y` for each request that was allowed once, and `n` for each that was rejected.
fn read_answers(project: &TestProject) -> String {
    let to_letter = |line: &str| {
        [("is allow_once", 'y'), ("is reject_once", 'n')]
            .iter()
            .find(|(id, _)| line.contains(id))
            .unwrap()
            .1
    };
    project
        .read_file(project.outside.join("answers"))
        .trim()
        .lines()
        .map(to_letter)
        .collect()
}

#[test]
fn permission_request_is_decided_by_role_permissions() {
    let path_call = |kind: &str, path: &str| json!({ "kind": kind, "title": "T", "locations": [{ "path": path }] });
    let shell_call = |command: &str| json!({ "kind": "execute", "title": "T", "rawInput": { "command": command } });
    let tools = [
        path_call("read", "src/a"),
        path_call("edit", "src/a"),
        path_call("delete", ".flow/store/flow.db"),
        shell_call("git log -3"),
        shell_call("git log; rm -r src"),
        shell_call("git logs"),
        json!({ "kind": "fetch", "title": "T" }),
        json!({ "kind": "switch_mode", "title": "T" }),
        json!({ "kind": "other", "title": "mcp__flow__submit_report" }),
    ];
    for (role, expected) in [
        ("{ prompt: R }", "ynnnnnnny"),
        (
            "{ prompt: R, tools: { shell: git log, web: true } }",
            "ynnynnyny",
        ),
        ("{ prompt: R, access: write }", "yynyyynny"),
    ] {
        let project = create_project(role, &tools, REPORT_SCRIPT);
        project
            .run_flow("run flow.yaml")
            .assert_waiting_at("work")
            .assert_stderr_contains("Said.");
        assert_eq!(read_answers(&project), expected, "{role}");
    }
}

#[test]
fn request_outside_role_permissions_asks_user() {
    let tools = [json!({ "kind": "other", "title": "send_mail", "rawInput": { "to": "all" } })];
    let project = create_project("{ prompt: R }", &tools, REPORT_SCRIPT);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("work")
        .assert_stderr_contains(r#"requests permission to use `send_mail` with {"to":"all"}"#);
    assert_eq!(
        (
            count_project_processes(&project),
            read_answers(&project).as_str()
        ),
        (0, "")
    );
    project.run_flow("reject").assert_done();
    assert_eq!(read_answers(&project), "n");

    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml --yes");
    terminal.wait_for_output("requests permission to use");
    // Longer than the idle timeout, which must be paused while the user decides.
    std::thread::sleep(std::time::Duration::from_secs(3));
    project.run_flow("approve").assert_success();
    terminal.assert_exit_code(0);
    assert_eq!(
        (
            read_answers(&project).as_str(),
            &project.get_status_entry("work")["starts"]
        ),
        ("y", &json!(1))
    );
}

#[test]
fn crash_early_stop_and_hang_have_distinct_outcomes() {
    create_project("{ prompt: R }", &[], "echo 'out of memory' >&2; exit 9")
        .run_flow("run flow.yaml")
        .assert_failed_with("code 9: out of memory");
    create_project("{ prompt: R }", &[], "exit 0")
        .run_flow("run flow.yaml")
        .assert_failed_with("printed no report");
    create_project("{ prompt: R }", &[], "reply '{\"stopReason\":\"refusal\"}'")
        .run_flow("run flow.yaml")
        .assert_failed_with("stopped early: refusal");
    create_project("{ prompt: R }", &[], "sleep 600")
        .run_flow("run flow.yaml")
        .assert_failed_with("idle timeout");
    let lingering_project =
        create_project("{ prompt: R }", &[], &format!("{REPORT_SCRIPT}\nsleep 600"));
    lingering_project
        .run_flow("run flow.yaml")
        .assert_waiting_at("work");
    assert_eq!(count_project_processes(&lingering_project), 0);
    assert_contains_all(
        &lingering_project.run_flow("status").stdout,
        &["tokens unknown, cost unknown"],
    );
}

#[test]
fn opencode_session_in_another_mode_fails_before_first_prompt() {
    let project = create_project("{ prompt: R }", &[], "[[ $message == *prompt* ]] && ran");
    let option = r#"{"id":"mode","name":"M","category":"mode","type":"select","currentValue":"build","options":[]}"#;
    let script = AGENT_SCRIPT.replace(
        r#"{"sessionId":"s"}"#,
        &format!(r#"{{"sessionId":"s","configOptions":[{option}]}}"#),
    );
    project.install_program(
        "opencode",
        &script.replacen('\n', "\n[ $1 = acp ] || exit\n", 1),
    );
    project
        .run_flow("run flow.yaml --agent opencode")
        .assert_failed_with(r#"the mode "build", which does not enforce the role"#);
    assert_eq!(project.read_trace(), "");
}

#[test]
fn limit_notice_in_answer_parks_step() {
    let script = REPORT_SCRIPT.replace(
        r#"{\"status\":\"COMPLETE\",\"summary\":\"Said.\"}"#,
        "Usage limit reached",
    );
    create_project("{ prompt: R }", &[], &script)
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("work")
        .assert_stderr_contains("is exhausted (Usage limit reached)");
}
