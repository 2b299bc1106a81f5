//! Access control without a sandbox, and flow's tools for `command` agents. tests/agents covers the
//! sandbox.

use serde_json::json;

use crate::support::{TestProject, assert_contains_all, wait_until};

fn create_unsandboxed_project(steps: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_user_config("default: command:agent\nsandbox: false");
    project
}

#[test]
fn reader_that_modifies_files_waits_with_blocker() {
    for modification in [
        "touch new",
        "echo 2 > old",
        "rm old",
        "chmod +x old",
        "cp -p old .t; echo 2 > old; touch -r .t old; rm .t",
    ] {
        let project = create_unsandboxed_project(
            "\n  review: { role: reader, task: R., retry: 2 }\n  next: { needs: review, run: ran }",
        );
        project.write_file("old", "1\n");
        project.set_role_script("reader", &format!("{modification}; report"));
        project
            .run_flow("run flow.yaml --yes")
            .assert_waiting_at("review")
            .assert_stderr_contains("by its agent unless you changed them");
        assert_eq!(project.read_trace(), "review", "{modification}");
    }
}

#[test]
fn report_is_kept_when_user_saves_file_during_reader() {
    let project = create_unsandboxed_project(
        "\n  review: { role: reader, task: R., approve: false }\n  next: { needs: review, run: ran }",
    );
    project.set_role_script(
        "reader",
        r#"echo $$ > "$OUTSIDE/started"; until [ -e notes ]; do sleep 0.02; done
        if [ $CALL_NUMBER = 1 ]; then report '"body": "The paid work."'
        else report '"edits": []'; fi"#,
    );
    let run = project.spawn_flow("run flow.yaml --yes");
    project.wait_for_pid_file("started");
    project.write_file("notes", "by the user");
    run.wait().assert_waiting_at("review");
    let report = project.run_json("show REVIEW_v1");
    assert_eq!(report["body"], "The paid work.");
    assert_contains_all(
        report["blockers"][0].as_str().unwrap(),
        &[
            "files changed while this read-only step was running",
            "notes",
        ],
    );

    // A revision that consists of edits does not inherit flow's blocker.
    project.run_flow("reject -m Again.").assert_done();
    assert_eq!(project.read_trace(), "review review next");
}

#[test]
fn failure_of_reader_also_names_modified_files() {
    let project = create_unsandboxed_project("\n  review: { role: reader, task: R. }");
    project.set_role_script("reader", "touch new; exit 7");
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("exited with code 7")
        .assert_stderr_contains("were not reverted: new");
}

#[test]
fn reader_may_write_ignored_files() {
    let project = create_unsandboxed_project("\n  review: { role: reader, task: R. }");
    project.write_file(".gitignore", "*.log");
    project.set_role_script(
        "reader",
        "mkdir __pycache__; touch a.log __pycache__/b; report",
    );
    project
        .run_shell("flow run flow.yaml --yes > progress 2>&1")
        .assert_success();
}

#[test]
fn unattributable_change_requires_user_decision() {
    let project = create_unsandboxed_project(
        "
  a: { role: reader, task: A. }
  b: { role: reviewer, task: B. }",
    );
    project.set_role_script(
        "reader",
        r#"until grep -qx b "$OUTSIDE/trace"; do sleep 0.02; done; touch new; report"#,
    );
    project.set_role_script("reviewer", "until [ -e new ]; do sleep 0.02; done; report");
    project
        .run_flow("run flow.yaml --yes")
        .assert_exit_code(3)
        .assert_stderr_contains("the source of the change is unknown: new");
    assert_eq!(
        project.run_json("status")["run"]["waiting"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let project = create_unsandboxed_project("\n  a: { role: reader, task: A. }");
    project.set_role_script("reader", "echo '# more' >> flow.yaml; report");
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("a")
        .assert_stderr_contains("the source of the change is unknown: flow.yaml");
}

#[test]
fn tools_socket_accepts_only_processes_of_running_step() {
    let project = create_unsandboxed_project(
        "
  spec: { role: writer, task: S., approve: false }
  review: { role: reader, task: R., needs: spec }",
    );
    project.set_role_script(
        "writer",
        r#"echo code > file; report '"body": "The whole text."'"#,
    );
    project.set_role_script(
        "reader",
        r#"
flow tools read_artifact '{"name": "SPEC_v1"}' > "$OUTSIDE/read"
flow tools read_artifact '{"name": "SPEC", "patch": true}' >> "$OUTSIDE/read"
flow tools read_artifact '{"name": "SPECS"}' 2>> "$OUTSIDE/read"
echo "$FLOW_TOOLS" > "$OUTSIDE/new"; mv "$OUTSIDE/new" "$OUTSIDE/socket"
until [ -e "$OUTSIDE/tried" ]; do sleep 0.02; done
report | flow tools submit_report - >&2"#,
    );
    let run = project.spawn_flow("run flow.yaml");
    wait_until("the reader has its tools", || {
        project.outside.join("socket").exists()
    });
    let socket = project.read_file(project.outside.join("socket"));
    let assert_outside_submit_fails = || {
        let report = json!({ "status": "COMPLETE", "summary": "Forged." }).to_string();
        project
            .run_flow_with_args(&["tools", "submit_report", &report, "--socket", socket.trim()])
            .assert_user_error("this process is not part of it");
    };
    assert_outside_submit_fails();
    project.create_marker_file("tried");
    run.wait()
        .assert_waiting_at("review")
        .assert_stderr_contains("review, take 1");
    assert_outside_submit_fails();
    assert_contains_all(
        &project.read_file(project.outside.join("read")),
        &["The whole text.", "+code", "no artifact is called `SPECS`"],
    );
    project
        .run_flow("tools")
        .assert_user_error("inside an agent's step");
}

#[test]
fn tools_are_validated_and_changing_them_makes_result_stale() {
    let project = TestProject::with_workflow(
        "roles:
  r: { prompt: R, tools: { shell: ['cargo test | tee', 'git *'], webb: true } }
steps: { a: { role: r, task: A. } }",
    );
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("3 errors")
        .assert_stderr_contains("did you mean `web`?")
        .assert_stderr_contains("invalid command prefix");
    project.write_file(
        "flow.yaml",
        "roles: { r: { prompt: R, tools: { mcp: hub } } }\nsteps: { a: { role: r, task: A. } }\n",
    );
    project
        .run_flow("run flow.yaml")
        .assert_user_error("not under `mcp_servers`");
    project.write_file(
        "flow.yaml",
        project
            .read_file("flow.yaml")
            .replace("mcp: hub", "web: true"),
    );
    project
        .run_flow("run flow.yaml --dry-run")
        .assert_success()
        .assert_stderr_contains("does not support these tool settings of the role `r`: `web`");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.write_file(
        "flow.yaml",
        project
            .read_file("flow.yaml")
            .replace("web: true", "web: false"),
    );
    project
        .run_flow("resume --reload")
        .assert_waiting_at("a")
        .assert_stderr_contains("stale");
}
