//! `flow gc`. `worktrees` covers the cleanup of worktrees.

use crate::support::{TestProject, assert_contains_all};

#[test]
fn gc_deletes_old_logs_and_keeps_run_usable() {
    let project = TestProject::with_steps(
        "
  noise: { run: seq 100000 }
  fact: { run: seq 50000 }
  spec: { role: reader, after: [fact, noise], task: 'There are {{ steps.fact.output | length }}.' }
",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(project.run_json("gc")["bytes"], 0);
    assert!(
        project.run_json("gc --older-than 0s")["bytes"]
            .as_u64()
            .unwrap()
            > 500_000
    );
    project
        .run_flow("logs noise")
        .assert_stderr_contains("(`flow gc`) has freed the logs");
    project
        .run_flow("why SPEC")
        .assert_stdout_contains("approved by tester");
    project.run_flow("redo spec --yes").assert_done();
    assert_contains_all(&project.read_last_briefing("spec"), &["There are 288893."]);
}
