//! examples/release.yaml.

use std::fs;

use super::create_example_project;
use crate::support::TestProject;

const RUN_COMMAND: &str =
    "run flow.yaml -i version=1.2.0 -i test_command=suite -i publish_command=upload";

fn create_releasable_project() -> TestProject {
    let project = create_example_project("release");
    project.write_user_config("{}\n");
    project.write_file(
        "CHANGELOG.md",
        "# Changelog\n\n## [1.2.0] - 2026-01-05\n\n## 1.3.0-rc1\n",
    );
    project.install_program("suite", "#!/bin/sh\nran\n[ ! -e broken ]\n");
    project.install_program(
        "upload",
        "#!/bin/sh
ran
[ ! -e \"$OUTSIDE/down\" ] && echo \"$VERSION\" >> \"$OUTSIDE/published\"
",
    );
    project.commit_all();
    project
}

fn list_git_tags(project: &TestProject) -> String {
    project.run_shell("git tag").assert_success().stdout
}

#[test]
fn waits_at_gate_and_publishes_once() {
    let project = create_releasable_project();
    project
        .run_flow(RUN_COMMAND)
        .assert_waiting_at("test")
        .assert_stderr_contains("flow approve");
    assert_eq!(project.read_trace(), "test");
    assert_eq!(list_git_tags(&project), "");
    project.run_flow("approve").assert_done();
    assert_eq!(project.read_trace(), "test publish");
    assert_eq!(list_git_tags(&project), "v1.2.0\n");

    project.run_flow("redo test --yes").assert_done();
    assert_eq!(project.read_trace(), "test publish test");
    assert_eq!(project.read_file("../outside/published"), "1.2.0\n");
}

#[test]
fn can_be_approved_in_later_job_with_copied_store() {
    let first_job = create_releasable_project();
    let later_job = create_releasable_project();
    first_job.run_flow(RUN_COMMAND).assert_waiting_at("test");
    later_job
        .run_shell(&format!(
            "rm -rf .git; cp -r '{0}/.git' '{0}/.flow' .",
            first_job.root.display()
        ))
        .assert_success();
    later_job.run_flow("approve").assert_done();
    assert_eq!(first_job.count_calls("publish"), 0);
    assert_eq!(later_job.count_calls("publish"), 1);
    assert_eq!(list_git_tags(&first_job), "");
    assert_eq!(list_git_tags(&later_job), "v1.2.0\n");
}

#[test]
fn failed_check_prevents_publishing() {
    let project = create_releasable_project();
    project
        .run_flow(&RUN_COMMAND.replace("1.2.0", "1.3.0"))
        .assert_failed_with("no heading for 1.3.0");
    project.write_file("broken", "");
    project
        .run_flow(RUN_COMMAND)
        .assert_failed_with("?? broken");
    assert_eq!(project.read_trace(), "");
    project.commit_all();
    project
        .run_flow(&format!("{RUN_COMMAND} --yes"))
        .assert_exit_code(1);
    assert_eq!(project.read_trace(), "test");
    assert_eq!(list_git_tags(&project), "");
}

#[test]
fn changes_during_gate_prevent_publishing() {
    let project = create_releasable_project();
    project.run_flow(RUN_COMMAND).assert_waiting_at("test");
    project.write_file("stray", "");
    project.run_flow("approve").assert_failed_with("?? stray");
    assert_eq!(project.count_calls("publish"), 0);

    let project = create_releasable_project();
    project.run_flow(RUN_COMMAND).assert_waiting_at("test");
    project.write_file("late", "");
    project.commit_all();
    project.run_flow("approve").assert_exit_code(1);
    assert_eq!(project.get_status_entry("unmoved")["state"], "failed");
    assert_eq!(project.count_calls("publish"), 0);
}

#[test]
fn failed_publish_creates_no_tag_until_resumed() {
    let project = create_releasable_project();
    project.create_marker_file("down");
    project
        .run_flow(&format!("{RUN_COMMAND} --yes"))
        .assert_failed_with("publish failed");
    assert_eq!(project.read_trace(), "test publish");
    assert_eq!(list_git_tags(&project), "");
    fs::remove_file(project.outside.join("down")).unwrap();
    project.run_flow("resume").assert_done();
    assert_eq!(project.read_trace(), "test publish publish");
    assert_eq!(list_git_tags(&project), "v1.2.0\n");
}

#[test]
fn second_run_does_not_publish_again() {
    let project = create_releasable_project();
    project
        .run_flow(&format!("{RUN_COMMAND} --yes"))
        .assert_done();
    project
        .run_flow(&format!("{RUN_COMMAND} --yes"))
        .assert_failed_with("v1.2.0 is already tagged");
    assert_eq!(project.read_trace(), "test publish");
}
