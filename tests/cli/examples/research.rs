//! examples/research.yaml.

use super::{build_barrier_script, create_example_project, get_run_outputs};
use crate::support::{assert_contains_all, assert_contains_none};

#[test]
fn studies_parts_concurrently_and_only_new_parts_after_replanning() {
    let project = create_example_project("research");
    let finding_report = r#"report '"data": {"answer": "Found by '$FLOW_STEP'", "confidence": "low",
        "sources": ["db.rs:7"]}'"#;
    project
        .set_role_script("researcher", &(build_barrier_script(2) + finding_report))
        .set_role_script(
            "planner",
            r#"[ $CALL_NUMBER = 1 ] && PART='"id": "locks", "question": "What locks?"' ||
             PART='"id": "tests", "question": "Which tests?"'
           report '"data": {"parts": [{'"$PART"'}, {"id": "sql", "question": "Which SQL?"}]}'"#,
        );
    project
        .run_flow("run flow.yaml -i 'question=Can we use Postgres?'")
        .assert_waiting_at("plan");
    assert_eq!(project.read_trace(), "plan");
    project.run_flow("approve").assert_waiting_at("synthesis");
    let briefing = project.read_last_briefing("parts[sql].study");
    assert_contains_all(
        &briefing,
        &["Answer this: Which SQL?", "Can we use Postgres?"],
    );
    assert_contains_none(&briefing, &["What locks?"]);
    assert_contains_all(
        &project.read_last_briefing("synthesis"),
        &[
            "What locks?\n\nanswer: Found by parts[locks]",
            "Which SQL?\n\nanswer: Found by parts[sql]",
            "db.rs:7",
        ],
    );

    project
        .run_flow("reject --to plan -m 'Look at the tests, not the locks'")
        .assert_waiting_at("plan");
    project.run_flow("approve").assert_waiting_at("synthesis");
    assert_eq!(
        ["locks", "sql", "tests"].map(|id| project.count_calls(&format!("parts[{id}].study"))),
        [1; 3]
    );
    let briefing = project.read_last_briefing("synthesis");
    assert_contains_all(
        &briefing,
        &[
            "Which tests?\n\nanswer: Found by parts[tests]",
            "Which SQL?\n\nanswer: Found by parts[sql]",
        ],
    );
    assert_contains_none(&briefing, &["\n### What locks?", "STUDY_locks"]);
    project.run_flow("approve").assert_done();
    assert_eq!(get_run_outputs(&project)["answer"], "synthesis, take 2");
}
