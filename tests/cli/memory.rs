//! Shared memory, from the command line, from steps and in templates.

use serde_json::{Value, json};

use crate::support::{TestProject, assert_contains_all, assert_contains_none, wait_until};

/// Runs `flow memory` with `arguments`, and returns the keys of the result, space-separated.
pub fn query_keys(project: &TestProject, arguments: &str) -> String {
    let output = project.run_json(&format!("memory {arguments}"));
    let keys = output["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["key"].as_str().unwrap());
    keys.collect::<Vec<_>>().join(" ")
}

/// Creates a project whose memory has `entries`, given as `(key, value)`.
pub fn create_project_with_entries(entries: &[(&str, &str)]) -> TestProject {
    let project = TestProject::empty();
    for (key, value) in entries {
        project
            .run_flow_with_args(&["memory", "store", key, value])
            .assert_success();
    }
    project
}

#[test]
fn values_round_trip() {
    let values = [
        "plain words",
        r#"{"n": 123456789012345678901234567890, "v": 1.10}"#,
        "{not json",
        "007",
        "null",
        "-5",
        "",
    ];
    let project = TestProject::empty();
    project
        .run_flow("memory get k")
        .assert_exit_code(1)
        .assert_stderr_contains("Key k not found in default");
    assert!(
        !project.has_file(".flow"),
        "a read must not create the store"
    );
    for value in values {
        project
            .run_flow_with_args(&["memory", "store", "k", value])
            .assert_success();
        assert_eq!(
            project.run_flow("memory get k").assert_success().stdout,
            format!("{value}\n")
        );
    }
    project
        .run_shell(r#"printf '\xef\xbb\xbf{"a": 1}\r\n' | flow memory store k -"#)
        .assert_success();
    assert_eq!(
        project.run_json("memory get k"),
        json!({ "found": true, "key": "k", "namespace": "default", "value": { "a": 1 } })
    );
    project.commit_all();
    assert_eq!(project.run_shell("git ls-files").stdout, "");
}

#[test]
fn history_survives_deletion_and_expiry() {
    let project = create_project_with_entries(&[("k", "one"), ("k", "two")]);
    project.run_flow("memory delete k").assert_success();
    project.run_flow("memory delete k").assert_exit_code(1);
    project.run_flow("memory get k").assert_exit_code(1);
    project
        .run_flow("memory store k three --ttl 1")
        .assert_success();
    wait_until("the entry expires", || {
        query_keys(&project, "list").is_empty()
    });
    assert_eq!(query_keys(&project, "search one two three"), "");
    let history = project.run_json("memory history k");
    let values: Vec<&Value> = history["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["value"])
        .collect();
    assert_eq!(json!(values), json!(["three", null, "two", "one"]));
    project
        .run_flow("memory history k")
        .assert_stdout_contains("(expired) three")
        .assert_stdout_contains("(deleted)");
    project
        .run_flow("memory store k four --ttl 1h")
        .assert_success();
    project
        .run_flow("memory get k")
        .assert_stdout_contains("four");
}

#[test]
fn dollar_and_slash_keys_are_equal_and_discoveries_are_not_overwritten() {
    let project = create_project_with_entries(&[
        ("swarm$shared$discovery-1", "first"),
        ("swarm/shared/discovery-1", "second"),
    ]);
    assert_eq!(
        query_keys(&project, "list 'swarm$shared' -n coordination"),
        "swarm/shared/discovery-1-2 swarm/shared/discovery-1"
    );
    project
        .run_flow("memory get swarm/shared/discovery-1")
        .assert_stdout_contains("first");
}

#[test]
fn list_filters_sorts_and_paginates() {
    let project = TestProject::empty();
    for line in [
        "a x --importance 0.9 --tag t,u",
        "b x --type working --tag t",
        "c x --importance 0.1 -n other",
    ] {
        project
            .run_flow(&format!("memory store {line}"))
            .assert_success();
    }
    project.run_flow("memory get b").assert_success();
    let cases = [
        ("list", "c b a"),
        ("list --sort importance", "a b c"),
        ("list --sort accessed", "b c a"),
        ("list --tag t", "b a"),
        ("list --tag t --tag u", "a"),
        ("list --type working", "b"),
        ("list -n other", "c"),
        ("list --author nobody", ""),
        ("list --limit 1 --offset 1", "b"),
        ("search x --sort importance --offset 1", "b c"),
        ("search x --tag u", "a"),
    ];
    for (arguments, expected) in cases {
        assert_eq!(query_keys(&project, arguments), expected, "{arguments}");
    }
    project
        .run_flow("memory list --limit 2")
        .assert_stderr_contains("--offset 2");
    assert_eq!(
        project.run_json("memory list --limit 3")["next_offset"],
        Value::Null
    );
}

#[test]
fn values_over_limits_are_rejected() {
    let project = TestProject::empty();
    project
        .run_shell("head -c 2000000 /dev/zero | tr '\\0' x | flow memory store big - || true")
        .assert_stderr_contains("limit of 1 MiB");
    project
        .run_flow(&format!("memory store {} x", "k".repeat(600)))
        .assert_user_error("512 bytes");
    project
        .run_flow("memory store ' ' x")
        .assert_user_error("invalid key: expected one line");
    project
        .run_flow("memory store k x --importance 5")
        .assert_user_error("from 0 to 1");
    project
        .run_flow("memory list --limit 5000")
        .assert_user_error("1 to 1000");
    assert_eq!(query_keys(&project, "list --history"), "");
}

#[test]
fn concurrent_acknowledged_writes_survive_kills() {
    let project = TestProject::empty();
    let script = r#"
        write_keys() {
          for index in $(seq 25); do
            flow memory store "w$1-$index" "$index" 2> /dev/null && echo "w$1-$index"
          done
        }
        for writer in $(seq 15); do write_keys $writer >> "$OUTSIDE/acknowledged" & done
        for index in $(seq 40); do
          flow memory store "killed-$index" x 2> /dev/null & pid=$!
          sleep "0.0$((RANDOM % 6))$((RANDOM % 10))"; kill -9 $pid 2> /dev/null || true
          if wait $pid; then echo "killed-$index" >> "$OUTSIDE/acknowledged"; fi
        done 2> /dev/null
        wait"#;
    project.run_shell(script).assert_success();
    let stored = query_keys(&project, "list --limit 1000");
    let acknowledged = project.read_file(project.outside.join("acknowledged"));
    assert_eq!(
        acknowledged
            .lines()
            .filter(|key| key.starts_with('w'))
            .count(),
        15 * 25
    );
    assert!(
        acknowledged
            .lines()
            .all(|key| stored.split(' ').any(|stored| stored == key))
    );
}

#[test]
fn subdirectory_and_worktree_share_memory() {
    let project = TestProject::empty();
    project.write_file("src/a.rs", "");
    project.commit_all();
    project
        .run_shell("git worktree add -q ../other; cd ../other/src; flow memory store k far")
        .assert_success();
    project
        .run_shell("cd src; flow memory get k")
        .assert_stdout_contains("far");
}

#[test]
fn private_key_is_restricted_to_author_and_secrets_are_masked() {
    let mut project = TestProject::with_steps(
        "
  a: { role: reader, task: A., approve: false }
  b: { role: reviewer, task: B., needs: a, approve: false }
  c: { run: 'flow memory store by-command \"{\\\"k\\\": \\\"$TOKEN\\\"}\"', needs: b }
secrets: [TOKEN]",
    );
    project.set_env("TOKEN", "hunter2-hunter2");
    project.set_role_script(
        "reader",
        r#"flow memory store own "$TOKEN" --private
           flow memory store 'swarm$scout-1$status' busy; report"#,
    );
    let forbidden_writes = "for arguments in 'store own x' 'delete own' \
        'store swarm/scout-1/status x' 'store open x --private' 'delete swarm/shared/threat-alert'
        do flow memory $arguments && exit 1; done; report";
    project.set_role_script("reviewer", forbidden_writes);
    project
        .run_shell("flow memory store open mine; flow memory store swarm/shared/threat-alert bad")
        .assert_success();
    project.run_flow("run flow.yaml").assert_done();
    project
        .run_flow("logs b")
        .assert_stdout_contains("`own` is private to reader-a, and you are reviewer-b");
    project
        .run_flow("memory store own x")
        .assert_user_error("private to reader-a");
    assert_contains_none(
        &project
            .run_flow("memory list --json")
            .assert_stdout_contains("***")
            .stdout,
        &["hunter2"],
    );
    assert_eq!(query_keys(&project, "list --author c"), "by-command");
    project.run_flow("memory delete own").assert_success();
}

#[test]
fn template_reads_snapshot_plus_upstream_writes_without_staleness() {
    let project = TestProject::with_steps(
        r#"
  before: { run: flow memory store list/b upstream }
  sibling: { run: flow memory store list/c sibling }
  use:
    role: reader
    needs: before
    task: >-
      {{ memory.get("style").indent }}; {{ memory.get("none") or "nothing" }};
      {{ memory.list("list/") | map(attribute="value") | join(",") }};
      {{ memory.history("list/a") | map(attribute="value") | join(",") }};
      {{ memory.search("new 设计") | map(attribute="key") | join(",") }}
"#,
    );
    for line in [
        r#"style '{"indent": 4}'"#,
        "list/a old",
        "list/a 'new 设计稿'",
        "other new",
    ] {
        project
            .run_flow(&format!("memory store {line}"))
            .assert_success();
    }
    project.set_role_script("reader", "flow memory store list/a own; report");
    project.run_flow("run flow.yaml").assert_waiting_at("use");
    assert_contains_all(
        &project.read_last_briefing("use"),
        &["4; nothing; upstream,new 设计稿; new 设计稿,old; list/a\n"],
    );
    project.run_flow("memory delete style").assert_success();
    project
        .run_flow("memory store list/z 'new 设计'")
        .assert_success();
    project.run_flow("approve").assert_done();
    assert_eq!(project.count_calls("use"), 1);

    project.write_file(
        "flow.yaml",
        "steps: { a: { run: [echo, '{{ memory.fetch(\"k\") }}'] } }",
    );
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("`memory` has no field `fetch`");
}
