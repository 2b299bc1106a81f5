//! Values pass between steps unchanged, and are never evaluated as shell code or templates.

use crate::support::{TestProject, assert_contains_all, assert_contains_none};

#[test]
fn lists_maps_and_booleans_render_as_json() {
    let project = TestProject::with_steps(
        r#"
  a:
    run: 'echo ''{"list": [1, "two"], "map": {"ok": true, "<": null}}'''
    output: { type: object }
  b:
    needs: a
    run: echo "$LIST $OK" > received; cat >> received
    env: { LIST: "{{ steps.a.data.list }}", OK: "{{ steps.a.data.map.ok }}" }
    stdin: "{{ steps.a.data.map }} {{ steps.a.data.map | tojson }}"
"#,
    );
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(
        project.read_file("received"),
        "[1,\"two\"] true\n{\"ok\":true,\"<\":null} {\"ok\":true,\"<\":null}"
    );
}

#[test]
fn missing_field_is_error() {
    for template in [
        "{{ steps.a.data.typo }}",
        "{{ steps.a.data.typo | tojson }}",
        "{{ [steps.a.data.typo] }}",
        "{{ steps.a.data.typo ~ 'x' }}",
        "{{ steps.a.data.typo | upper }}",
    ] {
        let project = TestProject::with_steps(&format!(
            "
  a: {{ run: 'echo {{}}', output: {{ type: object }} }}
  b: {{ needs: a, run: ran, stdin: \"{template}\" }}"
        ));
        project
            .run_flow("run flow.yaml")
            .assert_failed_with("`steps.a.data.typo` has no value");
    }
}

#[test]
fn special_characters_pass_unchanged_through_env_stdin_and_task() {
    let special_text = "$(touch x) `touch y` \"q\" 'q' {{ 7*7 }} {% if %} \\n ; * 你好";
    let project = TestProject::with_workflow(
        r#"
inputs: { text: {} }
roles: { reader: { prompt: You read. } }
steps:
  a: { run: [printf, "%s", "{{ inputs.text }}"] }
  by_env:
    needs: a
    run: 'printf %s "$VALUE" > env'
    env: { VALUE: "{{ steps.a.output }}" }
  by_stdin: { needs: a, run: cat > stdin, stdin: "{{ steps.a.output }}" }
  by_task:
    needs: a
    after: [by_env, by_stdin]
    role: reader
    task: "Read: {{ steps.a.output }}"
"#,
    );
    project
        .run_flow_with_args(&[
            "run",
            "flow.yaml",
            "--yes",
            "-i",
            &format!("text={special_text}"),
        ])
        .assert_done();
    assert_eq!(project.read_file("env"), special_text);
    assert_eq!(project.read_file("stdin"), special_text);
    assert_contains_all(
        &project.read_last_briefing("by_task"),
        &[&format!("Read: {special_text}")],
    );
    assert!(!project.has_file("x"));
    assert!(!project.has_file("y"));
}

#[test]
fn shell_string_keeps_non_template_braces() {
    let project = TestProject::with_steps(
        "\n  a:\n    run: a=(1 2); echo ${#a[@]} '{{.Id}}' '{% x %}' > received",
    );
    project.run_flow("run flow.yaml").assert_done();
    assert_eq!(project.read_file("received"), "2 {{.Id}} {% x %}\n");
}

#[test]
fn large_value_passes_through_stdin_file_and_task_but_not_env() {
    let project = TestProject::with_steps(
        r#"
  big: { run: head -c 300000 /dev/zero | tr '\0' x; echo; echo noise >&2 }
  by_stdin: { needs: big, run: wc -c > "$OUTSIDE/stdin", stdin: "{{ steps.big.output }}" }
  by_file:
    needs: big
    run: wc -c < "$FILE" > "$OUTSIDE/file"
    env: { FILE: "{{ steps.big.file }}" }
  by_task: { needs: big, role: reader, task: "{{ steps.big.output }}" }
  unread: { needs: big, run: "true", stdin: "{{ steps.big.output }}" }
  by_env:
    needs: [by_stdin, by_file, by_task, unread]
    run: ran
    env: { VALUE: "{{ steps.big.output }}" }
"#,
    );
    project
        .run_flow("run flow.yaml --yes")
        .assert_failed_with("the variable `VALUE` in `env` has 300000 bytes")
        .assert_stderr_contains("`stdin`")
        .assert_stderr_contains("`file`");
    assert_eq!(
        ["stdin", "file"].map(|file| project.read_file(project.outside.join(file))),
        ["300000\n", "300001\n"]
    );
    assert_contains_all(
        &project.read_last_briefing("by_task"),
        &[&"x".repeat(300_000)],
    );
}

#[test]
fn output_over_limit_fails_template_without_truncation() {
    for template in [
        "{{ steps.big.output }}",
        "{{ steps.big.output | default('') }}",
        "{{ steps.big }}",
    ] {
        let project = TestProject::with_steps(&format!(
            "
  big: {{ run: head -c 2000000 /dev/zero }}
  b: {{ needs: big, run: ran, stdin: \"{template}\" }}"
        ));
        project
            .run_flow("run flow.yaml")
            .assert_failed_with("limit of 1 MiB")
            .assert_stderr_contains("`file`");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn large_output_is_logged_with_constant_memory() {
    let project = TestProject::with_steps(
        r#"
  before: { run: grep VmHWM /proc/$PPID/status | tr -dc 0-9 > before }
  print: { after: before, run: head -c 200000000 /dev/zero | tr '\0' '\377' }
  final: { needs: print, run: grep VmHWM /proc/$PPID/status | tr -dc 0-9 > after }
"#,
    );
    project.run_flow("run flow.yaml").assert_done();
    let [before, after] =
        ["before", "after"].map(|file| project.read_file(file).parse::<u64>().unwrap());
    assert!(
        after < before + 4096,
        "{before} KiB before, {after} KiB after"
    );
    project
        .run_shell("flow logs print | tr -dc '\\377' | wc -c")
        .assert_stdout_contains("200000000");
}

#[test]
fn output_is_stdout_and_log_has_both_streams() {
    let project = TestProject::with_workflow(
        "steps:
  a: { run: 'echo one; sleep 0.1; echo warn >&2; sleep 0.1; printf \"two\\r\\n\\n\"' }
outputs: { a: '{{ steps.a.output }}' }",
    );
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stdout_contains("\"one\\ntwo\"");
    project
        .run_flow("logs a")
        .assert_stdout_contains("one\nwarn\ntwo");
}

#[test]
fn escape_sequences_are_printed_as_text() {
    let project = TestProject::with_steps(
        "
  a: { run: 'printf \"\\033]0;title\\a\\033[2J\"; false', continue_on_error: true }
  spec: { role: reader, after: a, task: Specify. }",
    );
    project.set_role_script(
        "reader",
        r#"SUMMARY='\u001b[2J\rApproved!\u202e' report '"note": "\u001b[1A",
           "body": "\u009b2J", "key_outputs": ["\u001b]52;c;x\u0007"]'"#,
    );
    for command in ["run flow.yaml", "status", "show SPEC", "runs"] {
        let output = project.run_flow(command);
        assert_contains_none(
            &format!("{}{}", output.stdout, output.stderr),
            &["\x1b", "\r", "\x07", "\u{9b}", "\u{202e}"],
        );
    }
    project
        .run_flow("status")
        .assert_stdout_contains("\\u{1b}[2J\\rApproved!");
}

#[test]
fn command_receives_cwd_and_flow_variables() {
    let project = TestProject::with_steps(
        r#"
  keep: { run: echo kept > "$FLOW_TMP/note" }
  pause: { after: keep, ask: Go on? }
  each:
    after: pause
    for_each: [sub]
    key: item
    steps:
      inspect:
        cwd: "{{ item }}"
        run: |
          echo "$FLOW_RUN $FLOW_STEP $FLOW_BASE_COMMIT $(cat "$FLOW_TMP/note")" > received
          echo "$FLOW_TMP" > tmp
"#,
    );
    project.write_file("sub/file", "");
    project.commit_all();
    project.run_flow("run flow.yaml").assert_waiting_at("pause");
    project.run_flow("answer yes").assert_done();
    assert_eq!(
        project.read_file("sub/received"),
        format!(
            "1 each[sub].inspect {} kept\n",
            project.run_shell("git rev-parse HEAD").stdout.trim()
        )
    );
    assert!(
        !project
            .read_file("sub/tmp")
            .starts_with(project.root.to_str().unwrap())
    );
}

#[test]
fn inputs_are_typed_and_can_be_read_from_file() {
    let project = TestProject::with_workflow(
        "inputs:
  text: {}
  tag: { default: 007, type: string }
  sizes: { type: array }
  on: { default: false }
steps: { a: { run: ran } }
outputs: { all: '{{ inputs }}' }",
    );
    project.write_file("idea.txt", "\u{feff}one\r\ntwo");
    let stdout = project
        .run_flow("run flow.yaml -i text=@idea.txt -i sizes=[1,2] -i on=yes")
        .assert_done()
        .stdout;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&stdout).unwrap()["all"],
        serde_json::json!({"text": "one\ntwo", "tag": "007", "sizes": [1, 2], "on": true})
    );
    project
        .run_flow("run flow.yaml -i text=@@me -i sizes=[]")
        .assert_done()
        .assert_stdout_contains("\"@me\"");
    project
        .run_flow("run flow.yaml -i txet=a")
        .assert_user_error("did you mean `text`?");
    project
        .run_flow("run flow.yaml -i text=a -i sizes=3")
        .assert_user_error("input `sizes`: expected array");
    project
        .run_flow("run flow.yaml -i text=@missing")
        .assert_user_error("cannot read missing");
    project
        .run_flow("run flow.yaml -i text=a")
        .assert_user_error("flow run flow.yaml -i 'text=a' -i sizes=");
    assert_eq!(project.run_json("runs").as_array().unwrap().len(), 2);
}

#[test]
fn every_report_field_is_available_in_templates() {
    let fields = [
        "status",
        "summary",
        "key_outputs",
        "body",
        "note",
        "next",
        "blockers",
        "questions",
        "locks",
        "label",
    ];
    let template = fields
        .map(|field| format!("{{{{ steps.a.{field} }}}}"))
        .join("|");
    let project = TestProject::with_steps(&format!(
        "
  a: {{ role: reader, task: Read. }}
  b: {{ needs: a, run: cat > received, stdin: '{template}' }}"
    ));
    let report_fields = r#""key_outputs": ["K"], "body": "B", "note": "N", "next": "X",
        "blockers": ["O"], "questions": [{"text": "Q"}], "locks": ["L"]"#;
    project.set_role_script("reader", &format!("report '{report_fields}'"));
    project.run_flow("run flow.yaml").assert_waiting_at("a");
    project.run_flow("approve").assert_done();
    assert_eq!(
        project.read_file("received"),
        r#"COMPLETE|a, take 1|["K"]|B|N|X|["O"]|[{"text":"Q","blocking":false}]|["L"]|A_v1"#
    );
}
