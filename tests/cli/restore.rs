//! `flow restore`, and the restore points that other commands save.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::support::{TestProject, wait_until};

/// Returns the mode of every working file, with its content or its link target.
fn list_files(project: &TestProject) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut files = BTreeMap::new();
    let mut paths = vec![project.root.clone()];
    while let Some(path) = paths.pop() {
        let metadata = path.symlink_metadata().unwrap();
        if !metadata.is_dir() {
            let content = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs::read(&path).unwrap(),
            };
            files.insert(path, (metadata.mode(), content));
        } else if !path.ends_with(".flow") && !path.ends_with(".git") {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
    }
    files
}

fn create_writer_project(script: &str) -> TestProject {
    let project = TestProject::with_steps("\n  build: { role: writer, task: T }");
    project.set_role_script("writer", &format!("{script}; report"));
    project
}

#[test]
fn restore_reverses_undo_byte_for_byte_and_is_itself_restorable() {
    let project = create_writer_project(
        r#"head -c 2000 /dev/urandom > image.bin; printf 'a\r\nb\n' > mixed.txt; ln -s image.bin link
           echo x > "$(printf 'odd\n"\377')"; echo x > tool; chmod 750 tool; echo x > later.log
           rm path; mkdir path; echo x > path/inner; rm -r tree; echo x > tree"#,
    );
    project.write_file(".gitattributes", "*.txt text eol=crlf\n");
    project.write_file("path", "file");
    project.write_file("tree/inner", "file");
    project.commit_all();
    let original_files = list_files(&project);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    project
        .run_shell("echo '*.log' >> .git/info/exclude")
        .assert_success();
    let built_files = list_files(&project);

    project
        .run_flow("undo BUILD")
        .assert_success()
        .assert_stderr_contains("flow restore 1");
    assert_eq!(list_files(&project), original_files);
    project
        .run_flow("restore 1")
        .assert_success()
        .assert_stderr_contains("flow restore 2");
    assert_eq!(list_files(&project), built_files);
    project.run_flow("restore 2").assert_success();
    assert_eq!(list_files(&project), original_files);
    project
        .run_flow("restore")
        .assert_stdout_contains("before undo of BUILD_v1")
        .assert_stdout_contains("before restore 2");
}

#[test]
fn restore_saves_what_it_overwrites_and_touches_no_other_file() {
    let project = create_writer_project("echo agent > a.txt; mkdir dir; echo agent > dir/b.txt");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("undo BUILD").assert_success();
    project
        .run_shell("mkdir a.txt; echo user > a.txt/notes; echo user > other.txt; ln -s a.txt dir")
        .assert_success();
    let user_files = list_files(&project);

    project.run_flow("restore 1").assert_success();
    assert_eq!(project.read_file("a.txt"), "agent\n");
    assert_eq!(project.read_file("dir/b.txt"), "agent\n");
    assert_eq!(project.read_file("other.txt"), "user\n");
    project.run_flow("restore 2").assert_success();
    assert_eq!(list_files(&project), user_files);
}

#[test]
fn restore_point_survives_gc_and_removal_of_user_repository() {
    let project = create_writer_project("echo agent > a.txt");
    project.commit_all();
    project.run_flow("run flow.yaml --yes").assert_done();
    project.commit_all();
    project.run_flow("undo BUILD").assert_success();
    project.run_shell("rm -rf .git").assert_success();
    project.run_flow("gc --older-than 0s").assert_success();
    project.run_flow("restore 1").assert_success();
    assert_eq!(project.read_file("a.txt"), "agent\n");
}

#[test]
fn killed_undo_can_be_restored_and_repeated() {
    let project = create_writer_project("for i in $(seq 300); do echo $i > new$i; done");
    let original_files = list_files(&project);
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    let built_files = list_files(&project);
    let process = project.spawn_flow("undo BUILD");
    wait_until("the first file is deleted", || !project.has_file("new1"));
    process.kill();

    project.run_flow("restore 1").assert_success();
    assert_eq!(list_files(&project), built_files);
    // The first undo may have finished before the signal arrived.
    if !project.run_flow("undo BUILD").stderr.contains("Reverted") {
        project.run_flow("restore 2").assert_success();
    }
    assert_eq!(list_files(&project), original_files);
}

#[test]
fn restore_rejects_unknown_id_and_running_step() {
    let project = create_writer_project("echo agent > a.txt");
    project
        .run_flow("restore 1")
        .assert_user_error("restore point 1 does not exist");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("undo BUILD").assert_success();
    project.set_role_script("writer", r#"touch "$OUTSIDE/started"; sleep 60"#);
    let process = project.spawn_flow("redo build");
    wait_until("the writer starts", || {
        project.outside.join("started").exists()
    });
    project
        .run_flow("restore 1")
        .assert_user_error("while a step is running");
    project.run_flow("cancel").assert_success();
    process.wait();
}
