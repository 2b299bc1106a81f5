//! The MCP server for a [`Toolbox`], and the Unix socket on which a step's processes reach it.

use std::io;
use std::path::Path;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::{ToolResult, Toolbox};
use crate::process::ProcessScope;

/// The environment variable that holds the path of the step's socket.
pub const SOCKET_VARIABLE: &str = "FLOW_TOOLS";

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("flow", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let definitions = self.0.iter().map(|tool| {
            let schema = tool.schema.as_object().cloned().unwrap_or_default();
            rmcp::model::Tool::new(tool.name.clone(), tool.description.clone(), schema)
        });
        Ok(ListToolsResult::with_all_items(definitions.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        // A call that waits for the user would otherwise outlive its connection, and keep the lock
        // on the step's permission responses.
        let result = tokio::select! {
            biased;
            result = self.run_tool(&request.name, arguments.into()) => result,
            () = context.ct.cancelled() => Err("the call was cancelled".to_owned()),
        };
        Ok(to_mcp_response(result))
    }
}

/// Converts `result` to an MCP response with one text block.
pub fn to_mcp_response(result: ToolResult) -> CallToolResponse {
    match result {
        Ok(output) => CallToolResult::success(vec![ContentBlock::text(output)]).into(),
        Err(message) => CallToolResult::error(vec![ContentBlock::text(message)]).into(),
    }
}

/// The tool server of one step. Dropping it closes every connection, so that access to the tools
/// ends with the step.
pub(crate) struct StepToolServer {
    /// Aborts the accept loop when dropped.
    _accept_task: JoinSet<()>,
}

impl StepToolServer {
    /// Serves `toolbox` at `socket`.
    ///
    /// Only processes in `process_scope` may connect, so that one step's agent cannot submit a
    /// report for another step, such as its own review.
    pub(crate) fn start(
        socket: &Path,
        toolbox: Toolbox,
        process_scope: ProcessScope,
    ) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        let mut accept_task = JoinSet::new();
        accept_task.spawn(accept_connections(listener, toolbox, process_scope));
        Ok(Self {
            _accept_task: accept_task,
        })
    }
}

async fn accept_connections(listener: UnixListener, toolbox: Toolbox, process_scope: ProcessScope) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let peer_pid = stream
            .peer_cred()
            .ok()
            .and_then(|credentials| credentials.pid());
        if peer_pid.is_some_and(|pid| process_scope.contains_process(pid.cast_unsigned())) {
            connections.spawn(serve_connection(toolbox.clone(), stream));
        } else {
            tracing::debug!(peer_pid, "rejected tool connection from outside the step");
        }
        // Releases the tasks of closed connections.
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection(toolbox: Toolbox, stream: UnixStream) {
    if let Ok(service) = toolbox.serve(stream).await {
        let _ = service.waiting().await;
    }
}
