//! `flow graph` and `flow run --dry-run`.

use crate::support::{TestProject, assert_contains_all, assert_contains_none};

const RELEASE_WORKFLOW: &str = r#"
roles: { reader: { prompt: You read., title: Rea } }
inputs: { tag: {}, quick: { default: false } }
steps:
  notes: { role: reader, task: T }
  slow: { if: not inputs.quick, run: ran }
  parts:
    needs: notes
    for_each: [a, b]
    steps: { pack: { run: 'ran "<&>\" ]] %%"', approve: item == "b" } }
  publish: { needs: [parts, slow], run: [ran, "{{ inputs.tag }}", "{{ steps.notes.summary }}"] }
"#;

#[test]
fn dry_run_lists_steps_gates_agents_and_commands_without_side_effects() {
    let project = TestProject::with_workflow(RELEASE_WORKFLOW);
    let stdout = project
        .run_flow("run flow.yaml --dry-run -i 'tag=v 1' -i quick=true")
        .assert_success()
        .stdout;
    assert_contains_all(
        &stdout,
        &[
            "1. notes
     calls Rea, with the agent command:agent
     then waits for your approval",
            "2. parts[*].pack",
            "approval if item == \"b\"",
            "3. publish\n     runs ran 'v 1' {{ steps.notes.summary }}",
            "Skipped with these inputs: slow",
        ],
    );
    project
        .run_flow("run flow.yaml --dry-run")
        .assert_stdout_contains("also needs these inputs: tag")
        .assert_stdout_contains("ran {{ inputs.tag }}");
    project
        .run_flow("run quick-fix --dry-run")
        .assert_stdout_contains("sends the work back to change.build if failed");
    assert!(project.read_trace().is_empty());
    assert!(!project.has_file(".flow"));
}

#[test]
fn graph_has_dependency_edges_and_step_states() {
    let project = TestProject::with_workflow(RELEASE_WORKFLOW);
    let load_graph = |arguments: &str| -> serde_json::Value {
        serde_json::from_str(
            &project
                .run_flow(&format!("graph {arguments} --format json"))
                .assert_success()
                .stdout,
        )
        .unwrap()
    };
    let graph = load_graph("flow.yaml");
    let get_step_name = |index: &serde_json::Value| {
        graph["nodes"][index.as_u64().unwrap() as usize]["step"]
            .as_str()
            .unwrap()
    };
    let mut edges: Vec<_> = graph["edges"]
        .as_array()
        .unwrap()
        .iter()
        .map(|edge| (get_step_name(&edge["from"]), get_step_name(&edge["to"])))
        .collect();
    edges.sort();
    assert_eq!(
        edges,
        [
            ("notes", "parts[*].pack"),
            ("parts[*].pack", "publish"),
            ("slow", "publish")
        ]
    );

    project
        .run_flow("run flow.yaml -i tag=1 -i quick=true")
        .assert_waiting_at("notes");
    project
        .run_flow("approve")
        .assert_waiting_at("parts[1].pack");
    let states: Vec<_> = load_graph("")["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"].clone())
        .collect();
    assert_eq!(states, ["done", "skipped", "waiting", "not_started"]);
    project
        .run_flow("graph")
        .assert_stdout_contains("●─╯  publish");
}

#[test]
fn graph_escapes_command_text_in_every_format() {
    let project = TestProject::with_workflow(RELEASE_WORKFLOW);
    for format in ["svg", "mermaid"] {
        assert_contains_none(
            &project
                .run_flow(&format!("graph flow.yaml --format {format}"))
                .assert_stdout_contains("publish")
                .stdout,
            &["<&>", "%%"],
        );
    }
    project
        .run_flow("graph flow.yaml --format dot")
        .assert_stdout_contains(r#"ran \"<&amp;>\\\" ]] %%\""#);
}

#[test]
fn every_builtin_workflow_renders_as_svg() {
    let project = TestProject::empty();
    for workflow in flow::builtin::list_workflows() {
        let svg = project
            .run_flow(&format!("graph {workflow} --format svg"))
            .assert_success()
            .assert_stdout_contains(if workflow == "scout" { "Scout" } else { "Luna" })
            .stdout;
        assert_contains_none(&svg, &["NaN", "\"-"]);
    }
}
