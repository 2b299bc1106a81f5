//! Values keep their digits and bytes, or are refused with the cause, and can be read back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{FLOW_BINARY, TestProject, WebServer, assert_contains_all};

fn build_nested_json(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

/// Runs the SQL `statement` on the project's store.
fn execute_sql(project: &TestProject, statement: &str) {
    let path = project.root.join(".flow/store/flow.db");
    assert!(path.exists());
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch(statement).unwrap();
}

#[test]
fn input_that_would_change_is_refused_with_cause() {
    let project = TestProject::with_workflow(
        "inputs: { number: { default: 3.9 }, list: { default: [] } }
steps: { a: { run: 'true' } }
outputs: { number: 'v{{ inputs.number }}' }",
    );
    project.write_file("trailing.json", "[\n  1,\n]\n");
    project.write_file("deep.json", format!("[{}]", build_nested_json(64)));
    for (input, cause) in [
        ("number=3.10", "3.10 would change to 3.1"),
        ("number=25000000000000000001", "25000000000000000001 would"),
        ("list=[3.9,3.10]", "3.10 would change to 3.1"),
        ("list=@trailing.json", "trailing comma at line 3"),
        ("list=@deep.json", "64 levels"),
    ] {
        project
            .run_flow(&format!("run flow.yaml -i {input}"))
            .assert_user_error(cause);
    }
    project
        .run_flow("run flow.yaml -i number=3.0")
        .assert_stdout_contains("v3.0");
}

#[test]
fn trailing_zero_of_quantity_is_accepted() {
    let project = TestProject::with_workflow(
        r#"inputs: { ratio: { default: 0.50 }, price: { type: number, default: 19.90 } }
steps: { a: { for_each: [0.25, 0.50, 2.00], steps: { b: { run: 'true' } } } }
outputs: { text: '{{ inputs.ratio * 2 }} {{ inputs.price }} {{ "%.2f" | format(inputs.price) }}' }"#,
    );
    project
        .run_flow("run flow.yaml")
        .assert_stdout_contains("1.0 19.9 19.90");
    project
        .run_flow("run flow.yaml -i ratio=0.10 -i price=3.10")
        .assert_stdout_contains("0.2 3.1 3.10");
}

const NUMBER_INPUTS: &str = "inputs: { number: { default: 1.5 }, text: { default: a } }
steps: { a: { run: 'echo \"$TEXT\" > text', env: { TEXT: '{{ inputs.text }}' } } }";

#[test]
fn api_input_keeps_its_digits_or_is_refused() {
    let project = TestProject::with_workflow(NUMBER_INPUTS);
    let server = WebServer::start(&project);
    let start_run = |inputs: &str| {
        let body = format!(r#"{{"workflow": "flow.yaml", "inputs": {{{inputs}}}}}"#);
        server.post_text("/api/runs", body)
    };
    for number in ["25000000000000000001", "1.00000000000000000001", "3.10"] {
        let error = start_run(&format!(r#""number": {number}"#)).unwrap_err();
        assert_contains_all(&error, &[number, "would change"]);
    }
    start_run(r#""number": 0.50, "text": 3.10"#).unwrap();
    server.wait_for_run_state("done");
    assert_eq!(project.read_file("text"), "3.10\n");
}

#[test]
fn input_without_source_text_is_refused_if_it_may_be_rounded() {
    let directory = TestProject::with_workflow(NUMBER_INPUTS);
    let project = flow::project::Project::discover(&directory.root);
    let workflow = project.workflow("flow.yaml", &directory.root).unwrap();
    for (name, json, is_accepted) in [
        ("number", "0.50", true),
        ("number", r#""0.30000000000000004""#, true),
        ("number", "0.12345678901234567891", false),
        ("number", "25000000000000000001", false),
        ("text", "3", true),
        ("text", "3.10", false),
    ] {
        let result = workflow.convert_input(name, serde_json::from_str(json).unwrap());
        assert_eq!(result.is_ok(), is_accepted, "{name}: {json}");
    }
}

#[test]
fn workflow_literal_that_would_change_is_refused() {
    for yaml in [
        "steps: { a: { for_each: [3.9, 3.10], steps: { b: { run: 'true' } } } }",
        "inputs: { a: { default: 3.10 } }\nsteps: { b: { run: 'true' } }",
        "outputs: { a: { b: [3.10] } }\nsteps: { b: { run: 'true' } }",
    ] {
        TestProject::with_workflow(yaml)
            .run_flow("run flow.yaml")
            .assert_user_error("3.10 would change to 3.1");
    }
}

#[test]
fn stored_workflow_with_such_a_literal_still_loads() {
    let project = TestProject::with_workflow(
        "steps: { a: { for_each: [3.1], steps: { b: { run: 'true' } } } }",
    );
    project.run_flow("run flow.yaml").assert_done();
    execute_sql(
        &project,
        "UPDATE blobs SET content = replace(content, '[3.1]', '[3.10]')",
    );
    assert_eq!(project.get_run_state(), "done");
}

#[test]
fn command_data_that_would_change_fails_the_step() {
    let project = TestProject::with_workflow(
        "steps: { a: { run: cat data.json, output: { type: object } } }",
    );
    let deep_json = build_nested_json(65);
    for (data, cause) in [
        (
            &br#"{"n": 25000000000000000001}"#[..],
            "25000000000000000001",
        ),
        (
            br#"{"n": 0.12345678901234567891}"#,
            "0.12345678901234567891",
        ),
        (b"{\"n\": \"caf\xe9\"}", "UTF-8"),
        (deep_json.as_bytes(), "64 levels"),
    ] {
        project.write_file("data.json", data);
        project.run_flow("run flow.yaml").assert_failed_with(cause);
    }
    project.write_file("data.json", r#"{"price": 19.90}"#);
    project.run_flow("run flow.yaml").assert_done();
}

#[test]
fn report_that_would_change_is_refused() {
    let project =
        TestProject::with_steps("\n  spec: { role: reader, task: A., output: { type: object } }");
    project.set_role_script("reader", r#"report "\"data\": $(cat data.json)""#);
    for (data, cause) in [
        (r#"{"n": 25000000000000000001}"#, "25000000000000000001"),
        (&build_nested_json(126), "64 levels"),
    ] {
        project.write_file("data.json", data);
        project.run_flow("run flow.yaml").assert_failed_with(cause);
    }
}

#[test]
fn invalid_utf8_output_is_available_only_as_file() {
    for padding in [0, 5000] {
        let project = TestProject::with_workflow(&format!(
            r#"steps:
  a: {{ run: 'printf "%{padding}scaf\351"' }}
  copy: {{ needs: a, run: [cp, "{{{{ steps.a.file }}}}", copy] }}
  read: {{ needs: [a, copy], run: cat, stdin: "{{{{ steps.a.output }}}}" }}"#
        ));
        project
            .run_flow("run flow.yaml")
            .assert_failed_with("not valid UTF-8");
        let copy = std::fs::read(project.root.join("copy")).unwrap();
        assert!(copy.ends_with(b"caf\xe9"));
    }
}

#[test]
fn template_reads_digits_of_large_number_in_memory() {
    let project = TestProject::with_workflow(
        "steps: { a: { run: 'true' } }\noutputs: { n: \"n={{ memory.get('k').n }}\" }",
    );
    project
        .run_flow(r#"memory store k '{"n": 25000000000000000001}'"#)
        .assert_success();
    project
        .run_flow("run flow.yaml")
        .assert_stdout_contains("n=25000000000000000001");
    project
        .run_flow_with_args(&["memory", "store", "k", &build_nested_json(65)])
        .assert_user_error("64 levels");
}

#[test]
fn deep_value_in_store_is_read_back() {
    let project =
        TestProject::with_steps("\n  spec: { role: reader, task: A., output: { type: object } }");
    project.set_role_script("reader", r#"report '"data": {"a": "leaf"}'"#);
    project.run_flow("run flow.yaml --yes").assert_done();
    let deep_json = build_nested_json(125);
    execute_sql(
        &project,
        &format!(
            r#"UPDATE events SET event = replace(event, '"leaf"', '{deep_json}');
               UPDATE artifacts SET artifact = replace(artifact, '"leaf"', '{deep_json}')"#
        ),
    );
    project.run_flow("status").assert_stdout_contains("SPEC");
}

#[test]
fn unreadable_run_does_not_break_other_runs() {
    for corruption in [
        "UPDATE events SET event = '{' WHERE run = 1",
        "UPDATE runs SET setup = '{' WHERE id = 1",
    ] {
        let project = TestProject::with_steps("\n  spec: { role: reader, task: A. }");
        project.run_flow("run flow.yaml").assert_exit_code(3);
        execute_sql(&project, corruption);
        project.run_flow("run flow.yaml").assert_exit_code(3);
        for command in ["status", "runs", "approve", "status", "export"] {
            project.run_flow(command).assert_success();
        }
        let output = project.run_flow("status --run 1");
        assert_contains_all(&output.stderr, &["cannot read run 1"]);

        project
            .run_flow("cancel")
            .assert_success()
            .assert_stderr_contains("Run 1 is cancelled");
        project.run_flow("runs").assert_stdout_contains("cancelled");
        project
            .run_flow("cancel --run 1")
            .assert_user_error("was cancelled");
    }
}

#[test]
fn gc_collects_other_runs_and_keeps_worktree_of_unreadable_run() {
    for corruption in [
        "UPDATE events SET event = '{' WHERE run = 1",
        "UPDATE runs SET setup = '{' WHERE id = 1",
    ] {
        let project = TestProject::with_steps("\n  build: { role: writer, task: A. }");
        project.set_role_script(
            "writer",
            "echo $PWD > \"$OUTSIDE/path$FLOW_RUN\"; echo x > new; report",
        );
        project.commit_all();
        project
            .run_flow("run flow.yaml --worktree")
            .assert_exit_code(3);
        execute_sql(&project, corruption);
        project.run_flow("run flow.yaml --yes").assert_done();
        assert_eq!(
            project.run_json("gc --older-than 0s")["runs"],
            serde_json::json!([2])
        );
        project.run_flow("cancel --run 1").assert_success();
        project.run_flow("gc --older-than 0s").assert_success();
        let worktree = project.read_file("../outside/path1");
        assert_eq!(project.read_file(format!("{}/new", worktree.trim())), "x\n");
    }
}

#[test]
fn non_utf8_project_path_is_refused() {
    let project = TestProject::empty();
    let directory = project.root.join(OsStr::from_bytes(b"caf\xe9"));
    // Some file systems reject the name.
    if std::fs::create_dir_all(directory.join(".flow")).is_err() {
        return;
    }
    std::fs::write(directory.join("flow.yaml"), "steps: { a: { run: 'true' } }").unwrap();
    let mut command = project.build_command(FLOW_BINARY);
    command.current_dir(&directory).args(["run", "flow.yaml"]);
    let stderr = command.output().unwrap().stderr;
    assert_contains_all(&String::from_utf8_lossy(&stderr), &["not valid UTF-8"]);
}

#[test]
fn broken_pipe_is_named() {
    TestProject::with_workflow("steps: { a: { run: seq 200000 | head -1 } }")
        .run_flow("run flow.yaml")
        .assert_failed_with("SIGPIPE");
}

#[test]
fn skill_description_truncated_by_comment_is_reported() {
    let project = TestProject::empty();
    let write_skill = |description: &str| {
        let text = format!("---\nname: post\ndescription: {description}\n---\nPost it.\n");
        project.write_file(".claude/skills/post/SKILL.md", text);
    };
    write_skill("Post to the #releases channel.");
    let output = project.run_flow("skills check");
    assert_contains_all(&(output.stdout + &output.stderr), &["YAML comment"]);
    write_skill("'Post to the #releases channel.' # A comment.");
    project.run_flow("skills check").assert_success();
}

#[test]
fn milder_finding_does_not_replace_urgent_one() {
    let project = TestProject::empty();
    for fields in [
        r#""severity": "high", "requires_immediate_action": true"#,
        r#""severity": "critical""#,
        r#""severity": "low""#,
    ] {
        let finding = format!(r#"{{"description": "Injection", {fields}}}"#);
        project
            .run_flow_with_args(&["memory", "store", "swarm/shared/threat-alert", &finding])
            .assert_success();
    }
    let findings = project.run_json("memory findings").to_string();
    assert_contains_all(&findings, &[r#""urgent":true"#, "critical"]);
    assert_eq!(findings.matches("Injection").count(), 1);
}
