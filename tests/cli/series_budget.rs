//! A budget covers all the runs that a workflow's triggers start.

use crate::support::{TestProject, wait_until};

#[test]
fn budget_covers_all_triggered_runs_and_stays_raised() {
    let project = TestProject::with_steps(
        "
  a: { role: reader, task: A., approve: false }
triggers: { every: 1s }
budget: { tokens: 2000 }",
    );
    project.write_user_config(
        "default: metered
agents: { metered: { kind: command, program: agent, reports_usage: true } }",
    );
    project.set_role_script(
        "reader",
        r#"echo '{"usage": {"input_tokens": 900, "output_tokens": 100}}' >&2; report"#,
    );
    let watcher = project.spawn_flow("run flow.yaml");
    watcher.wait_for_output("Run 3 is unfinished", 1);
    assert_eq!(project.count_calls("a"), 2);
    project
        .run_flow("status")
        .assert_stdout_contains("series of triggered runs has used 2,000 tokens");
    project
        .run_flow("resume --run 3 --budget tokens=4000")
        .assert_success();
    wait_until("run 5 waits", || {
        let status = project.run_json("status");
        status["run"]["id"] == 5 && status["state"] == "waiting"
    });
    assert_eq!(project.count_calls("a"), 4);
    watcher.kill();
}
