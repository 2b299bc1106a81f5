//! Projects that are renamed or copied while a run is open.

use crate::repositories::{RUN_BRANCH, create_repository, read_shell_output};
use crate::support::{TestProject, wait_until};

const BUILD_STEP: &str = "\n  build: { role: writer, task: T }";

fn rename_project(project: &mut TestProject, name: &str) {
    let new_root = project.root.with_file_name(name);
    std::fs::rename(&project.root, &new_root).unwrap();
    project.root = new_root;
}

fn read_committed_file(project: &TestProject, path: &str) -> String {
    read_shell_output(project, &format!("git show {RUN_BRANCH}:{path}"))
}

#[test]
fn renamed_project_commits_to_its_branch() {
    let mut project = create_repository(BUILD_STEP, "");
    project.set_role_script("writer", "echo built > new.txt; report");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    rename_project(&mut project, "renamed");
    project.run_flow("approve").assert_done();
    assert_eq!(read_committed_file(&project, "new.txt"), "built");

    rename_project(&mut project, "renamed again");
    read_shell_output(&project, &format!("git merge -q {RUN_BRANCH}"));
    project.run_flow("gc").assert_stdout_contains("Removed");
}

#[test]
fn renamed_project_keeps_results_that_depend_on_its_paths() {
    let mut project = TestProject::with_workflow(
        "
roles: { reader: { prompt: You read., skills: [style] } }
steps:
  spec: { role: reader, task: T, approve: false }
  copy: { needs: spec, run: ran, env: { SPEC: '{{ steps.spec.file }}' } }
  review: { needs: copy, role: reader, task: T }
  ship: { needs: [spec, review], run: 'cat \"$SPEC\"', env: { SPEC: '{{ steps.spec.file }}' } }
",
    );
    project.write_file(
        ".claude/skills/style/SKILL.md",
        "---\nname: style\ndescription: The style.\n---\nUse tabs.\n",
    );
    read_shell_output(&project, "cp \"$OUTSIDE/bin/agent\" agent");
    project
        .run_shell("flow run \"$PWD/flow.yaml\" --agent command:./agent")
        .assert_waiting_at("review");
    for name in ["renamed", "renamed again"] {
        rename_project(&mut project, name);
        project
            .run_flow("resume --reload")
            .assert_waiting_at("review");
    }
    project
        .run_flow("reject -m again")
        .assert_waiting_at("review");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "spec copy review review");
}

#[test]
fn copy_reloads_its_own_workflow() {
    let mut project = create_repository("\n  spec: { role: reader, task: original }", "");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    read_shell_output(
        &project,
        "cp -a . ../copy; sed -i s/original/edited/ ../copy/flow.yaml",
    );
    project.root.set_file_name("copy");
    project
        .run_flow("resume --reload")
        .assert_waiting_at("spec");
    project.run_flow("approve --yes").assert_done();
    assert!(project.read_last_briefing("spec").contains("edited"));
}

#[test]
fn cancel_in_copy_leaves_processes_of_original_running() {
    let project = create_repository(BUILD_STEP, "");
    project.set_role_script(
        "writer",
        r#"touch "$OUTSIDE/started"; until [ -e "$OUTSIDE/continue" ]; do sleep 0.02; done; report"#,
    );
    let original = project.spawn_flow("run flow.yaml");
    wait_until("the writer starts", || {
        project.outside.join("started").exists()
    });
    read_shell_output(&project, "cp -a . ../copy; cd ../copy; flow cancel");
    project.create_marker_file("continue");
    original.wait().assert_waiting_at("build");
    assert_eq!(project.count_calls("build"), 1);
}

#[test]
fn gc_in_copy_keeps_worktree_of_original() {
    let project = create_repository(
        "\n  work: { run: 'pwd > $OUTSIDE/worktree; touch new' }",
        "",
    );
    project.run_flow("run flow.yaml --worktree").assert_done();
    read_shell_output(
        &project,
        &format!(
            "cp -a . ../copy; cd ../copy; git merge -q {RUN_BRANCH}; flow gc
            test -e \"$(cat $OUTSIDE/worktree)/new\""
        ),
    );
}

#[test]
fn copy_gets_its_own_worktree_with_the_changes_so_far() {
    let mut project = create_repository(BUILD_STEP, "");
    project.set_role_script("writer", "echo $CALL_NUMBER >> new.txt; report");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_waiting_at("build");
    read_shell_output(&project, "cp -a . ../copy");
    project
        .run_flow("reject -m more")
        .assert_waiting_at("build");
    let original_root = project.root.clone();

    project.root.set_file_name("copy");
    project.run_flow("diff").assert_stdout_contains("+1");
    project.run_flow("approve").assert_done();
    assert_eq!(read_committed_file(&project, "new.txt"), "1");
    assert_eq!(
        read_shell_output(&project, "git worktree list | wc -l"),
        "2"
    );

    project.root = original_root;
    read_shell_output(&project, &format!("git diff --quiet main {RUN_BRANCH}"));
    project.run_flow("approve").assert_done();
    assert_eq!(read_committed_file(&project, "new.txt"), "1\n2");
}
