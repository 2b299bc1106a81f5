//! Step order, conditions, loops, `uses`, failure handling and `finally`.

use serde_json::json;

use crate::fixtures::run_and_parse_outputs;
use crate::support::{TestProject, assert_contains_all};

#[test]
fn dependencies_determine_order() {
    let project = TestProject::with_steps(
        "\n  c: { run: ran, needs: b }\n  b: { run: ran, after: [a] }\n  a: { run: ran }",
    );
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.read_trace(), "a b c");
}

#[test]
fn needs_propagates_staleness_and_after_does_not() {
    let project = TestProject::with_steps(
        "\n  a: { run: ran }\n  b: { run: ran, needs: a }\n  c: { run: ran, after: b }",
    );
    project.run_flow("run flow.yaml").assert_done();
    project
        .run_flow("redo a")
        .assert_done()
        .assert_stderr_contains("these are redone if their inputs change: b, c");
    assert_eq!(project.read_trace(), "a b c a b");
}

#[test]
fn join_runs_after_skipped_and_finished_branches() {
    let project = TestProject::with_steps(
        "
  left: { if: 1 > 2, steps: { one: { run: ran }, two: { run: ran, needs: one } } }
  right: { run: ran }
  join: { needs: [left, right], if: steps.left.skipped and not steps.right.skipped, run: ran }
",
    );
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("left is skipped, since `1 > 2` is false");
    assert_eq!(project.read_trace(), "right join");
}

#[test]
fn non_boolean_condition_or_skipped_step_reference_fails() {
    let project = TestProject::with_steps(
        "\n  a: { run: echo false }\n  b: { needs: a, if: steps.a.output, run: ran }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("gave the string \"false\", and must give true or false");
    for condition in [
        "steps.a.output == 'x'",
        "steps.a.output != 'x'",
        "not steps.a.output",
        "steps.a.output | length > 0",
        "\"'x' in steps.a.output\"",
    ] {
        let project = TestProject::with_steps(&format!(
            "\n  a: {{ if: false, run: ran }}\n  b: {{ needs: a, if: {condition}, run: ran }}"
        ));
        project
            .run_flow("run flow.yaml")
            .assert_failed_with("`steps.a.output` has no value, because that step was skipped");
        assert_eq!(project.read_trace(), "");
    }
}

#[test]
fn fail_step_acts_as_precondition() {
    let project = TestProject::with_workflow(
        "inputs: { size: { type: integer } }
steps:
  guard: { if: inputs.size > 3, fail: '{{ inputs.size }} is too big' }
  go: { after: guard, run: ran }",
    );
    project
        .run_flow("run flow.yaml -i size=4")
        .assert_failed_with("guard: 4 is too big");
    project.run_flow("run flow.yaml -i size=3").assert_done();
    assert_eq!(project.read_trace(), "go");
}

#[test]
fn higher_priority_role_starts_first() {
    let project = TestProject::with_workflow(
        "roles: { low: { prompt: L }, high: { prompt: H, priority: 5 } }
steps:
  a: { role: low, task: A }
  b: { role: high, task: B }",
    );
    project.run_flow("run flow.yaml --yes -j 1").assert_done();
    assert_eq!(project.read_trace(), "b a");
}

#[test]
fn nested_workflow_takes_inputs_inherits_settings_and_returns_outputs() {
    let project = TestProject::with_workflow(
        "
roles: { reader: { prompt: You read. } }
env: { GREETING: hello }
constraints: Be brief.
steps:
  first: { run: echo world }
  inner:
    needs: first
    uses: parts/inner.yaml
    with: { name: '{{ steps.first.output }}', version: 1.10, list: ['{{ 1 + 1 }}'] }
outputs: { result: '{{ steps.inner.outputs.line }}' }
",
    );
    project.write_file(
        "parts/inner.yaml",
        "
inputs: { name: {}, version: { type: string }, list: { type: array }, mark: { default: '!' } }
steps:
  say:
    run: 'echo $GREETING $REST'
    env: { REST: '{{ inputs.name }}{{ inputs.mark }} {{ inputs.version }} {{ inputs.list }}' }
  think: { role: reader, task: Think. }
outputs: { line: '{{ steps.say.output }}' }
",
    );
    assert_eq!(
        run_and_parse_outputs(&project, "--yes"),
        json!({"result": "hello world! 1.10 [2]"})
    );
    assert_contains_all(
        &project.read_last_briefing("inner.think"),
        &["You read.", "- Be brief.", "Step first"],
    );
}

#[test]
fn group_gate_covers_all_steps_and_rejects_to_first_role() {
    let project = TestProject::with_steps(
        "
  both:
    approve: true
    steps:
      second: { role: reader, task: Second., needs: first, approve: false }
      first: { role: reader, task: First., approve: false }
",
    );
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("both")
        .assert_stderr_contains("FIRST_v1, SECOND_v1");
    project
        .run_flow("reject -m again")
        .assert_waiting_at("both")
        .assert_stderr_contains("FIRST_v2, SECOND_v2");
}
