//! Tests the published schemas in the real yaml-language-server. These tests are ignored by
//! default: `tests/editor/run` installs the pinned version and runs them.

#[path = "../support/mod.rs"]
mod support;

use std::path::Path;

use serde_json::json;
use support::{LspClient, REPOSITORY_ROOT, TestProject, assert_contains_all};

const SCHEMA_MODELINE: &str = "# yaml-language-server: $schema=../schemas/workflow.schema.json\n";

fn start_yaml_server(project: &TestProject, file: &Path) -> LspClient {
    let get_env_var = |variable| {
        std::env::var_os(variable).expect("environment variable not set: run tests/editor/run")
    };
    LspClient::start(
        project
            .build_command(get_env_var("FLOW_TEST_NODE"))
            .arg(get_env_var("FLOW_TEST_YAML_SERVER"))
            .arg("--stdio"),
        file,
    )
}

fn start_in_initialized_project() -> (LspClient, TestProject) {
    let project = TestProject::empty();
    project.run_flow("init").assert_success();
    (
        start_yaml_server(&project, &project.root.join("workflows/mine.yaml")),
        project,
    )
}

#[test]
#[ignore = "requires the pinned yaml-language-server: run tests/editor/run"]
fn builtin_workflows_and_examples_match_their_schema() {
    let project = TestProject::empty();
    let root = glob::Pattern::escape(REPOSITORY_ROOT);
    let files = ["workflows/**", "examples"]
        .iter()
        .flat_map(|directory| glob::glob(&format!("{root}/{directory}/*.yaml")).unwrap());
    for file in files {
        let file = file.unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        let mut client = start_yaml_server(&project, &file);
        assert_eq!(
            client.check_new_document(&text),
            json!([]),
            "{}",
            file.display()
        );
        assert_ne!(
            client.check_new_document(&format!("{text}unknown: 1\n")),
            json!([]),
            "{}",
            file.display()
        );
    }
}

#[test]
#[ignore = "requires the pinned yaml-language-server: run tests/editor/run"]
fn language_server_and_loader_accept_same_files() {
    let (mut client, project) = start_in_initialized_project();
    for (steps, is_valid) in [
        (
            "a: { run: true }\n  b: { run: x, needs: a, env: { V: 1.10 }, x-note: 1 }",
            true,
        ),
        (
            "a: &base { run: x }\n  b: { <<: *base, retry: 2, timeout: 90 }",
            true,
        ),
        ("a: { ask: 'Which?', choices: [1, no] }", true),
        ("a: { rnu: x }", false),
        ("a: { run: x, retry: often }", false),
        ("a: { run: x, access: all }", false),
        ("a: { run: x }\n  a: { run: y }", false),
    ] {
        let text = format!("{SCHEMA_MODELINE}steps:\n  {steps}\n");
        project.write_file("workflows/mine.yaml", &text);
        project
            .run_flow("validate mine")
            .assert_exit_code(if is_valid { 0 } else { 2 });
        assert_eq!(
            client.check_new_document(&text) == json!([]),
            is_valid,
            "{steps}"
        );
    }
}

#[test]
#[ignore = "requires the pinned yaml-language-server: run tests/editor/run"]
fn keys_have_completion_and_hover() {
    let (mut client, _project) = start_in_initialized_project();
    let completions = client.request_at_cursor(
        "completion",
        &format!("{SCHEMA_MODELINE}steps:\n  a:\n    run: x\n    re‸\n"),
    );
    assert_contains_all(&completions.to_string(), &["\"rework\"", "\"retry\""]);
    let hover = client.request_at_cursor(
        "hover",
        &format!("{SCHEMA_MODELINE}steps:\n  a:\n    on‸ce: true\n"),
    );
    assert_contains_all(&hover.to_string(), &["stays valid through any rework"]);
}
