//! The built-in `new-project` workflow, with scripted agent replies, real files and real tests.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{
    DEMO_GATES, PseudoTerminal, REPOSITORY_ROOT, TestProject, assert_contains_all, load_demo_script,
};

#[test]
fn demo_builds_working_program_with_gate_after_each_agent() {
    let project = TestProject::empty();
    let script = format!("script:{REPOSITORY_ROOT}/examples/demo.yaml");
    let mut stderr = project
        .run_flow_with_args(&["run", "workflows/new-project.yaml", "--agent", &script])
        .assert_stderr_contains("built-in workflow")
        .assert_waiting_at(DEMO_GATES[0])
        .stderr;
    for gate in &DEMO_GATES[1..] {
        stderr += &project.run_flow("approve").assert_waiting_at(gate).stderr;
    }
    project.run_flow("approve").assert_done();

    assert_contains_all(
        &stderr,
        &[
            "flow will run this as a command: cargo test --offline --quiet",
            "milestones[M2].test sends the work back to milestones[M2].build",
            "(scripted)",
        ],
    );
    assert_eq!(project.get_status_entry("MASON_M2")["label"], "MASON_M2_v2");
    project
        .run_shell("echo one two two | cargo run --offline --quiet")
        .assert_success()
        .assert_stdout_contains("2\ttwo\n1\tone\n");
    assert_contains_all(
        &project.run_flow("brief 'milestones[M2].build'").stdout,
        &[
            "locked by ARIA_BLUEPRINT_v1",
            "fishblue",
            "MASON_M1_v1.md",
            "LUNA_REVIEW_M1_v1.md",
        ],
    );
}

#[test]
fn terminal_prompts_for_directory_agent_and_idea() {
    let project = TestProject::empty();
    project.write_file("src/main.rs", "fn main() {}");
    project.commit_all();
    let mut terminal = PseudoTerminal::spawn(&project, "run workflows/new-project.yaml");
    terminal
        .wait_for_output("already has code")
        .send_line("")
        .wait_for_output("[1] demo")
        .send_line("manual")
        .wait_for_output("What should be built")
        .send_line("A chess clock");
    terminal
        .wait_for_output("waits for the report REX_REPORT")
        .send_line("v")
        .wait_for_output("A chess clock")
        .send_line("s")
        .assert_exit_code(3);
    assert_eq!(project.run_shell("git status --short --ignored").stdout, "");
    assert_eq!(
        project.run_json("status --project ../new-project")["state"],
        "waiting"
    );
}

#[test]
fn missing_arguments_without_terminal_exit_2_and_print_full_command() {
    let project = TestProject::empty();
    project.write_file("app.py", "");
    let stderr = project
        .run_flow("run new-project")
        .assert_user_error("already has code")
        .assert_stderr_contains("What should be built")
        .stderr;
    assert!(!project.has_file(".flow"));
    project
        .run_shell(stderr.lines().last().unwrap())
        .assert_exit_code(3)
        .assert_stderr_contains("flow brief requirements --project");
}

type ReplyEdit<'a> = &'a dyn Fn(&mut serde_json::Value);

/// Writes the demo script to `$OUTSIDE/script.yaml`. For each `(artifact, edit)` in
/// `first_replies`, it prepends an edited copy of that artifact's first reply.
fn write_demo_script(project: &TestProject, first_replies: &[(&str, ReplyEdit)]) {
    let mut demo = load_demo_script();
    let replies = &mut demo["replies"];
    replies["MASON_FIX"] =
        json!([{ "report": replies["MASON_M1"][0]["report"], "files": { "FIXED": "" } }]);
    replies["LUNA_REVIEW_FIX"] = replies["LUNA_REVIEW_M1"].clone();
    for (name, edit) in first_replies {
        let mut first_reply = replies[name][0].clone();
        edit(&mut first_reply);
        replies[name].as_array_mut().unwrap().insert(0, first_reply);
    }
    fs::write(project.outside.join("script.yaml"), demo.to_string()).unwrap();
}

fn get_start_counts(project: &TestProject, steps: &[&str]) -> Vec<u64> {
    steps
        .iter()
        .map(|step| project.get_status_entry(step)["starts"].as_u64().unwrap())
        .collect()
}

const RUN_UNATTENDED: &str =
    "run new-project --agent script:../outside/script.yaml -i test_command=true --yes";

#[test]
fn review_block_reworks_build_and_qa_failure_runs_fix_stage() {
    let project = TestProject::empty();
    write_demo_script(
        &project,
        &[
            ("MASON_M1", &|reply| {
                reply["files"]["src/main.rs"] = json!("draft")
            }),
            ("LUNA_REVIEW_M1", &|reply| {
                reply["report"]["data"]["verdict"] = json!("BLOCK")
            }),
            ("QUINN_REPORT", &|reply| {
                reply["report"]["data"]["verdict"] = json!("FAIL")
            }),
        ],
    );
    project.run_flow(RUN_UNATTENDED).assert_done();
    assert_eq!(
        get_start_counts(
            &project,
            &[
                "milestones[M1].build",
                "milestones[M2].build",
                "fix.build",
                "fix.review",
                "testing.qa",
                "delivery.package"
            ]
        ),
        [2, 1, 1, 1, 2, 1]
    );
    project
        .run_flow("brief fix.build")
        .assert_stdout_contains("QUINN_REPORT_v1.md");
    project
        .run_flow("brief fix.review")
        .assert_stdout_contains("In answer to QUINN_REPORT_v1");
    project
        .run_flow("brief architecture")
        .assert_stdout_contains("it has only: cargo ");
}

#[test]
fn requirement_gap_reworks_requirements_and_keeps_unchanged_milestones() {
    let project = TestProject::empty();
    let gap = json!(["Are digits words?"]);
    write_demo_script(
        &project,
        &[
            ("REX_REPORT", &|reply| {
                reply["report"]["summary"] = json!("A draft.")
            }),
            ("QUINN_REPORT", &|reply| {
                reply["report"]["data"]["requirement_gaps"] = gap.clone()
            }),
        ],
    );
    project.run_flow(RUN_UNATTENDED).assert_done();
    assert_eq!(
        get_start_counts(
            &project,
            &[
                "requirements",
                "plan",
                "architecture",
                "milestones[M1].build",
                "testing.qa"
            ]
        ),
        [2, 2, 2, 1, 2]
    );
}

#[test]
fn all_builtin_roles_have_output_schema_and_artifact() {
    let workflow = flow::project::LoadedWorkflow::load("new-project", Path::new("/")).unwrap();
    let typed_roles = workflow
        .plan
        .root
        .roles
        .iter()
        .filter(|(_, role)| role.file.output.is_some() && role.file.artifact.is_some());
    assert_eq!(
        typed_roles
            .map(|(name, _)| name.as_str())
            .collect::<Vec<_>>(),
        [
            "alex", "aria", "dep", "luna", "mason", "max", "quinn", "rex"
        ]
    );
}
