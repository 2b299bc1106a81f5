//! Config values that have the right type but cannot have the intended effect.

use crate::support::TestProject;

#[test]
fn ineffective_value_is_rejected_with_its_cause() {
    let project = TestProject::with_steps("\n  a: { run: 'true' }");
    let mut cases = Vec::new();
    for key in ["readable", "writable"] {
        for (entry, expected_message) in [
            ("~", "null in YAML"),
            ("''", "the path is empty"),
            ("$HOME/.aws", "variables are not expanded"),
            ("'/run/user/${UID}/bus'", "variables are not expanded"),
            ("'~/.aws/*'", "glob patterns are not expanded"),
            ("~alice/.aws", "`~` is expanded only before `/`"),
        ] {
            cases.push((format!("{key}: [/tmp, {entry}]"), expected_message));
        }
    }
    for (agent, expected_message) in [
        (
            "kind: http, model: openai/x, context_window: 8000, max_tokens: 9000",
            "`max_tokens` (9000) must not exceed `context_window` (8000)",
        ),
        ("kind: claude, fallback: m", "its own `fallback`"),
        (
            "kind: claude, args: [--settings, x]",
            "must not contain `--settings`",
        ),
        (
            "kind: claude, args: [--settings=x]",
            "must not contain `--settings`",
        ),
        (
            "kind: gemini, args: [--policy, x]",
            "must not contain `--policy`",
        ),
    ] {
        cases.push((format!("agents: {{ m: {{ {agent} }} }}"), expected_message));
    }
    for (config, expected_message) in cases {
        project.write_file(".flow/config.yaml", config);
        for command in ["validate .flow/config.yaml", "run flow.yaml"] {
            project
                .run_flow(command)
                .assert_user_error(expected_message);
        }
    }
}

#[test]
fn documented_values_and_literal_paths_are_accepted() {
    let project = TestProject::with_steps("\n  a: { run: 'true' }");
    project.write_file("../outside/home/$DATA*/file", "");
    project.write_file(
        ".flow/config.yaml",
        "writable: [/tmp, ~/.stack, /var/run/docker.sock, ../cache, 'app/[id]', routes/$id, '~/$DATA*']
readable: ['~']
agents:
  one: { kind: command, program: agent, args: [--settings, x], fallback: two }
  two: { kind: claude, args: [--setting-sources=user], fallback: one }
  local: { kind: http, model: openai/x, max_tokens: 9000 }",
    );
    project
        .run_flow("validate .flow/config.yaml")
        .assert_success();
    project.run_flow("run flow.yaml").assert_done();
}
