//! The tool that answers Claude Code's permission prompts for a role with write access.
//!
//! Claude Code wants a person to confirm an edit of a file that configures a program, such as
//! `.npmrc`, or that an `ask` rule matches. flow passes that on as a permission request.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::tools::{Operation, PolicyDecision, Tool, ToolContext, ToolResult};

/// The name of the tool. Claude Code does not offer it to the model.
pub(super) const PERMISSION_TOOL: &str = "answer_permission_prompt";

/// The tool call that Claude Code asks about.
#[derive(Deserialize, JsonSchema)]
struct PermissionPrompt {
    tool_name: String,
    input: Map<String, Value>,
}

/// Returns the tool, if the role of `context` has write access.
pub(in crate::agent) fn create_permission_tool(context: &Arc<ToolContext>) -> Option<Tool> {
    let description = "Answers a permission prompt of Claude Code.";
    context
        .role
        .has_write_access()
        .then(|| Tool::new(PERMISSION_TOOL, description, context, answer_prompt))
}

/// Returns the file that a call of `tool_name` with `input` changes, if it is an edit.
pub(super) fn find_edited_path<'a>(tool_name: &str, input: &'a Value) -> Option<&'a Path> {
    matches!(tool_name, "Edit" | "Write")
        .then(|| Path::new(input["file_path"].as_str().unwrap_or(".")))
}

async fn answer_prompt(context: Arc<ToolContext>, prompt: PermissionPrompt) -> ToolResult {
    let input = Value::Object(prompt.input);
    let decision = match find_edited_path(&prompt.tool_name, &input) {
        Some(path) => evaluate_edit(&context, path),
        None => PolicyDecision::Deny(format!(
            "the role `{}` or the user's settings do not allow this call of {}",
            context.role.name, prompt.tool_name
        )),
    };
    let authorization = tokio::select! {
        authorization = context.authorize(decision) => authorization,
        // Without a terminal, the engine cancels the step instead of answering.
        () = context.process_scope.cancelled() => return Err("the step was stopped".to_owned()),
    };
    let answer = match authorization {
        Ok(()) => json!({ "behavior": "allow", "updatedInput": input }),
        Err(denial) => json!({ "behavior": "deny", "message": denial.to_string() }),
    };
    Ok(answer.to_string())
}

fn evaluate_edit(context: &ToolContext, path: &Path) -> PolicyDecision {
    match context.evaluate_policy(Operation::Write(path)) {
        // Do not reword: requests are stored, and later requests are compared with them.
        PolicyDecision::Allow => PolicyDecision::AskUser(format!(
            "write the protected file {}",
            context.resolve_path(path).display()
        )),
        PolicyDecision::AskUser(request) => {
            PolicyDecision::Deny(format!("your rights do not let you {request}"))
        }
        denial => denial,
    }
}
