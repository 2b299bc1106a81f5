//! Interactive prompts and progress output on a terminal.

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::{
    PseudoTerminal, TestProject, assert_contains_all, assert_contains_none, wait_until,
};

#[test]
fn gate_prompt_supports_view_reject_approve_and_stop() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", r#"report '"body": "The whole body."'"#);
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .wait_for_output("spec, take 1")
        .wait_for_output("[a] approve")
        .send_line("v")
        .wait_for_output("The whole body.");
    terminal
        .send_line("r")
        .wait_for_output("What should change?")
        .send_line("\x1b[200~add \"CSV\"\r导出\x1b[201~");
    terminal
        .wait_for_output("approval of SPEC_v2")
        .send_line("a")
        .wait_for_output("approval of PLAN_v1")
        .send_line("s")
        .wait_for_output("flow approve PLAN_v1")
        .assert_exit_code(3);
    assert_contains_all(&project.read_last_briefing("spec"), &["add \"CSV\"\n导出"]);
    assert_eq!(
        project.run_json("show SPEC_v2")["decided"]["by"]["via"],
        "terminal"
    );
}

#[test]
fn type_ahead_enter_and_eof_do_not_approve() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script(
        "reader",
        r#"until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; report"#,
    );
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .wait_for_output("Specify.")
        .send_keys("approve\r")
        .wait_for_output("approve");
    project.create_marker_file("go");
    terminal
        .wait_for_output("[s] stop")
        .send_line("")
        .wait_for_output("then Enter")
        .wait_for_output("> ")
        .send_keys("\x04")
        .assert_exit_code(3);
    assert_eq!(project.run_json("show SPEC")["standing"], "pending");
}

#[test]
fn progress_shows_step_agent_and_elapsed_time() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script("reader", "echo 'reading the notes' >&2; sleep 600");
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .wait_for_output("spec · reader (command:agent) 1s Specify.")
        .wait_for_output("reading the notes")
        .send_keys("\x03")
        .wait_for_output("flow resume")
        .assert_exit_code(130);
    assert_eq!(project.get_run_state(), "interrupted");
}

#[test]
fn ctrl_c_at_gate_leaves_run_waiting() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    PseudoTerminal::spawn(&project, "run flow.yaml")
        .wait_for_output("> ")
        .send_keys("\x03")
        .assert_exit_code(130);
    assert_eq!(project.get_run_state(), "waiting");
}

#[test]
fn decision_from_another_process_closes_prompt() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal.wait_for_output("> ");
    assert_eq!(project.get_run_state(), "waiting");
    project.run_flow("approve").assert_success();
    terminal
        .wait_for_output("approval of PLAN_v1")
        .send_line("r")
        .wait_for_output("What should change?")
        .wait_for_output("> ");
    project.run_flow("cancel").assert_success();
    terminal.assert_exit_code(4);
}

#[test]
fn other_steps_continue_during_gate_prompt() {
    let project = TestProject::with_steps(
        "
  slow: { run: 'until [ -e \"$OUTSIDE/go\" ]; do sleep 0.02; done' }
  then: { after: slow, run: ran }
  spec: { role: reader, task: S. }",
    );
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .wait_for_output("Still running: slow")
        .wait_for_output("> ");
    project.create_marker_file("go");
    wait_until("the other branch continues", || {
        project.count_calls("then") == 1
    });
    terminal
        .send_keys("a\r")
        .wait_for_output("is done")
        .assert_exit_code(0);
}

#[test]
fn prompt_can_approve_until_given_step() {
    let project = TestProject::with_steps(&format!(
        "{SPEC_THEN_PLAN}  last: {{ role: reader, needs: plan, task: Last. }}"
    ));
    PseudoTerminal::spawn(&project, "run flow.yaml")
        .send_line("u")
        .wait_for_output("Later steps: plan, last")
        .send_line("last")
        .wait_for_output("approval of LAST_v1")
        .send_line("s")
        .assert_exit_code(3);
}

#[test]
fn prompts_for_missing_inputs_questions_and_choices() {
    let project = TestProject::with_workflow(
        "
inputs: { size: { type: integer, description: How many rooms } }
steps:
  where: { ask: Where?, choices: [north, south] }
  sure: { ask: Sure?, needs: where }
outputs: { all: '{{ inputs.size }} {{ steps.where.answer }}' }
",
    );
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .wait_for_output("How many rooms")
        .send_line("many")
        .wait_for_output("expected integer")
        .wait_for_output("How many rooms")
        .send_line("3");
    terminal
        .wait_for_output("[2] south")
        .send_line("2")
        .wait_for_output("Sure?")
        .send_line("y")
        .wait_for_output("3 south")
        .assert_exit_code(0);
}

#[test]
fn step_cannot_access_terminal() {
    let project = TestProject::with_steps("\n  a: { run: 'cat > received; ! (: < /dev/tty)' }");
    PseudoTerminal::spawn(&project, "run flow.yaml")
        .send_keys("keys\r")
        .assert_exit_code(0);
    assert_eq!(project.read_file("received"), "");
}

#[test]
fn agent_escape_sequences_do_not_reach_terminal() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    project.set_role_script(
        "reader",
        r#"printf '\033[2J\033]0;x\a' >&2; sleep 0.3
           SUMMARY='\u001b[2J' report '"body": "\u001b[2J"'"#,
    );
    let mut terminal = PseudoTerminal::spawn(&project, "run flow.yaml");
    terminal
        .send_line("v")
        .wait_for_output("SPEC_v1")
        .send_line("s")
        .assert_exit_code(3);
    let mut logs = PseudoTerminal::spawn(&project, "logs spec");
    logs.wait_for_output("COMPLETE").assert_exit_code(0);
    assert_contains_none(
        &format!("{}{}", terminal.raw_output(), logs.raw_output()),
        &["\x1b[2J", "\x1b]0"],
    );
}
