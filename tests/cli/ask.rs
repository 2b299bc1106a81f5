//! `ask` steps and `flow answer`.

use crate::support::{TestProject, assert_contains_all};

const PUBLISH_STEPS: &str = "
  spec: { role: reader, task: Specify. }
  ship: { needs: spec, ask: 'Publish {{ steps.spec.label }}?' }
  publish: { needs: ship, run: ran }
";

#[test]
fn ask_requires_answer_even_with_yes_flag() {
    let project = TestProject::with_steps(PUBLISH_STEPS);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship")
        .assert_stderr_contains("Publish SPEC_v1?");
    project.run_flow("approve").assert_user_error("flow answer");
    project
        .run_flow("answer perhaps")
        .assert_user_error("yes or no");
    project.run_flow("answer Y").assert_done();
}

#[test]
fn answering_no_cancels_run() {
    let project = TestProject::with_steps(PUBLISH_STEPS);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship");
    project.run_flow("answer no").assert_exit_code(4);
    assert_eq!(project.get_run_state(), "cancelled");
    assert_eq!(project.count_calls("publish"), 0);
    project.run_flow("resume").assert_exit_code(4);
    project
        .run_flow("redo spec")
        .assert_user_error("was cancelled");
}

#[test]
fn reject_at_ask_step_reworks_on_reject_target() {
    let project = TestProject::with_steps(
        &PUBLISH_STEPS.replace("needs: spec,", "needs: spec, on_reject: spec,"),
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship");
    project
        .run_flow("reject -m 'too long'")
        .assert_waiting_at("ship")
        .assert_stderr_contains("Publish SPEC_v2?");
    assert_contains_all(&project.read_last_briefing("spec"), &["too long"]);
}

#[test]
fn confirmation_is_requested_again_before_step_repeats() {
    let project = TestProject::with_steps(PUBLISH_STEPS);
    project
        .run_flow("run flow.yaml --yes --answer ship=yes")
        .assert_done();
    project
        .run_flow("redo spec --yes")
        .assert_waiting_at("ship");
    assert_eq!(project.count_calls("publish"), 1);
    project.run_flow("answer yes").assert_done();
    project.run_flow("redo publish").assert_waiting_at("ship");
    assert_eq!(project.count_calls("publish"), 2);
    project.run_flow("answer yes").assert_done();
    assert_eq!(project.count_calls("publish"), 3);
}

#[test]
fn preset_answer_allows_only_one_start() {
    let project = TestProject::with_steps(
        "\n  ship: { ask: Publish? }\n  publish: { after: ship, run: ran; false }",
    );
    project
        .run_flow("run flow.yaml --answer ship=yes")
        .assert_exit_code(1);
    project.run_flow("resume").assert_waiting_at("ship");
    assert_eq!(project.count_calls("publish"), 1);
}

#[test]
fn answers_are_validated_and_keep_their_type() {
    let project = TestProject::with_workflow(
        "
steps:
  where: { ask: Where?, choices: [staging, no, 1.10] }
  count: { ask: How many?, type: integer, after: where }
  loud: { ask: Loudly?, type: boolean, after: count }
outputs:
  where: '{{ steps.where.answer }}'
  more: '{{ steps.count.answer + 1 }}'
  loud: '{{ steps.loud.answer }}'
",
    );
    project
        .run_flow("run flow.yaml --answer where=prod")
        .assert_user_error("not one of the choices");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("where")
        .assert_stderr_contains("staging | no | 1.10");
    project
        .run_flow("answer stagng")
        .assert_user_error("did you mean `staging`?");
    project
        .run_flow("answer where 1.10")
        .assert_waiting_at("count");
    project
        .run_flow("answer 1.5")
        .assert_user_error("whole number");
    project.run_flow("answer -3").assert_waiting_at("loud");
    let outputs: serde_json::Value =
        serde_json::from_str(&project.run_flow("answer no").assert_done().stdout).unwrap();
    assert_eq!(
        outputs,
        serde_json::json!({"where": "1.10", "more": -2, "loud": false})
    );
}

#[test]
fn test_command_is_requested_once_and_appended_to_config() {
    let project = TestProject::with_steps("\n  test: { run: { script: project.test_command } }");
    project.write_file(".flow/config.yaml", "# comment\nname: Shop");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("test")
        .assert_stderr_contains("Which command runs this project's tests?");
    project
        .run_flow("answer 'ran # \"quoted\": yes'")
        .assert_done();
    assert!(
        project
            .read_file(".flow/config.yaml")
            .starts_with("# comment\nname: Shop\ntest_command: ")
    );
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.count_calls("test"), 2);
    assert_eq!(project.run_json("status")["project"], "Shop");
}
