//! The tool loop of `http` agents: tools, permission requests, providers and usage.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::agent_fixture::{API_KEY, AgentFixture};
use crate::support::{
    MockModelServer, PseudoTerminal, Reply, TestProject, assert_contains_all, assert_contains_none,
    count_project_processes,
};

const HTTP: AgentFixture = AgentFixture::Http("openai", true);
const BUILD_STEP: &str = "\n  build: { role: writer, task: Build. }";
const REPORT: &str = r#"{"status": "COMPLETE", "summary": "Done.", "data": {"id": 1}}"#;

/// Starts a model that makes all `calls` in one turn and then reports, in every conversation.
fn start_tool_calling_model(calls: &[(&str, Value)]) -> MockModelServer {
    let calls: Vec<_> = calls
        .iter()
        .map(|(name, input)| ((*name).to_owned(), input.clone()))
        .collect();
    MockModelServer::start(move |request| {
        if extract_tool_results(&request.body).is_empty() {
            Reply::Tools(calls.clone())
        } else {
            Reply::text(REPORT)
        }
    })
}

fn extract_tool_results(body: &Value) -> Vec<String> {
    let messages = body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|message| message["role"] == "tool");
    messages
        .map(|message| message["content"].as_str().unwrap().to_owned())
        .collect()
}

fn get_last_tool_results(mock: &MockModelServer) -> Vec<String> {
    extract_tool_results(&mock.requests().last().unwrap().body)
}

#[test]
fn file_tools_list_search_read_and_edit() {
    let mock = start_tool_calling_model(&[
        ("list_files", json!({})),
        ("list_files", json!({ "glob": "*.md" })),
        ("search_files", json!({ "pattern": "设计|two" })),
        (
            "edit_file",
            json!({ "path": "src/a.rs", "old": "one\ntwo", "new": "1\n2" }),
        ),
        (
            "edit_file",
            json!({ "path": "notes.md", "old": "x", "new": "y" }),
        ),
        (
            "edit_file",
            json!({ "path": "notes.md", "old": "absent", "new": "y" }),
        ),
        ("read_file", json!({ "path": "src/../notes.md" })),
        ("read_file", json!({ "path": "image" })),
        ("read_file", json!({ "path": "src" })),
        ("read_file", json!({})),
        ("reed_file", json!({})),
    ]);
    let project = HTTP.configure_project(TestProject::with_steps(BUILD_STEP), &mock, "");
    for (path, content) in [
        ("src/a.rs", "one\r\ntwo\r\n"),
        ("notes.md", "x 设计 x"),
        (".gitignore", "built"),
        ("built", "two"),
        ("image", "two\0"),
    ] {
        project.write_file(path, content);
    }
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    let expected = [
        ".gitignore\nflow.yaml\nimage\nnotes.md\nsrc/a.rs\n",
        "notes.md\n",
        "notes.md:1: x 设计 x\nsrc/a.rs:2: two\n",
        "Changed 1 place in src/a.rs.",
        "Error: `old` stands 2 times in notes.md; give more of it, or set `all`",
        "Error: `old` is not in notes.md; read the file, and copy the text exactly",
        "x 设计 x",
        "Error: image is not a text file",
        "Error: src is not a plain file",
        "Error: the arguments are not valid: missing field `path`",
        "Error: there is no tool `reed_file`; did you mean `read_file`?",
    ];
    assert_eq!(get_last_tool_results(&mock), expected);
    assert_eq!(project.read_file("src/a.rs"), "1\r\n2\r\n");
}

#[test]
fn tools_deny_paths_outside_project_and_writes_to_store() {
    let write = |path: &str| ("write_file", json!({ "path": path, "content": "x" }));
    let mock = start_tool_calling_model(&[
        ("read_file", json!({ "path": "../outside/private" })),
        ("read_file", json!({ "path": "link/private" })),
        (
            "search_files",
            json!({ "pattern": "PRIVATE", "path": ".." }),
        ),
        (
            "run_command",
            json!({ "command": "cat ../outside/private" }),
        ),
        (
            "run_command",
            json!({ "command": "cat private", "cwd": "link" }),
        ),
        (
            "read_artifact",
            json!({ "name": ".flow/store/runs/../../../link/private" }),
        ),
        write("link/planted"),
        write("dangling"),
        write("new/../../outside/planted"),
        write(".flow/config.yaml"),
        write("home/store/planted"),
        write(".git/hooks/pre-commit"),
        ("search_files", json!({ "pattern": "PRIVATE" })),
    ]);
    let project = HTTP.configure_project(
        TestProject::with_steps(BUILD_STEP),
        &mock,
        "requests: refuse\nsandbox: off",
    );
    std::fs::write(project.outside.join("private"), "PRIVATE WORDS").unwrap();
    for (link, target) in [
        ("link", "../outside"),
        ("dangling", "../outside/planted"),
        ("home", ".flow"),
    ] {
        symlink(target, project.root.join(link)).unwrap();
    }
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    let mut results = get_last_tool_results(&mock);
    assert_eq!(results.pop().unwrap(), "Nothing was found.");
    assert!(
        results.iter().all(|result| result.starts_with("Error: ")),
        "{results:#?}"
    );
    assert_contains_none(&mock.last_request_text(), &["PRIVATE WORDS"]);
    assert!(
        !project.outside.join("planted").exists()
            && !project.has_file(".flow/config.yaml")
            && !project.has_file(".flow/store/planted")
    );
}

#[test]
fn permission_request_waits_for_user_under_yes_without_live_process() {
    let mock = start_tool_calling_model(&[
        ("read_file", json!({ "path": "../outside/private" })),
        (
            "run_command",
            json!({ "command": "touch ../outside/made", "outside": true }),
        ),
        (
            "write_file",
            json!({ "path": "../outside/refused", "content": "x" }),
        ),
    ]);
    let project = HTTP.configure_project(TestProject::with_steps(BUILD_STEP), &mock, "");
    std::fs::write(project.outside.join("private"), "PRIVATE WORDS").unwrap();
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("build")
        .assert_stderr_contains("requests permission to read")
        .assert_stderr_contains("outside/private")
        .assert_stderr_contains("flow approve build");
    assert_eq!(
        (
            count_project_processes(&project),
            &project.run_json("status")["run"]["waiting"][0]["kind"]
        ),
        (0, &json!("permission"))
    );
    project.run_flow("resume").assert_waiting_at("build");
    assert_eq!(mock.requests().len(), 1);

    project
        .run_flow("approve")
        .assert_waiting_at("build")
        .assert_stderr_contains("requests permission to run `touch ../outside/made`");
    project
        .run_flow("approve")
        .assert_waiting_at("build")
        .assert_stderr_contains("requests permission to write");
    project
        .run_flow("reject -m 'Keep it inside.'")
        .assert_done();
    assert_contains_all(
        &get_last_tool_results(&mock).concat(),
        &[
            "PRIVATE WORDS",
            "Exit code 0",
            "does not let you write",
            "Keep it inside.",
        ],
    );
    assert!(project.outside.join("made").exists() && !project.outside.join("refused").exists());
    project
        .run_flow("redo build")
        .assert_waiting_at("build")
        .assert_stderr_contains("requests permission to read");
}

#[test]
fn terminal_approval_continues_same_conversation() {
    let mock = start_tool_calling_model(&[("read_file", json!({ "path": "../outside/private" }))]);
    let project = HTTP.configure_project(
        TestProject::with_steps(&BUILD_STEP.replace(" }", ", idle_timeout: 1s }")),
        &mock,
        "",
    );
    std::fs::write(project.outside.join("private"), "PRIVATE WORDS").unwrap();
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml --yes");
    terminal.wait_for_output("requests permission to read");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    terminal
        .send_line("y")
        .wait_for_output("220 tokens, cost unknown")
        .assert_exit_code(0);
    assert_eq!(
        (get_last_tool_results(&mock), mock.requests().len()),
        (vec!["PRIVATE WORDS".to_owned()], 2)
    );
}

#[test]
fn run_command_times_out_and_truncates_long_output() {
    let mock = start_tool_calling_model(&[
        (
            "run_command",
            json!({ "command": "echo began; sleep 600", "timeout_seconds": 1 }),
        ),
        (
            "run_command",
            json!({ "command": "seq 1000000; printf '\\xff'; exit 3" }),
        ),
    ]);
    let project =
        HTTP.configure_project(TestProject::with_steps(BUILD_STEP), &mock, "sandbox: off");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    let results = get_last_tool_results(&mock);
    assert_eq!(results[0], "Error: It was ended after 1 s.\nbegan\n");
    assert_contains_all(
        &results[1],
        &[
            "Exit code 3.\n1\n2\n",
            "bytes are left out",
            "\n1000000\n\u{fffd}",
        ],
    );
    assert!(
        results[1].len() < 25_000 && project.run_flow("logs build").stdout.contains("\n500000\n")
    );
}

#[test]
fn fetch_of_loopback_url_requires_approval() {
    let web_server = MockModelServer::with_replies(vec![Reply::Hang]);
    let mock = start_tool_calling_model(&[
        ("fetch_url", json!({ "url": web_server.url() })),
        ("fetch_url", json!({ "url": "file:///etc/hosts" })),
    ]);
    let workflow = "roles: { r: { prompt: R, tools: { web: true } } }\nsteps: { look: { role: r, task: Look., approve: false } }";
    let project = HTTP.configure_project(TestProject::with_workflow(workflow), &mock, "");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("look")
        .assert_stderr_contains("on this machine or its own network");
    project.run_flow("approve").assert_done();
    assert_eq!(
        get_last_tool_results(&mock),
        [
            "Error: HTTP 404 Not Found\n{}",
            "Error: give an http or https address"
        ]
    );
}

#[test]
fn report_schema_is_last_resort_and_uses_provider_specific_format() {
    let steps = "\n  spec: { role: reader, task: Specify., output: { required: [id], properties: { id: { type: integer } } } }";
    for (provider, schema_pointer, expected) in [
        (
            "openai",
            "/response_format/json_schema/schema/properties/data/properties/id/type",
            "integer",
        ),
        (
            "ollama",
            "/response_format/json_schema/schema/properties/data/properties/id/type",
            "integer",
        ),
        (
            "anthropic",
            "/output_config/format/schema/properties/data/properties/id/type",
            "integer",
        ),
        (
            "gemini",
            "/generationConfig/responseJsonSchema/properties/data/properties/id/type",
            "integer",
        ),
        ("deepseek", "/response_format/type", "json_object"),
    ] {
        let mut replies = vec![Reply::text("It is done."); 3];
        replies.push(Reply::text(REPORT));
        let mock = MockModelServer::with_replies(replies);
        AgentFixture::Http(provider, true)
            .configure_project(TestProject::with_steps(steps), &mock, "")
            .run_flow("run flow.yaml")
            .assert_waiting_at("spec");
        let requests = mock.requests();
        assert_eq!(
            requests[3].body.pointer(schema_pointer),
            Some(&json!(expected)),
            "{provider}: {}",
            requests[3].body
        );
        assert!(
            requests[2].body.pointer(schema_pointer).is_none()
                && requests[0].headers.contains(API_KEY)
        );
    }
}

#[test]
fn model_without_tools_gets_schema_first_and_rejected_schema_is_omitted() {
    let mock = MockModelServer::with_replies(vec![
        Reply::Error(400, "invalid_request_error", "unknown field"),
        Reply::text(REPORT),
    ]);
    let mut project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    project.write_user_config(&format!(
        "default: m\nagents: {{ m: {{ kind: http, model: openai/org/m:7b, base_url: '{}/v1', tools: false }} }}",
        mock.url()
    ));
    project.set_env("OPENAI_API_KEY", "the-key-for-openai-itself");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    let requests = mock.requests();
    assert!(
        requests[0].body["response_format"].is_object()
            && requests[1].body["response_format"].is_null()
    );
    assert!(
        requests[0].tool_names().is_empty()
            && requests[0].body["model"] == "org/m:7b"
            && requests[0].path == "/v1/chat/completions"
    );
    assert_contains_none(&requests[0].headers, &["the-key-for-openai-itself"]);

    project.write_file(
        "flow.yaml",
        project
            .read_file("flow.yaml")
            .replace("role: reader", "role: writer"),
    );
    project
        .run_flow("run flow.yaml")
        .assert_user_error("has `tools: false`");
}

#[test]
fn provider_variables_select_server_and_api_key() {
    let mock = MockModelServer::with_replies(vec![Reply::text(REPORT)]);
    let mut project = TestProject::with_steps(BUILD_STEP);
    project.set_env("ANTHROPIC_BASE_URL", &mock.url());
    project
        .run_flow("run flow.yaml --agent http:anthropic/m")
        .assert_user_error("ANTHROPIC_API_KEY is not set");
    project
        .run_flow("run flow.yaml --agent http:antropic/m")
        .assert_user_error("did you mean `anthropic`?");
    project
        .run_flow("run flow.yaml --agent http:m")
        .assert_user_error("PROVIDER/MODEL");
    project.set_env("ANTHROPIC_API_KEY", API_KEY);
    project
        .run_flow("run flow.yaml --agent http:anthropic/m")
        .assert_waiting_at("build");
    assert!(
        mock.requests()[0].headers.contains(API_KEY) && mock.requests()[0].path == "/v1/messages"
    );
}

#[test]
fn openai_model_gets_strict_schema_and_null_fields_are_accepted() {
    let mut replies = vec![Reply::text("Done."); 3];
    replies.push(Reply::text(
        REPORT.replace("{\"status", "{\"note\": null, \"status"),
    ));
    let mock = MockModelServer::with_replies(replies);
    let mut project = TestProject::with_steps(BUILD_STEP);
    project.set_env("OPENAI_BASE_URL", &mock.url());
    project.set_env("OPENAI_API_KEY", API_KEY);
    project
        .run_flow("run flow.yaml --agent http:openai/gpt-5.6")
        .assert_waiting_at("build");
    let format = &mock.requests()[3].body["text"]["format"];
    assert_eq!(
        (
            &format["strict"],
            &format["schema"]["properties"]["note"]["type"]
        ),
        (&json!(true), &json!(["string", "null"]))
    );
}

#[test]
fn truncated_stream_is_retried_and_redirect_is_not_followed() {
    let redirect_target = MockModelServer::with_replies(vec![Reply::text(REPORT)]);
    let build_event_stream = |data: &[Value]| {
        Reply::Raw(
            200,
            vec![("content-type", "text/event-stream".to_owned())],
            data.iter()
                .map(|event| format!("data: {event}\n\n"))
                .collect(),
        )
    };
    let partial_chunk = json!({ "choices": [{ "index": 0, "delta": { "content": REPORT.replace("Done.", "Cut off.") } }] });
    let mock = MockModelServer::with_replies(vec![
        build_event_stream(&[partial_chunk]),
        Reply::text(REPORT),
        Reply::Raw(
            307,
            vec![(
                "location",
                format!("{}/v1/chat/completions", redirect_target.url()),
            )],
            String::new(),
        ),
        Reply::Raw(
            429,
            vec![("retry-after", "7200".to_owned())],
            format!("<html>{API_KEY}</html>"),
        ),
    ]);
    let project = HTTP.configure_project(TestProject::with_steps(BUILD_STEP), &mock, "");
    project
        .run_flow("run flow.yaml --yes")
        .assert_done()
        .assert_stderr_contains("Done.");
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("HTTP 307");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("build")
        .assert_stderr_contains("<html>***</html>")
        .assert_stderr_contains("requests a delay of 2h");
    assert_eq!(
        (redirect_target.requests().len(), mock.requests().len()),
        (0, 4)
    );
}

#[test]
fn cost_limit_requires_price_and_stops_tool_loop() {
    let mock = MockModelServer::with_replies(vec![Reply::tool("list_files", json!({}))]);
    let project = TestProject::with_steps(BUILD_STEP);
    let agent = format!(
        "default: m\nagents:\n  m:\n    kind: http\n    model: openai/m\n    base_url: {}\n",
        mock.url()
    );
    project.write_user_config(&agent);
    project
        .run_flow("run flow.yaml --budget usd=1")
        .assert_user_error("the `usd` budget limit cannot be enforced");
    project.write_user_config(&format!(
        "{agent}    price: {{ input: 2000, output: 10000 }}"
    ));
    project
        .run_flow("run flow.yaml --budget usd=1")
        .assert_waiting_at("build")
        .assert_stderr_contains("has used $1.20, and its budget is $1.00");
    assert_eq!(mock.requests().len(), 4);
    project
        .run_flow("resume --budget usd=none")
        .assert_failed_with("300 requests");
}

#[test]
fn write_file_does_not_replace_secret_with_mask() {
    let agent = HTTP;
    let tool_calls = vec![
        Reply::tool("read_file", json!({ "path": ".env" })),
        Reply::tool(
            "write_file",
            json!({ "path": ".env", "content": "KEY=***\nPORT=2\n" }),
        ),
        Reply::tool(
            "edit_file",
            json!({ "path": ".env", "old": "PORT=1", "new": "PORT=2" }),
        ),
    ];
    let mock = MockModelServer::with_replies([tool_calls, agent.submit_default_report()].concat());
    let project = agent.configure_project(
        TestProject::with_steps("\n  a: { role: writer, task: A. }"),
        &mock,
        "",
    );
    project.write_file(".env", format!("KEY={API_KEY}\nPORT=1\n"));
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_all(
        &mock.last_request_text(),
        &["*** hides a secret", ".env holds a secret"],
    );
    assert_eq!(
        project.read_file(".env"),
        format!("KEY={API_KEY}\nPORT=2\n")
    );
}

#[test]
fn server_without_token_counts_is_unavailable_under_budget() {
    let message =
        json!({ "role": "assistant", "content": r#"{"status": "COMPLETE", "summary": "Done."}"# });
    let body = json!({ "choices": [{ "message": message, "finish_reason": "stop" }] });
    let mock = MockModelServer::with_replies(vec![Reply::Raw(
        200,
        vec![("content-type", "application/json".to_owned())],
        body.to_string(),
    )]);
    let project = AgentFixture::Http("openai", false).configure_project(
        TestProject::with_steps("\n  a: { role: reader, task: A. }"),
        &mock,
        "",
    );
    project
        .run_flow("run flow.yaml --yes --budget tokens=10")
        .assert_waiting_at("a")
        .assert_stderr_contains("reports no tokens");
    project
        .run_flow("resume --budget tokens=none,usd=none")
        .assert_done();
}

#[test]
fn aborted_request_has_unknown_cost() {
    let mock = MockModelServer::with_replies(vec![Reply::Hang]);
    let project = AgentFixture::Http("openai", true).configure_project(
        TestProject::with_steps("\n  a: { role: reader, task: A. }"),
        &mock,
        "",
    );
    project
        .run_flow("run flow.yaml --budget time=1s")
        .assert_waiting_at("a");
    assert_eq!(
        project.run_json("status")["run"]["usage"]["usd"],
        json!(null)
    );
}

#[test]
fn pending_permission_request_does_not_count_as_elapsed_time() {
    let agent = AgentFixture::Http("openai", true);
    let mock = MockModelServer::with_replies(
        [
            vec![Reply::tool(
                "read_file",
                json!({ "path": "../outside/trace" }),
            )],
            agent.submit_default_report(),
        ]
        .concat(),
    );
    let project = agent.configure_project(
        TestProject::with_steps("\n  a: { role: reader, task: A., approve: false }"),
        &mock,
        "",
    );
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal.wait_for_output("allow it");
    let get_seconds = || project.run_json("status")["run"]["usage"]["seconds"].clone();
    let before = get_seconds();
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(get_seconds(), before);
    terminal.send_line("y").assert_exit_code(0);
}
