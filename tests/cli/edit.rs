//! `flow edit` and `flow keep`.

use crate::fixtures::{create_spec_project, set_sed_editor};
use crate::support::{PseudoTerminal, TestProject, assert_contains_all};

#[test]
fn edit_marks_dependents_stale_and_briefs_them_with_diff() {
    let mut project = create_spec_project();
    project.run_flow("run flow.yaml --yes").assert_done();
    set_sed_editor(&mut project, "s/limit: 10/limit: 25/");
    project
        .run_flow("edit SPEC")
        .assert_exit_code(3)
        .assert_stderr_contains("plan")
        .assert_stderr_contains("flow resume");
    assert_eq!(project.count_calls("plan"), 1);
    assert_eq!(project.get_status_entry("PLAN")["state"], "stale");
    let edited = project.run_json("show SPEC");
    assert_eq!(edited["label"], "SPEC_v2");
    assert_eq!(edited["standing"], "approved");

    project.run_flow("resume").assert_waiting_at("plan");
    assert_contains_all(
        &project.read_last_briefing("plan"),
        &["revision of PLAN_v1", "-  limit: 10", "+  limit: 25"],
    );
    project.run_flow("approve").assert_done();
    assert_eq!(
        ["spec", "plan", "notes"].map(|step| project.count_calls(step)),
        [1, 2, 1]
    );
}

#[test]
fn invalid_edit_is_rejected_and_draft_is_kept() {
    let mut project = create_spec_project();
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    set_sed_editor(&mut project, "s/limit: 10/limit: many/");
    let stderr = project
        .run_flow("edit SPEC")
        .assert_exit_code(2)
        .assert_stderr_contains("limit")
        .assert_stderr_contains("Your draft is kept")
        .stderr;
    assert_eq!(project.run_json("show SPEC")["label"], "SPEC_v1");
    let draft = stderr
        .lines()
        .find_map(|line| line.split_once("--from "))
        .unwrap()
        .1;
    project
        .run_shell(&format!("sed s/many/7/ {draft} > ../fixed.md; rm {draft}"))
        .assert_success();
    project
        .run_flow("edit SPEC --from ../fixed.md --yes")
        .assert_done();
    assert_eq!(project.run_json("show SPEC")["data"]["limit"], 7);
}

#[test]
fn unchanged_draft_is_no_edit_regardless_of_bom_and_line_endings() {
    let project =
        TestProject::with_steps("\n  spec: { role: reader, task: T, output: { type: object } }");
    // Each value is ambiguous in YAML or Markdown unless it is quoted correctly.
    let report = serde_json::json!({
        "status": "COMPLETE",
        "summary": "no: 导出 # ---",
        "key_outputs": ["- yes", "1.0"],
        "locks": ["null"],
        "body": "---\n## Data\n\n```yaml\nlimit: 1\n```\n\n    indented\n\n## Data",
        "data": {
            "text": "```\n---\n",
            "on": "off",
            "number": "010",
            "empty": {},
            "long": "word ".repeat(60),
        },
    });
    std::fs::write(project.outside.join("report.json"), report.to_string()).unwrap();
    project
        .set_role_script("reader", "cat \"$OUTSIDE/report.json\"")
        .run_flow("run flow.yaml --yes")
        .assert_done();
    let markdown = project.run_flow("show SPEC").stdout;
    for draft in [
        markdown.clone(),
        format!("\u{feff}{}", markdown.replace('\n', "\r\n")),
        markdown.trim_end().to_owned(),
    ] {
        project.write_file("../draft.md", draft);
        project
            .run_flow("edit SPEC --from ../draft.md")
            .assert_success()
            .assert_stderr_contains("Nothing was changed");
    }
}

#[test]
fn terminal_gate_offers_edit_and_diff() {
    let mut project = create_spec_project();
    set_sed_editor(&mut project, "s/limit: 10/limit: 25/");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.set_role_script(
        "reader",
        r#"report '"data": {"limit": 10}, "body": "Another body."'"#,
    );
    project
        .run_flow("reject -m Again.")
        .assert_waiting_at("spec");
    let mut terminal = PseudoTerminal::spawn(&project, "resume");
    terminal
        .wait_for_output("SPEC_v2")
        .send_line("d")
        .wait_for_output("+Another body.")
        .send_line("e")
        .wait_for_output("SPEC_v3")
        .wait_for_output("Next: plan");
    terminal.send_line("s").assert_exit_code(3);
    assert_eq!(project.run_json("show SPEC_v3")["data"]["limit"], 25);
}

#[test]
fn keep_accepts_stale_result_without_agent_call() {
    let mut project = create_spec_project();
    project.run_flow("run flow.yaml --yes").assert_done();
    project
        .run_flow("keep PLAN")
        .assert_user_error("no stale result");
    set_sed_editor(&mut project, "s/The body/A body/");
    project.run_flow("edit SPEC").assert_exit_code(3);
    project.run_flow("keep PLAN").assert_done();
    assert_eq!(project.count_calls("plan"), 1);
    assert_eq!(project.get_status_entry("PLAN")["state"], "complete");
    project
        .run_flow("why PLAN")
        .assert_stdout_contains("kept PLAN_v1 as it is, despite")
        .assert_stdout_contains("tester");
}

#[test]
fn edit_of_finished_run_requires_new_confirmation() {
    let mut project = TestProject::with_steps(
        "
  spec: { role: reader, task: T }
  sure: { needs: spec, ask: Publish? }
  publish: { needs: [spec, sure], run: ran }
",
    );
    project
        .run_flow("run flow.yaml --yes --answer sure=yes")
        .assert_done();
    set_sed_editor(&mut project, "s/take 1/user/");
    project
        .run_flow("edit SPEC --yes")
        .assert_waiting_at("sure");
    assert_eq!(project.count_calls("publish"), 1);
}

#[test]
fn edit_reopens_only_run_that_produced_version() {
    let mut project = create_spec_project();
    project.run_flow("run flow.yaml --yes").assert_done();
    project.write_file(
        "later.yaml",
        "roles: { r: { prompt: R } }\nsteps: { later: { role: r, task: T, reads: SPEC } }",
    );
    project.run_flow("run later.yaml --yes").assert_done();
    set_sed_editor(&mut project, "s/limit: 10/limit: 25/");
    project
        .run_flow("edit SPEC --yes")
        .assert_done()
        .assert_stderr_contains("LATER_v1");
    assert_eq!(
        ["plan", "later"].map(|step| project.count_calls(step)),
        [2, 1]
    );
}

#[test]
fn step_cannot_edit_keep_undo_import_or_gc() {
    let project = create_spec_project();
    project.set_role_script(
        "reviewer",
        r#"for subcommand in "edit SPEC --from flow.yaml" "keep SPEC" "undo SPEC" import gc; do
             flow $subcommand 2>> "$OUTSIDE/errors" > /dev/null; done; report"#,
    );
    project
        .run_flow("run flow.yaml --yes --jobs 1")
        .assert_done();
    let errors = project.read_file(project.outside.join("errors"));
    assert_eq!(
        errors
            .lines()
            .filter(|line| line.contains("a step"))
            .count(),
        10,
        "{errors}"
    );
}
