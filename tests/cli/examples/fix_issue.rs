//! examples/fix-issue.yaml.

use super::{create_example_project, get_run_outputs};
use crate::support::{TestProject, assert_contains_all};

const RUN_COMMAND: &str = "run flow.yaml -i 'issue=Two and two make five' -i test_command=suite";

const REPRODUCTION_REPORT: &str =
    r#"report '"data": {"test": "sum.test", "expected": "four", "actual": "five"}'"#;

/// Creates a project whose test suite passes if the file `sum` matches the pattern in `sum.test`.
/// Each role succeeds on its first call.
fn create_buggy_project() -> TestProject {
    let project = create_example_project("fix-issue");
    project.write_file("sum", "five\n");
    project.install_program(
        "suite",
        r#"#!/bin/sh
ran
[ ! -e sum.test ] || grep -qf sum.test sum || { echo "got $(cat sum)"; exit 1; }
"#,
    );
    project
        .set_role_script(
            "tester",
            &format!("echo four > sum.test; {REPRODUCTION_REPORT}"),
        )
        .set_role_script("fixer", r#"echo "four, take $CALL_NUMBER" > sum; report"#)
        .set_role_script("reviewer", r#"report '"data": {"verdict": "PASS"}'"#);
    project
}

#[test]
fn runs_test_before_and_after_fix_and_routes_rejection_to_fixer() {
    let project = create_buggy_project();
    project.run_flow(RUN_COMMAND).assert_waiting_at("review");
    assert_eq!(
        project.read_trace(),
        "baseline reproduce red fix green review"
    );
    assert_contains_all(
        &project.read_last_briefing("reproduce"),
        &["regression tests", "Two and two make five"],
    );
    assert_contains_all(
        &project.read_last_briefing("fix"),
        &[
            "Make sum.test pass",
            "Expected: four",
            "Actual: five",
            "got five",
        ],
    );
    assert_contains_all(
        &project.read_last_briefing("review"),
        &[
            "Two and two make five",
            "REPRODUCE_v1",
            "FIX_v1",
            "got five",
        ],
    );

    project
        .run_flow("reject -m 'Fix the product too'")
        .assert_waiting_at("review");
    assert_contains_all(&project.read_last_briefing("fix"), &["Fix the product too"]);
    project.run_flow("approve").assert_done();
    assert_eq!(
        project.read_trace(),
        "baseline reproduce red fix green review fix green review"
    );
    let read_patch =
        |name: &str| project.read_file(get_run_outputs(&project)[name].as_str().unwrap());
    assert_contains_all(&read_patch("test_patch"), &["sum.test", "+four"]);
    assert_contains_all(&read_patch("fix_patch"), &["-five", "+four, take 2"]);
}

#[test]
fn reworks_passing_test_failing_fix_and_blocked_fix() {
    let project = create_buggy_project();
    project
        .set_role_script(
            "tester",
            &format!(
                "([ $CALL_NUMBER = 1 ] && echo five || echo four) > sum.test; {REPRODUCTION_REPORT}"
            ),
        )
        .set_role_script(
            "fixer",
            r#"([ $CALL_NUMBER = 1 ] && echo three || echo "four, take $CALL_NUMBER") > sum
               report"#,
        )
        .set_role_script(
            "reviewer",
            r#"[ $CALL_NUMBER = 1 ] && VERDICT=BLOCK SUMMARY="It is hard-coded" || VERDICT=PASS
               report '"data": {"verdict": "'$VERDICT'"}'"#,
        );
    project.run_flow(RUN_COMMAND).assert_waiting_at("review");
    assert_eq!(
        project.read_trace(),
        "baseline reproduce red reproduce red fix green fix green review fix green review"
    );
    assert_contains_all(
        &project.read_last_briefing("reproduce"),
        &["The work was sent back", "REPRODUCE_v1"],
    );
    assert_contains_all(
        &project.read_file("../outside/briefings/fix.2"),
        &["Step green", "got three"],
    );
    assert_contains_all(&project.read_last_briefing("fix"), &["It is hard-coded"]);
    project.run_flow("approve").assert_done();
}

#[test]
fn stops_if_baseline_fails_or_bug_is_not_reproduced() {
    let failing_baseline = create_buggy_project();
    failing_baseline.write_file("sum.test", "six\n");
    failing_baseline
        .run_flow(RUN_COMMAND)
        .assert_failed_with("baseline failed");
    assert_eq!(failing_baseline.read_trace(), "baseline");

    let not_reproducible = create_buggy_project();
    not_reproducible.set_role_script(
        "tester",
        &format!("echo five >> sum.test; {REPRODUCTION_REPORT}"),
    );
    not_reproducible
        .run_flow(&format!("{RUN_COMMAND} --yes"))
        .assert_waiting_at("red");
    assert_eq!(
        not_reproducible.read_trace(),
        "baseline reproduce red reproduce red reproduce red"
    );

    let missing_program = create_buggy_project();
    missing_program.install_program(
        "suite",
        "#!/bin/sh\nran\n[ ! -e sum.test ] || missing-program\n",
    );
    missing_program
        .run_flow(RUN_COMMAND)
        .assert_failed_with("exit code 127");
    assert_eq!(missing_program.read_trace(), "baseline reproduce red");
}
