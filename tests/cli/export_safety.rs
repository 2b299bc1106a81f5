//! Export and import are atomic, lose no content, and record only what happened.

use serde_json::json;

use crate::fixtures::create_spec_project;
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

const SPEC_FILE: &str = "docs/flow/artifacts/SPEC.md";
const LOOP_WITH_COMMAND: &str = r#"
  each:
    for_each: [a, b]
    key: item
    reuse: true
    steps:
      data: { run: 'echo \"dummy-password\"', output: { type: string } }
      spec: { role: reader, needs: data, task: "Use {{ steps.data.output }}." }
"#;

/// Returns the names and the contents of all exported files.
fn read_export(project: &TestProject) -> String {
    let script = "shopt -s globstar; tail -n +1 docs/flow/**/*.*";
    project.run_shell(script).assert_success().stdout
}

/// Replaces the export of `target` with that of `source`, as `git pull` would.
fn copy_export(source: &TestProject, target: &TestProject) {
    let script = format!("rm -rf docs; cp -r '{}/docs' .", source.root.display());
    target.run_shell(&script).assert_success();
}

fn run_and_export(project: &TestProject) {
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("export").assert_success();
}

#[test]
fn failed_write_leaves_previous_export_unchanged() {
    for user_file in ["docs/flow/notes.txt", "docs/flow/images/notes.txt"] {
        let project = TestProject::with_steps("\n  spec: { role: reader, task: Specify. }");
        run_and_export(&project);
        project.write_file(user_file, "user content");
        let previous_export = read_export(&project);
        project.set_role_script(
            "reader",
            r#"echo "{\"status\": \"COMPLETE\", \"summary\": \"Long.\", \"body\": \"$(seq -s ' ' 40000)\"}""#,
        );
        project.run_flow("run flow.yaml --yes").assert_done();
        // The first is killed by SIGXFSZ, and the second gets an error as on a full disk.
        for prelude in [":", "trap '' XFSZ"] {
            project
                .run_shell(&format!("{prelude}; ulimit -c 0 -f 100; ! flow export"))
                .assert_success();
            assert_eq!(read_export(&project), previous_export);
        }
        project.run_flow("export").assert_success();
        assert_contains_all(&read_export(&project), &["39999 40000", "user content"]);
        assert_eq!(project.run_shell("ls -A docs").stdout, "flow\n");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu", not(portable)))]
fn export_is_replaced_in_one_step_and_keeps_subdirectories_of_user() {
    use std::os::unix::fs::MetadataExt;

    let project = create_spec_project();
    run_and_export(&project);
    project.write_file("docs/flow/images/old/a.txt", "first file");
    project.write_file("docs/flow/artifacts/drafts/b.txt", "second file");
    let get_inodes = || {
        ["", "images", "images/old", "artifacts/drafts"].map(|path| {
            project
                .root
                .join("docs/flow")
                .join(path)
                .metadata()
                .unwrap()
                .ino()
        })
    };
    let previous_inodes = get_inodes();
    run_and_export(&project);
    assert_ne!(get_inodes()[0], previous_inodes[0]);
    assert_eq!(get_inodes()[1..], previous_inodes[1..]);
    assert_contains_all(
        &read_export(&project),
        &["SPEC_v2", "first file", "second file"],
    );
}

#[test]
fn export_refuses_to_replace_version_that_only_shares_a_number() {
    let project = create_spec_project();
    run_and_export(&project);
    let colleague = create_spec_project();
    colleague.set_role_script("reader", r#"report '"data": {"limit": 99}'"#);
    run_and_export(&colleague);
    project.run_flow("redo spec --yes").assert_done();
    copy_export(&colleague, &project);
    project.run_flow("export").assert_user_error("lacks");
    assert_eq!(read_export(&project), read_export(&colleague));
}

#[test]
fn export_keeps_text_that_user_added() {
    let project = create_spec_project();
    run_and_export(&project);
    let script = "cd docs/flow; echo 'Index note.' >> README.md; echo '- Reason.' >> decisions.md
                  cp artifacts/SPEC.md artifacts/backup.md";
    project.run_shell(script).assert_success();
    project.run_flow("redo spec --yes").assert_done();
    project.run_flow("export").assert_stdout_contains("SPEC_v2");
    assert_contains_all(
        &read_export(&project),
        &["Index note.", "- Reason.", "backup.md", "[SPEC_v2]"],
    );
    project.write_file("other/decisions.md", "Ours.");
    project
        .run_flow("export other")
        .assert_user_error("not written by flow");
}

#[test]
fn export_omits_command_output_and_items_stay_reusable() {
    let project = TestProject::with_steps(LOOP_WITH_COMMAND);
    run_and_export(&project);
    assert_contains_none(&read_export(&project), &["dummy-password"]);
    let clone = TestProject::with_steps(LOOP_WITH_COMMAND);
    copy_export(&project, &clone);
    clone
        .run_flow("import")
        .assert_stdout_contains("2 finished loop items");
    clone.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(clone.read_trace(), "");
}

#[test]
fn loop_items_without_artifacts_survive_export_and_import() {
    let steps = "\n  each: { for_each: [a], key: item, reuse: true, steps: { s: { run: ran } } }";
    let project = TestProject::with_steps(steps);
    run_and_export(&project);
    let clone = TestProject::with_steps(steps);
    clone.write_file("other.yaml", "steps: { a: { run: 'true' } }");
    clone.run_flow("run other.yaml").assert_done();
    copy_export(&project, &clone);
    clone.run_flow("export").assert_success();
    clone.run_flow("import").assert_success();
    clone.run_flow("run flow.yaml").assert_done();
    assert_eq!(clone.read_trace(), "");
}

#[test]
fn killed_import_records_nothing() {
    let project = TestProject::with_steps(LOOP_WITH_COMMAND);
    run_and_export(&project);
    let clone = TestProject::with_steps(LOOP_WITH_COMMAND);
    clone.write_file("other.yaml", "steps: { a: { run: 'true' } }");
    clone.run_flow("run other.yaml").assert_done();
    copy_export(&project, &clone);
    // Opening the FIFO blocks the import at the second version.
    let fifo = ".flow/store/artifacts/SPEC_b_v1.md";
    nix::unistd::mkfifo(&clone.root.join(fifo), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let import = clone.spawn_flow("import");
    crate::support::wait_until("the first version is written", || {
        clone.has_file(".flow/store/artifacts/SPEC_a_v1.md")
    });
    import.kill();
    clone.run_shell(&format!("rm {fifo}")).assert_success();
    assert_contains_none(&clone.run_flow("runs").assert_success().stdout, &["import"]);
    assert_eq!(clone.run_json("status")["artifacts"], json!([]));
    clone.run_flow("import").assert_success();
    clone.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(clone.read_trace(), "");
}

#[test]
fn import_credits_no_decision_to_importing_user() {
    let steps = "
  spec: { role: reader, task: Specify. }
  plan: { role: reader, needs: spec, task: Plan., approve: false }";
    let project = TestProject::with_steps(steps);
    project.run_flow("run flow.yaml --yes").assert_done();
    project.write_file(
        "spec.yaml",
        "roles: { reader: { prompt: You read. } }\nsteps: { spec: { role: reader, task: New. } }",
    );
    project.run_flow("run spec.yaml --yes").assert_done();
    project.run_flow("export").assert_success();
    let mut clone = TestProject::with_steps(steps);
    clone.set_env("USER", "importer");
    copy_export(&project, &clone);
    clone.run_flow("import").assert_success();
    assert_ne!(clone.get_status_entry("PLAN")["state"], "stale");
    clone.run_flow("export").assert_success();
    for line in read_export(&clone).lines() {
        assert!(
            !line.contains("importer") || line.contains(": imported "),
            "{line}"
        );
    }
}

#[test]
fn unusual_report_is_imported_unchanged() {
    let project = TestProject::with_steps(
        "\n  spec: { role: reader, task: Specify., output: { type: object } }",
    );
    let mut nested = json!(1);
    for _ in 1..64 {
        nested = json!([nested]);
    }
    let strings = [
        "3.10", "007", "1_0", "0x1F", "null", "~", "", " a\n", "a\r\nb", "\n---\n", "\u{85}",
    ];
    let report = json!({
        "status": "COMPLETE",
        "summary": "Conflict.",
        "data": { "nested": nested, "strings": strings, "max": u64::MAX, "<<": { "a": 1e300 } },
        "body": "<<<<<<< ours\r\r\n=======\n>>>>>>> theirs",
    });
    project.write_file("report.json", report.to_string());
    project.set_role_script("reader", "cat report.json");
    run_and_export(&project);
    assert!(project.has_file(SPEC_FILE));
    let clone = TestProject::empty();
    copy_export(&project, &clone);
    let output = clone.run_flow("import").assert_success();
    assert_contains_none(&output.stdout, &["changed after"]);
    assert_eq!(clone.run_json("show SPEC")["data"], report["data"]);
}
