//! Compares the time of the same operations through the command line, MCP and the library.
//!
//! Run: `cargo bench --bench interfaces`

mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use flow::agent::{Cast, Player};
use flow::engine::{Drive, Stop};
use flow::project::{Launch, Project};
use serde_json::{Value, json};
use support::{build_flow_command, measure_medians_ms, time_command, time_operation};

/// A minimal client of `flow mcp`.
struct McpClient {
    server: Child,
    responses: BufReader<ChildStdout>,
}

impl McpClient {
    fn start(directory: &Path) -> Self {
        let mut command = build_flow_command(directory, &["mcp"]);
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let responses = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server, responses };
        let params = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": { "name": "bench", "version": "1" },
        });
        client.send_request("initialize", params);
        client.send_message(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        client
    }

    fn send_message(&mut self, message: &Value) {
        let stdin = self.server.stdin.as_mut().unwrap();
        stdin.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> String {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.send_message(&request);
        let mut response = String::new();
        self.responses.read_line(&mut response).unwrap();
        response
    }

    /// Calls the tool `name`, and asserts that it reports a finished run.
    fn call_tool(&mut self, name: &str, arguments: Value) {
        let params = json!({ "name": name, "arguments": arguments });
        let response = self.send_request("tools/call", params);
        assert!(response.contains(r#"\"state\":\"done\""#), "{response}");
    }
}

fn run_with_library(project: &Project) {
    let workflow = project.workflow("flow.yaml", project.root()).unwrap();
    let launch = Launch::new(workflow, Cast::of(Player::manual()), Default::default());
    let stop = project
        .start(launch)
        .unwrap()
        .drive(Drive::default(), &mut drop)
        .unwrap();
    assert!(matches!(stop, Stop::Ended(_)));
}

/// Returns a workflow of `step_count` commands whose dependencies form a ternary tree.
fn generate_workflow(step_count: usize) -> String {
    let mut workflow = "steps:\n  s0: { run: ['true'] }\n".to_owned();
    for index in 1..step_count {
        let parent_index = (index - 1) / 3;
        workflow += &format!("  s{index}: {{ run: ['true'], needs: s{parent_index} }}\n");
    }
    workflow
}

fn main() {
    println!("| steps | operation | command line | MCP | library |\n|---|---|---|---|---|");
    for step_count in [1, 100, 5000] {
        let temp_directory = tempfile::tempdir().unwrap();
        let directory = temp_directory.path();
        let project_directory = directory.join("project");
        fs::create_dir(&project_directory).unwrap();
        fs::write(
            project_directory.join("flow.yaml"),
            generate_workflow(step_count),
        )
        .unwrap();
        let project = Project::at(&project_directory).unwrap();
        let mut client = McpClient::start(directory);

        let medians = measure_medians_ms(3, |_| {
            [
                time_command(&mut build_flow_command(
                    directory,
                    &["run", "project/flow.yaml"],
                )),
                time_operation(|| {
                    client.call_tool("start_run", json!({ "workflow": "flow.yaml" }))
                }),
                time_operation(|| run_with_library(&project)),
                time_command(&mut build_flow_command(directory, &["status", "--json"])),
                time_operation(|| client.call_tool("status", json!({}))),
                time_operation(|| {
                    project.status(None).unwrap();
                }),
            ]
        });
        let (rows, _) = medians.as_chunks();
        for (operation, [cli_ms, mcp_ms, library_ms]) in ["run", "status"].into_iter().zip(rows) {
            println!(
                "| {step_count} | {operation} | {cli_ms:.1} ms | {:.2}× | {:.2}× |",
                mcp_ms / cli_ms,
                library_ms / cli_ms
            );
        }
        // `wait` closes the server's stdin, which makes it exit.
        client.server.wait().unwrap();
    }
}
