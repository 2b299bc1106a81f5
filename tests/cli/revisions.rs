//! Revisions that an agent submits as edits to its previous report.

use flow::artifact::report::Report;
use serde_json::{Value, json};

use crate::support::{
    MockModelServer, Reply, TestProject, assert_contains_all, assert_contains_none, wait_until,
};

const SPEC_STEP: &str = "
  spec:
    role: reader
    task: Specify.
    output: { type: object, required: [limit], properties: { limit: { type: integer } } }
";

fn build_first_report() -> Value {
    json!({
        "status": "COMPLETE",
        "summary": "The spec.",
        "key_outputs": ["Counts words."],
        "data": {
            "limit": 10,
            "version": "3.9",
            "src/a.rs": true,
            "stories": [{ "id": "S1", "text": "Read a file" }, { "id": "S2", "text": "Read stdin" }],
        },
        "body": "# Spec\n\nIt counts words.\nIt prints 设计 aaa.\nIt exits.",
    })
}

/// Returns a submission that changes the body and the data, and the report that results from it.
fn build_sample_revision() -> (Value, Value) {
    let edits = json!([
        { "old": "counts words", "new": "counts \"lines\" # all" },
        { "op": "set", "path": "data/limit", "new": "20" },
    ]);
    let mut expected = build_first_report();
    expected["body"] =
        json!("# Spec\n\nIt counts \"lines\" # all.\nIt prints 设计 aaa.\nIt exits.");
    expected["data"]["limit"] = json!(20);
    (json!({ "status": "COMPLETE", "edits": edits }), expected)
}

/// Returns the report of the version `label`, without the version's metadata.
pub fn read_report(project: &TestProject, label: &str) -> Value {
    let mut version = project.run_json(&format!("show {label}"));
    let schema = Report::schema();
    let fields = version.as_object_mut().unwrap();
    fields.retain(|name, _| schema["properties"].get(name).is_some());
    version
}

/// Makes the mock agent print `replies` in order.
fn set_replies(project: &TestProject, replies: &[Value]) {
    for (index, reply) in replies.iter().enumerate() {
        project.write_file(&format!("../outside/reply{}", index + 1), reply.to_string());
    }
    project.set_role_script("reader", r#"cat "$OUTSIDE/reply$CALL_NUMBER""#);
}

/// Runs the workflow to its first gate, and then rejects the report.
fn run_and_reject(project: &TestProject, agent_option: &str) {
    project
        .run_flow(&format!("run flow.yaml {agent_option}"))
        .assert_waiting_at("spec");
    project
        .run_flow("reject -m Revise.")
        .assert_waiting_at("spec");
}

/// Creates a project whose manual step waits for a revision of the first report.
fn create_manual_revision_project() -> TestProject {
    let project = TestProject::with_steps(SPEC_STEP);
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("spec");
    write_submission(&project, &build_first_report());
    project.run_flow(SUBMIT).assert_waiting_at("spec");
    project
        .run_flow("reject -m Revise.")
        .assert_waiting_at("spec");
    project
}

/// Creates a project whose agent is the model `mock`, with `supports_tools` as its `tools` setting.
fn create_http_project(mock: &MockModelServer, supports_tools: bool) -> TestProject {
    let project = TestProject::with_steps(SPEC_STEP);
    project.write_user_config(&format!(
        "default: mock
agents:
  mock: {{ kind: http, model: openai/m, base_url: '{}/v1', tools: {supports_tools} }}",
        mock.url()
    ));
    project
}

/// The arguments that submit the file from [`write_submission`].
const SUBMIT: &str = "submit ../outside/submission.json";

fn write_submission(project: &TestProject, submission: &Value) {
    project.write_file("../outside/submission.json", submission.to_string());
}

#[test]
fn text_reply_with_edits_stores_whole_version() {
    let project = TestProject::with_steps(SPEC_STEP);
    let (submission, expected) = build_sample_revision();
    set_replies(&project, &[build_first_report()]);
    project.write_file(
        "../outside/reply2",
        format!("Here are my changes:\n```json\n{submission:#}\n```\n"),
    );
    run_and_reject(&project, "");
    assert_eq!(read_report(&project, "SPEC_v2"), expected);
    assert_eq!(read_report(&project, "SPEC_v1"), build_first_report());
    assert_contains_none(
        &project.read_file("../outside/briefings/spec.1"),
        &["edits"],
    );
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &[
            "send only `status`, `edits`",
            "The rest of SPEC_v1 is kept.",
        ],
    );
}

#[test]
fn submit_report_tool_accepts_edits_as_json_text() {
    let project = TestProject::with_steps(SPEC_STEP);
    let (mut submission, expected) = build_sample_revision();
    submission["edits"] = submission["edits"].to_string().into();
    set_replies(&project, &[build_first_report(), submission]);
    project.set_role_script(
        "reader",
        r#"flow tools submit_report - < "$OUTSIDE/reply$CALL_NUMBER""#,
    );
    run_and_reject(&project, "");
    assert_eq!(read_report(&project, "SPEC_v2"), expected);
}

#[test]
fn script_agent_submits_edits() {
    let project = TestProject::with_steps(SPEC_STEP);
    let (submission, expected) = build_sample_revision();
    let replies = json!([{ "report": build_first_report() }, { "report": submission }]);
    project.write_file(
        "script.yaml",
        json!({ "replies": { "spec": replies } }).to_string(),
    );
    run_and_reject(&project, "--agent script:script.yaml");
    assert_eq!(read_report(&project, "SPEC_v2"), expected);
}

#[test]
fn http_agent_is_offered_edits_only_with_previous_version() {
    let (submission, expected) = build_sample_revision();
    let mock = MockModelServer::with_replies(vec![
        Reply::tool("submit_report", build_first_report()),
        Reply::tool("submit_report", submission),
    ]);
    let project = create_http_project(&mock, true);
    run_and_reject(&project, "");
    assert_eq!(read_report(&project, "SPEC_v2"), expected);

    let mut schemas = Vec::new();
    for request in mock.requests() {
        for tool in request.body["tools"].as_array().unwrap() {
            if tool["function"]["name"] == "submit_report" {
                schemas.push(tool["function"]["parameters"].clone());
            }
        }
    }
    assert_eq!(schemas[0]["properties"]["edits"], Value::Null);
    assert_eq!(schemas[0]["required"], json!(["status", "summary"]));
    assert_eq!(schemas[1]["required"], json!(["status"]));
    let edit_schema = &schemas[1]["properties"]["edits"]["items"];
    for name in ["op", "path", "old", "new"] {
        assert_eq!(edit_schema["properties"][name]["type"], "string", "{name}");
    }
    assert_contains_none(
        &schemas[1].to_string(),
        &["anyOf", "oneOf", "$ref", "\"null\"", "minLength"],
    );
}

#[test]
fn http_agent_without_tools_is_not_offered_edits() {
    let mock = MockModelServer::start(|_| Reply::text(build_first_report()));
    let project = create_http_project(&mock, false);
    project.write_file("AGENTS.md", "Use tabs.");
    run_and_reject(&project, "");
    let request = mock.requests()[1].body.to_string();
    assert_contains_all(&request, &["This is a revision of SPEC_v1", "json_schema"]);
    assert_contains_none(&request, &["edits", "AGENTS.md"]);
}

#[test]
fn mcp_client_submits_edits_for_manual_step() {
    let project = create_manual_revision_project();
    let (submission, expected) = build_sample_revision();
    let parameters = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": { "name": "test", "version": "1" },
    });
    let call = json!({ "name": "submit_report", "arguments": { "report": submission } });
    let messages = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }),
    ];
    project.write_file(
        "../outside/requests",
        messages.map(|message| format!("{message}\n")).concat(),
    );
    project
        .run_shell(
            r#"cd "$OUTSIDE"; touch responses
            { cat requests; until grep -q '"id":2' responses; do sleep 0.02; done; } |
              (cd - > /dev/null; flow mcp) > responses"#,
        )
        .assert_success();
    wait_until("SPEC_v2 exists", || {
        project.run_flow("show SPEC_v2").exit_code == 0
    });
    assert_eq!(read_report(&project, "SPEC_v2"), expected);
}

#[test]
fn edits_set_insert_and_delete_values() {
    let project = create_manual_revision_project();
    assert_contains_all(&project.run_flow("brief").stdout, &["`edits`"]);
    let edits = json!([
        { "path": "data", "old": "stdin", "new": "a pipe" },
        { "path": "/data/limit", "old": "10", "new": "30" },
        { "op": "set", "path": "data/version", "new": "3.10" },
        { "op": "set", "path": "data/src~1a.rs", "new": false },
        { "op": "insert", "path": "data/stories/id=S2", "new": r#"{"id": "S3"}"# },
        { "op": "insert", "path": "data/stories/id=S3/text", "new": "Read a URL" },
        { "op": "insert", "path": "data/stories/-", "new": { "id": 4 } },
        { "op": "set", "path": "data/stories/id=4/id", "new": "\"4\"" },
        { "op": "delete", "path": "data/stories/0", "old": "", "new": "" },
        { "op": "insert", "path": "locks/0", "new": "No network" },
        { "op": null, "path": null, "old": "\nIt exits.", "new": "" },
    ]);
    // A strict schema makes a model send null or "" for each field that it omits.
    let submission = json!({
        "status": "COMPLETE", "summary": "Revised.", "key_outputs": [],
        "body": "", "data": null, "edits": edits,
    });
    write_submission(&project, &submission);
    project.run_flow(SUBMIT).assert_waiting_at("spec");
    let expected = json!({
        "status": "COMPLETE",
        "summary": "Revised.",
        "locks": ["No network"],
        "data": {
            "limit": 30,
            "version": "3.10",
            "src/a.rs": false,
            "stories": [
                { "id": "S3", "text": "Read a URL" },
                { "id": "S2", "text": "Read a pipe" },
                { "id": "4" },
            ],
        },
        "body": "# Spec\n\nIt counts words.\nIt prints 设计 aaa.",
    });
    assert_eq!(read_report(&project, "SPEC_v2"), expected);
}

#[test]
fn edit_that_does_not_apply_exactly_once_is_refused_with_cause() {
    let project = create_manual_revision_project();
    let set = |path: &str, new: &str| json!({ "op": "set", "path": path, "new": new });
    for (edit, expected_error) in [
        (
            json!({ "old": "absent", "new": "x" }),
            "edits.1: `old` does not occur in `body`: \"absent\"",
        ),
        (
            json!({ "old": "stdin", "new": "x" }),
            "it occurs in `data/stories/1/text`",
        ),
        (
            json!({ "old": "It ", "new": "x" }),
            "`old` occurs 3 times, in `body`",
        ),
        (json!({ "old": "aa", "new": "x" }), "`old` occurs 2 times"),
        (
            json!({ "path": "data", "old": "Read", "new": "x" }),
            "2 times, in `data/stories/0/text`, `data/stories/1/text`",
        ),
        (
            json!({ "old": "", "new": "x" }),
            "`old` is missing or empty",
        ),
        (json!({ "old": "exits" }), "`new` is missing"),
        (
            json!({ "op": "delete", "path": "body", "old": "exits" }),
            "`old` is only for",
        ),
        (json!({ "op": "delete" }), "`path` is missing"),
        (json!({ "op": "move" }), "unknown variant `move`"),
        (json!({ "find": "exits" }), "unknown field `find`"),
        (json!("exits"), "edits.1: expected an object"),
        (
            set("data/limt", "5"),
            "`data` has no key `limt`; did you mean `limit`?",
        ),
        (
            set("data.limit", "5"),
            "separate the segments of `path` with `/`",
        ),
        (
            set("data/stories/7/text", "x"),
            "`data/stories` has 2 items, so `7` selects none",
        ),
        (
            set("data/stories/id=S9", "{}"),
            "`id=S9` matches 0 items of `data/stories`",
        ),
        (
            set("data/limit/x", "5"),
            "`data/limit` is neither an object nor an array",
        ),
        (
            set("data/stories/0", "{\"id\":"),
            "`new` is refused: invalid JSON",
        ),
        (set("data/limit", "18446744073709551616"), "would change to"),
        (
            json!({ "op": "insert", "path": "data/limit", "new": "5" }),
            "already exists",
        ),
        // The whole version is validated as usual.
        (
            set("data/limit", "many"),
            "data.limit: \"many\" is not of type \"integer\"",
        ),
        (
            json!({ "op": "delete", "path": "data" }),
            "`data` is missing",
        ),
        (set("summary", " "), "summary: it has only whitespace"),
    ] {
        let edits = json!([{ "old": "# Spec", "new": "# Plan" }, edit]);
        write_submission(&project, &json!({ "status": "COMPLETE", "edits": edits }));
        project.run_flow(SUBMIT).assert_user_error(expected_error);
    }
    write_submission(&project, &json!({ "edits": [] }));
    project
        .run_flow(SUBMIT)
        .assert_user_error("`status` is required");
    project.run_flow("show SPEC_v2").assert_exit_code(2);
}

#[test]
fn refused_edits_are_repaired_against_stored_version() {
    let project = TestProject::with_steps(SPEC_STEP);
    let (submission, expected) = build_sample_revision();
    let mut invalid = submission.clone();
    invalid["edits"][1]["path"] = json!("data/size");
    let replies = [
        submission.clone(),
        build_first_report(),
        invalid,
        submission,
    ];
    set_replies(&project, &replies);
    run_and_reject(&project, "");
    assert_contains_all(
        &project.read_file("../outside/briefings/spec.2"),
        &["this step has no previous version, so send the whole report"],
    );
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &["edits.1: `data` has no key `size`", "Give all the edits"],
    );
    assert_eq!(read_report(&project, "SPEC_v2"), expected);

    // Each of the next three replies repeats an edit whose `old` is no longer there.
    project.set_role_script("reader", r#"cat "$OUTSIDE/reply4""#);
    project
        .run_flow("reject -m Again.")
        .assert_failed_with("no valid report after 3 attempts");
}

#[test]
fn empty_edits_keep_version_unless_report_is_whole() {
    let project = TestProject::with_steps(SPEC_STEP);
    let whole =
        json!({ "status": "COMPLETE", "summary": "New.", "data": { "limit": 1 }, "body": "New." });
    let mut whole_with_edits = whole.clone();
    whole_with_edits["edits"] = json!([]);
    let unchanged = json!({ "status": "COMPLETE", "edits": [] });
    set_replies(
        &project,
        &[build_first_report(), unchanged, whole_with_edits],
    );
    run_and_reject(&project, "");
    project.run_flow("show SPEC_v2").assert_exit_code(2);
    project
        .run_flow("reject -m Again.")
        .assert_waiting_at("spec");
    assert_eq!(read_report(&project, "SPEC_v2"), whole);
}

#[test]
fn edits_keep_open_blockers_and_drop_answered_questions() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
    let first = json!({
        "status": "BLOCKED", "summary": "S.", "body": "Uses TBD.", "blockers": ["No API key."],
        "questions": [{ "text": "Which database?", "blocking": true }, { "text": "Dark mode?" }],
    });
    let second = json!({ "status": "COMPLETE", "edits": [{ "old": "TBD", "new": "SQLite" }] });
    let third = json!({ "status": "COMPLETE", "edits": [] });
    set_replies(&project, &[first, second, third]);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("spec");
    project.run_flow("answer SQLite").assert_waiting_at("spec");
    assert_contains_all(&project.read_last_briefing("spec"), &["that were answered"]);
    let mut expected = json!({
        "status": "COMPLETE", "summary": "S.", "body": "Uses SQLite.", "blockers": ["No API key."],
        "questions": [{ "text": "Dark mode?", "blocking": false }],
    });
    assert_eq!(read_report(&project, "SPEC_v2"), expected);

    project
        .run_flow("answer 'It is set now.' --yes")
        .assert_done();
    expected.as_object_mut().unwrap().remove("blockers");
    assert_eq!(read_report(&project, "SPEC_v3"), expected);
}

#[test]
fn edits_are_masked_and_accumulate_with_file_changes() {
    let mut project = TestProject::with_workflow(
        "secrets: KEY
roles: { writer: { prompt: W, access: write } }
steps: { spec: { role: writer, task: Write. } }",
    );
    project.set_env("KEY", "dummy-secret-value");
    project.set_role_script(
        "writer",
        r#"touch file$CALL_NUMBER
        if [ $CALL_NUMBER = 1 ]; then report '"body": "The key is unknown."'
        else report "\"edits\": [{\"old\": \"unknown\", \"new\": \"$KEY\"}]"; fi"#,
    );
    run_and_reject(&project, "");
    let version = project.run_json("show SPEC_v2");
    assert_eq!(version["body"], "The key is ***.");
    assert_eq!(version["files"], json!(["file1", "file2"]));
}
