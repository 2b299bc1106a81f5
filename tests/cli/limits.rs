//! Input that exceeds a documented limit is rejected within bounded memory and CPU time.

use crate::fixtures::assert_single_error;
use crate::support::TestProject;

/// A process that exceeds these limits is killed by a signal, so it has an exit code above 2 and
/// prints no error message.
const RESOURCE_LIMITS: &str = "ulimit -d 1000000; ulimit -t 60";

/// Asserts that `script` exits with code 1 or 2 and prints `expected_error`, in a project with
/// `steps` whose agent prints without end.
fn assert_rejected(steps: &str, script: &str, expected_error: &str) {
    let project = TestProject::with_steps(steps);
    project.set_role_script("reader", "yes");
    project
        .run_shell(&format!(
            "{RESOURCE_LIMITS}; {script} && exit 99; [ $? -le 2 ]"
        ))
        .assert_success()
        .assert_stderr_contains(expected_error);
}

#[test]
fn infinite_file_is_rejected() {
    let steps = "\n  a: { role: reader, task: A. }\ninputs: { n: { default: '' } }";
    assert_rejected(
        steps,
        "ln -s /dev/zero endless.yaml; flow validate endless.yaml",
        "limit of 16 MiB",
    );
    assert_rejected(
        steps,
        "flow run flow.yaml -i n=@/dev/zero",
        "limit of 16 MiB",
    );
    assert_rejected(
        steps,
        "mkdir .flow; ln -s /dev/zero .flow/config.yaml; flow run flow.yaml",
        "limit of 16 MiB",
    );
    assert_rejected(
        steps,
        "flow run flow.yaml --agent manual || true; flow submit - < <(yes)",
        "limit of 16 MiB",
    );
    assert_rejected(steps, "flow memory store k - < <(yes)", "limit of 1 MiB");
}

#[test]
fn infinite_agent_output_is_rejected() {
    assert_rejected(
        "\n  a: { role: reader, task: A. }",
        "flow run flow.yaml",
        "limit of 16 MiB",
    );
}

#[test]
fn exponential_alias_expansion_is_rejected() {
    let levels: String = (1..12)
        .map(|level| {
            format!(
                "x-{level}: &l{level} [{}]\n",
                format!("*l{}, ", level - 1).repeat(9)
            )
        })
        .collect();
    assert_rejected(
        &format!("\n  a: {{ run: ran }}\nx-0: &l0 x\n{levels}"),
        "flow validate flow.yaml",
        "limit",
    );
}

#[test]
fn excessive_nesting_is_rejected() {
    assert_rejected(
        &format!("\n  a: {{ run: {} }}", "[".repeat(100_000)),
        "flow validate flow.yaml",
        "flow.yaml:",
    );
    let brackets = format!(
        "\n  a: {{ run: ran, if: '{}1{}' }}",
        "(".repeat(100_000),
        ")".repeat(100_000)
    );
    assert_rejected(&brackets, "flow validate flow.yaml", "flow.yaml:");
}

#[test]
fn nested_loops_over_step_limit_are_rejected() {
    let wrap_in_loop = |inner: &str| {
        format!(
            "{{ for_each: '{{{{ range(1000) | list }}}}', parallel: 1000, \
             steps: {{ a: {inner} }} }}"
        )
    };
    assert_rejected(
        &format!(
            "\n  a: {}",
            wrap_in_loop(&wrap_in_loop(&wrap_in_loop("{ run: ran }")))
        ),
        "flow run flow.yaml",
        "limit of 100000 steps",
    );
}

#[test]
fn unbounded_templates_are_rejected() {
    let cases = [
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "operations",
        ),
        (
            "{% for a in range(9999) %}{{ 'x' * 1000000 }}{% endfor %}",
            "limit of 64 MiB",
        ),
        ("{{ 'x' * 100000000000 }}", "flow.yaml:"),
        (
            "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
            "flow.yaml:",
        ),
    ];
    for (template, expected_error) in cases {
        assert_rejected(
            &format!("\n  a: {{ run: cat, stdin: \"{template}\" }}"),
            "flow run flow.yaml",
            expected_error,
        );
    }
}

#[test]
fn workflows_over_limits_are_rejected_with_limit() {
    let aliases: String = (1..30)
        .map(|level| format!("x-{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    TestProject::with_workflow(&format!(
        "x-0: &a0 [x]\n{aliases}steps: {{ a: {{ run: x }} }}"
    ))
    .run_flow("validate flow.yaml")
    .assert_user_error("aliases")
    .assert_stderr_contains("limit");
    assert_single_error(
        "steps:\n  a: { uses: ./flow.yaml }",
        "2:14",
        &["cannot use itself", "limit of 32"],
    );

    let build_nested_steps = |depth: usize| {
        (0..depth).fold("{ run: ran }".to_owned(), |inner, _| {
            format!("{{ steps: {{ a: {inner} }} }}")
        })
    };
    TestProject::with_steps(&format!("\n  a: {}", build_nested_steps(32)))
        .run_flow("run flow.yaml")
        .assert_done();
    for depth in [33, 5000] {
        TestProject::with_steps(&format!("\n  a: {}", build_nested_steps(depth)))
            .run_flow("validate flow.yaml")
            .assert_user_error("limit of 32");
    }

    let project = TestProject::with_workflow("steps: { a: { uses: 1.yaml } }");
    for level in 1..25 {
        project.write_file(
            &format!("{level}.yaml"),
            format!(
                "steps: {{ a: {{ uses: {0}.yaml }}, b: {{ uses: {0}.yaml }} }}",
                level + 1
            ),
        );
    }
    project.write_file("25.yaml", "steps: { a: { run: x } }");
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("limit of 100000 steps");

    project.write_file(
        "flow.yaml",
        format!("steps: {{ a: {{ run: x }} }}\n#{}", "x".repeat(17 << 20)),
    );
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("limit of 16 MiB");
    project.write_file(
        "flow.yaml",
        "steps:
  a:
    run: ran
    stdin: '{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}'",
    );
    project
        .run_flow("run flow.yaml")
        .assert_failed_with("limit of 5000000 operations");
}
