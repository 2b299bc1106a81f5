//! The `deadline` key of a gate.

use std::time::Duration;

use crate::support::{TestProject, WebServer, WebhookReceiver, wait_until};

fn create_project_with_deadline(deadline: &str) -> TestProject {
    TestProject::with_steps(&format!(
        "
  spec: {{ role: reader, task: S., deadline: {deadline} }}
  ship: {{ needs: spec, run: ran }}
finally:
  cleanup: {{ run: ran }}"
    ))
}

#[test]
fn deadline_applies_when_no_process_is_running() {
    let project = create_project_with_deadline("{ cancel: 1s }");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    std::thread::sleep(Duration::from_millis(1100));
    project
        .run_flow("status")
        .assert_stdout_contains("The deadline of spec passed");
    project
        .run_flow("approve")
        .assert_user_error("the deadline for `spec` has expired");
    project
        .run_flow("resume --yes")
        .assert_user_error("the deadline for `spec` has expired");
    project
        .run_flow("resume")
        .assert_exit_code(4)
        .assert_stderr_contains("the deadline for a decision on `spec` expired");
    assert_eq!(project.read_trace(), "spec cleanup");
}

#[test]
fn watching_process_reminds_and_then_cancels() {
    let project = create_project_with_deadline("{ remind: 100ms, cancel: 3s }");
    project
        .run_flow("run flow.yaml --watch")
        .assert_exit_code(4)
        .assert_stderr_contains("Reminder: spec waits for approval of SPEC_v1");
    assert_eq!(project.read_trace(), "spec cleanup");
}

#[test]
fn server_enforces_deadlines_of_idle_run() {
    let project = create_project_with_deadline("{ remind: 1s, cancel: 6s }");
    let webhook = WebhookReceiver::with_status(200);
    project.write_file(
        ".flow/config.yaml",
        format!("notify: {{ webhook: '{}' }}", webhook.address),
    );
    let server = WebServer::start(&project);
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    server.wait_for_run_state("cancelled");
    wait_until("the webhook has received three events", || {
        webhook.json_bodies().len() == 3
    });
    assert_eq!(
        webhook
            .json_bodies()
            .iter()
            .map(|request| &request["event"])
            .collect::<Vec<_>>(),
        ["waiting", "reminder", "cancelled"]
    );
    assert_eq!(project.read_trace(), "spec cleanup");
}

#[test]
fn reminder_is_sent_once_per_version_and_keeps_gate_open() {
    let project = create_project_with_deadline("300ms");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    let resume_and_count_reminders = || {
        std::thread::sleep(Duration::from_millis(350));
        project
            .run_flow("resume")
            .assert_waiting_at("spec")
            .stderr
            .matches("Reminder")
            .count()
    };
    assert_eq!(
        [resume_and_count_reminders(), resume_and_count_reminders()],
        [1, 0]
    );
    project
        .run_flow("reject -m Again.")
        .assert_waiting_at("spec");
    assert_eq!(resume_and_count_reminders(), 1);
    project.run_flow("approve").assert_done();
}

#[test]
fn invalid_deadline_is_validation_error() {
    create_project_with_deadline("soon")
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .assert_stderr_contains("invalid duration `soon`");
    create_project_with_deadline("{ remind: 2d, cancel: 1d }")
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .assert_stderr_contains("cancelled before the reminder");
    create_project_with_deadline("{ approve: 1d }")
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .assert_stderr_contains("unknown key `approve`");
    create_project_with_deadline("1d, approve: false")
        .run_flow("validate flow.yaml")
        .assert_exit_code(2)
        .assert_stderr_contains("on a step without a gate");
}
