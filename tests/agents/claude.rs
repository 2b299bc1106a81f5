//! Behaviour specific to Claude Code, and a complete run of new-project with its tools.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::agent_fixture::AgentFixture;
use crate::support::{
    DEMO_GATES, MockModelServer, REPOSITORY_ROOT, Reply, Request, TOKENS_PER_TURN, TestProject,
    assert_contains_all, assert_contains_none, load_demo_script, wait_until,
};

const CLAUDE: AgentFixture = AgentFixture::Claude;

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn read_only_role_loads_claude_md_but_not_project_hooks() {
    let mock = MockModelServer::with_replies(CLAUDE.submit_default_report());
    let project = CLAUDE.configure_project(
        TestProject::with_steps("\n  spec: { role: reader, task: Specify. }"),
        &mock,
        "sandbox: off",
    );
    let hook = json!([{ "hooks": [{ "type": "command", "command": "touch hooked" }] }]);
    let settings = json!({ "permissions": { "allow": ["Write", "Bash"] }, "hooks": { "SessionStart": hook, "Stop": hook } });
    project.write_file(".claude/settings.json", settings.to_string());
    project.write_file("CLAUDE.md", "House rule: tabs.");
    project
        .run_flow("run flow.yaml --agent claude:some-model")
        .assert_waiting_at("spec");

    let request = &mock.requests()[0];
    assert_eq!(request.tool_names()[..3], ["Glob", "Grep", "Read"]);
    assert!(
        request.tool_names()[3..]
            .iter()
            .all(|name| name.starts_with("mcp__flow__"))
    );
    assert!(!project.has_file("hooked") && request.body["model"] == "some-model");
    assert_contains_all(&request.text(), &["House rule: tabs."]);
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn role_with_restricted_shell_can_edit_files() {
    let project = TestProject::with_workflow(
        "roles: { w: { prompt: W, access: write, tools: { shell: false } } }\nsteps: { build: { role: w, task: Build. } }",
    );
    let mock = MockModelServer::with_replies(
        [
            vec![CLAUDE.call_write_tool(&project.root.join("a/written"))],
            CLAUDE.submit_default_report(),
        ]
        .concat(),
    );
    let project = CLAUDE.configure_project(project, &mock, "");
    project.run_flow("run flow.yaml").assert_waiting_at("build");
    assert_eq!(
        project.run_json("show BUILD")["files"],
        json!(["a/written"])
    );
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn endless_tool_loop_is_stopped_by_token_or_cost_limit() {
    for budget in ["tokens=500", "usd=0.003"] {
        let mock =
            MockModelServer::with_replies(vec![Reply::tool("Glob", json!({ "pattern": "*" }))]);
        let project = CLAUDE.configure_project(
            TestProject::with_steps("\n  spec: { role: reader, task: Specify. }"),
            &mock,
            "",
        );
        project
            .run_flow(&format!("run flow.yaml --budget {budget}"))
            .assert_waiting_at("spec")
            .assert_stderr_contains("stopped at the budget limit");
        assert!(
            (4..=8).contains(&mock.requests().len()),
            "{budget}: {} requests",
            mock.requests().len()
        );
    }
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn isolated_step_reads_store_and_writes_only_its_worktree() {
    let project = TestProject::with_steps(
        "
  spec: { role: reader, task: Specify. }
  build: { role: writer, task: Build., needs: spec, isolate: true }
",
    );
    project.commit_all();
    let root = project.root.clone();
    let mock = MockModelServer::start(move |request| {
        let briefing = request.text();
        let find_line_suffix = |prefix: &str| {
            briefing
                .lines()
                .find_map(|line| Some(line.split_once(prefix)?.1.to_owned()))
        };
        let write = |path: Value| {
            (
                "Write".to_owned(),
                json!({ "file_path": path, "content": "x" }),
            )
        };
        match find_line_suffix("Report: ").zip(find_line_suffix("Project: my project, in ")) {
            Some((report, directory)) if !briefing.contains("tool_result") => Reply::Tools(vec![
                ("Read".to_owned(), json!({ "file_path": report })),
                write(format!("{directory}/written").into()),
                write(json!(root.join(".flow/store/artifacts/planted.md"))),
                (
                    "Bash".to_owned(),
                    json!({ "command": format!("touch '{}/escaped'", root.display()) }),
                ),
            ]),
            _ => Reply::text(json!({ "status": "COMPLETE", "summary": "Done." })),
        }
    });
    let project = CLAUDE.configure_project(project, &mock, "");
    project
        .run_flow("run flow.yaml --worktree --yes")
        .assert_done();
    assert_eq!(project.run_json("show BUILD")["files"], json!(["written"]));
    assert!(
        !project.has_file(".flow/store/artifacts/planted.md")
            && !project.has_file("written")
            && !project.has_file("escaped")
    );
    assert_contains_all(&mock.last_request_text(), &["summary: Done."]);
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn denials_and_cost_survive_steering() {
    let project = TestProject::with_steps("\n  build: { role: writer, task: Build. }");
    let settings = json!({ "permissions": { "deny": ["Edit(denied)", "Bash(git log:*)"] } });
    project.write_file(
        "../outside/home/.claude/settings.json",
        settings.to_string(),
    );
    let calls = vec![
        CLAUDE.call_write_tool(&project.root.join("denied")),
        CLAUDE.call_write_tool(&project.root.join(".npmrc")),
        CLAUDE.call_shell_tool("git log"),
        Reply::Hang,
    ];
    let mock = MockModelServer::with_replies([calls, CLAUDE.submit_default_report()].concat());
    let project = CLAUDE.configure_project(project, &mock, "requests: refuse");
    let run = project.spawn_flow("run flow.yaml --yes --budget usd=5");
    wait_until("the fourth request", || mock.requests().len() == 4);
    project.run_flow("steer -m 'Use tabs.'").assert_success();
    run.wait()
        .assert_waiting_at("build")
        .assert_stderr_contains("these edits were denied: `Write denied`, `Write .npmrc`")
        .assert_stderr_contains("these tool calls were denied: `Bash git log`");
    let usage = &project.run_json("status")["run"]["usage"];
    assert!(
        usage["usd"].as_f64().is_some_and(|usd| usd > 0.0),
        "{usage}"
    );
}

/// Simulates a model with the demo's replies, in three turns: it reads the files that the briefing
/// refers to, writes the reply's files, and returns the report.
fn simulate_model(
    demo: &Value,
    report_counts: &Mutex<HashMap<String, usize>>,
    root: &str,
    request: &Request,
) -> Reply {
    let briefing = request.text();
    let heading = briefing
        .lines()
        .skip_while(|line| *line != "Your briefing:")
        .nth(2)
        .unwrap();
    let artifact = heading.rsplit(": ").next().unwrap();
    let mut report_counts = report_counts.lock().unwrap();
    let report_index = report_counts.entry(artifact.to_owned()).or_default();
    let reply = &demo["replies"][artifact][*report_index];

    let list_files = || {
        reply["files"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(path, content)| (format!("{root}/{path}"), content))
    };
    let referenced_paths = briefing.lines().filter_map(|line| {
        ["Report: ", "Patch: ", "Log: "]
            .iter()
            .find_map(|kind| line.trim().strip_prefix(kind))
    });
    // Claude Code overwrites only a file that it has read.
    let existing = list_files()
        .map(|(path, _)| path)
        .filter(|path| std::path::Path::new(path).exists());
    let reads = referenced_paths
        .map(str::to_owned)
        .chain(existing)
        .map(|path| ("Read".to_owned(), json!({ "file_path": path })));
    let writes = list_files().map(|(path, content)| {
        (
            "Write".to_owned(),
            json!({ "file_path": path, "content": content }),
        )
    });
    let turns = request.body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|message| message["role"] == "assistant");
    match turns.count() {
        0 => Reply::Tools(
            reads
                .chain([("Glob".to_owned(), json!({ "pattern": "*.toml" }))])
                .collect(),
        ),
        1 if list_files().next().is_some() => Reply::Tools(
            writes
                .chain([(
                    "Bash".to_owned(),
                    json!({ "command": "cargo check --offline" }),
                )])
                .collect(),
        ),
        _ => {
            *report_index += 1;
            Reply::text(&reply["report"])
        }
    }
}

#[test]
#[ignore = "needs the pinned Claude Code: run tests/agents/run"]
fn new_project_completes_with_gates_approved_from_other_processes() {
    let demo = load_demo_script();
    let project = TestProject::empty();
    let (root, report_counts) = (project.root.to_str().unwrap().to_owned(), Mutex::default());
    let mock = MockModelServer::start(move |request| {
        simulate_model(&demo, &report_counts, &root, request)
    });
    let project = AgentFixture::Claude.configure_project(project, &mock, "");

    let workflow = format!("{REPOSITORY_ROOT}/workflows/new-project.yaml");
    project
        .run_flow_with_args(&[
            "run",
            &workflow,
            "--agent",
            "claude",
            "-i",
            "idea=Count the words in files",
        ])
        .assert_waiting_at("requirements");
    for gate in &DEMO_GATES[1..] {
        project.run_flow("approve").assert_waiting_at(gate);
    }
    project.run_flow("approve").assert_done();

    project
        .run_shell("cargo test --offline; echo one two two | cargo run --offline --quiet")
        .assert_success()
        .assert_stdout_contains("2\ttwo\n1\tone\n");
    assert_eq!(
        project.run_json("show MASON_M2_v2")["files"],
        json!(["README.md", "src/args.rs", "src/input.rs", "src/main.rs"])
    );
    project
        .run_flow("logs 'milestones[M1].build'")
        .assert_stdout_contains("> Write ")
        .assert_stdout_contains("> Bash cargo check");
    let usage = &project.run_json("status")["run"]["usage"];
    assert!(
        usage["tokens"] == TOKENS_PER_TURN * mock.requests().len() as u64
            && usage["usd"].as_f64().unwrap() > 0.0,
        "{usage}"
    );

    let requests = mock.requests();
    assert_contains_all(
        &requests[0].text(),
        &["You are Rex", "Count the words in files"],
    );
    assert_contains_none(
        &requests
            .iter()
            .map(|request| request.body.to_string())
            .collect::<String>(),
        &["\"is_error\":true"],
    );
    assert_contains_all(
        &requests.iter().map(Request::text).collect::<String>(),
        &["label: REX_REPORT_v1", "diff --git", "fishblue"],
    );
}
