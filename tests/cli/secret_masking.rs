//! Masking of encoded secrets, and of secrets that flow's environment no longer has.

use crate::support::{TestProject, assert_contains_none};

const SECRET: &str = "dummy-s3cret/AAAA+1111";

fn create_project(steps: &str) -> TestProject {
    TestProject::with_steps(&format!("{steps}\nsecrets: [TOKEN]"))
}

/// Runs flow with `arguments` in a shell that has `TOKEN`.
fn run_with_token(project: &TestProject, token: &str, arguments: &str, expected_code: i32) {
    let output = project
        .run_shell(&format!("TOKEN='{token}' flow {arguments}"))
        .assert_exit_code(expected_code);
    assert_contains_none(&(output.stdout + &output.stderr), &[token]);
}

fn assert_not_stored(project: &TestProject, text: &str) {
    let command = format!("grep -rlaF -D skip --exclude-dir=.git -e '{text}' .flow docs");
    assert_eq!(project.run_shell(&command).stdout, "");
}

#[test]
fn encoded_secret_is_masked_in_log() {
    let project = create_project(
        r#"
  a:
    run: |
      printf %s "$TOKEN" | command -p base64
      for prefix in a: ab: abc:; do
        printf %s "$prefix$TOKEN." | command -p base64
      done
      printf '%048d%s' 0 "$TOKEN" | command -p base64
      printf %s "$TOKEN" | command -p od -An -v -tx1 | command -p tr -d ' \n'; echo
      echo "$TOKEN" | sed 's|/|%2F|; s|+|%2b|'
      echo "$TOKEN" | sed 's|/|\\/|; s|+|\\u002B|'"#,
    );
    run_with_token(&project, SECRET, "run flow.yaml", 0);
    let log = project.run_flow("logs a").stdout;
    let zeros = "MDAw".repeat(16);
    assert_eq!(
        log,
        format!("***\nYTp***Lg==\nYWI6***S4=\nYWJjOm***Eu\n{zeros}***\n***\n***\n***\n")
    );
}

#[test]
fn secret_stays_masked_in_shell_without_variable() {
    let project = create_project(
        "
  build: { role: writer, task: B. }
  print: { needs: build, run: 'cat conf.ini; command -p base64 < conf.ini; ls' }",
    );
    project.set_role_script(
        "writer",
        r#"echo "token=$TOKEN" > conf.ini; mkdir -p "$TOKEN"; echo a > "$TOKEN/file"; report"#,
    );
    run_with_token(&project, SECRET, "run flow.yaml", 3);
    project.write_file("conf.ini", format!("token={SECRET}\nedited\n"));
    project.run_flow("approve");
    project
        .run_flow("resume --yes")
        .assert_success()
        .assert_stderr_contains("TOKEN is listed in `secrets` but is not set");
    project
        .run_flow("show BUILD --patch")
        .assert_stdout_contains("+token=***\n+edited")
        .assert_stdout_contains("b/***/file");
    project
        .run_flow("logs print")
        .assert_stdout_contains("token=***\nedited\ndG9rZW49***");
    project.run_flow("export").assert_success();
    assert_not_stored(&project, SECRET);

    project.write_file("other.yaml", "steps: { a: { run: cat conf.ini } }");
    project.run_flow("run other.yaml").assert_done();
    assert_eq!(project.run_flow("logs a").stdout, "token=***\nedited\n");
}

#[test]
fn numeric_secret_is_masked_in_report_data() {
    let project = create_project("\n  a: { role: reader, task: A., output: { type: object } }");
    project.set_role_script("reader", r#"report "\"data\": {\"account\": $TOKEN}""#);
    run_with_token(&project, "4111222233334444", "run flow.yaml --yes", 0);
    project.run_flow("export").assert_success();
    assert_not_stored(&project, "4111222233334444");
}

#[test]
fn project_without_secrets_has_no_digests() {
    let project = TestProject::with_steps("\n  a: { run: ran }");
    project.run_flow("run flow.yaml").assert_done();
    assert!(!project.has_file(".flow/store/secret-digests"));
}

#[test]
fn preset_answer_is_masked() {
    let project = create_project("\n  q: { ask: Which token, type: string }");
    run_with_token(
        &project,
        SECRET,
        &format!("run flow.yaml --answer q={SECRET}"),
        0,
    );
    assert_not_stored(&project, SECRET);
}

#[test]
fn secret_that_workflow_computes_is_masked_in_journal() {
    let project = create_project(
        "\n  q: { ask: \"Use {{ 'dummy-s3' ~ 'cret/AAAA+1111' }}?\" }\n  b: { needs: q, run: ran }",
    );
    run_with_token(&project, SECRET, "run flow.yaml", 3);
    assert_contains_none(&project.run_flow("status").stdout, &[SECRET]);
    project.run_flow("answer yes").assert_done();
    assert_not_stored(&project, SECRET);
}

#[test]
fn short_secret_does_not_corrupt_journal() {
    let project = create_project("\n  a: { role: writer, task: A. }\n  b: { needs: a, run: ran }");
    project.set_role_script("writer", "echo 1 > file; report");
    for token in ["a", "1"] {
        project
            .run_shell(&format!(
                "export TOKEN={token}; flow run flow.yaml || flow approve"
            ))
            .assert_done();
    }
}

#[test]
fn numeric_secret_is_masked_in_command_data() {
    let project = create_project(
        r#"
  a:
    run: echo "{\"account\":$TOKEN}"
    output: { type: object, properties: { account: { type: integer } } }
  b: { needs: a, run: cat, stdin: "{{ steps.a.data.account }}" }"#,
    );
    run_with_token(&project, "4111222233334444", "run flow.yaml", 0);
    assert_eq!(project.run_flow("logs b").stdout.trim_end(), "***");
}

#[test]
fn gate_names_each_file_to_which_writer_added_secret() {
    let project = create_project("\n  build: { role: writer, task: B. }");
    project.write_file("existing", format!("{SECRET}\n"));
    project.set_role_script(
        "writer",
        r#"printf '\0%s' "$TOKEN" > binary
           echo "$TOKEN" | command -p base64 > encoded
           echo a | command -p tee -a existing > clean; report"#,
    );
    run_with_token(&project, SECRET, "run flow.yaml", 3);
    let status = project.run_flow("status").stdout;
    let line = status
        .lines()
        .find(|line| line.contains("contain a secret"));
    assert!(
        line.is_some_and(|line| line.ends_with(": binary, encoded")),
        "{status}"
    );
}
