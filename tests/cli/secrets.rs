//! Masking of secrets, and the API keys that each agent receives.

use crate::support::{TestProject, assert_contains_none};

#[test]
fn agent_receives_only_own_and_unassigned_keys_and_keys_are_masked() {
    let mut project = TestProject::with_workflow(
        "inputs: { note: { default: '' } }
roles: { r: { prompt: R } }
steps: { a: { role: r, task: A. }, show: { run: 'echo $OWN $OPENAI_API_KEY' } }",
    );
    project.write_user_config(
        "default: active
roles: { other: 'http:deepseek/chat' }
mcp_servers: { hub: { command: x, env: [HUB] } }
agents:
  active: { kind: command, program: agent, api_key_env: OWN }
  unused: { kind: codex }",
    );
    let names = [
        "OWN",
        "OPENAI_API_KEY",
        "DEEPSEEK_API_KEY",
        "HUB",
        "GEMINI_API_KEY",
    ];
    for name in names {
        project.set_env(name, &format!("value-of-{name}"));
    }
    project.set_role_script(
        "r",
        r#"env > "$OUTSIDE/env"; SUMMARY="$OWN $GEMINI_API_KEY" report"#,
    );
    assert_contains_none(
        &project
            .run_flow("run flow.yaml --yes")
            .assert_done()
            .assert_stderr_contains("*** ***")
            .stderr,
        &["value-of"],
    );
    assert_eq!(
        names.map(|name| project
            .read_file(project.outside.join("env"))
            .contains(&format!("value-of-{name}"))),
        [true, false, false, false, true]
    );
    project
        .run_flow("logs show")
        .assert_stdout_contains("*** ***");
    project
        .run_flow("run flow.yaml -i note=use-value-of-OWN")
        .assert_user_error("contains a secret or an API key");
    project
        .run_flow("redo a -m 'Use value-of-OWN' --yes")
        .assert_done();
    project
        .run_shell("grep -rl value-of .flow")
        .assert_exit_code(1);
}

#[test]
fn secret_is_masked_per_line_and_in_file_names_and_unset_name_is_reported() {
    let steps = "
  a: { run: 'echo $PEM; echo \"$PEM\" | head -1' }
  b: { role: writer, task: B., approve: false }";
    let mut project = TestProject::with_steps(&format!("{steps}\nsecrets: [PEM, TOKEN, TOKN]"));
    project.set_env("PEM", "first-line-of-it\nsecond-line-of-it");
    project.set_env("TOKEN", "hunter2-hunter2");
    project.set_role_script("writer", r#"touch "f-$TOKEN"; report"#);
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("TOKN is listed in `secrets` but is not set");
    project
        .run_shell(
            "! grep -ra -e line-of-it -e hunter2 .flow/store/flow.db* \
             .flow/store/runs .flow/store/artifacts",
        )
        .assert_success();
    project.write_file("flow.yaml", "secrets: [$TOKEN]\nsteps: { a: { run: ran } }");
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("without `$`");
}

#[test]
fn secret_split_across_writes_is_masked() {
    let mut project = TestProject::with_workflow(
        r#"
secrets: [TOKEN]
roles: { writer: { prompt: You write., access: write } }
steps:
  leak:
    run: 'printf "is %s" "${TOKEN:0:5}"; sleep 0.2; echo "${TOKEN:5}"; echo "$TOKEN" >&2; false'
    continue_on_error: true
  build: { role: writer, needs: leak, task: "{{ steps.leak.output }}" }
"#,
    );
    project.set_env("TOKEN", "sk-very-secret");
    project.set_role_script(
        "writer",
        r#"echo "key=$TOKEN" > config; SUMMARY="uses $TOKEN" report"#,
    );
    assert_contains_none(
        &project
            .run_flow("run flow.yaml")
            .assert_waiting_at("build")
            .assert_stderr_contains("uses ***")
            .stderr,
        &["very-secret"],
    );
    project
        .run_flow("logs leak")
        .assert_stdout_contains("is ***");
    project
        .run_flow("show BUILD --patch")
        .assert_stdout_contains("+key=***");
    project
        .run_shell("! grep -r very-secret .flow")
        .assert_success();
}
