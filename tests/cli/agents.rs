//! Agent selection, and the `manual` and `script` agents. tests/agents covers the real agents.

use serde_json::json;

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{TestProject, assert_contains_all};

const MANUAL_REPORT: &str = r#"{"status": "COMPLETE", "summary": "By hand."}"#;

#[test]
fn manual_agent_is_default_without_config_or_terminal() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.write_user_config("");
    project.install_program("claude", "#!/bin/sh\nran\n");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("spec")
        .assert_stderr_contains("flow brief spec")
        .assert_stderr_contains("flow submit spec FILE");
    assert_eq!(project.read_trace(), "");
    assert_eq!(project.get_status_entry("SPEC")["state"], "in_progress");
}

#[test]
fn submit_validates_report_of_manual_step() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("spec");
    project
        .run_flow("brief")
        .assert_success()
        .assert_stdout_contains("You read.")
        .assert_stdout_contains("Specify.")
        .assert_stdout_contains("## Your report");
    project.run_flow("approve").assert_user_error("flow submit");
    project
        .run_shell("echo '{\"status\": \"DONE\"}' | flow submit -")
        .assert_user_error("status: \"DONE\"")
        .assert_stderr_contains("\"summary\" is a required property");
    project.write_file(
        "report.md",
        format!("\u{feff}Here:\r\n```json\r\n{MANUAL_REPORT}\r\n```\r\n"),
    );
    project
        .run_flow("submit report.md")
        .assert_waiting_at("spec")
        .assert_stderr_contains("By hand.");
    project
        .run_flow("submit report.md")
        .assert_user_error("spec waits for approval of SPEC_v1")
        .assert_stderr_contains("`flow approve`");
    project.run_flow("approve").assert_waiting_at("plan");
    assert_contains_all(
        project.run_json("brief")["briefing"].as_str().unwrap(),
        &["SPEC_v1 by reader: By hand."],
    );
}

#[test]
fn manual_writer_records_changes_and_blocks_other_steps() {
    let project = TestProject::with_steps(
        "\n  build: { role: writer, task: Build. }\n  sibling: { run: ran }",
    );
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("build");
    assert_eq!(project.read_trace(), "");
    project.write_file("main.c", "int main;");
    project.set_role_script("writer", "touch other_run_file; report");
    project.run_flow("run flow.yaml --yes").assert_done();
    project.write_file("report.json", MANUAL_REPORT);
    project
        .run_flow("submit build report.json")
        .assert_waiting_at("build");
    assert_eq!(project.run_json("show BUILD")["files"], json!(["main.c"]));
    assert_eq!(project.read_trace(), "build sibling sibling");
}

#[test]
fn resume_can_switch_agent() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project
        .run_flow("run flow.yaml --agent manual")
        .assert_waiting_at("spec");
    project
        .run_flow("resume --agent command:agent --yes")
        .assert_done();
    assert_eq!(project.read_trace(), "spec plan");
}

#[test]
fn agent_flag_overrides_project_config_which_overrides_user_config() {
    let project = TestProject::with_steps(
        "\n  a: { role: reader, task: A. }\n  b: { role: reviewer, task: B. }",
    );
    project.write_user_config(
        "default: global
agents: { global: { kind: command, program: agent } }
roles: { reviewer: manual }",
    );
    project.write_file(
        ".flow/config.yaml",
        "agents: { local: { kind: command, program: env, args: [SUMMARY=local, agent] } }
roles: { reviewer: local }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(project.run_json("show A")["author"], "global");
    assert_eq!(project.run_json("show B")["summary"], "local");
    project
        .run_flow("run flow.yaml --yes --agent global")
        .assert_done();
    assert_eq!(project.run_json("show B")["author"], "global");
}

#[test]
fn workflow_cannot_select_undefined_agent() {
    let project = TestProject::with_workflow(
        "roles: { reader: { prompt: R, agent: 'command:agent' } }
steps: { a: { role: reader, task: A. } }",
    );
    project.write_user_config("");
    project.run_flow("run flow.yaml").assert_waiting_at("a");
    assert_eq!(project.read_trace(), "");
}

#[test]
fn unavailable_agent_is_rejected_before_run_starts() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project
        .run_flow("run flow.yaml --agent cluade")
        .assert_user_error("did you mean `claude`?");
    project
        .run_flow("run flow.yaml --agent claude")
        .assert_user_error("`claude` is not on the PATH");
    project
        .run_flow("run flow.yaml --agent command:./missing.sh")
        .assert_user_error("not an executable file");
    project
        .run_flow("run flow.yaml --agent script:missing.yaml")
        .assert_user_error("cannot read the script");
    project.write_user_config("defualt: manual");
    project
        .run_flow("run flow.yaml")
        .assert_user_error("config.yaml:1:1")
        .assert_stderr_contains("did you mean `default`?");
    assert!(!project.has_file(".flow"));
}

#[test]
fn command_agent_receives_run_step_and_role_variables() {
    let project = TestProject::with_steps(
        "\n  each: { for_each: [x], key: item, steps: { spec: { role: reader, task: A. } } }",
    );
    project.set_role_script(
        "reader",
        r#"SUMMARY="$FLOW_RUN $FLOW_STEP $FLOW_ROLE $PWD" report"#,
    );
    project.run_flow("run flow.yaml").assert_exit_code(3);
    assert_eq!(
        project.run_json("show SPEC_x")["summary"],
        format!("1 each[x].spec reader {}", project.root.display())
    );
}

#[test]
fn report_over_size_limit_fails_step() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", "yes");
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("limit of 16 MiB");
}

#[test]
fn script_agent_replays_replies_and_writes_files() {
    let project = TestProject::with_steps(
        "
  build: { role: writer, task: Build. }
  review: { role: reviewer, needs: build, task: Review. }",
    );
    project.write_file(
        "script.yaml",
        "
replies:
  writer:
    - { report: { status: COMPLETE, summary: One. }, files: { a/b.txt: '{{ kept }}', old: x } }
    - { report: { status: COMPLETE, summary: Two. }, delete: [old] }
",
    );
    project
        .run_flow("run flow.yaml --agent script:script.yaml")
        .assert_waiting_at("build")
        .assert_stderr_contains("(scripted)");
    project.run_shell("rm script.yaml").assert_success();
    project
        .run_flow("reject -m again")
        .assert_waiting_at("build")
        .assert_stderr_contains("Two.");
    assert_eq!(project.read_file("a/b.txt"), "{{ kept }}");
    assert!(!project.has_file("old"));
    project
        .run_flow("show BUILD")
        .assert_stdout_contains("author: scripted");
    project
        .run_flow("approve")
        .assert_failed_with("the script has no reply for `review`");
}

#[test]
fn script_agent_cannot_write_outside_project_or_without_access() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let build_script = |path: &str| {
        format!(
            "replies:
  spec:
    - report: {{ status: COMPLETE, summary: S }}
      files: {{ {path}: x }}"
        )
    };
    project.write_file("script.yaml", build_script("../escaped"));
    project
        .run_flow("run flow.yaml --agent script:script.yaml")
        .assert_user_error("script.yaml:4:16");
    project.write_file("script.yaml", build_script("inside"));
    project
        .run_flow("run flow.yaml --agent script:script.yaml")
        .assert_failed_with("only read access");
    assert!(!project.has_file("inside"));
}

#[test]
fn config_typo_is_reported_instead_of_selecting_another_agent() {
    let project = TestProject::with_steps("\n  a: { role: reader, task: A. }");
    project.write_user_config("default: command:agent\nroles: { raeder: manual }");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("a")
        .assert_stderr_contains("config binds `raeder` but not `reader`");
    project.write_file(".flow/config.yml", "default: manual");
    project
        .run_flow("run flow.yaml")
        .assert_user_error("rename it to config.yaml");
}
