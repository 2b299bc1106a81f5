//! Detection of a corrupted store.

use crate::support::TestProject;

/// A way to corrupt a store.
enum Corruption {
    /// A statement to execute on the database.
    Sql(&'static str),
    /// A script to run in the project root.
    Shell(&'static str),
}

impl Corruption {
    fn apply(&self, project: &TestProject) {
        match self {
            Self::Sql(statement) => {
                let path = project.root.join(".flow/store/flow.db");
                rusqlite::Connection::open(path)
                    .unwrap()
                    .execute_batch(statement)
                    .unwrap();
            }
            Self::Shell(script) => {
                project.run_shell(script).assert_success();
            }
        }
    }
}

#[test]
fn doctor_detects_each_kind_of_corruption() {
    use Corruption::{Shell, Sql};

    let cases = [
        (
            Sql("UPDATE artifacts SET artifact = replace(artifact, 'take 1', 'take 9')"),
            "A_v1 does not match its hash",
        ),
        (
            Sql("UPDATE blobs SET content = replace(content, 'You write', 'You wrote')"),
            "copy of its workflow",
        ),
        (
            Sql("DELETE FROM events WHERE sequence = 1"),
            "is missing events",
        ),
        (
            Sql("UPDATE events SET event = '{' WHERE sequence = 2"),
            "cannot be read",
        ),
        (
            Shell("rm -f .flow/store/artifacts/A_v1.patch"),
            "patch of A_v1 is missing",
        ),
        (
            Shell("echo +more >> .flow/store/artifacts/A_v1.patch"),
            "patch of A_v1 differs",
        ),
        (
            Shell("rm -rf .flow/store/.git/objects/??"),
            "patch of A_v1 has lost",
        ),
        (
            Sql("DELETE FROM artifacts"),
            "missing from the stored versions",
        ),
        (
            Sql("DELETE FROM events WHERE sequence > 2"),
            "is missing events",
        ),
        (Shell(": > .flow/store/flow.db"), "is missing or empty"),
        (Shell("rm .flow/store/flow.db"), "is missing or empty"),
        (
            Shell("cd .flow/store; head -c 9000 flow.db > cut; mv cut flow.db"),
            "malformed",
        ),
    ];
    for (corruption, expected_fault) in cases {
        let project = TestProject::with_steps("\n  a: { role: writer, task: A. }");
        project
            .set_role_script("writer", "touch made; report")
            .run_flow("run flow.yaml --yes")
            .assert_done();
        project
            .run_flow("doctor")
            .assert_success()
            .assert_stdout_contains("1 run and 1 version: intact");
        corruption.apply(&project);
        project
            .run_flow("doctor")
            .assert_exit_code(1)
            .assert_stdout_contains(expected_fault);
    }
}

#[test]
fn lost_database_prevents_new_runs_and_writes() {
    let project = TestProject::with_steps("\n  a: { role: writer, task: A. }");
    project
        .set_role_script("writer", "echo $CALL_NUMBER > made; report")
        .run_flow("run flow.yaml --yes")
        .assert_done();
    for destroy_command in ["rm", ": >"] {
        project
            .run_shell(&format!(
                "{destroy_command} .flow/store/flow.db; flow run flow.yaml --yes"
            ))
            .assert_exit_code(1)
            .assert_stderr_contains("restore that file");
        project
            .run_flow("memory store a b")
            .assert_stderr_contains("restore that file");
    }
    assert!(
        project
            .read_file(".flow/store/artifacts/A_v1.patch")
            .ends_with("+1\n")
    );
}

#[test]
fn doctor_verifies_masked_patch_without_secret() {
    let project = TestProject::with_workflow(
        "secrets: TOKEN
roles: { writer: { prompt: W, access: write } }
steps: { a: { role: writer, task: A. } }",
    );
    project.set_role_script("writer", "echo \"a $TOKEN b *** $TOKEN\" > made; report");
    project
        .run_shell("TOKEN=hunter2hunter2 flow run flow.yaml --yes")
        .assert_success();
    project
        .run_flow("show A --patch")
        .assert_stdout_contains("+a *** b *** ***");
    project.run_flow("doctor").assert_success();
    project
        .run_shell("sed -i 's/ b / c /' .flow/store/artifacts/A_v1.patch; flow doctor")
        .assert_exit_code(1)
        .assert_stdout_contains("differs");
}
