//! What an `http` agent sends to each provider, and how it counts the usage. The mock fails a test
//! if it rejects a request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use crate::http_fixture::{
    LONG_TASK_REQUEST_COUNT, MODELS, build_report_call, build_write_call, create_project,
    create_project_with_config, list_models_and_stream_keys, start_long_task,
};
use crate::support::{MockModelServer, Reply, assert_contains_all, assert_contains_none};

/// An MCP server with names and schemas that the model APIs reject, and with results without text.
const MCP_SERVER: &str = r#"#!/usr/bin/env bash
long=$(printf 'n%.0s' {1..100})
tools='{"name":"issues.list","inputSchema":{"type":"object"}},
  {"name":"issues/list","inputSchema":{"type":"object","anyOf":[{"properties":{"ids":{"type":"array"}}}]}},
  {"name":"search","inputSchema":{"type":"object"}},{"name":"'$long'","inputSchema":{"type":"object"}}'
while read -r message; do
  [[ $message =~ \"id\":\ ?([0-9]+) ]] || continue
  case $message in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"web","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":['${tools//$'\n'/}']}' ;;
    *'"issues.list"'*) result='{"content":[],"structuredContent":{"open":7}}' ;;
    *'"issues/list"'*) result='{"content":[{"type":"resource","resource":{"uri":"issue:1","text":"It crashes."}},{"type":"image","data":"AA==","mimeType":"image/png"}]}' ;;
    *) continue ;;
  esac
  echo '{"jsonrpc":"2.0","id":'"${BASH_REMATCH[1]}"',"result":'"$result}"
done
"#;

/// Runs one step in which `model` replies with `replies` and then reports. Returns the mock.
fn run_step(model: &str, agent_keys: &str, mut replies: Vec<Reply>) -> MockModelServer {
    replies.push(build_report_call("Done."));
    let mock = MockModelServer::with_replies(replies);
    create_project(model, &mock, agent_keys)
        .run_flow("run flow.yaml")
        .assert_done();
    mock
}

fn build_json_response(body: &Value) -> Reply {
    let headers = vec![("content-type", "application/json".to_owned())];
    Reply::Raw(200, headers, body.to_string())
}

#[test]
fn reasoning_is_replayed_and_all_billed_tokens_are_counted() {
    for (model, stream_key) in list_models_and_stream_keys() {
        let mock = MockModelServer::with_replies(vec![
            build_write_call("a")
                .with_text("First this.")
                .with_reasoning("A private plan."),
            build_write_call("b"),
            Reply::text("Let me look.").with_reasoning("A second plan."),
            build_report_call("Done.").with_reasoning("A third plan."),
        ]);
        mock.report_metered_usage();
        let project = create_project(model, &mock, stream_key);
        project.run_flow("run flow.yaml").assert_done();
        assert!(project.has_file("a") && project.has_file("b"));
        let history = mock.last_request_text();
        assert_contains_all(&history, &["First this.", "Let me look."]);
        let has_reasoning = history.contains("A private plan.") || history.contains("SignatureA");
        // OpenAI's Chat Completions API returns no reasoning.
        let omits_reasoning = model.starts_with("groq/") || model == "openai/compatible";
        assert_eq!(has_reasoning, !omits_reasoning);
        assert_eq!(
            project.get_status_entry("build")["usage"]["tokens"],
            mock.get_bill().total_tokens()
        );
    }
}

#[test]
fn long_task_costs_at_most_one_fifth_of_uncached_input() {
    // One model for each protocol. benches/input_cost.rs measures all providers.
    for model in &MODELS[..4] {
        let price = ", price: { input: 1000000, cached: 100000, output: 0 }";
        let (project, mock) = start_long_task(model, price, LONG_TASK_REQUEST_COUNT, 500);
        project.run_flow("run flow.yaml").assert_done();
        let bill = mock.get_bill();
        assert!(
            bill.input_cost <= bill.prompt_tokens() as f64 / 5.0,
            "{bill:?}"
        );
        // At one dollar per token, flow's cost is the mock's.
        let usd = project.get_status_entry("build")["usage"]["usd"].as_f64();
        assert!(
            (usd.unwrap() - bill.input_cost).abs() < 0.1,
            "{usd:?} {bill:?}"
        );
    }
}

#[test]
fn cache_is_read_after_turn_with_more_blocks_than_anthropic_searches() {
    for model in [MODELS[1], MODELS[3]] {
        let calls = vec![("list_files".to_owned(), json!({})); 25];
        let read_call = Reply::tool("read_file", json!({ "path": "large" }));
        let replies = vec![read_call, Reply::Tools(calls), build_report_call("Done.")];
        let mock = MockModelServer::with_replies(replies);
        let project = create_project(model, &mock, "");
        project.write_file("large", "A line.\n".repeat(4000));
        project.run_flow("run flow.yaml").assert_done();
        let bill = mock.get_bill();
        assert!(bill.cache_read_tokens > 8000, "{bill:?}");
    }
}

#[test]
fn model_name_is_sent_unchanged_and_implies_no_effort() {
    for model in [
        "openai/gpt-5.1-codex-max",
        "openai/org::model-high",
        "openrouter/qwen/qwen3-max",
        "anthropic/claude-sonnet-5-high",
        "gemini/gemini-3-pro-low",
        "deepseek/deepseek-v4-max",
    ] {
        let request = &run_step(model, "", Vec::new()).requests()[0];
        assert_eq!(request.model(), model.split_once('/').unwrap().1);
        for key in [
            "reasoning",
            "reasoning_effort",
            "thinking",
            "output_config",
            "generationConfig",
        ] {
            assert!(request.body[key].is_null(), "{key}: {}", request.body[key]);
        }
    }
}

#[test]
fn effort_and_max_tokens_use_provider_specific_fields() {
    let thinking_level = "/generationConfig/thinkingConfig/thinkingLevel";
    for (model, effort, effort_pointer, expected, max_tokens_pointer) in [
        (
            "openai/gpt-5.6",
            "xhigh",
            "/reasoning/effort",
            "xhigh",
            "/max_output_tokens",
        ),
        (
            "openai/o3",
            "low",
            "/reasoning_effort",
            "low",
            "/max_completion_tokens",
        ),
        (
            "anthropic/claude-opus-4-8",
            "max",
            "/output_config/effort",
            "max",
            "/max_tokens",
        ),
        (
            "anthropic/claude-haiku-4-5",
            "low",
            "/thinking/type",
            "enabled",
            "/max_tokens",
        ),
        (
            "gemini/gemini-3-pro",
            "low",
            thinking_level,
            "LOW",
            "/generationConfig/maxOutputTokens",
        ),
        (
            "gemini/gemini-4-argon",
            "max",
            thinking_level,
            "HIGH",
            "/generationConfig/maxOutputTokens",
        ),
        (
            "openrouter/qwen/qwen3-max",
            "high",
            "/reasoning/effort",
            "high",
            "/max_tokens",
        ),
        (
            "deepseek/deepseek-v4-pro",
            "none",
            "/thinking/type",
            "disabled",
            "/max_tokens",
        ),
        (
            "groq/openai/gpt-oss-120b",
            "medium",
            "/reasoning_effort",
            "medium",
            "/max_tokens",
        ),
    ] {
        let agent_keys = format!(", effort: {effort}, max_tokens: 9000");
        let body = &run_step(model, &agent_keys, Vec::new()).requests()[0].body;
        assert_eq!(body.pointer(effort_pointer), Some(&json!(expected)));
        assert_eq!(body.pointer(max_tokens_pointer), Some(&json!(9000)));
    }
    let mock = MockModelServer::with_replies(vec![Reply::Hang]);
    create_project(MODELS[0], &mock, ", effort: hihg")
        .run_flow("run flow.yaml")
        .assert_user_error("`high`");
}

#[test]
fn report_schema_is_accepted_for_open_optional_and_constrained_data() {
    let constrained = "{ required: [id], properties: { id: { type: integer, minimum: 1 } } }";
    let optional = "{ properties: { id: { type: integer }, tags: { type: array, maxItems: 2 } } }";
    for model in &MODELS[..3] {
        for output in [constrained, optional, "{ type: object, required: [id] }"] {
            let report = json!({ "status": "COMPLETE", "summary": "Done.", "data": { "id": 1 } });
            let mock = MockModelServer::with_replies(vec![Reply::text(report)]);
            let project = create_project(model, &mock, ", tools: false");
            let workflow = project.read_file("flow.yaml");
            let step_keys = format!("role: reader, output: {output}");
            project.write_file("flow.yaml", workflow.replace("role: writer", &step_keys));
            project.run_flow("run flow.yaml").assert_done();
            // Anthropic has no form for an object with arbitrary properties.
            let has_schema = mock.requests()[0]
                .body
                .to_string()
                .contains(r#""properties""#);
            assert_eq!(has_schema, output == constrained || *model != MODELS[1]);
        }
    }
}

#[test]
fn protocol_changes_if_gateway_requires_the_other() {
    let not_found = Reply::Raw(404, Vec::new(), "Not Found".to_owned());
    let requires_responses = Reply::Error(
        400,
        "invalid_request_error",
        "Function tools with reasoning_effort are not supported. Please use /v1/responses instead.",
    );
    for (model, error, expected_paths) in [
        (
            "openai/gpt-5",
            not_found,
            ["/v1/responses", "/v1/chat/completions"],
        ),
        (
            "openai/deployment",
            requires_responses,
            ["/v1/chat/completions", "/v1/responses"],
        ),
    ] {
        let requests = run_step(model, "", vec![error]).requests();
        assert_eq!([&requests[0].path, &requests[1].path], expected_paths);
    }
}

#[test]
fn reasoning_that_server_rejects_is_omitted_from_later_requests() {
    let rejection = Reply::Error(
        400,
        "invalid_request_error",
        "messages.2.assistant.reasoning_content: property 'reasoning_content' is unsupported",
    );
    let call = build_write_call("a").with_reasoning("A private plan.");
    let replies = vec![call.clone(), rejection, call];
    let requests = run_step("xai/grok-4", "", replies).requests();
    assert_contains_all(&requests[1].text(), &["A private plan."]);
    assert_contains_none(&requests[3].text(), &["A private plan."]);
}

#[test]
fn responses_message_is_replayed_with_its_phase_and_without_ids() {
    let output = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [] },
        { "type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary",
          "content": [{ "type": "output_text", "text": "Looking." }] },
    ]);
    let body = json!({ "id": "r", "model": "m", "status": "completed", "output": output });
    let replies = vec![build_json_response(&body)];
    let request = &run_step(MODELS[0], ", stream: false", replies).requests()[1];
    assert_eq!(
        request.body["input"][1],
        json!({ "role": "assistant", "content": "Looking.", "phase": "commentary" })
    );
    assert_eq!(request.body["store"], false);
}

#[test]
fn cost_that_openrouter_reports_is_shown() {
    let message = json!({ "content": r#"{"status": "COMPLETE", "summary": "Done."}"# });
    let mock = MockModelServer::with_replies(vec![build_json_response(&json!({
        "choices": [{ "message": message, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 90, "completion_tokens": 10, "cost": 0.25 },
    }))]);
    let project = create_project(MODELS[3], &mock, ", stream: false");
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.get_status_entry("build")["usage"]["usd"], 0.25);
}

#[test]
fn mcp_tools_get_valid_definitions_readable_results_and_a_timeout() {
    for model in &MODELS[..3] {
        let names = ["web_issues_list", "web_issues_list_2", "web_search_2"];
        let calls = names.map(|name| (name.to_owned(), json!({})));
        let replies = vec![Reply::Tools(calls.to_vec()), build_report_call("Done.")];
        let mock = MockModelServer::with_replies(replies);
        let config = "mcp_servers: { web: { command: web-server } }";
        let project = create_project_with_config(model, &mock, "", config);
        project.install_program("web-server", MCP_SERVER);
        project.write_file(
            "flow.yaml",
            "roles: { r: { prompt: R., tools: { mcp: [web] } } }\n\
             steps: { look: { role: r, task: Look., approve: false, idle_timeout: 3s } }",
        );
        project.run_flow("run flow.yaml").assert_done();
        let long_name = format!("web_{}", "n".repeat(60));
        assert!(mock.requests()[0].tool_names().contains(&long_name));
        assert_contains_all(
            &mock.last_request_text(),
            &[
                r#"{"open":7}"#,
                "[Resource issue:1]\nIt crashes.\n[Content of type image/png omitted]",
                "Error: the MCP server did not respond within 3",
            ],
        );
    }
}

/// Starts a SOCKS5 proxy that forwards one connection to `mock`, whichever host name the client
/// requests. Returns the proxy's URL.
fn start_socks_proxy(mock: &MockModelServer) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5h://{}", listener.local_addr().unwrap());
    let mock_address = mock.url().replace("http://", "");
    thread::spawn(move || -> io::Result<()> {
        let (client, _) = listener.accept()?;
        let read_bytes = |count: usize| {
            let mut bytes = vec![0; count];
            (&client).read_exact(&mut bytes).map(|()| bytes)
        };
        // The greeting ends with a list of methods, and the request with a host name and a port.
        read_bytes(read_bytes(2)?[1].into())?;
        (&client).write_all(&[5, 0])?;
        read_bytes(usize::from(read_bytes(5)?[4]) + 2)?;
        (&client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let server = TcpStream::connect(mock_address)?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            io::copy(&mut &client, &mut &server)?;
            server.shutdown(Shutdown::Both)
        })
    });
    url
}

#[test]
fn request_uses_socks_proxy_in_environment() {
    let mock = MockModelServer::with_replies(vec![build_report_call("Done.")]);
    let mut project = create_project("openai/compatible", &mock, "");
    // A loopback address would bypass the proxy. Only the proxy receives this reserved name.
    project.set_env("ALL_PROXY", &start_socks_proxy(&mock));
    project.set_env("OLLAMA_BASE_URL", "http://model.invalid");
    project
        .run_flow("run flow.yaml --agent http:ollama/m")
        .assert_done();
    assert_eq!(mock.requests()[0].get_header("host"), "model.invalid");
}
