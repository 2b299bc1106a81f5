//! The event stream, as JSON lines, through the HTTP API and as OpenTelemetry traces.

use serde_json::{Value, json};

use crate::support::{TestProject, WebServer, WebhookReceiver, assert_contains_all};

const STEPS: &str = "
  spec: { role: reader, task: S. }
  ship: { needs: spec, run: echo shipped }
outputs: { result: '{{ steps.ship.output }}' }";

#[test]
fn json_lines_match_api_events() {
    let project = TestProject::with_steps(STEPS);
    let stdout = [
        "run flow.yaml --json",
        "approve --no-resume --json",
        "resume --json",
    ]
    .map(|line| project.run_flow(line).stdout)
    .concat();
    let events: Vec<Value> = stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let kinds: Vec<&str> = events
        .iter()
        .map(|event| event["event"].as_str().unwrap())
        .filter(|kind| *kind != "used")
        .collect();
    assert_eq!(
        kinds.join(" "),
        "started finished waiting approved waited started finished accepted closing ended"
    );
    assert_eq!(
        events.last().unwrap()["outputs"],
        json!({ "result": "shipped" })
    );
    assert_eq!(
        WebServer::start(&project).get("/api/runs/1/events"),
        json!(events)
    );
}

#[test]
fn run_is_one_trace_across_processes() {
    let mut project = TestProject::with_steps(STEPS);
    let collector = WebhookReceiver::with_status(200);
    project.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.address);
    project.set_env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    project.run_flow("run flow.yaml").assert_waiting_at("spec");
    project.run_flow("approve").assert_done();

    let requests = collector.json_bodies();
    let spans = requests.iter().flat_map(|request| {
        request["resourceSpans"][0]["scopeSpans"][0]["spans"]
            .as_array()
            .unwrap()
    });
    let spans: Vec<&Value> = spans.collect();
    assert_eq!(
        spans.iter().map(|span| &span["name"]).collect::<Vec<_>>(),
        ["step spec", "wait spec", "step ship", "run flow"]
    );
    assert!(
        spans[..3]
            .iter()
            .all(|span| span["traceId"] == spans[3]["traceId"]
                && span["parentSpanId"] == spans[3]["spanId"])
    );
    assert_contains_all(
        &requests[0].to_string(),
        &[
            r#"{"key":"service.name","value":{"stringValue":"flow"}}"#,
            "SPEC_v1",
        ],
    );
}

#[test]
fn collector_key_is_withheld_from_agents_and_masked_in_logs() {
    let mut project = TestProject::with_steps(
        "\n  a: { role: reader, task: A. }\n  b: { run: echo $OTEL_EXPORTER_OTLP_HEADERS }",
    );
    project.set_env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=dummy-key");
    project
        .set_role_script(
            "reader",
            "echo ${OTEL_EXPORTER_OTLP_HEADERS-withheld} >&2; report",
        )
        .run_flow("run flow.yaml --yes")
        .assert_done();
    project
        .run_flow("logs a")
        .assert_stdout_contains("withheld");
    project.run_flow("logs b").assert_stdout_contains("***");
}

#[test]
fn traces_default_to_protobuf_and_export_failure_does_not_fail_run() {
    let mut project = TestProject::with_steps("\n  a: { run: ran }");
    let collector = WebhookReceiver::with_status(400);
    project.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.address);
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("traces were not delivered");
    assert_eq!(
        collector.bodies()[0][0],
        b'\n',
        "expected the protobuf tag of field 1"
    );
    project.set_env("OTEL_SDK_DISABLED", "true");
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(collector.bodies().len(), 1);
}
