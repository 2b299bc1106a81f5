//! `flow diff` and `flow why`.

use crate::fixtures::{create_spec_project, set_sed_editor};
use crate::support::{TestProject, assert_contains_all, assert_contains_none};

#[test]
fn diff_shows_report_and_code_changes_of_one_or_two_versions() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: T }");
    project.write_file("code.txt", "start\n");
    project.set_role_script(
        "writer",
        "echo line$CALL_NUMBER >> code.txt; printf '\\033[2J\\n' > odd.txt; report",
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("build")
        .assert_stderr_contains("flow diff ");
    assert_contains_none(
        &project
            .run_flow("diff BUILD_v1")
            .assert_stdout_contains("+line1")
            .stdout,
        &["\u{1b}"],
    );
    project
        .run_flow("reject -m More.")
        .assert_waiting_at("build");
    let diff = project.run_flow("diff BUILD_v1 BUILD_v2").stdout;
    assert_contains_all(&diff, &["take 1", "take 2", "+line2"]);
    assert_contains_none(&diff, &["+line1"]);
    project
        .run_flow("diff build")
        .assert_stdout_contains("+line1\n+line2");
    project
        .run_flow("diff BUILD_v9")
        .assert_user_error("BUILD_v9");
}

#[test]
fn why_shows_sources_approvers_and_stale_reason() {
    let mut project = create_spec_project();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("approve --yes").assert_done();
    project
        .run_flow("why PLAN")
        .assert_stdout_contains("SPEC_v1, approved by tester (command line)")
        .assert_stdout_contains("approved by tester (--yes)");
    set_sed_editor(&mut project, "s/limit: 10/limit: 25/");
    project.run_flow("edit SPEC").assert_exit_code(3);
    let provenance = project.run_json("why plan");
    assert_eq!(provenance["made_from"][0]["replaced_by"], "SPEC_v2");
    assert_contains_all(&provenance["stale_because"].to_string(), &["SPEC_v2"]);
    project.run_flow("resume --yes").assert_done();
    assert_contains_all(
        &project.run_json("why PLAN_v2")["made_because"].to_string(),
        &["SPEC_v2"],
    );
    project
        .run_flow("why SPEC_v2")
        .assert_stdout_contains("Used by")
        .assert_stdout_contains("PLAN_v2");
}
