//! The client side of MCP: access to a step's tools from its processes, and access to the tools of
//! other servers from the tool loop.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use rmcp::model::CallToolRequestParams;
use rmcp::{Peer, RoleClient, ServiceError, ServiceExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::{Tool, ToolResult, Toolbox};
use crate::error::{Error, Result};
use crate::process::find_program;
use crate::runtime::block_on;
use crate::text;

static BRIDGE_PROGRAM: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Sets the program that agents start as `PROGRAM tools` to reach the built-in tools. The default
/// is `flow` on the PATH. Has no effect once the program has been set or looked up.
pub fn set_bridge_program(program: PathBuf) {
    let _ = BRIDGE_PROGRAM.set(Some(program));
}

/// Returns the bridge program. Without one, coding agents have no built-in tools and return their
/// reports as text.
pub(crate) fn find_bridge_program() -> Option<&'static Path> {
    BRIDGE_PROGRAM
        .get_or_init(|| find_program("flow", Path::new("")))
        .as_deref()
}

/// Connects stdin and stdout to the step's `socket`, which makes this process an MCP server with
/// the stdio transport. Returns when the step closes the connection.
pub fn run_stdio_bridge(socket: &Path) -> Result<()> {
    with_connection(socket, async |stream| {
        let (mut reader, mut writer) = stream.into_split();
        let forward_stdin = async {
            let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut writer).await;
            let _ = writer.shutdown().await;
            // Responses can still arrive after the end of stdin.
            std::future::pending().await
        };
        let mut stdout = tokio::io::stdout();
        tokio::select! {
            result = tokio::io::copy(&mut reader, &mut stdout) => match result {
                Ok(_) => Ok(()),
                Err(_) => Err(create_access_error()),
            },
            never = forward_stdin => never,
        }
    })
}

/// Calls the tool `name` of the step that listens at `socket`.
pub fn call_step_tool(socket: &Path, name: &str, arguments: Value) -> Result<ToolResult> {
    with_connection(socket, async |stream| {
        let client = ().serve(stream).await.map_err(|_| create_access_error())?;
        let tools = list_server_tools(client.peer(), "", None)
            .await
            .map_err(|error| Error::Internal(error.to_string()))?;
        Ok(Toolbox(tools).run_tool(name, arguments).await)
    })
}

/// Connects to `socket` and runs `operation` on the connection, in a new runtime.
fn with_connection<T>(
    socket: &Path,
    operation: impl AsyncFnOnce(UnixStream) -> Result<T>,
) -> Result<T> {
    block_on(async {
        let stream = UnixStream::connect(socket)
            .await
            .map_err(|_| create_access_error())?;
        operation(stream).await
    })?
}

fn create_access_error() -> Error {
    Error::forbidden(
        "cannot access the step's tools: the step has ended, or this process is not part of it",
    )
}

/// Returns a proxy for each tool of the server at `peer`, with `name_prefix` before its name. A
/// call that exceeds `call_timeout` is cancelled, and returns an error.
pub(crate) async fn list_server_tools(
    peer: &Peer<RoleClient>,
    name_prefix: &str,
    call_timeout: Option<Duration>,
) -> Result<Vec<Tool>, ServiceError> {
    let definitions = peer.list_all_tools().await?;
    Ok(definitions
        .into_iter()
        .map(|definition| create_proxy_tool(peer.clone(), definition, name_prefix, call_timeout))
        .collect())
}

fn create_proxy_tool(
    peer: Peer<RoleClient>,
    definition: rmcp::model::Tool,
    name_prefix: &str,
    call_timeout: Option<Duration>,
) -> Tool {
    let remote_name = definition.name.clone();
    let handler = move |arguments: Value| {
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(remote_name.clone()).with_arguments(arguments);
        call_remote_tool(peer.clone(), request, call_timeout).boxed()
    };
    Tool {
        name: format!("{name_prefix}{}", definition.name),
        description: definition.description.unwrap_or_default().into_owned(),
        schema: (*definition.input_schema).clone().into(),
        handler: Arc::new(handler),
    }
}

/// Sends `request` to `peer`, and returns the result as text.
async fn call_remote_tool(
    peer: Peer<RoleClient>,
    request: CallToolRequestParams,
    timeout: Option<Duration>,
) -> ToolResult {
    // Dropping the call sends the server a cancellation.
    let call = peer.call_tool(request);
    let response = match timeout {
        Some(timeout) => tokio::time::timeout(timeout, call).await.map_err(|_| {
            let duration = text::format_duration(timeout);
            format!("the MCP server did not respond within {duration}, so the call was cancelled")
        })?,
        None => call.await,
    };
    let result = response.map_err(|error| error.to_string())?;
    let output = format_result(&json!(result));
    if result.is_error == Some(true) {
        Err(output)
    } else {
        Ok(output)
    }
}

/// Returns the content blocks of the tool `result` as text. Its `structuredContent` is included
/// unless there is a text block, in which a server is expected to repeat it.
fn format_result(result: &Value) -> String {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let mut parts: Vec<String> = blocks.iter().map(format_content_block).collect();
    let has_text = blocks
        .iter()
        .any(|block| block["text"].as_str().is_some_and(|text| !text.is_empty()));
    if !has_text && !result["structuredContent"].is_null() {
        parts.push(result["structuredContent"].to_string());
    }
    parts.join("\n")
}

/// Returns the text of `block`, or a description if its content is binary or a link.
fn format_content_block(block: &Value) -> String {
    let get_string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let resource = &block["resource"];
    match block["type"].as_str() {
        Some("text") => get_string(&block["text"]),
        Some("resource") => match resource["text"].as_str() {
            Some(text) => format!("[Resource {}]\n{text}", get_string(&resource["uri"])),
            None => format!("[Binary resource {} omitted]", get_string(&resource["uri"])),
        },
        Some("resource_link") => format!(
            "[Link to the resource {}: {}]",
            get_string(&block["name"]),
            get_string(&block["uri"])
        ),
        _ => format!(
            "[Content of type {} omitted]",
            get_string(&block["mimeType"])
        ),
    }
}
