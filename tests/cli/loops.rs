//! `for_each` loops and their concurrency limits.

use serde_json::json;

use crate::fixtures::run_and_parse_outputs;
use crate::support::{TestProject, wait_until};

#[test]
fn loop_runs_in_order_and_exposes_items() {
    let project = TestProject::with_workflow(
        "
steps:
  rows:
    for_each: [{ id: b }, { id: a }]
    key: item.id
    steps:
      cells:
        for_each: range(2)
        steps: { say: { run: [sh, -c, 'ran; echo $0', '{{ item }}'] } }
      name: { after: cells, run: [printf, '{{ item.id }}'] }
outputs:
  names: \"{{ steps.rows.items | map(attribute='name.output') }}\"
  cell: '{{ steps.rows.items[1].cells.items[1].say.output }}'
",
    );
    assert_eq!(
        run_and_parse_outputs(&project, ""),
        json!({"names": ["b", "a"], "cell": "1"})
    );
    assert_eq!(
        project.read_trace(),
        "rows[b].cells[0].say rows[b].cells[1].say rows[a].cells[0].say rows[a].cells[1].say"
    );
}

#[test]
fn parallel_and_jobs_limit_concurrency() {
    for (parallel, jobs) in [(2, 9), (9, 2)] {
        let project = TestProject::with_steps(&format!(
            "
  each:
    for_each: range(5)
    parallel: {parallel}
    steps:
      wait: {{ run: 'ran; until [ -e \"$OUTSIDE/go\" ]; do sleep 0.02; done' }}"
        ));
        let run = project.spawn_flow(&format!("run flow.yaml -j {jobs}"));
        wait_until("two steps are running", || {
            project.read_trace().split(' ').count() == 2
        });
        assert_eq!(
            project.run_json("status")["run"]["active"]
                .as_array()
                .unwrap()
                .len(),
            2
        );
        project.create_marker_file("go");
        run.wait().assert_done();
        assert_eq!(project.read_trace().split(' ').count(), 5);
    }
}

#[test]
fn loop_over_step_limit_fails_before_running() {
    let project = TestProject::with_steps(
        "\n  each: { for_each: range(60000), steps: { a: { run: ran }, b: { run: ran } } }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("limit of 100000 steps");
    assert_eq!(project.read_trace(), "");
}

#[test]
fn file_names_as_keys_produce_distinct_artifacts() {
    let project = TestProject::with_steps(
        "
  each:
    for_each: [src/a, src_a, 'app/[id].tsx']
    key: item
    steps: { read: { role: reader, task: R. } }",
    );
    project.run_flow("run flow.yaml --yes").assert_done();
    assert_eq!(
        project.read_trace(),
        "each[src/a].read each[src_a].read each[app/(id).tsx].read"
    );
    assert_eq!(
        project.run_json("status")["artifacts"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn empty_or_multiline_key_fails() {
    for key in [r#""""#, r#""two\nlines""#] {
        let each =
            format!("\n  each: {{ for_each: [{key}], key: item, steps: {{ a: {{ run: ran }} }} }}");
        TestProject::with_steps(&each)
            .run_flow("run flow.yaml")
            .assert_failed_with("one line of text");
    }
}
