//! `once` commands in loops whose items change their indexes.

use crate::fixtures::remove_event_field;
use crate::support::TestProject;

const SEND_EACH: &str = r#"
  list: { run: cat list.json, output: { type: array } }
  each:
    needs: list
    for_each: steps.list.data
    steps:
      send: { run: 'echo $ITEM | tee -a "$OUTSIDE/trace"', env: { ITEM: "{{ item }}" }, once: true }
      record: { needs: send, run: 'echo $SENT >> "$OUTSIDE/results"', env: { SENT: "{{ item }}={{ steps.send.output }}" } }"#;

fn run_with_list(steps: &str, list: &str) -> TestProject {
    let project = TestProject::with_steps(steps);
    project.write_file("list.json", list);
    project.run_flow("run flow.yaml").assert_done();
    project
}

fn replace_list(project: &TestProject, list: &str) {
    project.write_file("list.json", list);
    project.run_flow("redo list").assert_done();
}

#[test]
fn inserted_item_runs_and_shifted_items_keep_their_results() {
    let project = run_with_list(SEND_EACH, r#"["a", "b"]"#);
    replace_list(&project, r#"["c", "a", "b"]"#);
    assert_eq!(project.read_trace(), "a b c");
    assert_eq!(
        project.read_file("../outside/results"),
        "a=a\nb=b\nc=c\na=a\nb=b\n"
    );
}

#[test]
fn removed_item_does_not_run_again_when_it_returns() {
    let project = run_with_list(SEND_EACH, r#"["a", "b"]"#);
    replace_list(&project, r#"["b"]"#);
    replace_list(&project, r#"["b", "a"]"#);
    assert_eq!(project.read_trace(), "a b");
}

#[test]
fn each_occurrence_of_an_equal_value_runs_once() {
    let project = run_with_list(SEND_EACH, r#"["a", "a"]"#);
    replace_list(&project, r#"["b", "a", "a", "a"]"#);
    assert_eq!(project.read_trace(), "a a b a");
}

#[test]
fn redo_repeats_the_value_at_the_current_index() {
    let project = run_with_list(SEND_EACH, r#"["a", "b"]"#);
    replace_list(&project, r#"["b", "a"]"#);
    project.run_flow("redo each[0].send").assert_done();
    assert_eq!(project.read_trace(), "a b b");
}

#[test]
fn nested_command_follows_the_values_of_all_enclosing_items() {
    let steps = r#"
  list: { run: cat list.json, output: { type: array } }
  outer:
    needs: list
    for_each: steps.list.data
    env: { OUTER: "{{ item }}" }
    steps:
      inner:
        for_each: [1, 2]
        key: item
        steps:
          send: { run: 'echo $OUTER$ITEM >> "$OUTSIDE/trace"', env: { ITEM: "{{ item }}" }, once: true }"#;
    let project = run_with_list(steps, r#"["a"]"#);
    replace_list(&project, r#"["b", "a"]"#);
    assert_eq!(project.read_trace(), "a1 a2 b1 b2");
}

#[test]
fn result_without_a_once_key_follows_its_value() {
    let project = run_with_list(SEND_EACH, r#"["a", "b"]"#);
    remove_event_field(&project, "$.started.start.once_key");
    replace_list(&project, r#"["c", "a", "b"]"#);
    assert_eq!(project.read_trace(), "a b c");
}
