//! Commits that arrive during an attempt are not the step's, even in a file that the step edits.

use crate::repositories::{create_repository, read_shell_output};
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

/// Runs a writer with `script` to its gate. The branch `colleague` has changed line 5 of `app.txt`,
/// and added `new.txt`.
fn run_writer(script: &str) -> TestProject {
    let project = create_repository("\n  build: { role: writer, task: T }", "");
    read_shell_output(
        &project,
        "git switch -qc colleague; sed -i s/5/theirs/ app.txt; echo theirs > new.txt
        git add -A; git commit -qm theirs; git switch -q main",
    );
    project.set_role_script("writer", &format!("{{ {script}; }} >&2; report"));
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
}

fn read_patch(project: &TestProject) -> String {
    project.run_flow("show BUILD --patch").stdout
}

#[test]
fn undo_keeps_pulled_lines_of_file_that_step_edited() {
    let edit = "sed -i s/1/built/ app.txt";
    let pull = "git pull -q --no-edit --autostash";
    for script in [
        format!("{pull} --ff-only . colleague; sed -i s/4/built/ app.txt; echo built >> new.txt"),
        format!("{edit}; {pull} --ff-only . colleague"),
        format!("{edit}; git commit -qam own; {pull} --rebase . colleague"),
        format!("{edit}; git commit -qam own; {pull} --no-rebase . colleague"),
        format!("{pull} --ff-only . colleague; {edit}; git commit -qam own"),
        format!("git reset -q --hard colleague; {edit}"),
        format!("{pull} --ff-only . colleague; sed -i s/theirs/built/ app.txt"),
        "sed -i s/5/own/ app.txt; git commit -qam own; git merge colleague
        seq 9 | sed s/5/built/ > app.txt; git commit -qam resolved"
            .to_owned(),
    ] {
        let project = run_writer(&script);
        let patch = read_patch(&project);
        assert_contains_all(&patch, &["+built"]);
        assert_contains_none(&patch, &["+theirs"]);
        project.run_flow("undo BUILD").assert_success();
        let difference = read_shell_output(&project, "git diff colleague");
        assert_eq!(difference, "", "{script}");
    }
}

#[test]
fn commit_that_step_merges_from_its_own_branch_is_its_change() {
    let project = run_writer(
        "git switch -qc own; echo built >> app.txt; git commit -qam own; git switch -q main; git merge -q own",
    );
    assert_contains_all(&read_patch(&project), &["+built"]);
}

#[test]
fn reset_that_keeps_working_files_brings_no_change() {
    let project = run_writer("git reset -q colleague; sed -i s/1/built/ app.txt");
    assert_contains_none(&read_patch(&project), &["theirs"]);
    project.run_flow("undo BUILD").assert_success();
    assert_eq!(project.read_file("app.txt"), "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
}

#[test]
fn commit_that_step_merges_from_temporary_worktree_is_its_change() {
    let project = run_writer(
        r#"git worktree add -q "$OUTSIDE/side" -b side; echo built > "$OUTSIDE/side/own.txt"
        git -C "$OUTSIDE/side" add -A; git -C "$OUTSIDE/side" commit -qm own; git merge -q side"#,
    );
    assert_contains_all(&read_patch(&project), &["+built"]);
}

#[test]
fn gate_shows_commit_that_arrives_during_attempt_as_external() {
    let project = run_writer("git merge -q colleague");
    assert_contains_none(&read_patch(&project), &["theirs"]);
    let diff = project.run_flow("diff").stdout;
    assert_contains_all(&diff, &["changed outside flow", "+theirs"]);
}

#[test]
fn undo_restores_commit_and_uncommitted_lines_that_step_discarded() {
    for (target, expected_line) in [("HEAD~", "5"), ("colleague", "theirs")] {
        let project = create_repository("\n  build: { role: writer, task: T }", "");
        read_shell_output(
            &project,
            "sed -i s/1/committed/ app.txt; git commit -qam mine
            git switch -qc colleague; sed -i s/5/theirs/ app.txt; git commit -qam theirs
            git switch -q main; echo uncommitted >> app.txt",
        );
        project.set_role_script("writer", &format!("git reset -q --hard {target}; report"));
        project.run_flow("run flow.yaml").assert_waiting_at("build");
        assert_contains_all(&read_patch(&project), &["-uncommitted"]);
        project.run_flow("undo BUILD").assert_success();
        assert_eq!(
            project.read_file("app.txt").replace('\n', " "),
            format!("committed 2 3 4 {expected_line} 6 7 8 9 uncommitted ")
        );
    }
}
