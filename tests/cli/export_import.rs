//! `flow export` and `flow import`.

use crate::fixtures::create_spec_project;
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

/// Copies the files of `project` without its store, as `git clone` would.
fn clone_project(project: &TestProject) -> TestProject {
    let clone = create_spec_project();
    clone
        .run_shell(&format!("cp -r '{}'/* .", project.root.display()))
        .assert_success();
    clone
}

#[test]
fn export_writes_approved_versions_and_decisions_without_local_paths() {
    let project = create_spec_project();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
        .run_flow("reject -m 'Too vague.'")
        .assert_waiting_at("spec");
    project.run_flow("approve").assert_exit_code(3);
    project.run_flow("export").assert_stdout_contains("SPEC_v2");
    assert!(!project.has_file("docs/flow/artifacts/PLAN.md"));
    let exported = project.run_shell("cat docs/flow/*.md docs/flow/*/*").stdout;
    assert_contains_all(&exported, &["The body.", "Too vague.", "tester"]);
    assert_contains_none(&exported, &[&project.root.to_string_lossy()]);
    project.run_flow("export").assert_success();
    assert_eq!(
        project.run_shell("cat docs/flow/*.md docs/flow/*/*").stdout,
        exported
    );
}

#[test]
fn import_restores_versions_and_approvals_in_clone() {
    let project = create_spec_project();
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("redo spec --yes").assert_done();
    project.run_flow("export").assert_success();
    let clone = clone_project(&project);
    clone
        .run_shell("sed -i 's/$/\\r/' docs/flow/*.md docs/flow/*/*")
        .assert_success();
    assert_contains_none(
        &clone
            .run_flow("import")
            .assert_stdout_contains("SPEC_v2")
            .stdout,
        &["changed after"],
    );
    clone
        .run_flow("import")
        .assert_stdout_contains("already has");
    for field in ["data", "body", "hash"] {
        assert_eq!(
            clone.run_json("show SPEC")[field],
            project.run_json("show SPEC")[field]
        );
    }
    clone
        .run_flow("why PLAN")
        .assert_stdout_contains("SPEC_v2, approved by tester");
    clone.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(clone.run_json("show SPEC")["label"], "SPEC_v3");

    clone.run_flow("export").assert_success();
    project
        .run_flow(&format!("import '{}/docs/flow'", clone.root.display()))
        .assert_stdout_contains("SPEC_v3");
}

#[test]
fn import_reports_edited_files_and_requires_force_on_conflict() {
    let project = create_spec_project();
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("export").assert_success();
    let clone = clone_project(&project);
    clone
        .run_shell("sed -i 's/limit: 10/limit: 11/' docs/flow/artifacts/SPEC.md")
        .assert_success();
    clone
        .run_flow("import")
        .assert_stdout_contains("changed after its export");

    let diverged_clone = clone_project(&project);
    diverged_clone
        .set_role_script("reader", r#"report '"data": {"limit": 99}'"#)
        .run_flow("run flow.yaml --yes")
        .assert_done();
    diverged_clone
        .run_flow("import")
        .assert_user_error("--force");
    diverged_clone.run_flow("import --force").assert_success();
    assert_eq!(diverged_clone.run_json("show SPEC_v1")["data"]["limit"], 99);
    assert_eq!(diverged_clone.run_json("show SPEC")["data"]["limit"], 10);
    TestProject::empty()
        .run_flow("import")
        .assert_user_error("docs/flow");
}
