//! `route` steps, a role's `warn`, a report's `disagrees`, and `flow call`.

use crate::support::{PseudoTerminal, TestProject, assert_contains_all};

const ROUTE_WORKFLOW: &str = "
roles: { reader: { prompt: You read., title: Rea }, other: { prompt: You differ. } }
inputs: { kind: { default: big } }
steps:
  work:
    route:
      - { name: never, if: inputs.kind == 'wrong', fail: That cannot be done here. }
      - name: large
        if: inputs.kind == 'big'
        reason: 'the work is {{ inputs.kind }}'
        role: reader
        task: Read.
      - { name: small, if: inputs.kind == 'small', run: ran }
  then: { needs: work, run: [printf, '{{ steps.work.route }}'] }
outputs: { selected: '{{ steps.then.output }}' }
";

#[test]
fn route_is_proposed_with_reason_and_runs_after_approval() {
    let project = TestProject::with_workflow(ROUTE_WORKFLOW);
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("work")
        .assert_stderr_contains("large")
        .assert_stderr_contains("the work is big")
        .assert_stderr_contains("Rea");
    assert_eq!(project.read_trace(), "");
    project.run_flow("approve").assert_waiting_at("work.large");
    project
        .run_flow("approve")
        .assert_done()
        .assert_stdout_contains("large")
        .assert_stderr_contains("tokens unknown, cost unknown");
    assert_eq!(project.read_trace(), "work.large");
}

#[test]
fn user_can_choose_other_branch_or_cancel() {
    let project = TestProject::with_workflow(ROUTE_WORKFLOW);
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    project.run_flow("answer smal").assert_user_error("small");
    project
        .run_flow("answer small")
        .assert_done()
        .assert_stdout_contains("small");
    project.run_flow("run flow.yaml").assert_waiting_at("work");
    project.run_flow("answer no").assert_exit_code(4);
    assert_eq!(project.read_trace(), "work.small");
}

#[test]
fn unmatched_route_and_fail_branch_fail_without_prompt() {
    let project = TestProject::with_workflow(ROUTE_WORKFLOW);
    project
        .run_flow("run flow.yaml -i kind=odd")
        .assert_failed_with("none of the route's branches matches");
    project
        .run_flow("run flow.yaml -i kind=wrong")
        .assert_failed_with("That cannot be done here.");
}

#[test]
fn invalid_route_is_validation_error() {
    let project = TestProject::with_steps(
        "
  work:
    route:
      - { run: ran }
      - { name: twice, run: ran, needs: work }
      - { name: twice, role: nobody, task: T }
",
    );
    let stderr = project
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .stderr;
    assert_contains_all(
        &stderr,
        &[
            "missing `name`",
            "`needs` is not valid on a branch",
            "duplicate branch name `twice`",
        ],
    );
}

const WARNING_WORKFLOW: &str = "
roles:
  shipper:
    prompt: You ship.
    warn: { if: not artifacts.TESTED.exists, message: Nobody has tested this. }
  tester: { prompt: You test., artifact: TESTED }
inputs: { test: { default: false } }
steps:
  test: { role: tester, task: T, if: inputs.test }
  ship: { role: shipper, task: T, after: test }
";

#[test]
fn role_warning_precedes_agent_call_despite_yes() {
    let project = TestProject::with_workflow(WARNING_WORKFLOW);
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship")
        .assert_stderr_contains("Nobody has tested this.");
    project.run_flow("answer no").assert_exit_code(4);
    assert_eq!(project.read_trace(), "");
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("ship");
    project.run_flow("answer yes").assert_done();
    project
        .run_flow("why SHIP")
        .assert_stdout_contains("Nobody has tested this.");
    project
        .run_flow("run flow.yaml --yes --answer ship=yes")
        .assert_done();
    project
        .run_flow("run flow.yaml --yes -i test=true")
        .assert_done();
}

#[test]
fn disagreement_shows_both_positions_and_waits() {
    let project = TestProject::with_steps(
        "
  design: { role: reader, task: T, approve: false }
  review: { role: reviewer, task: T, needs: design }
",
    );
    project
        .set_role_script(
            "reader",
            "SUMMARY=\"Store it in files, take $CALL_NUMBER\" report",
        )
        .set_role_script(
            "reviewer",
            r#"if [ $CALL_NUMBER = 1 ]; then
             report '"disagrees": {"with": "DESIGN_v1", "position": "Use a database"}'
           else report; fi"#,
        );
    project
        .run_flow("run flow.yaml --yes")
        .assert_waiting_at("review")
        .assert_stderr_contains("Store it in files")
        .assert_stderr_contains("Use a database");
    project
        .run_flow("reject --to design -m 'The reviewer is right.'")
        .assert_done();
    assert_contains_all(
        &project.read_last_briefing("design"),
        &["The reviewer is right."],
    );
}

#[test]
fn call_runs_any_role_with_available_artifacts() {
    let project = TestProject::empty();
    project
        .run_flow("call lunna 'Look'")
        .assert_user_error("luna");
    project.run_flow("call luna ' '").assert_user_error("empty");
    project
        .run_flow("call Luna 'Look at {{ this }}' --agent manual")
        .assert_waiting_at("luna");
    project
        .run_flow("brief luna")
        .assert_stdout_contains("Look at {{ this }}");
    project.run_flow("cancel").assert_success();

    project
        .run_flow("run new-project --agent demo -i test_command=true --yes")
        .assert_done();
    project
        .run_flow("call max 'Speed it up' --agent manual")
        .assert_waiting_at("max");
    project
        .run_flow("brief max")
        .assert_stdout_contains("ARIA_BLUEPRINT_v1.md")
        .assert_stdout_contains("locked by ARIA_BLUEPRINT_v1");
}

#[test]
fn terminal_accepts_proposal_with_one_key() {
    let project = TestProject::with_workflow(ROUTE_WORKFLOW);
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml -i kind=small");
    terminal
        .wait_for_output("inputs.kind == 'small'")
        .send_line("y")
        .assert_exit_code(0);
    assert_eq!(project.read_trace(), "work.small");
}
