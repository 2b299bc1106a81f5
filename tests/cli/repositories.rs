//! Worktrees in repositories with submodules, filters, squash merges and bare layouts.

use std::path::PathBuf;

use crate::support::TestProject;

/// Expands to the name of the run's branch in a shell script.
pub const RUN_BRANCH: &str = "$(git for-each-ref --format='%(refname:short)' refs/heads/flow/)";

/// Runs `script`, which must succeed, and returns its trimmed standard output.
#[track_caller]
pub fn read_shell_output(project: &TestProject, script: &str) -> String {
    let output = project.run_shell(script).assert_success();
    output.stdout.trim().to_owned()
}

/// Returns a project with `steps`, whose one commit has `app.txt` and whatever `setup_script` adds.
pub fn create_repository(steps: &str, setup_script: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    read_shell_output(
        &project,
        &format!(
            "git config --global user.name t; git config --global user.email t@example.com
            git init -qb main; seq 9 > app.txt
            {setup_script}
            git add -A; git commit -qm initial"
        ),
    );
    project
}

/// Returns the path of `git-lfs`, which must be installed.
pub fn find_git_lfs() -> PathBuf {
    let search_path = std::env::var_os("PATH").unwrap();
    let mut candidates = std::env::split_paths(&search_path).map(|path| path.join("git-lfs"));
    candidates
        .find(|path| path.is_file())
        .expect("git-lfs is not on PATH")
}

/// Adds the submodule `vendor`, which has `lib.txt`.
pub const ADD_SUBMODULE: &str = "git init -qb main ../library; echo one > ../library/lib.txt
    git -C ../library add -A; git -C ../library commit -qm library
    git -c protocol.file.allow=always submodule add -q ../library vendor";

fn count_removed_worktrees(project: &TestProject) -> usize {
    project.run_json("gc")["removed"].as_array().unwrap().len()
}

#[test]
fn worktree_has_submodule_files_without_access_to_its_remote() {
    let project = create_repository("\n  test: { run: cat vendor/lib.txt }", ADD_SUBMODULE);
    read_shell_output(&project, "rm -rf ../library");
    project.run_flow("run flow.yaml --worktree").assert_done();
    assert_eq!(read_shell_output(&project, "git status --short"), "");
    assert_eq!(count_removed_worktrees(&project), 1);
}

#[test]
fn uninitialized_submodule_is_named() {
    let project = create_repository("\n  test: { run: ran }", ADD_SUBMODULE);
    read_shell_output(&project, "git submodule deinit -q vendor");
    project
        .run_flow("run flow.yaml --worktree")
        .assert_done()
        .assert_stderr_contains("submodule vendor is empty");
}

#[test]
fn gc_keeps_commit_that_exists_only_in_submodule_of_worktree() {
    let project = create_repository(
        "\n  work: { run: 'cd vendor; git commit -q --allow-empty -m mine; git branch mine; git checkout -q HEAD~' }",
        ADD_SUBMODULE,
    );
    project.run_flow("run flow.yaml --worktree").assert_done();
    project
        .run_flow("gc")
        .assert_stdout_contains("commits that the project lacks");
}

#[test]
fn failed_checkout_leaves_no_branch() {
    let project = create_repository(
        "\n  test: { run: ran }",
        "echo 'app.txt filter=crypt' > .gitattributes
        git config filter.crypt.clean cat; git config filter.crypt.smudge false
        git config filter.crypt.required true",
    );
    project
        .run_flow("run flow.yaml --worktree")
        .assert_user_error("filter");
    assert_eq!(
        read_shell_output(&project, &format!("echo {RUN_BRANCH}")),
        ""
    );
    assert_eq!(
        read_shell_output(&project, "git worktree list | wc -l"),
        "1"
    );
}

#[test]
fn squash_merge_counts_as_merged_despite_other_edits_to_same_file() {
    let project = create_repository("\n  work: { run: sed -i s/1/run/ app.txt }", "");
    project.run_flow("run flow.yaml --worktree").assert_done();
    read_shell_output(
        &project,
        "sed -i s/9/earlier/ app.txt; git commit -qam earlier",
    );
    assert_eq!(count_removed_worktrees(&project), 0);
    read_shell_output(
        &project,
        &format!(
            "git merge -q --squash {RUN_BRANCH}; git commit -qm squashed
            sed -i s/run/later/ app.txt; git commit -qam later"
        ),
    );
    assert_eq!(count_removed_worktrees(&project), 1);
    assert_eq!(
        read_shell_output(&project, &format!("echo {RUN_BRANCH}")),
        ""
    );
}

#[test]
fn gc_inside_worktree_does_not_count_its_own_branch_as_merged() {
    let project = create_repository(
        "\n  work: { run: 'pwd > $OUTSIDE/worktree; touch new' }",
        "",
    );
    project.run_flow("run flow.yaml --worktree").assert_done();
    project
        .run_shell("cd \"$(cat $OUTSIDE/worktree)\"; flow gc")
        .assert_stdout_contains("not merged");
}

#[test]
fn worktrees_of_bare_repository_share_one_store() {
    for (git_directory, link_script) in
        [(".bare", "echo 'gitdir: ./.bare' > .git"), ("shop.git", "")]
    {
        let mut project = create_repository("\n  work: { run: touch new }", "");
        read_shell_output(
            &project,
            &format!(
                "git clone -q --bare . ../hub/{git_directory}; cd ../hub; {link_script}
                git -C {git_directory} worktree add -q ../main main
                git -C {git_directory} worktree add -q -b topic ../topic"
            ),
        );
        project.root = project.root.with_file_name("hub").join("main");
        project.run_flow("run flow.yaml --worktree").assert_done();
        project.root.set_file_name("topic");
        assert_eq!(project.get_run_state(), "done");
        assert_eq!(count_removed_worktrees(&project), 0);
        read_shell_output(&project, &format!("git merge -q {RUN_BRANCH}"));
        assert_eq!(count_removed_worktrees(&project), 1);
    }
}

#[test]
fn existing_store_in_worktree_of_bare_repository_is_shared() {
    let mut project = create_repository("\n  work: { run: ran }", "");
    project.run_flow("run flow.yaml").assert_done();
    read_shell_output(
        &project,
        "git clone -q --bare . ../shop.git
        git -C ../shop.git worktree add -q ../main main
        git -C ../shop.git worktree add -q -b topic ../topic
        mv .flow ../main",
    );
    project.root.set_file_name("topic");
    assert_eq!(project.get_run_state(), "done");
}
