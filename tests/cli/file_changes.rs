//! Recording of a writer's file changes, without modifying the user's git repository.

use serde_json::{Value, json};

use crate::support::{TestProject, assert_contains_none};

/// Runs the workflow with `script` as the writer, and returns the recorded file list.
fn run_writer(project: &TestProject, script: &str) -> Value {
    project.set_role_script("writer", &format!("set -e; {script}; report"));
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_json("show BUILD")["files"].clone()
}

fn create_project() -> TestProject {
    TestProject::with_steps("\n  build: { role: writer, task: Build. }")
}

#[test]
fn records_all_change_types_and_unusual_names_without_repository() {
    let project = create_project();
    project
        .run_shell(
            "echo a > edited; echo b > deleted; echo c > untouched
             echo d > now_a_directory
             echo e > script; mkdir now_a_link elsewhere; touch {now_a_link,elsewhere}/f",
        )
        .assert_success();
    let script = "echo more >> edited; rm deleted now_a_directory; mkdir now_a_directory
        echo x > 'now_a_directory/说明 1.md'; ln -s nowhere link
        rm -r now_a_link; ln -s elsewhere now_a_link; chmod +x script; echo y > ./-rf";
    assert_eq!(
        run_writer(&project, script),
        json!([
            "-rf",
            "deleted",
            "edited",
            "link",
            "now_a_directory",
            "now_a_directory/说明 1.md",
            "now_a_link",
            "now_a_link/f",
            "script"
        ])
    );
    project
        .run_flow("show BUILD --patch")
        .assert_stdout_contains("+more")
        .assert_stdout_contains("说明 1.md");
    assert!(!project.has_file(".git"));
}

#[test]
fn user_index_branches_stash_and_edits_are_unchanged() {
    let project = create_project();
    project
        .run_shell("echo 1 > staged; echo 1 > dirty")
        .assert_success();
    project.commit_all();
    let print_git_state = "git diff --cached; git for-each-ref; git stash list; git count-objects";
    let before = project
        .run_shell(&format!(
            "echo 0 > dirty; git stash -q; echo 2 > staged; git add staged; echo 2 > dirty
             {print_git_state}"
        ))
        .assert_success()
        .stdout;
    assert_eq!(run_writer(&project, "echo x > new"), json!(["new"]));
    assert_eq!(project.run_shell(print_git_state).stdout, before);
}

#[test]
fn changed_files_accumulate_across_revisions() {
    let project = create_project();
    project.set_role_script(
        "writer",
        "if [ $CALL_NUMBER = 1 ]; then echo 1 > kept; echo 1 > undone
         else echo 2 > added; rm undone; fi; report",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project.write_file("user_file", "");
    project
        .run_flow("reject -m more")
        .assert_waiting_at("build");
    assert_eq!(
        project.run_json("show BUILD_v2")["files"],
        json!(["added", "kept"])
    );
}

#[test]
fn ignored_files_are_excluded_unless_tracked() {
    let project = create_project();
    project
        .run_shell(
            "git init -q; echo '*.gen' > .gitignore; echo 1 > tracked.gen
             git add -f tracked.gen; echo local >> .git/info/exclude",
        )
        .assert_success();
    project.commit_all();
    assert_eq!(
        run_writer(
            &project,
            "echo 2 | tee tracked.gen other.gen local >&2
             mkdir node_modules; touch node_modules/x"
        ),
        json!(["tracked.gen"])
    );
}

#[test]
fn newly_ignored_file_is_not_recorded_as_deleted() {
    let project = create_project();
    project.write_file(".env", "PASSWORD=hunter2");
    assert_eq!(
        run_writer(&project, "echo .env > .gitignore"),
        json!([".gitignore"])
    );
    assert_contains_none(&project.run_flow("show BUILD --patch").stdout, &["hunter2"]);
}

#[test]
fn files_in_nested_repositories_are_recorded() {
    let project = create_project();
    let script = "git init -q; git init -q part; git init -q part/deeper
        echo x > part/a; echo x > part/deeper/b; git init -q empty";
    assert_eq!(
        run_writer(&project, script),
        json!(["part/a", "part/deeper/b"])
    );
}

#[test]
fn templates_can_read_changed_files_and_diff() {
    let project = TestProject::with_steps(
        r#"
  build: { role: writer, task: Build. }
  inspect:
    needs: build
    run: cat > "$OUTSIDE/received"
    stdin: '{{ steps.build.files }}{{ steps.build.diff }}'"#,
    );
    run_writer(&project, "echo hello > new");
    let received = project.read_file(project.outside.join("received"));
    assert!(
        received.starts_with("[\"new\"]diff --git") && received.ends_with("+hello\n"),
        "{received}"
    );
}
