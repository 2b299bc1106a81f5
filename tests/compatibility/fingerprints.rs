//! The digests that new runs store. If one changes, finished steps of existing runs become stale and run again.

use std::fs;

use serde_json::{Value, json};

use crate::assert_golden;
use crate::fixture::{open_database, query_rows, read_journal};
use crate::support::{REPOSITORY_ROOT, TestProject};

/// Returns a project with `files` from `tests/golden/workflows`, and with the scripted agent's replies.
fn create_project(files: &[&str]) -> TestProject {
    let project = TestProject::empty();
    project.write_file(".flow/config.yaml", "name: fixture\n");
    for file in files.iter().chain(&["replies.yaml"]) {
        project.write_file(
            file,
            fs::read(format!("{REPOSITORY_ROOT}/tests/golden/workflows/{file}")).unwrap(),
        );
    }
    project
}

/// Appends `path digest` to `lines` for each BLAKE3 digest in `value`.
fn collect_digests(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::String(text) if blake3::Hash::from_hex(text).is_ok() => {
            lines.push(format!("{path} {text}"))
        }
        Value::Array(items) => {
            for item in items {
                collect_digests(path, item, lines);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                collect_digests(&format!("{path}.{key}"), field, lines);
            }
        }
        _ => {}
    }
}

/// Lists the digests in the journal of `run_id`, sorted, one per line.
fn format_journal_digests(project: &TestProject, run_id: u32) -> String {
    let mut lines = Vec::new();
    for event in read_journal(project, run_id) {
        for (tag, fields) in event.as_object().unwrap() {
            let step = fields
                .get("step")
                .or(fields.get("from"))
                .and_then(Value::as_str)
                .unwrap_or_default();
            collect_digests(&format!("{step} {tag}"), fields, &mut lines);
        }
    }
    lines.sort();
    lines.join("\n")
}

fn format_rows(project: &TestProject, query: &str) -> String {
    query_rows(&open_database(project), query)
        .iter()
        .map(|row| format!("{row}\n"))
        .collect()
}

/// Returns the error messages that the step `messages` printed, followed by the digests of the first run.
fn format_errors_and_digests(project: &TestProject) -> String {
    let logs = project.run_json("logs messages");
    format!(
        "{}\n{}",
        logs["logs"][0]["text"].as_str().unwrap(),
        format_journal_digests(project, 1)
    )
}

#[test]
fn digests_of_every_step_kind_are_unchanged() {
    let project = create_project(&["fingerprints.yaml", "fingerprints_inner.yaml"]);
    let run = "run fingerprints.yaml --agent script:replies.yaml --yes --jobs 1 \
               --answer size=large --answer count=3 --answer confirm=yes";
    project.run_flow(run).assert_exit_code(3);
    project.run_flow("approve").assert_success();
    assert_golden("digests_first_run", &format_journal_digests(&project, 1));

    let artifacts = "SELECT json_array(name, version, step, hash, standing, decided_by) FROM artifacts ORDER BY 1";
    assert_golden("artifact_rows", &format_rows(&project, artifacts));
    let items = "SELECT json_array(work, outer_items, key, item ->> 'value', item -> 'labels') FROM items ORDER BY 1";
    assert_golden("item_rows", &format_rows(&project, items));

    // The second run reuses the loop's items, whose output digests are computed differently.
    project.run_flow(run).assert_exit_code(3);
    assert_golden("digests_second_run", &format_journal_digests(&project, 2));
}

#[test]
fn evaluation_errors_are_unchanged() {
    let project = create_project(&["evaluation_errors.yaml", "evaluation_errors_inner.yaml"]);
    project
        .run_flow(
            "run evaluation_errors.yaml --agent script:replies.yaml --answer errors.bad_answer=b",
        )
        .assert_exit_code(3);
    assert_golden("evaluation_errors", &format_errors_and_digests(&project));
}

#[test]
fn limit_errors_are_unchanged() {
    let project = create_project(&["limit_errors.yaml"]);
    project.run_flow("run limit_errors.yaml").assert_success();
    assert_golden("limit_errors", &format_errors_and_digests(&project));
}

/// A rework that changes nothing adds the rerun count to the gate's subject.
#[test]
fn subject_of_an_unchanged_rework_is_unchanged() {
    let project = create_project(&[]);
    let workflow = "
roles: { reader: { prompt: You read. } }
steps:
  write: { role: reader, task: Write., approve: false }
  test: { needs: write, run: 'false', rework: { step: write, if: failed } }
";
    project.write_file("flow.yaml", workflow);
    project
        .run_flow("run flow.yaml --agent script:replies.yaml")
        .assert_exit_code(3);
    assert_eq!(
        project.run_json("status")["run"]["waiting"][0]["rework"]["reason"],
        "unchanged"
    );
    assert_golden(
        "digests_unchanged_rework",
        &format_journal_digests(&project, 1),
    );
}

fn hash_json(mut value: Value) -> blake3::Hash {
    value.sort_all_objects();
    blake3::hash(value.to_string().as_bytes())
}

/// This fingerprint includes an absolute path, so the test computes the expected value.
#[test]
fn fingerprint_of_a_skill_on_disk_is_unchanged() {
    let project = TestProject::with_workflow(
        "roles: { reader: { prompt: You read., skills: [style] } }\nsteps: { read: { role: reader, task: Read. } }",
    );
    project.write_file(
        ".agents/skills/style/SKILL.md",
        "---\nname: style\ndescription: Style rules.\n---\nBe brief.",
    );
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_exit_code(3);

    let directory = project.root.join(".agents/skills/style");
    let skill = json!({ "name": "style", "description": "Style rules.", "body": "Be brief.", "folder": directory });
    let role = json!({
        "name": "reader", "title": "reader", "prompt": "You read.", "access": "read",
        "skills": [{ "skill": skill, "shown": "name" }],
    });
    let step = json!({
        "agent": { "persona": role, "task": "Read.", "artifact": "READ", "constraints": [], "output": null },
    });
    let expected = blake3::hash([[0; 32], *hash_json(step).as_bytes()].as_flattened());
    assert_eq!(
        read_journal(&project, 1)[0]["started"]["start"]["basis"],
        expected.to_string()
    );
}

/// The state file's name includes a hash of the project's path, so the test computes the expected name.
#[test]
fn trigger_state_file_is_unchanged() {
    let project = TestProject::with_workflow(
        "name: poll\ninputs: { count: { default: one } }\ntriggers: { every: 1h }\nsteps: { a: { run: 'true' } }",
    );
    let watcher = project.spawn_flow("run flow.yaml --json");
    watcher.wait_for_output(r#""event":"ended""#, 1);
    let hash = hash_json(json!(["poll", { "count": "one" }, project.root])).to_string();
    assert_eq!(
        project.read_file(format!(".flow/store/patrol-{}", &hash[..16])),
        "1"
    );
}

#[test]
fn memory_rows_are_unchanged() {
    let project = TestProject::with_steps("\n  note: { role: reader, task: Note. }");
    project.set_role_script(
        "reader",
        "flow memory store swarm/shared/note '{\"z\": 1, \"a\": 2.50}' >&2; report",
    );
    project.run_flow("run flow.yaml --yes").assert_success();
    project
        .run_flow("memory store key 设计 -n notes --type working --tag a,b --importance 0.9 --ttl 7d --private")
        .assert_success();
    project
        .run_flow("memory delete key -n notes")
        .assert_success();
    let columns = "namespace, key, value, author, type, tags, importance, private, run, step, expires - created";
    assert_golden(
        "memory_rows",
        &format_rows(
            &project,
            &format!("SELECT json_array({columns}) FROM memory"),
        ),
    );
}
