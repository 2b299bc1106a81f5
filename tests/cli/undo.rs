//! `flow undo`.

use crate::support::{TestProject, assert_contains_all};

const ORIGINAL_LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

fn create_project_with_finished_writer() -> TestProject {
    let project = TestProject::with_steps("\n  build: { role: writer, task: T }");
    project.write_file("shared.txt", ORIGINAL_LINES);
    project.write_file("old.txt", "old");
    project.set_role_script(
        "writer",
        "sed -i s/^1/agent$CALL_NUMBER/ shared.txt; echo new > new.txt; rm -f old.txt; report",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    project
}

#[test]
fn undo_reverts_step_changes_and_keeps_user_edits_in_same_file() {
    let project = create_project_with_finished_writer();
    project
        .run_shell("sed -i s/^9/user/ shared.txt; echo user > user.txt")
        .assert_success();
    project
        .run_flow("undo BUILD_v1")
        .assert_success()
        .assert_stderr_contains("flow redo build");
    assert_eq!(
        project.read_file("shared.txt"),
        ORIGINAL_LINES.replace('9', "user")
    );
    assert_eq!(
        ["old.txt", "new.txt", "user.txt"].map(|file| project.has_file(file)),
        [true, false, true]
    );
    project
        .run_flow("undo BUILD_v1")
        .assert_user_error("contains none of its changes");
    project.run_flow("redo build").assert_waiting_at("build");
    assert_contains_all(
        &project.read_last_briefing("build"),
        &["NOT all in the project"],
    );
}

#[test]
fn undo_changes_nothing_on_conflict_with_user_edit() {
    let project = create_project_with_finished_writer();
    project
        .run_shell("sed -i s/agent1/user/ shared.txt")
        .assert_success();
    project
        .run_flow("undo BUILD")
        .assert_user_error("shared.txt");
    assert!(project.has_file("new.txt"));
    assert!(!project.has_file("old.txt"));
    assert!(project.read_file("shared.txt").starts_with("user"));
}

#[test]
fn undo_keeps_user_edits_between_revisions() {
    let project = create_project_with_finished_writer();
    project
        .run_shell("sed -i s/^9/user/ shared.txt")
        .assert_success();
    project
        .set_role_script("writer", "sed -i s/^5/again/ shared.txt; report")
        .run_flow("redo build --yes")
        .assert_done();
    project.run_flow("undo BUILD").assert_success();
    assert_eq!(
        project.read_file("shared.txt"),
        ORIGINAL_LINES.replace('9', "user")
    );
}
