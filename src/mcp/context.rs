//! The state that all MCP tools share.

use flow::Result;
use flow::project::Project;

use super::error::format_error;
use crate::frontend::Context;

/// A handle to the served project. Each tool call receives a clone.
#[derive(Clone)]
pub(super) struct McpContext {
    frontend: Context,
}

impl McpContext {
    pub(super) fn new(frontend: Context) -> Self {
        Self { frontend }
    }

    pub(super) fn frontend(&self) -> &Context {
        &self.frontend
    }

    pub(super) fn project(&self) -> &Project {
        &self.frontend.project
    }

    /// Runs `task` on a blocking thread, so that a slow call does not delay the others.
    ///
    /// An error is returned as text for the agent.
    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Context) -> Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let frontend = self.frontend.clone();
        let result = flow::runtime::run_blocking(move || task(&frontend)).await;
        result.map_err(|error| format_error(&error))
    }
}
