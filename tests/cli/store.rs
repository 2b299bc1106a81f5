//! The store: its location, contents, format versions and concurrent use.

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{ChildProcess, REPOSITORY_ROOT, TestProject, assert_contains_all};

#[test]
fn artifact_is_markdown_with_summary_inputs_and_files() {
    let project = TestProject::with_steps(
        "
  spec: { role: reader, task: Specify. }
  build: { role: writer, needs: spec, task: Build., artifact: MASON_M1 }",
    );
    project.set_role_script(
        "writer",
        r##"echo x > main.c; report '"body": "# Notes\n\nAll *well*.", "data": {"size": 3}'"##,
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    let markdown = project.read_file(".flow/store/artifacts/MASON_M1_v1.md");
    assert_contains_all(
        &markdown,
        &[
            "label: MASON_M1_v1",
            "summary: build, take 1",
            "- SPEC_v1",
            "- main.c",
            "size: 3",
            "---\n\n# Notes\n\nAll *well*.\n",
        ],
    );
    for name in ["MASON_M1", "MASON_M1_v1", "build"] {
        assert_eq!(
            project
                .run_flow(&format!("show {name}"))
                .assert_success()
                .stdout,
            markdown
        );
    }
    project
        .run_flow("show MASON_M1_v2")
        .assert_user_error("the newest version is MASON_M1_v1");
    project
        .run_flow("show SPCE")
        .assert_user_error("did you mean `SPEC`?");
}

#[test]
fn versions_increase_across_runs_and_new_run_executes_every_step() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", "SUMMARY=same report");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(project.read_trace(), "spec plan spec plan");
    assert_eq!(project.get_status_entry("PLAN")["label"], "PLAN_v2");
}

#[test]
fn concurrent_runs_share_new_store_with_distinct_versions() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let runs: Vec<ChildProcess> = (0..8)
        .map(|_| project.spawn_flow("run flow.yaml --yes"))
        .collect();
    for run in runs {
        run.wait().assert_done();
    }
    let mut run_ids: Vec<u64> = (1..=8)
        .map(|version| {
            project.run_json(&format!("show PLAN_v{version}"))["run"]
                .as_u64()
                .unwrap()
        })
        .collect();
    run_ids.sort_unstable();
    assert_eq!(run_ids, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn artifact_from_superseded_version_is_stale() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.write_file(
        "respec.yaml",
        "roles: { reader: { prompt: R } }
steps: { spec: { role: reader, task: Again., approve: false } }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    project.run_flow("run respec.yaml").assert_done();
    assert_eq!(project.get_status_entry("PLAN")["state"], "stale");
    project
        .run_flow("status")
        .assert_stdout_contains("made from SPEC_v1");
}

#[test]
fn modified_artifact_file_is_restored_before_briefing() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project
        .run_shell("cd .flow/store/artifacts; chmod u+w SPEC_v1.md; echo tampered > SPEC_v1.md")
        .assert_success();
    project.run_flow("approve").assert_waiting_at("plan");
    assert_contains_all(
        &project.read_file(".flow/store/artifacts/SPEC_v1.md"),
        &["spec, take 1"],
    );
    assert_eq!(
        project.read_file(".flow/store/artifacts/SPEC_v1.md.edited"),
        "tampered\n"
    );
}

#[test]
fn store_survives_git_clean_and_stash_and_is_never_staged() {
    for init_first in [true, false] {
        let project = TestProject::with_steps(SPEC_THEN_PLAN);
        if init_first {
            project.commit_all();
        }
        project.run_flow("run flow.yaml").assert_waiting_at("spec");
        project.commit_all();
        project.run_flow("approve").assert_waiting_at("plan");
        for command in ["git clean -fdx", "touch new; git stash -a"] {
            let output = project
                .run_shell(&format!(
                    "{command} > /dev/null; git add -A; git ls-files; git status --short"
                ))
                .assert_success();
            assert_eq!(output.stdout, "flow.yaml\n");
        }
        project.run_flow("approve").assert_done();
        project
            .run_flow("show SPEC_v1")
            .assert_stdout_contains("spec, take 1");
    }
}

#[test]
fn project_root_is_found_from_subdirectory_within_repository() {
    let project = TestProject::with_steps("\n  a: { run: touch here, approve: true }");
    project.commit_all();
    project
        .run_shell("mkdir -p a/b; cd a/b; flow run ../../flow.yaml")
        .assert_waiting_at("a");
    project.run_shell("cd a; flow approve").assert_done();
    assert!(project.has_file("here"));
    project
        .run_shell("mkdir own; cd own; git init -q; flow status")
        .assert_success()
        .assert_stdout_contains("No runs yet");
}

#[test]
fn read_commands_do_not_create_store() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    assert_eq!(project.get_run_state(), "none");
    assert_eq!(project.run_json("runs"), serde_json::json!([]));
    project.run_flow("validate flow.yaml").assert_success();
    project.run_flow("approve").assert_user_error("has no runs");
    project
        .run_flow("run flow.yaml -i unknown=1")
        .assert_exit_code(2);
    assert!(!project.has_file(".flow"));
}

#[test]
fn newer_store_format_is_rejected() {
    let project = TestProject::with_steps("\n  a: { run: ran }");
    project.run_flow("run flow.yaml").assert_done();
    let database = rusqlite::Connection::open(project.root.join(".flow/store/flow.db")).unwrap();
    assert_eq!(
        database
            .pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
            .unwrap() as usize,
        flow::test_support::STORE_FORMAT_VERSION
    );
    database.pragma_update(None, "user_version", 99).unwrap();
    project
        .run_flow("status")
        .assert_user_error("has format 99")
        .assert_stderr_contains("upgrade flow");
    project
        .run_flow("run flow.yaml")
        .assert_user_error("has format 99");
}

/// Each file in `stores/` was written by the flow version that used that format. Never regenerate
/// these files.
#[test]
fn store_of_each_format_opens_and_run_resumes() {
    for format in 1..=flow::test_support::STORE_FORMAT_VERSION {
        let project = TestProject::empty();
        let database = std::fs::read(format!(
            "{}/tests/cli/stores/format_{format}.db",
            REPOSITORY_ROOT
        ));
        project.write_file(".flow/store/flow.db", database.unwrap());
        assert_eq!(project.run_json("doctor")["store"]["versions"], 3);
        project
            .run_flow("show SPEC_v1")
            .assert_stdout_contains("The first.");
        project
            .run_flow("show SPEC")
            .assert_stdout_contains("第二版")
            .assert_stdout_contains("0.1234567890123457")
            .assert_stdout_contains("The body.");
        let decisions = project.run_json("status")["run"]["decisions"].to_string();
        assert_contains_all(
            &decisions,
            &[
                "sent spec back: Again.",
                "approved SPEC_v2",
                "answered size: large",
            ],
        );
        project.run_flow("approve PLAN_v1").assert_done();
        assert!(project.has_file("shipped"));
        for step in ["each[0].say", "plan"] {
            assert_eq!(
                project.get_status_entry(step)["starts"],
                1,
                "{step} was rerun in format {format}"
            );
        }
        project.run_flow("memory store other 设计").assert_success();
        let match_count = project.run_json("memory search 设计")["entries"]
            .as_array()
            .unwrap()
            .len();
        assert_eq!(match_count, if format < 2 { 1 } else { 2 });
    }
}

#[test]
fn sixteen_processes_run_approve_and_write_memory_concurrently() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let script = r#"
        for index in $(seq 16); do
          (run=$(flow run flow.yaml 2>&1 | sed -n 's/^Run \([0-9]*\) of .*/\1/p' || true)
           flow memory store "k$index" "$run" && flow approve --run "$run" spec --yes) &
          pids+=($!)
        done
        for pid in "${pids[@]}"; do wait "$pid"; done"#;
    project.run_shell(script).assert_success();
    let store = &project.run_json("doctor")["store"];
    assert_eq!(store["runs"], 16);
    assert_eq!(store["versions"], 32);
    assert_eq!(
        project.run_json("memory list")["entries"]
            .as_array()
            .unwrap()
            .len(),
        16
    );
    assert!(
        project
            .run_json("runs")
            .as_array()
            .unwrap()
            .iter()
            .all(|run| run["state"] == "done")
    );
}
