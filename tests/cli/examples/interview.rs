//! examples/interview.yaml.

use super::create_example_project;
use crate::support::assert_contains_all;

#[test]
fn asks_in_rounds_and_saves_only_approved_specification() {
    let project = create_example_project("interview");
    project
        .set_role_script(
            "author",
            r#"report '"body": "Specification, take '$CALL_NUMBER'"'"#,
        )
        .set_role_script(
            "interviewer",
            r#"case $CALL_NUMBER in
             1) report '"questions": [{"text": "Who reads it?", "blocking": true},
                 {"text": "How big?", "blocking": true}]' BLOCKED;;
             2) report '"questions": [{"text": "How many rows is huge?", "blocking": true}]';;
             *) report '"data": {"decisions": ["Up to a million rows"],
                 "assumptions": ["UTF-8"]}';;
           esac"#,
        );
    project
        .run_flow("run flow.yaml -i 'idea=Export to CSV'")
        .assert_waiting_at("interview")
        .assert_stderr_contains("Who reads it?");
    project
        .run_flow("answer Accountants")
        .assert_waiting_at("interview")
        .assert_stderr_contains("How big?");
    assert_eq!(project.read_trace(), "interview");
    project
        .run_flow("answer Huge")
        .assert_waiting_at("interview")
        .assert_stderr_contains("How many rows is huge?");
    project
        .run_flow("answer 'A million'")
        .assert_waiting_at("spec");
    assert_contains_all(
        &project.read_last_briefing("interview"),
        &["Export to CSV", "Accountants", "Huge", "A million"],
    );
    assert_contains_all(
        &project.read_last_briefing("spec"),
        &[
            "Export to CSV",
            "Decided: Up to a million rows",
            "Assumed: UTF-8",
        ],
    );

    project
        .run_flow("reject -m 'Name the columns'")
        .assert_waiting_at("spec");
    assert_contains_all(&project.read_last_briefing("spec"), &["Name the columns"]);
    assert!(!project.has_file("SPEC.md"));
    project.run_flow("approve").assert_done();
    assert_eq!(
        project.read_trace(),
        "interview interview interview spec spec"
    );
    assert_eq!(
        project.read_file("SPEC.md").trim_end(),
        "Specification, take 2"
    );
}
