//! Which changes `flow undo` reverts, and which it leaves.

use crate::support::{ChildProcess, TestProject, wait_until};

const ORIGINAL_LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const BUILD_STEP: &str = "\n  build: { role: writer, task: T }";
const BLOCK: &str = r#"touch "$OUTSIDE/started"; sleep 60"#;

fn create_project(steps: &str, script: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_file("app.txt", ORIGINAL_LINES);
    project.set_role_script("writer", &format!("{script}; report"));
    project
}

fn spawn_blocked_run(project: &TestProject) -> ChildProcess<'_> {
    let process = project.spawn_flow("run flow.yaml");
    wait_until("the writer blocks", || {
        project.outside.join("started").exists()
    });
    process
}

#[test]
fn undo_keeps_hand_edits_made_at_gate() {
    let project = create_project(BUILD_STEP, "echo agent >> app.txt");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_shell("echo user > notes.txt; sed -i s/1/fix/ app.txt")
        .assert_success();
    project.run_flow("approve").assert_waiting_at("build");
    project.run_flow("undo build").assert_success();
    assert_eq!(project.read_file("notes.txt"), "user\n");
    assert_eq!(
        project.read_file("app.txt"),
        ORIGINAL_LINES.replace('1', "fix")
    );
}

#[test]
fn undo_keeps_commit_and_other_run_between_revisions() {
    let project = create_project(BUILD_STEP, "echo agent >> app.txt");
    project.write_file(
        "other.yaml",
        "roles: { other: { prompt: P, access: write } }\nsteps: { extra: { role: other, task: T } }",
    );
    project.set_role_script(
        "other",
        "echo x > extra.txt; sed -i s/4/other/ app.txt; report",
    );
    project.commit_all();
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_flow("run other.yaml")
        .assert_waiting_at("extra");
    project
        .run_shell("sed -i s/1/pulled/ app.txt")
        .assert_success();
    project.commit_all();
    project
        .run_flow("reject --run 1 -m again")
        .assert_waiting_at("build");
    project.run_flow("undo BUILD").assert_success();
    assert!(project.has_file("extra.txt"));
    assert_eq!(
        project.read_file("app.txt"),
        ORIGINAL_LINES.replace('1', "pulled").replace('4', "other")
    );
}

#[test]
fn undo_reverts_check_changes_only_in_files_of_step() {
    let project = create_project(
        "
  build: { role: writer, task: T, approve: false }
  format: { needs: build, run: 'sed -i s/agent/AGENT/ app.txt; echo x > report.txt', check: true }
",
        "echo agent >> app.txt",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("undo build").assert_success();
    assert_eq!(project.read_file("app.txt"), ORIGINAL_LINES);
    assert!(project.has_file("report.txt"));
}

#[test]
fn undo_reverts_cancelled_attempt_by_step_name() {
    let project = create_project(BUILD_STEP, &format!("rm app.txt; {BLOCK}"));
    let process = spawn_blocked_run(&project);
    project.run_flow("cancel").assert_success();
    process.wait();
    project.run_flow("undo build").assert_success();
    assert_eq!(project.read_file("app.txt"), ORIGINAL_LINES);
}

#[test]
fn undo_after_crash_requires_confirmation() {
    let project = create_project(BUILD_STEP, &format!("echo half >> app.txt; {BLOCK}"));
    spawn_blocked_run(&project).kill();
    project
        .run_flow("undo build")
        .assert_user_error("undo build --yes");
    project.run_flow("undo build --yes").assert_success();
    assert_eq!(project.read_file("app.txt"), ORIGINAL_LINES);
}

#[test]
fn undo_of_resumed_step_leaves_unattributed_changes() {
    let project = create_project(BUILD_STEP, BLOCK);
    spawn_blocked_run(&project).kill();
    project.write_file("notes.txt", "user");
    project.set_role_script("writer", "echo agent >> app.txt; report");
    project.run_flow("resume").assert_waiting_at("build");
    project
        .run_flow("undo BUILD")
        .assert_success()
        .assert_stderr_contains("undo build --yes");
    assert_eq!(project.read_file("app.txt"), ORIGINAL_LINES);
    assert_eq!(project.read_file("notes.txt"), "user");
}

#[test]
fn undo_keeps_files_that_step_stopped_ignoring() {
    let project = create_project(BUILD_STEP, "echo other > .gitignore");
    project.write_file(".gitignore", ".env\ndata/\n");
    project.write_file(".env", "KEY=1");
    project.write_file("data/rows.csv", "rows");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("undo BUILD").assert_success();
    assert_eq!(project.read_file(".gitignore"), ".env\ndata/\n");
    assert!(project.has_file(".env") && project.has_file("data/rows.csv"));
}

#[test]
fn undo_preserves_permissions_of_modified_and_deleted_files() {
    let project = create_project(BUILD_STEP, "echo agent >> app.txt; rm key; chmod +x tool");
    project
        .run_shell("echo x | tee key > tool; chmod 600 app.txt key; chmod 640 tool")
        .assert_success();
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.run_flow("undo BUILD").assert_success();
    for (file, mode) in [
        ("app.txt", "-rw-------"),
        ("key", "-rw-------"),
        ("tool", "-rw-r-----"),
    ] {
        project
            .run_shell(&format!("ls -l {file}"))
            .assert_stdout_contains(mode);
    }
}

#[test]
fn undo_follows_file_that_user_renamed() {
    for observing_command in ["true", "flow approve"] {
        let project = create_project(BUILD_STEP, "echo agent >> app.txt");
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        project.run_shell(&format!("mv app.txt moved.txt; {observing_command}"));
        project.run_flow("undo build").assert_success();
        assert_eq!(project.read_file("moved.txt"), ORIGINAL_LINES);
        assert!(!project.has_file("app.txt"));
    }
}
