//! `flow logs`.

use crate::support::{TestProject, wait_until};

#[test]
fn logs_reports_ambiguous_step_and_supports_all_and_follow() {
    let project = TestProject::with_steps(
        "
  each:
    for_each: [a, b]
    key: item
    steps: { say: { run: 'ran; wc -l < \"$OUTSIDE/trace\"' } }",
    );
    project.run_flow("run flow.yaml").assert_done();
    project.run_flow("redo 'each[a].say'").assert_done();
    project
        .run_flow("logs say")
        .assert_user_error("`each[a].say`, `each[b].say`");
    project
        .run_flow("logs sya")
        .assert_user_error("did you mean `say`?");
    assert_eq!(
        project
            .run_flow("logs 'each[a].say' --all")
            .assert_success()
            .stdout
            .replace(' ', ""),
        "1\n3\n"
    );
    assert_eq!(
        project.run_json("logs 'each[a].say'")["logs"][0]["text"]
            .as_str()
            .unwrap()
            .trim(),
        "3"
    );

    project.write_file(
        "flow.yaml",
        r#"steps:
  slow: { run: 'echo early; ran; until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; echo late' }"#,
    );
    let run = project.spawn_flow("run flow.yaml");
    wait_until("the step is running", || project.count_calls("slow") == 1);
    let follower = project.spawn_flow("logs slow --follow");
    project.create_marker_file("go");
    assert_eq!(follower.wait().assert_success().stdout, "early\nlate\n");
    run.wait().assert_done();
}
