//! A run's branch gets no line that no gate showed, or the run fails.

use crate::commits::{list_changed_files, list_commits, read_committed_file, run_in_worktree};
use crate::repositories::{ADD_SUBMODULE, RUN_BRANCH, create_repository, read_shell_output};
use crate::support::{TestProject, assert_contains_all};

const BUILD_STEP: &str = "\n  build: { role: writer, task: T }";
const ASK_THEN_BUILD: &str = "
  start: { ask: Start? }
  build: { after: start, role: writer, task: T }";

/// Returns a project in the directory `api` of its repository, whose writer runs `script`.
fn create_monorepo(script: &str) -> TestProject {
    let mut project = create_repository(BUILD_STEP, "mkdir -p api/.flow; mv flow.yaml api");
    project.root.push("api");
    project.set_role_script("writer", &format!("{{ {script}; }} >&2; report"));
    project
}

/// Runs a writer with `script` after the user has run `user_script` in the worktree, up to its gate.
fn run_after_user_edit(user_script: &str, script: &str) -> TestProject {
    let project = create_repository(ASK_THEN_BUILD, "");
    project.set_role_script("writer", &format!("{{ {script}; }} >&2; report"));
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("start");
    run_in_worktree(&project, user_script);
    project.run_flow("answer yes").assert_waiting_at("build");
    project
}

fn read_committed_lines(project: &TestProject) -> String {
    read_committed_file(project, "app.txt").replace('\n', " ")
}

#[test]
fn commit_of_step_outside_project_is_reverted_and_stays_in_worktree() {
    let project = create_monorepo(
        "touch new ../added; echo unseen >> ../app.txt; git add -A ..; git commit -qm own",
    );
    let output = project
        .run_flow("run flow.yaml --worktree --yes")
        .assert_done();
    assert_contains_all(&output.stderr, &["reverts them", "added", "app.txt"]);
    assert_eq!(list_changed_files(&project), "api/new");
    assert_eq!(run_in_worktree(&project, "tail -n1 app.txt"), "unseen");

    // The user can then take the changes over.
    run_in_worktree(&project, "git add -A; git commit -qm mine");
    project.run_flow("undo BUILD").assert_success();
    assert_eq!(list_changed_files(&project), "added\napp.txt");
}

#[test]
fn revert_outside_project_keeps_merged_and_users_commits() {
    let project = create_monorepo(
        "sed -i s/1/unseen/ ../app.txt; git commit -qam own; git merge -q --no-edit colleague",
    );
    read_shell_output(
        &project,
        "git switch -qc colleague; sed -i s/5/theirs/ ../app.txt; git commit -qam theirs; git switch -q main",
    );
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    run_in_worktree(&project, "sed -i s/2/mine/ app.txt; git commit -qam mine");
    project.run_flow("approve").assert_done();
    assert_eq!(read_committed_lines(&project), "1 mine 3 4 theirs 6 7 8 9");
}

#[test]
fn overlapped_commit_outside_project_fails_run() {
    let project = create_monorepo("printf 'a\\nb\\n' >> ../app.txt; git commit -qam own");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    run_in_worktree(&project, "sed -i s/b/mine/ app.txt; git commit -qam mine");
    project.run_flow("approve").assert_failed_with("app.txt");
    run_in_worktree(&project, "sed -i /a/d app.txt; git commit -qam remove");
    project.run_flow("resume").assert_done();
    assert_eq!(read_committed_lines(&project), "1 2 3 4 5 6 7 8 9 mine");
}

#[test]
fn earlier_uncommitted_lines_of_user_stay_off_branch() {
    for own_commit in ["true", "git commit -qam own"] {
        let project = run_after_user_edit(
            "echo mine >> app.txt; echo mine >> flow.yaml",
            &format!("echo built >> app.txt; {own_commit}"),
        );
        project.run_flow("approve").assert_done();
        assert_eq!(list_changed_files(&project), "app.txt");
        assert_eq!(read_committed_lines(&project), "1 2 3 4 5 6 7 8 9 built");
        assert_eq!(run_in_worktree(&project, "tail -n2 app.txt"), "mine\nbuilt");
    }
}

#[test]
fn change_to_uncommitted_lines_fails_run_until_user_commits_them() {
    let project = run_after_user_edit(
        "printf 'mine\\ndraft\\n' >> app.txt",
        "sed -i s/draft/built/ app.txt; touch new",
    );
    project.run_flow("approve").assert_failed_with("app.txt");
    project.run_flow("resume").assert_failed_with("app.txt");
    assert_eq!(list_commits(&project), "");
    run_in_worktree(&project, "git commit -qm mine app.txt");
    project.run_flow("resume").assert_done();
    assert_eq!(list_changed_files(&project), "app.txt\nnew");
    assert!(read_committed_lines(&project).ends_with("mine built"));
    assert_eq!(project.count_calls("build"), 1);
}

#[test]
fn undo_and_redo_commit_no_uncommitted_line_of_user() {
    let project = create_repository(BUILD_STEP, "");
    project.set_role_script(
        "writer",
        "sed -i \"1s/.*/take$CALL_NUMBER/\" app.txt; report",
    );
    project
        .run_flow("run flow.yaml --worktree --yes")
        .assert_done();
    run_in_worktree(&project, "sed -i s/9/mine/ app.txt");
    project.run_flow("undo BUILD").assert_success();
    assert_eq!(list_changed_files(&project), "");
    project.run_flow("redo build --yes").assert_done();
    assert_eq!(read_committed_lines(&project), "take2 2 3 4 5 6 7 8 9");
}

#[test]
fn approved_commit_has_no_adjacent_unreviewed_line() {
    let project = create_repository(
        "
  first: { role: writer, task: T, approve: false }
  build: { role: writer, task: T }",
        "",
    );
    project.set_role_script("writer", "echo $FLOW_STEP >> app.txt; report");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    project
        .run_flow("approve")
        .assert_done()
        .assert_stderr_contains("has an unreviewed commit");
    let approved = read_shell_output(&project, &format!("git show {RUN_BRANCH}~:app.txt"));
    assert!(approved.ends_with("9\nbuild"), "{approved}");
    assert!(read_committed_lines(&project).ends_with("9 first build"));
}

#[test]
fn commit_that_step_hid_from_worktree_is_reverted() {
    for hiding_command in [
        "git checkout -qb clean HEAD~",
        "git sparse-checkout set src",
    ] {
        let project = create_repository(BUILD_STEP, "mkdir src lib; touch src/a lib/b");
        project.set_role_script(
            "writer",
            &format!("echo unseen > lib/b; git commit -qam own; {hiding_command}; echo built > src/a; report"),
        );
        project
            .run_flow("run flow.yaml --worktree --yes")
            .assert_done();
        assert_eq!(list_changed_files(&project), "src/a", "{hiding_command}");
    }
}

#[test]
fn submodule_commit_must_have_approved_content() {
    for (script, reverting_command) in [
        ("echo built >> lib.txt", "git stash -q"),
        (
            "if [ $CALL_NUMBER = 1 ]; then echo rejected >> lib.txt; git commit -qam own; else echo one > lib.txt; fi",
            "git reset -q --hard",
        ),
    ] {
        let project = create_repository(BUILD_STEP, ADD_SUBMODULE);
        project.set_role_script("writer", &format!("cd vendor; {script}; report"));
        project
            .run_flow("run flow.yaml --worktree")
            .assert_waiting_at("build");
        project
            .run_flow("reject -m again")
            .assert_waiting_at("build");
        project.run_flow("approve").assert_failed_with("submodule");
        let approved = run_in_worktree(
            &project,
            &format!("cd vendor; cat lib.txt; {reverting_command}"),
        );
        project
            .run_flow("resume")
            .assert_failed_with("were reverted");
        run_in_worktree(
            &project,
            &format!("cd vendor; echo '{approved}' > lib.txt; git commit -qam approved"),
        );
        project.run_flow("resume").assert_done();
        assert_eq!(run_in_worktree(&project, "git status --short"), "");
    }
}

#[test]
fn gate_names_files_that_writer_changed_outside_project() {
    for options in ["", "--worktree"] {
        let project =
            create_monorepo("touch ../added; echo x >> ../app.txt; git commit -qm own ../app.txt");
        project.write_file("../notes", "The user's earlier change.");
        project
            .run_flow(&format!("run flow.yaml {options}"))
            .assert_waiting_at("build");
        project
            .run_flow("diff")
            .assert_stdout_contains("no approval covers: ../added, ../app.txt\n");
    }
}
