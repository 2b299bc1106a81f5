//! Positional text that starts with a dash.

use crate::support::{TestProject, assert_contains_all};

#[test]
fn markdown_list_item_is_an_answer() {
    let project = TestProject::with_workflow(
        "steps: { pick: { ask: What else?, type: string } }\noutputs: { text: '{{ steps.pick.answer }}' }",
    );
    project.run_flow("run flow.yaml").assert_waiting_at("pick");
    project
        .run_flow("answer pick '- add a limit' --run 1")
        .assert_done()
        .assert_stdout_contains(r#""- add a limit""#);
}

#[test]
fn markdown_list_item_is_a_memory_key_and_value() {
    let project = TestProject::empty();
    project
        .run_flow("memory store '- key' '- add a limit' --tag todo")
        .assert_success();
    assert_eq!(
        project
            .run_flow("memory get '- key'")
            .assert_success()
            .stdout,
        "- add a limit\n"
    );
}

#[test]
fn markdown_list_item_is_a_task_and_later_options_still_apply() {
    let project = TestProject::empty();
    project
        .run_flow("call rex '- list the needs' --agent manual")
        .assert_exit_code(3);
    assert_contains_all(&project.run_flow("brief").stdout, &["- list the needs"]);
}

#[test]
fn misspelt_option_is_not_taken_as_text() {
    TestProject::empty()
        .run_flow("do fix it --yse")
        .assert_user_error("unexpected argument '--yse'");
}
