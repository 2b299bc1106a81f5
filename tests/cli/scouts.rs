//! Scouts: their memory keys, threat alerts and findings.

use serde_json::{Value, json};

use crate::support::{PseudoTerminal, TestProject, wait_until};

const SCOUT_REPORT: &str = r#"report '"data": {"coverage": 0.5, "areas": [
    {"name": "auth", "path": "a", "why": "w"},
    {"name": "db", "path": "d", "why": "w"}]}'"#;

/// Creates a project in which the scout of `auth` stores an urgent threat. Both area scouts then
/// block until `$OUTSIDE/end` exists.
fn create_project_with_threat() -> TestProject {
    let project = TestProject::with_workflow("");
    let threat = json!({
        "severity": "critical",
        "description": "A live key",
        "file": "a.rs",
        "line": 4,
        "requires_immediate_action": true,
    });
    let script = format!(
        r#"[ "$FLOW_STEP" != 'areas[auth].dig' ] ||
          flow memory store swarm/shared/threat-alert '{threat}'
        [ "$FLOW_STEP" = map ] || until [ -e "$OUTSIDE/end" ]; do sleep 0.02; done
        {SCOUT_REPORT}"#
    );
    project.set_role_script("scout", &script);
    project
}

#[test]
fn urgent_threat_blocks_run_while_scouts_continue_despite_yes() {
    let project = create_project_with_threat();
    let run = project.spawn_flow("run scout -i strategy=depth-first --yes");
    wait_until("status shows the blocker", || {
        project.run_json("status")["run"]["blockers"]
            == json!(["areas[auth].dig: critical: A live key (a.rs:4)"])
    });
    assert_eq!(
        project.get_status_entry("areas[db].dig")["state"],
        "running"
    );
    assert_eq!(
        project.run_json("memory get swarm/scout-areas-db.dig/status")["value"]["status"],
        "exploring"
    );
    project.create_marker_file("end");
    run.wait()
        .assert_waiting_at("areas[auth].dig")
        .assert_stderr_contains("URGENT")
        .assert_stderr_contains("Blocker: critical: A live key");
    project.run_flow("approve").assert_done();
    assert_eq!(project.count_calls("areas[auth].dig"), 1);
    let get_scout_value = |key: &str| {
        project.run_json(&format!("memory get swarm/scout-areas-auth.dig/{key}"))["value"].clone()
    };
    assert_eq!(
        [
            &get_scout_value("status")["status"],
            &get_scout_value("metrics")["threats_identified"],
            &get_scout_value("metrics")["coverage"]
        ],
        [&json!("complete"), &json!(1), &json!(0.5)]
    );
    assert!(get_scout_value("status")["mission"].is_string());
    assert!(get_scout_value("environment")["processors"].is_u64());
}

#[test]
fn terminal_prompts_for_threat_immediately() {
    let project = create_project_with_threat();
    let mut terminal = PseudoTerminal::spawn(&project, "run scout -i strategy=depth-first");
    terminal
        .wait_for_output("Blocker: critical: A live key")
        .wait_for_output("[y] acknowledge it")
        .send_line("y")
        .wait_for_output("went on after the threat");
    project.create_marker_file("end");
    terminal.assert_exit_code(0);
}

#[test]
fn findings_sort_by_severity_or_by_impact_and_effort() {
    let project = TestProject::empty();
    let entries = [
        (
            "threat-alert",
            json!({ "severity": "low", "description": "dismissed" }),
        ),
        ("threat-alert", Value::Null),
        (
            "threat-alert",
            json!({ "severity": "High", "description": "injection" }),
        ),
        (
            "threat-alert",
            json!({ "severity": "medium", "description": "weak hash" }),
        ),
        (
            "threat-alert",
            json!({ "severity": "medium", "description": "weak hash" }),
        ),
        (
            "discovery-1",
            json!({ "category": "information", "importance": "low", "description": "uses tabs" }),
        ),
        (
            "performance-bottlenecks",
            json!({ "bottlenecks": [{ "issue": "slow query", "severity": "critical" }] }),
        ),
        (
            "opportunity",
            json!({ "description": "cache", "impact": "medium", "effort": "low" }),
        ),
        (
            "opportunity",
            json!({ "description": "rewrite", "impact": "high", "effort": "high" }),
        ),
        (
            "opportunity",
            json!({
                "description": "rename",
                "potential_impact": "low",
                "effort_required": "high",
            }),
        ),
        ("codebase-map", json!({ "description": "no finding" })),
    ];
    for (key, value) in entries {
        let key = format!("swarm/shared/{key}");
        let text = value.to_string();
        let arguments = if value.is_null() {
            vec!["memory", "delete", &key]
        } else {
            vec!["memory", "store", &key, &text]
        };
        project.run_flow_with_args(&arguments).assert_success();
    }
    let list_findings = |sort_key: &str| {
        let findings = project.run_json(&format!("memory findings --by {sort_key}"));
        findings
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["description"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        list_findings("severity"),
        "slow query, injection, weak hash, uses tabs, rename, rewrite, cache"
    );
    assert_eq!(list_findings("impact"), "cache, rewrite, rename");
    project
        .run_flow("memory findings")
        .assert_stdout_contains("threat (High)")
        .assert_stdout_contains("impact medium, effort low");
}
