//! What snapshots include and copy, in repositories of different kinds.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::repositories::find_git_lfs;
use crate::support::{TestProject, assert_contains_all, assert_contains_none, wait_until};

const MEBIBYTE: u64 = 1024 * 1024;

fn create_project() -> TestProject {
    let project = TestProject::with_steps("\n  build: { role: writer, task: Build. }");
    run_script(
        &project,
        "git config --global user.name t; git config --global user.email t@example.com
         git config --global protocol.file.allow always",
    );
    project
}

#[track_caller]
fn run_script(project: &TestProject, script: &str) -> String {
    project.run_shell(script).assert_success().stdout
}

/// Runs the workflow with `script` as the writer, and returns the recorded file list.
#[track_caller]
fn run_writer(project: &TestProject, script: &str) -> Value {
    project.set_role_script("writer", &format!("set -e; {script}; report"));
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_json("show BUILD")["files"].clone()
}

fn read_patch(project: &TestProject) -> String {
    project
        .run_flow("show BUILD --patch")
        .assert_success()
        .stdout
}

fn measure_directory(path: &Path) -> u64 {
    let mut byte_count = 0;
    for entry in fs::read_dir(path).unwrap().flatten() {
        let metadata = entry.metadata().unwrap();
        byte_count += if metadata.is_dir() {
            measure_directory(&entry.path())
        } else {
            metadata.len()
        };
    }
    byte_count
}

#[track_caller]
fn assert_objects_below(project: &TestProject, max_bytes: u64) {
    let byte_count = measure_directory(&project.root.join(".flow/store/.git"));
    assert!(byte_count < max_bytes, "the store has {byte_count} bytes");
}

/// Moves the project to `services/api` in a new repository, whose root ignores two of its paths.
fn move_into_monorepo(project: &mut TestProject) {
    run_script(
        project,
        "mkdir -p services/api/.flow; mv flow.yaml services/api; git init -q
         printf '%s\\n' services/api/.env '/services/*/out/' /notes > .gitignore",
    );
    project.commit_all();
    project.root = project.root.join("services/api");
}

#[test]
fn subproject_follows_parent_exclude_and_configured_rules() {
    let mut project = create_project();
    move_into_monorepo(&mut project);
    run_script(
        &project,
        r#"echo /services/api/local >> ../../.git/info/exclude; echo '*.swp' > "$OUTSIDE/rules"
           git config core.excludesFile "$OUTSIDE/rules""#,
    );
    let script = "mkdir out; touch .env out/a local a.swp notes";
    assert_eq!(run_writer(&project, script), json!(["notes"]));
}

#[test]
fn isolated_copy_of_subproject_follows_parent_rules() {
    let mut project = create_project();
    let workflow = project.read_file("flow.yaml");
    project.write_file(
        "flow.yaml",
        workflow.replace("Build.", "Build., isolate: true"),
    );
    move_into_monorepo(&mut project);
    let script = "mkdir out; touch .env out/a notes";
    assert_eq!(run_writer(&project, script), json!(["notes"]));
}

#[test]
fn project_that_enclosing_repository_ignores_is_recorded() {
    let mut project = create_project();
    run_script(
        &project,
        "git init -q; echo /scratch > .gitignore; mkdir -p scratch/.flow; mv flow.yaml scratch",
    );
    project.root = project.root.join("scratch");
    assert_eq!(run_writer(&project, "touch a"), json!(["a"]));
}

#[test]
fn snapshot_equals_the_tree_that_git_writes() {
    let project = create_project();
    run_script(
        &project,
        "mkdir -p a/b a.b a0 empty; touch a/b/c a.b/c a0/c a-b ':(top)x' $'new\\nline' $'\\xff'
         echo x > run; chmod +x run; ln -s a link; seq 3000 | sed 's,^,a0/file-,' > \"$OUTSIDE/names\"
         touch $(cat \"$OUTSIDE/names\")",
    );
    project.commit_all();
    run_writer(
        &project,
        "echo y > a0/c; rm a-b; mkdir a-b; touch a-b/c ':(top)y'",
    );
    let tree = run_script(&project, "git add -A; git write-tree");
    run_script(&project, &format!("git -C .flow/store ls-tree -r {tree}"));
}

#[test]
fn unchanged_tracked_files_are_not_copied() {
    let project = create_project();
    run_script(
        &project,
        r#"git init -q "$OUTSIDE/library"; cd "$OUTSIDE/library"; echo 1 > code
           head -c 2M /dev/urandom > data; git add -A; git commit -qm library; cd - > /dev/null
           git init -q; git clone -q "$OUTSIDE/library" vendor
           for name in same touched; do head -c 2M /dev/urandom > $name; done"#,
    );
    project.commit_all();
    run_script(&project, "touch touched");
    let script = "touch same; echo 2 > vendor/code";
    assert_eq!(run_writer(&project, script), json!(["vendor/code"]));
    assert_contains_all(&read_patch(&project), &["-1\n+2\n"]);
    assert_objects_below(&project, MEBIBYTE);
}

#[test]
fn submodule_has_its_own_ignore_rules() {
    let project = create_project();
    run_script(
        &project,
        "git init -q; echo '*.txt' > .gitignore; git init -q vendor; cd vendor
         echo local >> .git/info/exclude; git commit -q --allow-empty -m library",
    );
    project.commit_all();
    let script = "touch a.txt vendor/a.txt vendor/local";
    assert_eq!(run_writer(&project, script), json!(["vendor/a.txt"]));
}

#[test]
fn files_that_leave_a_sparse_checkout_are_not_deletions() {
    let project = create_project();
    run_script(
        &project,
        "mkdir src docs assets; touch src/a docs/a assets/a",
    );
    project.commit_all();
    run_script(&project, "git sparse-checkout set src docs");
    let script = "git sparse-checkout set src; mkdir tests; touch tests/a";
    assert_eq!(run_writer(&project, script), json!(["tests/a"]));
}

#[test]
fn undo_works_after_the_repository_is_replaced() {
    let project = create_project();
    project.write_file("first", "one\n");
    project.write_file("second", "two\n");
    project.commit_all();
    run_writer(&project, "echo changed > first");
    run_script(&project, "rm -rf .git; git init -q");
    assert_contains_all(&read_patch(&project), &["-one\n+changed\n"]);
    project.run_flow("undo BUILD");
    assert_eq!(project.read_file("first"), "one\n");

    // The blob of `second` was borrowed from the deleted repository.
    run_writer(&project, "rm second");
    project.run_flow("undo BUILD");
    assert_eq!(project.read_file("second"), "two\n");
}

#[test]
fn converted_files_are_shown_and_restored_as_working_bytes() {
    let project = create_project();
    project.write_file(".gitattributes", "crlf text=auto\nsecret filter=rot13\n");
    project.write_file("crlf", "a\r\nb\r\n");
    project.write_file("secret", "plain\n");
    run_script(
        &project,
        "for side in clean smudge; do git config --global filter.rot13.$side 'tr a-z n-za-m'; done
         sleep 0.05",
    );
    project.commit_all();
    run_writer(&project, "echo c >> crlf; echo more >> secret");
    assert_contains_all(&read_patch(&project), &[" b\r\n+c\n", " plain\n+more\n"]);
    project.run_flow("undo BUILD");
    assert_eq!(project.read_file("crlf"), "a\r\nb\r\n");
    assert_eq!(project.read_file("secret"), "plain\n");
}

/// Commits `kept.bin` and `changed.bin` behind the filter `name`, and checks that a writer's change
/// to the latter can be undone although neither was copied before.
fn assert_filtered_files_are_copied_on_change(project: &TestProject, name: &str) {
    project.write_file(".gitattributes", format!("*.bin filter={name} -text\n"));
    run_script(
        project,
        r#"head -c 4M /dev/urandom > kept.bin; head -c 1M /dev/urandom > changed.bin
           cp changed.bin "$OUTSIDE/original""#,
    );
    project.commit_all();
    assert_eq!(run_writer(project, "touch kept.bin a"), json!(["a"]));
    assert_objects_below(project, MEBIBYTE / 2);

    assert_eq!(
        run_writer(project, "rm changed.bin"),
        json!(["changed.bin"])
    );
    project.run_flow("undo BUILD");
    let original = fs::read(project.outside.join("original")).unwrap();
    assert!(fs::read(project.root.join("changed.bin")).unwrap() == original);
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_copied_only_when_they_change() {
    let project = create_project();
    symlink(find_git_lfs(), project.outside.join("bin/git-lfs")).unwrap();
    run_script(&project, "git lfs install --skip-repo");
    assert_filtered_files_are_copied_on_change(&project, "lfs");
}

#[test]
fn files_behind_another_pointer_filter_are_copied_only_when_they_change() {
    let project = create_project();
    run_script(
        &project,
        r#"git init -q "$OUTSIDE/media"; media='git --git-dir "$OUTSIDE/media/.git"'
           git config --global filter.media.clean "$media hash-object -w --stdin"
           git config --global filter.media.smudge "$media cat-file blob \$(cat)""#,
    );
    assert_filtered_files_are_copied_on_change(&project, "media");
}

#[test]
fn oversized_untracked_file_is_recorded_without_content() {
    let project = create_project();
    run_script(&project, "head -c 33M /dev/urandom > dump");
    assert_eq!(run_writer(&project, "touch dump a"), json!(["a"]));
    assert_eq!(run_writer(&project, "echo x >> dump"), json!(["dump"]));
    assert_contains_all(&read_patch(&project), &["cannot be undone", "32 MiB"]);
    assert_objects_below(&project, MEBIBYTE);
    project.run_flow("undo BUILD");
    let size = fs::metadata(project.root.join("dump")).unwrap().len();
    assert_eq!(size, 33 * MEBIBYTE + 2);
}

#[test]
fn isolated_writer_gets_oversized_file_without_copy_in_store() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: B., isolate: true }");
    run_script(&project, "head -c 33M /dev/urandom > dump");
    assert_eq!(run_writer(&project, "wc -c < dump > size"), json!(["size"]));
    assert_eq!(project.read_file("size"), format!("{}\n", 33 * MEBIBYTE));
    assert_objects_below(&project, MEBIBYTE);
}

#[test]
fn files_that_writer_stops_ignoring_are_not_its_changes() {
    let project = create_project();
    project.write_file(".gitignore", ".env\ndata/\n");
    project.write_file(".env", "PASSWORD=hunter2\n");
    project.write_file("data/old", "hunter2\n");
    project.commit_all();
    let script = "echo > .gitignore; touch data/new; sed -i 's/$/!/' data/old; git add -A";
    assert_eq!(
        run_writer(&project, script),
        json!([".gitignore", "data/new"])
    );
    assert_contains_none(&read_patch(&project), &["hunter2"]);
    project.run_flow("undo BUILD");
    assert!(project.has_file(".env") && project.has_file("data/old"));
}

#[test]
fn next_writer_changes_a_file_that_is_no_longer_ignored() {
    let project = create_project();
    project.write_file(".gitignore", "lib/\n");
    project.write_file("lib/code", "one\n");
    run_writer(&project, "echo > .gitignore");
    assert_eq!(
        run_writer(&project, "echo two >> lib/code"),
        json!(["lib/code"])
    );
    assert_contains_all(&read_patch(&project), &[" one\n+two\n"]);
}

#[test]
fn gate_names_new_files_that_a_new_rule_hides() {
    let project = create_project();
    project.write_file(".gitignore", "*.log\n");
    project.set_role_script(
        "writer",
        "printf '%s\\n' '*.pth' node_modules >> .gitignore; mkdir -p cache/inner node_modules
         echo '*' > cache/.gitignore; touch hook.pth old-rule.log cache/inner/a node_modules/a
         report",
    );
    let output = project.run_flow("run flow.yaml").assert_waiting_at("build");
    let text = output.stdout + &output.stderr;
    assert_contains_all(&text, &["hook.pth", "cache/"]);
    assert_contains_none(&text, &["old-rule.log", "cache/inner", "node_modules"]);
}

#[test]
fn commits_between_runs_are_not_copied() {
    let project = create_project();
    for name in ["a", "b"] {
        run_script(&project, "head -c 2M /dev/urandom > data");
        project.commit_all();
        assert_eq!(
            run_writer(&project, &format!("touch {name}")),
            json!([name])
        );
    }
    assert_objects_below(&project, MEBIBYTE);
}

#[test]
fn resume_succeeds_while_git_of_killed_flow_is_running() {
    let project = create_project();
    // The first `git update-index` blocks until the test ends.
    run_script(&project, r#"mv "$OUTSIDE/bin/git" "$OUTSIDE/git""#);
    project.install_program(
        "git",
        r#"#!/bin/sh
        case "$*" in *update-index*) if mkdir "$OUTSIDE/blocked" 2> /dev/null; then
          for _ in $(seq 600); do [ -d "$OUTSIDE/blocked" ] && sleep 0.1; done
        fi ;; esac
        exec "$OUTSIDE/git" "$@""#,
    );
    let process = project.spawn_flow("run flow.yaml");
    wait_until("git starts", || project.outside.join("blocked").exists());
    process.kill();
    project.run_flow("resume").assert_waiting_at("build");
}

#[test]
fn gc_frees_snapshots_and_keeps_changes() {
    let project = create_project();
    project.write_file("notes", "mine\n");
    run_script(
        &project,
        "head -c 2M /dev/urandom > small; head -c 17M /dev/urandom > large",
    );
    project.set_role_script("writer", "echo agent > notes; report");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    run_script(&project, "rm small large");
    // This records the deletions as an external change.
    project.run_flow("diff").assert_success();
    assert_eq!(project.run_json("gc --older-than 0s")["snapshot_bytes"], 0);

    project.run_flow("approve --yes").assert_done();
    assert_eq!(project.run_json("gc")["snapshot_bytes"], 0);
    let report = project.run_json("gc --older-than 0s --dry-run");
    assert!(report["snapshot_bytes"].as_u64().unwrap() > 19 * MEBIBYTE);
    assert_eq!(project.run_json("gc --older-than 0s"), report);
    assert_objects_below(&project, MEBIBYTE);
    project.run_flow("undo BUILD");
    assert_eq!(project.read_file("notes"), "mine\n");

    // The next snapshot stores again what was freed.
    let workflow = project.read_file("flow.yaml");
    run_writer(&project, "rm flow.yaml");
    project.run_flow("undo BUILD");
    assert_eq!(project.read_file("flow.yaml"), workflow);
}

#[test]
fn gc_removes_scratch_directory_of_cancelled_run() {
    let project = TestProject::with_steps(
        r#"
  login: { run: 'touch "$FLOW_TMP/token"; printf %s "$FLOW_TMP" > scratch' }
  pause: { needs: [login], ask: Continue }
"#,
    );
    project.run_flow("run flow.yaml").assert_waiting_at("pause");
    let scratch_directory = project.read_file("scratch");
    project.run_flow("gc --older-than 0s").assert_success();
    assert!(Path::new(&scratch_directory).exists());
    project.run_flow("cancel");
    project.run_flow("gc").assert_success();
    assert!(!Path::new(&scratch_directory).exists());
}
