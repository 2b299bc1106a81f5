//! The JSON-RPC transport to an ACP agent, which also watches for opencode's retries.

use futures::channel::mpsc::UnboundedReceiver;
use serde_json::Value;

use super::opencode::RetryMonitor;
use crate::agent::json_lines::{EventHandler, JsonRpcTransport};
use crate::agent::turn::TurnOutcome;

/// An [`EventHandler`] that passes the agent's output to `retry_monitor` and to `json_rpc`.
pub(super) struct AcpTransport<'a> {
    pub json_rpc: JsonRpcTransport,
    pub retry_monitor: RetryMonitor<'a>,
}

impl EventHandler for AcpTransport<'_> {
    fn handle_event(&mut self, message: Value) -> Result<(), TurnOutcome> {
        self.retry_monitor
            .handle_update(&message["params"]["update"])?;
        self.json_rpc.handle_event(message)
    }

    fn handle_stderr_line(&mut self, line: &str) -> Result<(), TurnOutcome> {
        self.retry_monitor.handle_log_line(line)
    }

    fn has_result(&self) -> bool {
        self.json_rpc.has_result()
    }

    fn take_stdin_receiver(&mut self) -> Option<UnboundedReceiver<String>> {
        self.json_rpc.take_stdin_receiver()
    }
}
