//! Encodings, line endings, YAML styles, common syntax errors and Unicode in source files.

use crate::fixtures::assert_single_error;
use crate::support::{TestProject, assert_contains_all};

const BASE_WORKFLOW: &str = "\
steps:
  a:
    env: { WORD: hi }
    run: |
      echo $WORD
      echo there
  b:
    needs: [a]
    if: not steps.a.failed
    env: { WORD: hi }
    run: [printf, '%s', '{{ steps.a.output }}']
outputs:
  result: '{{ steps.b.output }}'
";

#[test]
fn equivalent_file_formats_produce_same_result() {
    let merged = format!(
        "x-common: &common\n  env: {{ WORD: hi }}\n  run: 'false'\n{}",
        BASE_WORKFLOW.replace("env: { WORD: hi }", "<<: *common")
    );
    let variants = [
        ("flow.yaml", BASE_WORKFLOW.to_owned()),
        ("flow.yml", format!("---\n{BASE_WORKFLOW}...\n")),
        (
            "my flows/工作 1.yaml",
            format!("\u{feff}{}", BASE_WORKFLOW.replace('\n', "\r\n")),
        ),
        ("merged.yaml", merged),
        (
            "short.yaml",
            BASE_WORKFLOW
                .replace("[a]", "a")
                .replace("not steps.a.failed", "\"{{ not steps.a.failed }}\""),
        ),
        (
            "blank.yaml",
            BASE_WORKFLOW
                .replace("    needs:", "    after:\n    # a comment\n\n    needs:")
                .trim_end()
                .to_owned(),
        ),
    ];
    let project = TestProject::empty();
    for (name, text) in variants {
        project.write_file(name, text);
        assert_eq!(
            project
                .run_flow_with_args(&["run", name])
                .assert_done()
                .stdout,
            "{\n  \"result\": \"hi\\nthere\"\n}\n",
            "{name}"
        );
    }
}

#[test]
fn role_file_accepts_bom_and_crlf() {
    let project = TestProject::with_workflow("roles: roles\nsteps: { a: { role: rex, task: T } }");
    project.write_file(
        "roles/rex.md",
        "\u{feff}---\r\ntitle: Rex\r\n--- \r\nLine one.\r\n---\r\nLine two.\r\n",
    );
    project.write_file("roles/._rex.md", [0, 5, 22, 7, 255]);
    project.write_file("roles/README.md", "---\nnot: a role");
    project
        .run_flow("run flow.yaml")
        .assert_waiting_at("a")
        .assert_stderr_contains("by Rex");
    assert!(
        project
            .read_last_briefing("a")
            .starts_with("Line one.\n---\nLine two.\n")
    );
}

#[test]
fn scalars_in_string_fields_keep_source_text() {
    let project = TestProject::with_workflow(
        "
name: 1.10
steps:
  007: { run: true }
  no:
    needs: 007
    env: { A: no, B: on, C: 1.10, D: 007, E: true, F: 0x1F, G: 1e3,
           H: 2027-01-02, I: 123456789012345678901234567890, J: .inf, K: }
    run: [sh, -c, 'echo $A $B $C $D $E $F $G $H $I $J \"$K\" $0 > received', 1.50]
",
    );
    project
        .run_flow("run flow.yaml")
        .assert_done()
        .assert_stderr_contains("Run 1 of 1.10");
    assert_eq!(
        project.read_file("received"),
        "no on 1.10 007 true 0x1F 1e3 2027-01-02 123456789012345678901234567890 .inf  1.50\n"
    );
}

#[test]
fn common_syntax_errors_suggest_fix() {
    let build_workflow = |task: &str| {
        format!(
            "inputs: {{ x: {{}} }}
roles: {{ r: {{ prompt: P }} }}
steps:
  a:
    role: r
    task: {task}
"
        )
    };
    assert_single_error(
        &build_workflow("{{ inputs.x }}"),
        "6:11",
        &["must be quoted", "\"{{ ... }}\""],
    );
    assert_single_error(
        &build_workflow("{{ inputs.x }} now"),
        "6:26",
        &["must be quoted"],
    );
    assert_single_error(
        &build_workflow("Do this: now"),
        "6:18",
        &["contains `: ` must be quoted"],
    );
    assert_single_error("steps:\n\ta: { run: x }", "2:2", &["tab", "spaces"]);
    assert_single_error("steps:\n  a: { run: \"x }", "2:13", &["invalid YAML"]);

    assert_single_error(
        "name:\u{a0}x\nsteps: { a: { run: x } }",
        "1:6",
        &["no-break space"],
    );
    assert_single_error("steps:\n  a:\n    run:\u{a0}x", "3:5", &["no-break space"]);
    assert_single_error(
        "steps:\n  a: { run: [x, '{{\u{a0}1 }}'] }",
        "2:17",
        &["no-break space"],
    );
    assert_single_error(
        "steps:\n  a:\n    run: x\n    if: 1 == “a”",
        "4:9",
        &["curly quote"],
    );
    assert_single_error(
        "```yaml\nsteps: { a: { run: x } }\n```",
        "1:1",
        &["code fence"],
    );
    assert_single_error(
        "steps:\n  a: { run: x }\n  b: { run: x, depends_on: a }",
        "3:16",
        &["did you mean `needs`?"],
    );

    let project = TestProject::empty();
    project.write_file("flow.yaml", b"steps:\n  a: { run: echo caf\xe9 }");
    project
        .run_flow("validate flow.yaml")
        .assert_user_error("invalid UTF-8 on line 2");
    project
        .run_flow("run flwo.yaml")
        .assert_user_error("did you mean `flow.yaml`?");
}

#[test]
fn unicode_works_in_ids_tasks_keys_and_paths() {
    let long_text = "设计🚀".repeat(200);
    let project = TestProject::with_workflow(&format!(
        "
roles: {{ 分析师: {{ prompt: 你是分析师。 }} }}
steps:
  需求: {{ role: 分析师, task: {long_text} }}
  مراجعة:
    needs: 需求
    for_each: [文档 一.md, 🚀]
    key: item
    steps:
      检查✅: {{ role: 分析师, task: '{{{{ item }}}}: {{{{ steps.需求.label }}}}' }}
"
    ));
    project.set_role_script("分析师", &format!("SUMMARY={long_text} report"));
    let stderr = project
        .run_flow("run flow.yaml")
        .assert_waiting_at("需求")
        .stderr;
    assert!(!stderr.contains('\u{fffd}'));
    project
        .run_flow("approve 需求_v1")
        .assert_waiting_at("مراجعة[文档 一.md].检查✅");
    assert_contains_all(
        &project.run_flow("brief 'مراجعة[文档 一.md].检查✅'").stdout,
        &["文档 一.md: 需求_v1"],
    );
    project.run_flow("approve --yes").assert_done();
    project.run_flow("show 检查✅_🚀").assert_success();
}
