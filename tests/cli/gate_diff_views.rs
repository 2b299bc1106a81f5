//! The command line and the API show the same gate diff, and opening it presents it.

use serde_json::json;

use crate::support::{TestProject, WebServer, assert_contains_all};

const BUILD_THEN_SHIP: &str = "
  build: { role: writer, task: Build. }
  ship: { needs: build, run: ran }
";

/// Returns a project at the gate of `build`, which created `code`, after the user created `notes`.
fn create_project_at_gate() -> TestProject {
    let project = TestProject::with_steps(BUILD_THEN_SHIP);
    project.set_role_script("writer", "echo agent > code; report");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("build")
        .assert_stderr_contains("flow diff ");
    project.write_file("notes", "mine\n");
    project
}

#[test]
fn diff_without_label_groups_changes_by_author() {
    let project = create_project_at_gate();
    let output = project.run_flow("diff").assert_success().stdout;
    let (covered, external) = output.split_once("# changed outside flow\n").unwrap();
    assert_contains_all(covered, &["# build\n", "+agent\n"]);
    assert_contains_all(external, &["b/notes\n", "+mine\n"]);
    project
        .run_flow("status")
        .assert_stdout_contains("Not covered by this gate, changed outside flow: notes");
}

#[test]
fn api_returns_the_groups_that_the_command_line_prints() {
    let project = create_project_at_gate();
    let patches = &project.run_json("diff")[0]["patches"];
    let groups = WebServer::start(&project).get("/api/runs/1/diff?step=build");
    assert_eq!(groups.as_array().unwrap().len(), 2);
    for index in 0..2 {
        assert_eq!(groups[index]["title"], patches[index]["title"]);
    }
    assert_eq!(groups[0]["label"], json!("BUILD_v1"));
    assert_eq!(groups[1]["files"][0]["name"], json!("notes"));
    assert_contains_all(&groups[1]["lines"].to_string(), &["mine"]);
}

#[test]
fn diff_without_label_fails_when_no_gate_is_open() {
    let project = create_project_at_gate();
    project.run_flow("approve").assert_done();
    project
        .run_flow("diff")
        .assert_user_error("no gate is open");
}
