//! The output of each command with `--json`. Prose and volatile values are redacted; their keys and nulls are kept.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::assert_golden;
use crate::fixture::{find_run_id, restore_project};
use crate::support::TestProject;

/// Keys whose strings are messages for users, which may be reworded.
const PROSE_KEYS: &str = "blockers briefing conditions error failure failures gate help made_because message note \
                          notes problems question read_only reason stale_because text title untaken what why";

/// Keys whose values depend on the clock or on the machine.
const VOLATILE_KEYS: &str = "bytes snapshot_bytes driver seconds sequence";

fn contains_key(keys: &str, key: &str) -> bool {
    keys.split(' ').any(|other| other == key)
}

/// Redacts `value`, which is stored under `key`, in place.
fn redact(key: &str, value: &mut Value) {
    match value {
        // `rework.reason` is an enumeration, not prose.
        Value::Object(_) if key == "rework" => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                redact(key, field);
            }
        }
        Value::Array(items) => {
            for item in items {
                redact(key, item);
            }
        }
        Value::String(text) if !text.is_empty() && contains_key(PROSE_KEYS, key) => {
            *value = json!("[text]")
        }
        Value::Number(_) if contains_key(VOLATILE_KEYS, key) => *value = json!("[number]"),
        _ => {}
    }
}

/// Replaces timestamps and the project's temporary paths in `text`.
fn normalize(project: &TestProject, text: &str) -> String {
    static TIMESTAMP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap());
    TIMESTAMP
        .replace_all(text, "[timestamp]")
        .replace(project.root.to_str().unwrap(), "[project]")
        .replace(project.outside.to_str().unwrap(), "[outside]")
}

/// Runs each of `commands`, and returns a transcript with exit codes and redacted output.
///
/// A document is pretty-printed, and a stream of events has one event per line.
fn record_transcript(project: &TestProject, commands: &[&str]) -> String {
    let mut transcript = String::new();
    for command in commands {
        let output = project.run_flow(command);
        transcript += &format!("$ flow {command}\nexit code {}\n", output.exit_code);
        assert!(
            !output.stdout.is_empty(),
            "`flow {command}` printed nothing:\n{}",
            output.stderr
        );
        for value in serde_json::Deserializer::from_str(&output.stdout).into_iter::<Value>() {
            let mut value = value.unwrap();
            // Heartbeats appear only on a slow machine, and shift the sequence numbers.
            if value["event"] == "alive" {
                continue;
            }
            redact("", &mut value);
            transcript += &if value.get("event").is_some() {
                format!("{value}\n")
            } else {
                format!("{value:#}\n")
            };
        }
    }
    normalize(project, &transcript)
}

#[test]
fn pending_actions_of_every_kind_are_unchanged() {
    assert_golden(
        "json_runs",
        &record_transcript(&restore_project(), &["runs --json"]),
    );
}

#[test]
fn run_status_is_unchanged() {
    let project = restore_project();
    let mut transcript = String::new();
    for workflow in [
        "done",
        "failed",
        "terminated",
        "go_on",
        "rework_limit",
        "budget",
        "report",
    ] {
        let mut run = project
            .run_json(&format!("status --run {}", find_run_id(&project, workflow)))["run"]
            .take();
        redact("", &mut run);
        transcript += &format!("{run:#}\n");
    }
    assert_golden("json_run_status", &normalize(&project, &transcript));
}

#[test]
fn artifact_and_log_output_is_unchanged() {
    let commands = [
        "show SPEC --json",
        "show BUILD_v2 --json",
        "show FINAL --json",
        "diff BUILD_v1 BUILD_v2 --json",
        "why BUILD_v2 --json",
        "why go_on-middle --json",
        "logs command --all --run 1 --json",
        "brief --run 21 --json",
        "graph --run 9 --format json",
    ];
    assert_golden(
        "json_artifacts",
        &record_transcript(&restore_project(), &commands),
    );
}

#[test]
fn memory_output_is_unchanged() {
    let commands = [
        "memory get decision --json",
        "memory get missing --json",
        "memory list --limit 2 --json",
        "memory history obsolete --namespace notes --json",
        "memory search sqlite --json",
        "memory findings --json",
        "memory store new 1 --ttl 1d --json",
        "memory delete new --json",
    ];
    assert_golden(
        "json_memory",
        &record_transcript(&restore_project(), &commands),
    );
}

#[test]
fn gc_output_is_unchanged() {
    let project = restore_project();
    project
        .run_flow(&format!(
            "cancel --run {}",
            find_run_id(&project, "conflict")
        ))
        .assert_success();
    assert_golden(
        "json_gc",
        &record_transcript(&project, &["gc --older-than 0s --dry-run --json"]),
    );
}

#[test]
fn event_stream_and_project_status_are_unchanged() {
    let project = TestProject::with_steps(
        "
  spec: { role: reader, task: Specify. }
  build: { needs: spec, role: writer, task: Build. }
  size: { needs: build, ask: Which size?, choices: [small, large] }
  test: { needs: size, run: exit 1 }
outputs: { size: '{{ steps.size.answer }}' }
",
    );
    project.set_role_script(
        "writer",
        r#"echo '{"usage": {"output_tokens": 5, "usd": 0.5}}' >&2; echo a > a.txt; report"#,
    );
    let commands = [
        "status --json",
        "run flow.yaml --json",
        "reject -m Again. --json",
        "approve --json",
        "status --json",
        "approve --json",
        "answer large --json",
        "redo test --json",
    ];
    let mut transcript = record_transcript(&project, &commands);
    project.run_flow("skip test --no-resume").assert_success();
    transcript += &record_transcript(&project, &["resume --json"]);
    assert_golden("json_events", &transcript);
}

#[test]
fn workflow_tool_output_is_unchanged() {
    let project = TestProject::with_steps(
        "\n  a: { run: 'true' }\n  b: { needs: a, run: 'true', if: steps.a.failed }",
    );
    project.write_file("invalid.yaml", "steps: { a: { rnu: x } }");
    let tests = "
workflow: flow.yaml
tests:
  passes: { commands: { a: [{ exit_code: 0 }] }, expect: { outcome: done } }
  fails: { commands: { a: [{ exit_code: 1 }] }, expect: { outcome: done } }
";
    project.write_file("flow.test.yaml", tests);
    project.write_file(
        ".agents/skills/style/SKILL.md",
        "---\nname: style\ndescription: Style rules.\n---\nBe brief.",
    );
    project.write_file(".agents/skills/style/references/words.md", "Words.");
    project.write_file(
        ".agents/skills/other/SKILL.md",
        "---\nname: Other\ndescription: Invalid name.\n---\nBody.",
    );
    project.write_file(
        ".claude/agents/fixer.md",
        "---\nname: fixer\ndescription: Fixes bugs.\n---\nYou fix bugs.",
    );
    let commands = [
        "validate flow.yaml invalid.yaml missing.yaml --json",
        "test --json",
        "graph flow.yaml --format json",
        "skills list --agents --json",
        "skills show style --json",
        "skills check --json",
    ];
    assert_golden(
        "json_workflow_tools",
        &record_transcript(&project, &commands),
    );
}

#[test]
fn doctor_output_is_unchanged() {
    let project = TestProject::with_steps("\n  a: { run: 'true' }");
    project.run_flow("run flow.yaml").assert_success();
    let mut report = project.run_json("doctor");
    // These values depend on the machine, so only their keys are compared.
    for key in ["git", "sandbox", "store_is_safe", "notes"] {
        *report.get_mut(key).unwrap() = json!("[machine]");
    }
    for agent in report["agents"].as_array_mut().unwrap() {
        redact("message", agent.get_mut("state").unwrap());
    }
    redact("", &mut report);
    assert_golden("json_doctor", &normalize(&project, &format!("{report:#}")));
}
