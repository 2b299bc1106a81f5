//! Property tests for flow's own parsers. On random and mutated input, none may panic and each must
//! keep its invariant.
//!
//! `PROPTEST_CASES=20000 PROPTEST_RNG_SEED=1 cargo test --test parsers` runs more cases.

mod support;

use std::path::Path;

use flow::artifact::{Label, report};
use flow::document::{Source, split_front_matter};
use flow::workflow::{SourceLoader, StepPath, WorkflowSources};
use flow::{skill, text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// Generates text from `tokens` (separated by `¦`), whitespace, non-ASCII and arbitrary characters.
fn generate_text(tokens: &'static str) -> impl Strategy<Value = String> {
    let tokens: Vec<&str> = tokens
        .split('¦')
        .chain([" ", "\n", "\r\n", "é", "设", "\u{feff}", "\0"])
        .collect();
    let token = prop_oneof![
        8 => prop::sample::select(tokens).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(token, 0..40).prop_map(|tokens| tokens.concat())
}

/// Generates `original` with one to three ranges replaced by text from `tokens`.
fn generate_mutation(
    original: &'static str,
    tokens: &'static str,
) -> impl Strategy<Value = String> {
    prop::collection::vec(
        (
            any::<prop::sample::Index>(),
            0..12_usize,
            generate_text(tokens),
            0..6_usize,
        ),
        1..4,
    )
    .prop_map(move |edits| {
        let mut text = original.to_owned();
        for (position, length, replacement, max_chars) in edits {
            let start = text.floor_char_boundary(position.index(text.len()));
            text.replace_range(
                start..text.floor_char_boundary(start + length),
                &replacement.chars().take(max_chars).collect::<String>(),
            );
        }
        text
    })
}

const JSON_TOKENS: &str =
    "{¦}¦[¦]¦\"¦\\¦:¦,¦```¦```json\n¦\"status\"¦\"COMPLETE\"¦\"summary\"¦\"data\"¦null¦1e999";
const YAML_TOKENS: &str = "---\n¦...\n¦name: ¦description: ¦metadata:¦|¦>-¦\"¦'¦[¦]¦{¦}¦\
    : ¦- ¦#¦&a ¦*a¦<<: ¦!x ¦\t¦{{¦}}¦{%¦.¦x";
const WORKFLOW: &str = r#"inputs: { n: { default: 2 } }
triggers: { every: 1h, change: "src/**" }
skills: { s: { description: d, body: b } }
roles:
  r: { prompt: p, skills: [s], output: { type: object, properties: { list: { type: array } } } }
steps:
  a: { role: r, task: "$s {{ inputs.n + 1 }} {{ memory.get('k') }}", timeout: 5m }
  b:
    for_each: "{{ steps.a.data.list }}"
    needs: [a]
    steps: { c: { run: [echo, "{{ item }}"], rework: { step: a, if: failed, max: 2 } } }
  d: { ask: Go?, after: b, if: not steps.b.skipped }
outputs: { o: "{{ steps.d.answer }}" }
"#;

/// Returns a config with the default case count divided by `case_divisor`, and a fixed seed unless
/// the environment sets one.
fn build_config(case_divisor: u32) -> ProptestConfig {
    let default_config = ProptestConfig::default();
    let rng_seed = if default_config.rng_seed == RngSeed::Random {
        RngSeed::Fixed(0)
    } else {
        default_config.rng_seed
    };
    ProptestConfig {
        failure_persistence: None,
        cases: default_config.cases / case_divisor,
        rng_seed,
        ..default_config
    }
}

fn load_workflow(workflow: String) -> flow::Result<flow::workflow::Plan> {
    let files = [("w.yaml".to_owned(), workflow)].into();
    flow::workflow::load_plan(
        "w.yaml",
        &mut SourceLoader::from_snapshot(WorkflowSources {
            files,
            ..WorkflowSources::default()
        }),
    )
}

/// Templates of the events that Claude Code, Codex and ACP agents print. `?` is a placeholder for
/// any JSON value.
const EVENT_TEMPLATES: [&str; 12] = [
    r#"{"type": "system", "subtype": ?, "session_id": ?, "error_status": ?, "mcp_servers": ?}"#,
    concat!(
        r#"{"type": "assistant", "message": {"id": ?, "content": ?, "#,
        r#""usage": {"input_tokens": ?, "output_tokens": ?}}}"#
    ),
    concat!(
        r#"{"type": "assistant", "message": "#,
        r#"{"content": [{"type": "tool_use", "name": ?, "input": ?}, ?]}}"#
    ),
    r#"{"type": "user", "message": {"content": [{"type": "tool_result", "content": ?}]}}"#,
    concat!(
        r#"{"type": "result", "is_error": ?, "result": ?, "total_cost_usd": ?, "#,
        r#""usage": {"input_tokens": ?, "cache_read_input_tokens": ?, "output_tokens": ?}}"#
    ),
    r#"{"type": "item.completed", "item": {"type": "agent_message", "text": ?}}"#,
    r#"{"type": "item.completed", "item": {"type": "file_change", "changes": ?}}"#,
    concat!(
        r#"{"type": "turn.completed", "#,
        r#""usage": {"input_tokens": ?, "cached_input_tokens": ?, "output_tokens": ?}}"#
    ),
    r#"{"type": "turn.failed", "error": ?}"#,
    r#"{"jsonrpc": "2.0", "id": ?, "result": ?}"#,
    r#"{"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": ?, "update": ?}}"#,
    r#"{"type": ?"#,
];

fn generate_event_stream() -> impl Strategy<Value = String> {
    let values = concat!(
        "null true -1 0 7 18446744073709551615 1e308 -1e308 ",
        r#""" "\u001b[2J" [] [null,[]] {} {"text":{}}"#
    );
    let values = prop::collection::vec(
        prop::sample::select(values.split(' ').collect::<Vec<_>>()),
        6,
    );
    let event = (prop::sample::select(&EVENT_TEMPLATES[..]), values).prop_map(|(event, values)| {
        values.iter().fold(format!("{event}\n"), |event, value| {
            event.replacen('?', value, 1)
        })
    });
    prop::collection::vec(event, 1..12).prop_map(|events| events.concat())
}

#[test]
fn unmutated_workflow_is_valid() {
    load_workflow(WORKFLOW.to_owned()).unwrap();
}

proptest! {
    #![proptest_config(build_config(32))]

    #[test]
    fn malformed_agent_stream_fails_step_and_leaves_run_readable(
        stream in generate_event_stream(),
    ) {
        let project = support::TestProject::with_steps("\n  a: { role: reader, task: A. }");
        project.write_file("../outside/stream", stream);
        project.install_program("print-stream", "#!/bin/sh\ncat \"$OUTSIDE/stream\"");
        for kind in ["claude", "codex", "acp"] {
            project.write_user_config(&format!(
                "default: a\nagents: {{ a: {{ kind: {kind}, program: print-stream }} }}"
            ));
            let output = project.run_flow("run flow.yaml").assert_failed_with("failed at a");
            support::assert_contains_none(&output.stderr, &["panicked", "\u{1b}"]);
            prop_assert_eq!(project.get_run_state(), "failed");
        }
    }
}

proptest! {
    #![proptest_config(build_config(1))]

    #[test]
    fn parse_report_returns_report_or_errors(reply in generate_text(JSON_TOKENS)) {
        match report::parse_report(&reply, None) {
            Ok(_) => prop_assert!(reply.contains("status")),
            Err(errors) => prop_assert!(!errors.is_empty()),
        }
    }

    #[test]
    fn fenced_report_is_extracted_after_any_prose(
        prose in generate_text("{¦}¦\"¦[¦'¦word"),
        body in generate_text(JSON_TOKENS),
    ) {
        let body = format!("<{body}>");
        let report = json!({ "status": "COMPLETE", "summary": "Done.", "body": body });
        let parsed = report::parse_report(&format!("{prose}\n```json\n{report:#}\n```\n"), None);
        prop_assert_eq!(parsed.map(|report| report.body), Ok(body.replace("\r\n", "\n")));
    }

    #[test]
    fn front_matter_and_body_are_disjoint_slices(file in generate_text(YAML_TOKENS)) {
        if let Some((front_matter, body)) = split_front_matter(&file) {
            prop_assert!(file.ends_with(body) && file.get(front_matter.clone()).is_some());
            prop_assert!(front_matter.end <= file.len() - body.len());
        }
    }

    #[test]
    fn skill_parses_or_reports_located_error(
        front_matter in generate_text(YAML_TOKENS),
        body in generate_text(YAML_TOKENS),
    ) {
        let source = Source::new("s/SKILL.md", &format!("---\n{front_matter}\n---\n{body}"));
        let path = Path::new("s/SKILL.md");
        match skill::parse_skill(&source, path) {
            Ok(parsed) => {
                prop_assert!(!parsed.skill.name.is_empty());
                prop_assert!(!parsed.skill.description.is_empty());
            }
            Err(diagnostics) => prop_assert!(diagnostics.to_string().contains("s/SKILL.md")),
        }
        if let Err(diagnostics) = skill::validate_skill(&source, path) {
            prop_assert!(!diagnostics.to_string().is_empty());
        }
    }

    #[test]
    fn mutated_workflow_loads_or_reports_located_error(
        workflow in generate_mutation(WORKFLOW, YAML_TOKENS),
    ) {
        if let Err(error) = load_workflow(workflow) {
            prop_assert!(error.to_string().contains("w.yaml:"), "{}", error);
        }
    }

    #[test]
    fn label_round_trips(input in generate_text("_v¦_¦v¦0¦1¦42¦+¦-¦4294967296¦A¦/¦.")) {
        if let Ok(label) = input.parse::<Label>() {
            prop_assert_eq!(label.to_string(), input);
        }
    }

    #[test]
    fn step_path_round_trips_segments(
        input in generate_text("a¦.¦[¦]¦[x]¦1"),
        key in "[a-zA-Z0-9_.设-]{1,8}",
    ) {
        let arbitrary_path = StepPath::from(input.as_str());
        prop_assert!(arbitrary_path.prefixes().all(|prefix| input.starts_with(prefix)));
        prop_assert!(arbitrary_path.segments().len() <= input.len() + 1);
        let path = StepPath::default().join("each").with_item_key(&key).join("inner");
        prop_assert_eq!(path.segments(), [("each", Some(key.as_str())), ("inner", None)]);
        prop_assert!(path.is_within(&"each".into()) && path.matches_suffix(&"inner".into()));
    }

    #[test]
    fn escaped_text_has_no_control_characters(
        input in generate_text("\u{1b}¦[31m¦\u{7}¦\r¦\u{9b}¦\u{8}¦]0;"),
    ) {
        for character in text::escape_control_chars(&input).chars() {
            prop_assert!(!character.is_control() || "\n\t".contains(character));
        }
    }
}
