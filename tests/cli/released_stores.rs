//! Stores of format 2, which have no change log.

use std::os::unix::process::CommandExt;

use crate::commits::{list_changed_files, read_committed_file, run_in_worktree};
use crate::fixtures::{convert_store_to_format_2, remove_event_field};
use crate::repositories::create_repository;
use crate::support::{FLOW_BINARY, TestProject, assert_contains_all};

/// The user ID of `nobody`. File permissions do not restrict root.
const UNPRIVILEGED_USER_ID: u32 = 65534;

#[test]
fn read_only_store_is_read_without_migration() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: T }");
    project.set_role_script("writer", "touch made.txt; report");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("memory store key kept").assert_success();
    convert_store_to_format_2(&project);
    let script = format!("cp '{FLOW_BINARY}' \"$OUTSIDE/flow\"; chmod -R a+rX ..; chmod -R a-w .");
    project.run_shell(&script).assert_success();
    for (arguments, is_success, expected_text) in [
        ("status", true, "made.txt"),
        ("show BUILD", true, "take 1"),
        ("memory get key", true, "kept"),
        ("diff", false, "read-only"),
        ("memory store key new", false, "readonly"),
    ] {
        let mut command = project.build_command(project.outside.join("flow"));
        if nix::unistd::geteuid().is_root() {
            command.uid(UNPRIVILEGED_USER_ID);
        }
        let output = command.args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.success(), is_success, "{arguments}: {text}");
        assert_contains_all(&text, &[expected_text]);
    }
    project.run_shell("chmod -R u+w .").assert_success();
    project.run_flow("approve").assert_done();
}

#[test]
fn open_run_commits_what_its_commands_changed_before_upgrade() {
    let project = create_repository(
        "
  scaffold: { run: 'echo scaffold > code.txt; touch first.txt; rm old.txt' }
  build: { after: scaffold, role: writer, task: T }
  format: { needs: build, run: 'echo formatted >> code.txt; sed -i s/9/formatted/ app.txt' }
  ship: { after: format, ask: Ship? }",
        "touch old.txt",
    );
    project.set_role_script("writer", "echo built >> code.txt; report");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    project.run_flow("approve").assert_waiting_at("ship");
    convert_store_to_format_2(&project);
    project.run_flow("answer yes").assert_done();
    assert_eq!(
        list_changed_files(&project),
        "app.txt\ncode.txt\nfirst.txt\nold.txt"
    );
    assert_eq!(
        read_committed_file(&project, "code.txt"),
        "scaffold\nbuilt\nformatted"
    );
    assert_eq!(run_in_worktree(&project, "git status --short"), "");
}

#[test]
fn open_run_without_writer_commits_what_its_commands_changed() {
    let steps = "\n  generate: { run: touch made.txt }\n  ship: { after: generate, ask: Ship? }";
    let project = create_repository(steps, "");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("ship");
    convert_store_to_format_2(&project);
    project.run_flow("answer yes").assert_done();
    assert_eq!(list_changed_files(&project), "made.txt");
}

#[test]
fn gate_that_passed_on_approved_report_stays_passed_until_output_changes() {
    let project = crate::approved_commands::create_project_with_approved_review();
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("review");
    remove_event_field(&project, "$.started.start.requires_approval");
    project.run_flow("resume").assert_done();
    project.run_flow("redo plan").assert_done();
    project.write_file("../outside/plan", "destroy");
    project.run_flow("redo plan").assert_waiting_at("review");
}
