//! What flow records about a command whose output or exit it sees late.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::{TestProject, is_alive, wait_until};

/// Runs `command` while flow is suspended, and keeps flow suspended for `delay` after its exit.
fn run_while_suspended(command: &str, options: &str, delay: Duration) -> TestProject {
    let project = TestProject::with_steps(&format!(
        "
  a:
    {options}
    run: |
      echo $$ > \"$OUTSIDE/pid\"
      until [ -e \"$OUTSIDE/go\" ]; do sleep 0.01; done
      {command}"
    ));
    let flow = project.spawn_flow("run flow.yaml");
    let pid = project.wait_for_pid_file("pid");
    flow.send_signal(Signal::SIGSTOP);
    project.create_marker_file("go");
    wait_until("the command has exited", || !is_alive(pid));
    std::thread::sleep(delay);
    flow.send_signal(Signal::SIGCONT);
    flow.wait().assert_done();
    project
}

#[test]
fn command_that_finished_before_its_deadline_is_not_timed_out() {
    run_while_suspended("true", "timeout: 2s", Duration::from_millis(2100));
}

#[test]
#[cfg(target_os = "linux")]
fn streams_are_logged_in_order_of_first_unread_write() {
    for command in ["echo first; echo last >&2", "echo first >&2; echo last"] {
        let project = run_while_suspended(command, "", Duration::ZERO);
        assert_eq!(project.run_flow("logs a").stdout, "first\nlast\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn stderr_follows_earlier_large_stdout() {
    let project = TestProject::with_steps("\n  a: { run: 'seq 200000; echo last >&2' }");
    project.run_flow("run flow.yaml").assert_done();
    let log = project.run_flow("logs a").stdout;
    assert!(log.ends_with("200000\nlast\n"), "{:?}", log.find("last"));
}
