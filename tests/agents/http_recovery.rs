//! How an `http` agent continues after an unusable reply, a full context window or a steering
//! message.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::http_fixture::{
    MODELS, TASK, build_report_call, build_write_call, create_project, create_project_with_config,
    list_models_and_stream_keys, start_long_task,
};
use crate::support::{
    Failure, MockModelServer, Reply, TestProject, assert_contains_all, assert_contains_none,
    count_project_processes, wait_until,
};

const COMPATIBLE_MODEL: &str = "openai/compatible";

/// Returns one reply with the calls of all `replies`.
fn join_calls(replies: impl IntoIterator<Item = Reply>) -> Reply {
    let calls = replies.into_iter().flat_map(|reply| match reply {
        Reply::Tools(calls) => calls,
        other => panic!("{other:?} has no calls"),
    });
    Reply::Tools(calls.collect())
}

fn build_stream(frames: &[String]) -> Reply {
    let body = frames.iter().map(|frame| format!("data: {frame}\n\n"));
    let headers = vec![("content-type", "text/event-stream".to_owned())];
    Reply::Raw(200, headers, body.collect())
}

/// Returns a Chat Completions frame with the tool call delta `call`.
fn build_call_frame(call: &Value) -> String {
    json!({ "choices": [{ "delta": { "tool_calls": [call] } }] }).to_string()
}

/// Returns a Chat Completions frame with a whole call of `submit_report`.
fn build_report_frame(summary: &str) -> String {
    let arguments = json!({ "status": "COMPLETE", "summary": summary }).to_string();
    let function = json!({ "name": "submit_report", "arguments": arguments });
    build_call_frame(&json!({ "index": 1, "id": "report", "function": function }))
}

fn build_finish_frame(reason: &str) -> String {
    json!({ "choices": [{ "delta": {}, "finish_reason": reason }] }).to_string()
}

#[track_caller]
fn assert_finishes_with_summary(project: &TestProject, expected: &str) {
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.run_json("show BUILD")["summary"], expected);
}

#[test]
fn work_continues_with_tools_after_prose_and_empty_malformed_or_truncated_replies() {
    for (model, stream_key) in list_models_and_stream_keys() {
        let truncated_report = r#"{"status": "COMPLETE", "summary": "Too early."} However, I"#;
        let mock = MockModelServer::with_replies(vec![
            Reply::text("Let me look first."),
            Reply::Empty,
            Reply::MalformedCall("read_file"),
            build_write_call("a"),
            Reply::text(truncated_report).truncated(),
            Reply::Empty.with_reasoning("Only thoughts.").truncated(),
            build_write_call("truncated").truncated(),
            build_write_call("b"),
            build_report_call("Truncated.").truncated(),
            build_report_call("Done."),
        ]);
        let project = create_project(model, &mock, stream_key);
        assert_finishes_with_summary(&project, "Done.");
        assert!(project.has_file("a") && project.has_file("b") && !project.has_file("truncated"));
        let requests = mock.requests();
        for request in &requests {
            assert_eq!(request.tool_names(), requests[0].tool_names());
        }
        assert_contains_all(&requests[1].text(), &["If work remains, continue"]);
        assert_eq!(requests[1].body, requests[2].body);
        assert_contains_all(&requests[5].text(), &["reached the output token limit"]);
    }
}

#[test]
fn fourth_consecutive_unusable_reply_fails_step() {
    for (reply, expected) in [
        (Reply::Empty, "the reply was empty"),
        (
            Reply::MalformedCall("submit_report"),
            "were not a JSON object",
        ),
        (
            build_report_call("Done.").truncated(),
            "truncated at `max_tokens`",
        ),
    ] {
        let mock = MockModelServer::with_replies(vec![reply]);
        create_project(COMPATIBLE_MODEL, &mock, "")
            .run_flow("run flow.yaml")
            .assert_failed_with(expected);
        assert_eq!(mock.requests().len(), 4);
    }
}

#[test]
fn report_is_postponed_if_another_call_of_its_reply_is_not_executed() {
    for model in &MODELS[..2] {
        let calls = [
            build_write_call("complete"),
            build_report_call("Too early."),
            build_write_call("truncated"),
        ];
        let replies = vec![join_calls(calls).truncated(), build_report_call("Done.")];
        let mock = MockModelServer::with_replies(replies);
        let project = create_project(model, &mock, "");
        assert_finishes_with_summary(&project, "Done.");
        assert!(project.has_file("complete") && !project.has_file("truncated"));
        assert_contains_all(&mock.last_request_text(), &["the report was not submitted"]);
    }
}

#[test]
fn report_is_postponed_if_another_call_of_its_reply_fails() {
    let invalid_call = Reply::tool("write_file", json!({ "path": "a" }));
    let mock = MockModelServer::with_replies(vec![
        join_calls([build_report_call("Too early."), invalid_call]),
        join_calls([build_report_call("Done."), build_write_call("a")]),
    ]);
    let project = create_project(COMPATIBLE_MODEL, &mock, "");
    assert_finishes_with_summary(&project, "Done.");
    assert_eq!(project.read_file("a"), "written");
}

#[test]
fn report_is_postponed_if_command_of_its_reply_exits_with_non_zero_code() {
    let build_reply = |command: &str, summary: &str| {
        let call = Reply::tool("run_command", json!({ "command": command }));
        join_calls([call, build_report_call(summary)])
    };
    let mock = MockModelServer::with_replies(vec![
        build_reply("exit 10", "Too early."),
        build_reply("echo Exit code 1.", "Done."),
    ]);
    assert_finishes_with_summary(&create_project(COMPATIBLE_MODEL, &mock, ""), "Done.");
    assert_contains_all(
        &mock.last_request_text(),
        &["Exit code 10.", "the report was not submitted"],
    );
}

#[test]
fn postponed_report_is_kept_with_blocker_if_agent_does_not_correct_failure() {
    let postponed = join_calls([
        build_report_call("First."),
        Reply::tool("unknown", json!({})),
    ]);
    for (next_reply, expected_reason, expected_request_count) in [
        (Reply::Empty, "the reply was empty", 5),
        (
            postponed.clone(),
            "beside a failed call 3 times in a row",
            3,
        ),
        (Reply::text("Done."), "no valid report after 3 attempts", 7),
        (
            Reply::Failure(Failure::Authentication),
            "authentication failed",
            2,
        ),
    ] {
        let mock = MockModelServer::with_replies(vec![postponed.clone(), next_reply]);
        let project = create_project(COMPATIBLE_MODEL, &mock, "");
        project
            .run_flow("run flow.yaml --yes")
            .assert_waiting_at("build");
        let report = project.run_json("show BUILD");
        assert_eq!(report["summary"], "First.");
        assert_contains_all(
            report["blockers"][0].as_str().unwrap(),
            &["From flow: the report may be wrong", expected_reason],
        );
        assert_eq!(mock.requests().len(), expected_request_count);
    }
}

#[test]
fn invalid_postponed_report_is_not_kept() {
    let reply = join_calls([build_report_call(""), Reply::tool("unknown", json!({}))]);
    let mock = MockModelServer::with_replies(vec![reply]);
    create_project(COMPATIBLE_MODEL, &mock, "")
        .run_flow("run flow.yaml")
        .assert_failed_with("beside a failed call 3 times in a row");
}

#[test]
fn report_quoted_in_sentence_is_text_without_report() {
    let text = r#"I would send {"status": "COMPLETE", "summary": "Example."} but it failed."#;
    let mock = MockModelServer::with_replies(vec![Reply::text(text), build_report_call("Done.")]);
    assert_finishes_with_summary(&create_project(COMPATIBLE_MODEL, &mock, ""), "Done.");
    assert_contains_all(&mock.last_request_text(), &["If work remains, continue"]);
}

#[test]
fn denied_calls_are_listed_in_report() {
    let mock = MockModelServer::with_replies(vec![
        build_write_call(".git/hooks/x"),
        Reply::tool("read_file", json!({ "path": "../outside/private" })),
        Reply::tool("read_file", json!({ "path": "missing" })),
        build_report_call("Done."),
    ]);
    let project = create_project_with_config(COMPATIBLE_MODEL, &mock, "", "requests: refuse");
    assert_finishes_with_summary(&project, "Done.");
    let expected = "From flow: these tool calls were denied: `write_file .git/hooks/x`, \
                    `read_file ../outside/private`";
    assert_eq!(
        project.run_json("show BUILD")["key_outputs"],
        json!([expected])
    );
}

#[test]
fn incomplete_stream_is_retried_and_none_of_it_is_executed() {
    for model in &MODELS[..4] {
        let calls = [build_write_call("early"), build_report_call("Too early.")];
        let mock = MockModelServer::with_replies(vec![
            join_calls(calls).disconnected(),
            build_write_call("a"),
            Reply::StreamError,
            build_report_call("Done."),
        ]);
        let project = create_project(model, &mock, "");
        assert_finishes_with_summary(&project, "Done.");
        assert!(project.has_file("a") && !project.has_file("early"));
    }
}

#[test]
fn corrupt_frame_discards_reply_only_before_its_finish_reason() {
    let (report, corrupt) = (build_report_frame("Streamed."), "{\"choi".to_owned());
    let [finish, length, error] = ["tool_calls", "length", "error"].map(build_finish_frame);
    for (frames, expected_summary) in [
        (
            vec![report.clone(), corrupt.clone(), finish.clone()],
            "Retried.",
        ),
        (vec![report.clone(), error, "[DONE]".to_owned()], "Retried."),
        (vec![report.clone(), finish.clone(), corrupt], "Streamed."),
        (vec![report.clone(), finish], "Streamed."),
        (vec![report, length, "[DONE]".to_owned()], "Streamed."),
    ] {
        let replies = vec![build_stream(&frames), build_report_call("Retried.")];
        let mock = MockModelServer::with_replies(replies);
        assert_finishes_with_summary(
            &create_project(COMPATIBLE_MODEL, &mock, ""),
            expected_summary,
        );
    }
}

#[test]
fn streamed_calls_are_assembled_without_usable_indexes_or_ids() {
    let build_frame = |mut call: Value, path: &str| {
        let arguments = json!({ "path": path, "content": "written" });
        call["function"] = json!({ "name": "write_file", "arguments": arguments });
        build_call_frame(&call)
    };
    let mock = MockModelServer::with_replies(vec![
        join_calls([build_write_call("a"), build_write_call("b")]).without_call_indexes(),
        build_stream(&[
            build_frame(json!({ "index": 0, "id": "first" }), "c"),
            build_frame(json!({ "index": 0, "id": "second" }), "d"),
            build_frame(json!({ "index": u32::MAX, "id": "second" }), "e"),
            build_frame(json!({}), "f"),
            build_call_frame(&json!({ "index": 7, "function": { "name": "no such.tool" } })),
            build_finish_frame("stop"),
        ]),
        build_report_call("Done."),
    ]);
    let project = create_project(COMPATIBLE_MODEL, &mock, "");
    assert_finishes_with_summary(&project, "Done.");
    for path in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(project.read_file(path), "written");
    }
    assert_contains_all(
        &mock.last_request_text(),
        &["there is no tool `no such.tool`"],
    );
}

#[test]
fn task_longer_than_context_window_is_compacted_and_finishes() {
    for model in MODELS {
        let (project, mock) = start_long_task(model, "", 16, 6000);
        mock.set_context_window(14_000);
        project.run_flow("run flow.yaml").assert_done();
        // Ollama truncates a prompt instead of rejecting it.
        let rejections = mock.take_rejections();
        assert_eq!(rejections.is_empty(), model.starts_with("ollama/"));
        assert!(rejections.len() <= 2, "{rejections:#?}");
        let history = mock.last_request_text();
        assert_contains_all(&history, &[TASK, "removed to free context", "file 15.txt"]);
        assert_contains_none(&history, &["file 1.txt"]);
    }
}

#[test]
fn configured_context_window_is_never_exceeded() {
    for model in [MODELS[0], MODELS[1], MODELS[2], "ollama/qwen3"] {
        // Each file is larger than the space for the history.
        let (project, mock) = start_long_task(model, ", context_window: 10000", 6, 39_000);
        mock.set_context_window(10_000);
        project.run_flow("run flow.yaml").assert_done();
        assert_contains_all(
            &mock.last_request_text(),
            &[TASK, "file 5.txt", "bytes were removed here"],
        );
    }
}

#[test]
fn reply_that_reaches_end_of_context_window_triggers_compaction() {
    let read_call = Reply::tool("read_file", json!({ "path": "large" }));
    let replies = vec![read_call, Reply::ContextFull, build_report_call("Done.")];
    let mock = MockModelServer::with_replies(replies);
    let project = create_project(MODELS[1], &mock, "");
    project.write_file("large", "A line.\n".repeat(4000));
    assert_finishes_with_summary(&project, "Done.");
    let requests = mock.requests();
    assert!(requests[2].text().len() + 16_000 < requests[1].text().len());
}

#[test]
fn briefing_larger_than_context_window_fails_without_retry() {
    let mock = MockModelServer::with_replies(vec![Reply::Failure(Failure::ContextTooLong)]);
    create_project(MODELS[1], &mock, "")
        .run_flow("run flow.yaml")
        .assert_failed_with("do not fit in the context window");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn context_window_without_space_for_one_turn_fails_step() {
    let call = Reply::tool("list_files", json!({ "glob": "x".repeat(40_000) }));
    let mock = MockModelServer::with_replies(vec![call]);
    create_project(MODELS[0], &mock, ", context_window: 10000")
        .run_flow("run flow.yaml")
        .assert_failed_with("no space remains");
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn report_from_prompt_that_ollama_truncated_is_discarded() {
    let (project, mock) = start_long_task("ollama/qwen3", "", 2, 39_000);
    mock.set_context_window(4096);
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("OLLAMA_CONTEXT_LENGTH");
}

#[test]
fn steering_interrupts_request_and_command_and_continues_conversation() {
    for model in &MODELS[..4] {
        let command = json!({ "command": "touch started; sleep 600" });
        let calls = [
            Reply::tool("run_command", command),
            build_write_call("skipped"),
        ];
        let mock = MockModelServer::with_replies(vec![
            build_write_call("a").with_reasoning("A private plan."),
            Reply::Hang,
            join_calls(calls).with_reasoning("A second plan."),
            build_report_call("Done."),
        ]);
        let project = create_project(model, &mock, "");
        let run = project.spawn_flow("run flow.yaml");
        wait_until("the second request", || mock.requests().len() == 2);
        project.run_flow("steer -m 'Use tabs.'").assert_success();
        wait_until("the command starts", || project.has_file("started"));
        project
            .run_flow("steer -m 'Stop waiting.'")
            .assert_success();
        run.wait().assert_done();
        assert_eq!(mock.requests().len(), 4);
        assert_contains_all(
            &mock.last_request_text(),
            &[
                "touch started",
                "Use tabs.",
                "interrupted this call",
                "Stop waiting.",
            ],
        );
        assert!(!project.has_file("skipped") && count_project_processes(&project) == 0);
    }
}

#[test]
fn steering_during_request_does_not_stop_run_with_cost_limit() {
    let mock = MockModelServer::with_replies(vec![Reply::Hang, build_report_call("Done.")]);
    let project = create_project(MODELS[1], &mock, ", price: { input: 1, output: 1 }");
    let next_step = "\n  next: { role: writer, needs: build, task: Next., approve: false }";
    project.write_file("flow.yaml", project.read_file("flow.yaml") + next_step);
    let run = project.spawn_flow("run flow.yaml --budget usd=5");
    wait_until("the first request", || mock.requests().len() == 1);
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait().assert_done();
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn tokens_of_request_that_steering_aborts_count_against_budget() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = TestProject::with_steps("\n  build: { role: writer, task: Build. }");
    project.write_user_config(&format!(
        "default: m\nsandbox: off\nagents:\n  m: {{ kind: http, model: anthropic/mock, \
         base_url: 'http://{}', price: {{ input: 1, output: 1 }} }}",
        listener.local_addr().unwrap()
    ));
    let run = project.spawn_flow("run flow.yaml --budget usd=1");
    let (mut connection, _) = listener.accept().unwrap();
    // The client discards a response that precedes its request.
    connection.peek(&mut [0]).unwrap();
    let event =
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 2_000_000 } } });
    let response = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n\
         event: message_start\ndata: {event}\n\n"
    );
    connection.write_all(response.as_bytes()).unwrap();
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait()
        .assert_waiting_at("build")
        .assert_stderr_contains("has used $2.00");
}
