//! Tool arguments in which a client sends arrays and objects as JSON text.

use serde_json::{Value, json};

use crate::revisions::read_report;
use crate::support::{TestProject, assert_contains_all};

/// Creates a project whose agent passes `arguments` to `submit_report`, for a step whose `output`
/// is `data_schema`.
fn create_submitting_project(data_schema: &Value, arguments: &Value) -> TestProject {
    let project = TestProject::with_steps(&format!(
        "\n  spec: {{ role: reader, task: S., output: {data_schema} }}"
    ));
    project.write_file("../outside/arguments", arguments.to_string());
    project.set_role_script(
        "reader",
        r#"flow tools submit_report - < "$OUTSIDE/arguments" 2>&1; true"#,
    );
    project
}

#[test]
fn json_text_is_decoded_only_where_schema_permits_no_string() {
    let data_schema = json!({
        "type": "object",
        "$defs": { "list": { "type": "array", "items": { "type": "object" } } },
        "properties": {
            "referenced": { "$ref": "#/$defs/list" },
            "nullable": { "anyOf": [{ "type": "null" }, { "type": "object" }] },
            "text": { "type": "string" },
            "either": { "type": ["array", "string"] },
        },
    });
    let data = json!({
        "referenced": r#"["{\"a\": 1}"]"#, "nullable": "{}", "text": "[1]", "either": "[2]",
        "undeclared": "[3]",
    });
    let arguments = json!({
        "status": "COMPLETE", "summary": "[4]", "key_outputs": r#" ["[5]"]"#,
        "questions": [r#"{"text": "Q?", "choices": "[\"a\"]"}"#], "data": data.to_string(),
    });
    let project = create_submitting_project(&data_schema, &arguments);
    project.run_flow("run flow.yaml --yes").assert_done();
    let expected = json!({
        "status": "COMPLETE", "summary": "[4]", "key_outputs": ["[5]"],
        "questions": [{ "text": "Q?", "blocking": false, "choices": ["a"] }],
        "data": {
            "referenced": [{ "a": 1 }], "nullable": {}, "text": "[1]", "either": "[2]",
            "undeclared": "[3]",
        },
    });
    assert_eq!(read_report(&project, "SPEC"), expected);
}

#[test]
fn malformed_or_inexact_json_text_is_refused() {
    for data in [r#"{"id": 1"#, r#"{"id": 18446744073709551616}"#, "[1]"] {
        let arguments = json!({ "status": "COMPLETE", "summary": "S.", "data": data });
        let project = create_submitting_project(&json!({ "type": "object" }), &arguments);
        project
            .run_flow("run flow.yaml --yes")
            .assert_failed_with("no valid report after 3 attempts");
        assert_contains_all(
            &project.run_flow("logs spec").stdout,
            &["is not of type \"object\""],
        );
    }
}

#[test]
fn other_tools_accept_json_text_for_a_field_or_all_arguments() {
    let project = TestProject::with_steps("\n  spec: { role: reader, task: S. }");
    let store = json!({ "key": "k", "value": "v", "tags": r#"["first", "second"]"# });
    let list = Value::String(json!({ "tags": ["second"] }).to_string());
    project.set_role_script(
        "reader",
        &format!(
            "flow tools memory_store '{store}' >&2
            flow tools memory_list '{list}' > \"$OUTSIDE/listed\"; report"
        ),
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_contains_all(
        &project.read_file("../outside/listed"),
        &[r#""key":"k""#, r#""tags":["first","second"]"#],
    );
}
