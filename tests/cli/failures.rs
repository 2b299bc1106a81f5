//! Step failures: `continue_on_error`, `retry` and `finally`.

use serde_json::json;

use crate::fixtures::run_and_parse_outputs;
use crate::support::TestProject;

#[test]
fn failure_blocks_dependents_lets_running_steps_finish_and_is_resumable() {
    let project = TestProject::with_steps(
        r#"
  slow: { run: 'until flow status --json | grep "exit code 1"; do sleep 0.02; done; ran' }
  flaky: { run: test -e fixed }
  later: { needs: flaky, run: ran }
  unrelated: { after: slow, run: ran }
"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("flaky: exit code 1");
    assert_eq!(project.read_trace(), "slow");
    assert_eq!(project.get_run_state(), "failed");
    project.write_file("fixed", "");
    project.run_flow("resume -j 1").assert_done();
    assert_eq!(project.read_trace(), "slow later unrelated");
}

#[test]
fn continue_on_error_exposes_failure_to_dependents() {
    let project = TestProject::with_workflow(
        "
steps:
  probe: { run: exit 5, continue_on_error: true }
  each:
    for_each: [bad, good]
    continue_on_error: true
    steps:
      try: { run: [sh, -c, 'test $0 = good', '{{ item }}'] }
      then: { needs: try, run: ran }
outputs:
  code: '{{ steps.probe.exit_code }}'
  probe: '{{ steps.probe.failed }}'
  each: '{{ steps.each.failed }}'
  tries: \"{{ steps.each.items | map(attribute='try.failed') }}\"
",
    );
    assert_eq!(
        run_and_parse_outputs(&project, ""),
        json!({"code": 5, "probe": true, "each": true, "tries": [true, false]})
    );
    assert_eq!(project.read_trace(), "each[1].then");
}

#[test]
fn retry_keeps_only_last_attempt_output() {
    let project = TestProject::with_workflow(
        "steps:
  a:
    retry: 2
    run: 'ran; count=$(wc -l < \"$OUTSIDE/trace\"); echo try $count; test $count = 3'
outputs: { result: '{{ steps.a.output }}' }",
    );
    assert_eq!(
        run_and_parse_outputs(&project, ""),
        json!({"result": "try 3"})
    );
    project
        .run_flow("logs a")
        .assert_stdout_contains("try 1")
        .assert_stdout_contains("attempt 3 of 3");
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("exit code 1");
    assert_eq!(project.count_calls("a"), 6);
}

#[test]
fn finally_runs_on_every_outcome_but_not_while_waiting() {
    let project = TestProject::with_workflow(
        "
steps:
  go: { ask: Go? }
  work: { needs: go, uses: inner.yaml }
finally:
  note:
    run: 'echo $OUTCOME >> outcomes'
    env: { OUTCOME: '{{ run.outcome }} {{ steps.work.failed }}' }
",
    );
    project.write_file(
        "inner.yaml",
        "steps: { a: { run: test -e fixed } }
finally: { cleanup: { run: echo cleanup >> outcomes } }",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("go");
    assert!(!project.has_file("outcomes"));
    project.run_flow("answer no").assert_exit_code(4);
    project
        .run_flow("run flow.yaml --answer go=yes")
        .assert_exit_code(1);
    project.write_file("fixed", "");
    project.run_flow("resume --answer go=yes").assert_done();
    assert_eq!(
        project.read_file("outcomes"),
        "cancelled false\ncleanup\nfailed true\ncleanup\ndone false\n"
    );
}

#[test]
fn failure_in_finally_fails_run_and_other_finally_steps_run() {
    let project = TestProject::with_workflow(
        "steps: { a: { run: ran } }\nfinally: { bad: { run: exit 9 }, good: { run: ran } }",
    );
    project
        .run_flow("run flow.yaml -j 1")
        .assert_failed_with("bad: exit code 9");
    assert_eq!(project.read_trace(), "a good");
}
