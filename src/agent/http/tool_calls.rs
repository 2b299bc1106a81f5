//! Checks and executes the tool calls of one reply.

use genai::chat::ToolCall;
use serde_json::{Value, json};

use super::tool_definitions::to_valid_name;
use crate::agent::Invocation;
use crate::agent::denials::{DeniedCall, DeniedCalls};
use crate::secrets::MASK;
use crate::text;
use crate::tools::{self, PermissionDenied, SUBMIT_REPORT, Toolbox};

const MAX_LOGGED_RESULT_CHARS: usize = 200;
/// The arguments that identify a denied call, in order of preference.
const IDENTIFYING_ARGUMENTS: [&str; 3] = ["command", "path", "url"];

const TRUNCATED_CALL_ERROR: &str = "this call was not executed, because your reply reached the \
    output token limit. Do the work in smaller calls";
const POSTPONED_REPORT_ERROR: &str = "the report was not submitted, because another call in this \
    reply failed. Deal with that error, then submit the report again";
const INTERRUPTED_CALL_ERROR: &str = "the user interrupted this call, which may have partly run";
const SKIPPED_CALL_ERROR: &str = "this call was not executed, because the user interrupted you";

/// The results of the tool calls of one reply.
pub(super) struct CallResults {
    /// One result for each call.
    pub outputs: Vec<String>,
    /// The number of calls that were complete and well-formed.
    pub valid_call_count: usize,
    /// Whether a steering message interrupted the calls.
    pub is_interrupted: bool,
    /// Whether a call other than `submit_report` failed.
    pub has_failed_work: bool,
    /// Whether a report was not submitted because of such a failure.
    pub has_postponed_report: bool,
}

/// Executes `calls` in order, and changes each to a form that the API accepts in later requests.
/// A malformed call gets an error as its result, as does the last one if `is_last_call_truncated`.
///
/// A report is submitted last, and only if no other call failed, because the model wrote it on the
/// assumption that they would succeed. A command with a non-zero exit code has failed.
pub(super) async fn run_tool_calls(
    invocation: &Invocation<'_>,
    toolbox: &Toolbox,
    denied_calls: &DeniedCalls,
    calls: &mut [ToolCall],
    is_last_call_truncated: bool,
) -> CallResults {
    let mut errors: Vec<Option<String>> = calls.iter_mut().map(decode_arguments).collect();
    if is_last_call_truncated && let Some(error) = errors.last_mut() {
        *error = Some(TRUNCATED_CALL_ERROR.to_owned());
    }
    let mut results = CallResults {
        outputs: vec![String::new(); calls.len()],
        valid_call_count: errors.iter().filter(|error| error.is_none()).count(),
        is_interrupted: false,
        has_failed_work: false,
        has_postponed_report: false,
    };
    let is_report = |call: &ToolCall| call.fn_name.ends_with(SUBMIT_REPORT);
    let mut indexes: Vec<usize> = (0..calls.len()).collect();
    indexes.sort_by_key(|index| is_report(&calls[*index]));
    for index in indexes {
        let call = &mut calls[index];
        let output = if let Some(error) = errors[index].take() {
            Err(error)
        } else if results.is_interrupted {
            Err(SKIPPED_CALL_ERROR.to_owned())
        } else if results.has_failed_work && is_report(call) {
            invocation
                .submissions
                .postpone_report(call.fn_arguments.clone());
            results.has_postponed_report = true;
            Err(POSTPONED_REPORT_ERROR.to_owned())
        } else {
            let arguments = call.fn_arguments.clone();
            invocation
                .context
                .report_tool_call(&call.fn_name, &arguments);
            let pending = toolbox.run_tool(&call.fn_name, arguments);
            let output = invocation.run_until_steered(pending).await;
            results.is_interrupted = output.is_none();
            output.unwrap_or_else(|| Err(INTERRUPTED_CALL_ERROR.to_owned()))
        };
        let has_failed = match &output {
            Ok(output) => tools::shell::is_failed_command(&call.fn_name, output),
            Err(message) => {
                if PermissionDenied::matches_message(message) {
                    denied_calls.record(describe_denied_call(call));
                }
                true
            }
        };
        results.has_failed_work |= has_failed && !is_report(call);
        results.outputs[index] = format_output(invocation, &call.fn_name, output);
        call.fn_name = to_valid_name(&call.fn_name);
    }
    results
}

fn describe_denied_call(call: &ToolCall) -> DeniedCall {
    let argument = IDENTIFYING_ARGUMENTS
        .iter()
        .find_map(|key| call.fn_arguments[key].as_str());
    DeniedCall {
        tool: call.fn_name.clone(),
        argument: argument.unwrap_or_default().to_owned(),
        // flow's tools deny only the edits that the role does not allow.
        edited_path: None,
    }
}

/// Makes the arguments of `call` a JSON object. If they are malformed, replaces them with an empty
/// object and returns the error for the model.
fn decode_arguments(call: &mut ToolCall) -> Option<String> {
    let mut arguments = std::mem::replace(&mut call.fn_arguments, json!({}));
    // Some models encode the arguments twice.
    while let Value::String(json_text) = &arguments {
        if json_text.trim().is_empty() {
            return None;
        }
        arguments = match serde_json::from_str(json_text) {
            Ok(decoded) => decoded,
            Err(error) => {
                return Some(format!(
                    "this call was not executed, because its arguments are not valid JSON: {error}"
                ));
            }
        };
    }
    match arguments {
        Value::Object(_) => call.fn_arguments = arguments,
        Value::Null => {}
        _ => {
            return Some(
                "this call was not executed, because its arguments are not a JSON object"
                    .to_owned(),
            );
        }
    }
    None
}

/// Logs the `output` of the tool `name`, and returns it as text for the model, with secrets masked.
fn format_output(invocation: &Invocation<'_>, name: &str, output: tools::ToolResult) -> String {
    let context = &invocation.context;
    let output = match output {
        // Some APIs reject an empty text block.
        Ok(output) if output.trim().is_empty() => format!("{output}[The result is blank.]"),
        Ok(output) => {
            // The shell tool writes its complete output to the log itself.
            if name != tools::shell::RUN_COMMAND {
                let masked = context.secrets.mask(&output);
                context.write_log(&text::truncate_line(&masked, MAX_LOGGED_RESULT_CHARS));
            }
            output
        }
        Err(message) => {
            context.write_log(&format!("! {message}"));
            format!("Error: {message}")
        }
    };
    let mut masked = context.secrets.mask(&output);
    if masked != output {
        masked.push_str(&format!(
            "\n[{MASK} hides a secret here. Never write it back in the secret's place.]"
        ));
    }
    masked
}
