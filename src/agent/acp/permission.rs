//! ACP permission requests: maps a tool call to the operations that the role's policy evaluates.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolKind,
};
use serde_json::Value;

use crate::agent::Invocation;
use crate::agent::denials::DeniedCall;
use crate::text;
use crate::tools::{Operation, PermissionDenied, PolicyDecision, ToolContext};

/// Succeeds if the role or the user allows every operation of `tool_call`.
pub(super) async fn authorize_tool_call(
    invocation: &Invocation<'_>,
    tool_call: &ToolCall,
) -> Result<(), PermissionDenied> {
    for decision in evaluate_tool_call(invocation, tool_call) {
        invocation.context.authorize(decision).await?;
    }
    Ok(())
}

/// Returns one decision for each operation of `tool_call`. An empty list allows the call.
fn evaluate_tool_call(invocation: &Invocation, tool_call: &ToolCall) -> Vec<PolicyDecision> {
    let context = &invocation.context;
    let input = tool_call.raw_input.as_ref().unwrap_or(&Value::Null);
    let paths = extract_paths(tool_call, input);
    match tool_call.kind {
        ToolKind::Read | ToolKind::Search => evaluate_reads(context, &paths),
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move if paths.is_empty() => {
            match evaluate_write(context, Path::new(".")) {
                // Without a sandbox, nothing confines a write to an unknown path.
                PolicyDecision::Allow if context.sandbox.is_none() => {
                    vec![ask_about_tool(tool_call, input)]
                }
                decision => vec![decision],
            }
        }
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move => paths
            .iter()
            .map(|path| evaluate_write(context, path))
            .collect(),
        ToolKind::Execute => {
            let command = extract_command(input).unwrap_or_else(|| tool_call.title.clone());
            vec![context.evaluate_policy(Operation::RunCommand(&command))]
        }
        ToolKind::Fetch => vec![context.evaluate_policy(Operation::AccessWeb)],
        ToolKind::Think => Vec::new(),
        ToolKind::SwitchMode => vec![PolicyDecision::Deny(
            "flow sets your rights, and no mode changes them".to_owned(),
        )],
        _ if is_configured_mcp_tool(invocation, &tool_call.title) => Vec::new(),
        _ if is_external_directory_request(input) && !paths.is_empty() => {
            evaluate_reads(context, &paths)
        }
        _ => vec![ask_about_tool(tool_call, input)],
    }
}

/// Returns the paths in the locations, diffs and input of `tool_call`.
fn extract_paths<'a>(tool_call: &'a ToolCall, input: &'a Value) -> Vec<&'a Path> {
    let mut paths: Vec<&Path> = tool_call
        .locations
        .iter()
        .map(|location| &*location.path)
        .collect();
    for content in &tool_call.content {
        if let ToolCallContent::Diff(diff) = content {
            paths.push(&diff.path);
        }
    }
    for key in ["path", "file_path", "filePath"] {
        if let Some(path) = input[key].as_str() {
            paths.push(Path::new(path));
        }
    }
    paths
}

/// Evaluates a read of each of `paths` that is not an ancestor of another. An agent may list a file
/// together with its directory, and the user should be asked only once.
fn evaluate_reads(context: &ToolContext, paths: &[&Path]) -> Vec<PolicyDecision> {
    paths
        .iter()
        .filter(|path| {
            !paths
                .iter()
                .any(|other| other != *path && other.starts_with(path))
        })
        .map(|path| context.evaluate_policy(Operation::Read(path)))
        .collect()
}

fn evaluate_write(context: &ToolContext, path: &Path) -> PolicyDecision {
    let decision = context.evaluate_policy(Operation::Write(path));
    // The user's approval would have no effect, since a running process's sandbox cannot change.
    if let PolicyDecision::AskUser(request) = &decision
        && context.is_write_protected(&context.resolve_path(path))
    {
        return PolicyDecision::Deny(format!("the sandbox does not let you {request}"));
    }
    decision
}

/// Returns the decision for a tool call whose effect flow cannot determine.
fn ask_about_tool(tool_call: &ToolCall, input: &Value) -> PolicyDecision {
    // Do not reword: requests are stored, and later requests are compared with them.
    let mut request = format!("use `{}`", tool_call.title);
    if input.as_object().is_some_and(|fields| !fields.is_empty()) {
        request.push_str(&format!(" with {input}"));
    }
    PolicyDecision::AskUser(request)
}

/// Returns whether `input` is opencode's request to access a directory outside the project, which
/// precedes its request for the operation itself.
fn is_external_directory_request(input: &Value) -> bool {
    input.get("parentDir").is_some() || input.get("directories").is_some()
}

/// Returns the `command` field of `input`, which is a string or a list of words.
fn extract_command(input: &Value) -> Option<String> {
    match &input["command"] {
        Value::Array(words) => Some(shell_words::join(words.iter().filter_map(Value::as_str))),
        Value::String(command) => Some(command.clone()),
        _ => None,
    }
}

/// Returns whether `title` names a built-in tool or a tool of one of the role's MCP servers.
///
/// Agents format such names differently, for example `mcp__SERVER__TOOL` or `SERVER/TOOL`.
fn is_configured_mcp_tool(invocation: &Invocation, title: &str) -> bool {
    let first_word = text::truncate_line(title.split(['(', ' ']).next().unwrap_or_default(), 200);
    let name = match first_word.strip_prefix("mcp") {
        Some(rest) => rest.trim_start_matches(['_', '.', ':']),
        None => &first_word,
    };
    if invocation.toolbox.names().any(|builtin| builtin == name) {
        return true;
    }
    invocation.mcp_servers.iter().any(|(server, _)| {
        name.strip_prefix(server)
            .is_some_and(|rest| rest.starts_with(['_', '.', '/', ':']))
    })
}

/// Returns whether `output`, the error of a failed tool call, says that a rule in the agent's own
/// settings denied the call. The messages are those of opencode 1, opencode 2 and Gemini CLI.
pub(super) fn is_denial_by_rule(output: &str) -> bool {
    output.starts_with("The user has specified a rule which prevents")
        || output.starts_with("Permission denied: ")
        || (output.starts_with("Tool execution") && output.contains("denied by policy"))
}

/// Describes `tool_call`, which was denied. Gemini CLI provides only its kind.
pub(super) fn describe_denied_call(tool_call: &ToolCall) -> DeniedCall {
    let input = tool_call.raw_input.as_ref().unwrap_or(&Value::Null);
    let path = extract_paths(tool_call, input).first().copied();
    let argument = match (extract_command(input), path) {
        (Some(command), _) => command,
        (None, Some(path)) if tool_call.kind != ToolKind::Execute => path.display().to_string(),
        _ => tool_call.title.clone(),
    };
    let is_edit = matches!(
        tool_call.kind,
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move
    );
    DeniedCall {
        tool: text::format_variant(&tool_call.kind),
        argument,
        edited_path: is_edit.then(|| path.unwrap_or(Path::new(".")).to_owned()),
    }
}

/// Builds the response that allows or rejects one call, never all future calls.
///
/// The option is selected by kind, because option IDs differ between agents.
pub(super) fn build_response(
    options: &[PermissionOption],
    is_granted: bool,
) -> RequestPermissionResponse {
    let kind = if is_granted {
        PermissionOptionKind::AllowOnce
    } else {
        PermissionOptionKind::RejectOnce
    };
    let outcome = match options.iter().find(|option| option.kind == kind) {
        Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
            option.option_id.clone(),
        )),
        None => RequestPermissionOutcome::Cancelled,
    };
    RequestPermissionResponse::new(outcome)
}
