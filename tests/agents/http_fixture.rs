//! An `http` agent on each provider's mock, with a model name to which that provider's rules apply.

use serde_json::json;

use crate::support::{MockModelServer, Reply, TestProject};

/// One `PROVIDER/MODEL` for each combination of a protocol and a provider's rules.
pub const MODELS: [&str; 10] = [
    "openai/gpt-5.6",
    "anthropic/claude-sonnet-5-5",
    "gemini/gemini-3-pro",
    "openrouter/anthropic/claude-sonnet-5.5",
    "openrouter/google/gemini-3-pro",
    "groq/openai/gpt-oss-120b",
    "deepseek/deepseek-v4-pro",
    "xai/grok-4",
    "ollama/qwen3",
    "openai/compatible",
];

pub const TASK: &str = "Build the parser.";

/// The number of requests in the task of [`start_long_task`].
pub const LONG_TASK_REQUEST_COUNT: usize = 60;

/// Creates a project with one writer step, whose agent is `model` on `mock`. `agent_keys` is empty,
/// or more keys of the agent's definition, each after a comma.
pub fn create_project(model: &str, mock: &MockModelServer, agent_keys: &str) -> TestProject {
    create_project_with_config(model, mock, agent_keys, "")
}

/// Like [`create_project`], and adds `config` to the user config.
pub fn create_project_with_config(
    model: &str,
    mock: &MockModelServer,
    agent_keys: &str,
    config: &str,
) -> TestProject {
    // Shows which case of a table has failed.
    eprintln!("{model}{agent_keys}");
    mock.set_provider(model.split_once('/').unwrap().0);
    let step = format!("\n  build: {{ role: writer, task: {TASK}, approve: false }}");
    let mut project = TestProject::with_steps(&step);
    project.write_user_config(&format!(
        "default: m\nsandbox: off\n{config}\nagents:\n  m: {{ kind: http, model: '{model}', \
         base_url: '{}', api_key_env: MODEL_KEY{agent_keys} }}",
        mock.url()
    ));
    project.set_env("MODEL_KEY", "dummy-key-of-the-model");
    project
}

/// Returns each of [`MODELS`] with the agent key that enables streaming, and with the one that
/// disables it.
pub fn list_models_and_stream_keys() -> impl Iterator<Item = (&'static str, &'static str)> {
    MODELS
        .into_iter()
        .flat_map(|model| [(model, ", stream: true"), (model, ", stream: false")])
}

pub fn build_report_call(summary: &str) -> Reply {
    Reply::tool(
        "submit_report",
        json!({ "status": "COMPLETE", "summary": summary }),
    )
}

pub fn build_write_call(path: &str) -> Reply {
    Reply::tool("write_file", json!({ "path": path, "content": "written" }))
}

/// Sets up a task in which `model` reasons and reads a new file of about `file_bytes` in each
/// request but the last, and then reports. The mock reports metered usage.
pub fn start_long_task(
    model: &str,
    agent_keys: &str,
    request_count: usize,
    file_bytes: usize,
) -> (TestProject, MockModelServer) {
    let paths: Vec<String> = (1..request_count).map(|n| format!("{n}.txt")).collect();
    let mut replies = Vec::new();
    for path in &paths {
        let call = Reply::tool("read_file", json!({ "path": path }));
        replies.push(call.with_reasoning("The next file may have the answer."));
    }
    replies.push(build_report_call("Done."));
    let mock = MockModelServer::with_replies(replies);
    mock.report_metered_usage();
    let project = create_project(model, &mock, agent_keys);
    for path in &paths {
        let line = format!("A line of the file {path}.\n");
        project.write_file(path, line.repeat(file_bytes / line.len()));
    }
    (project, mock)
}
