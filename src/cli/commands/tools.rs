//! `flow tools`: connects a process inside a step to that step's tool server.

use std::path::PathBuf;

use flow::tools::{self, SOCKET_VARIABLE};
use flow::{Error, Result};
use nix::unistd::{Pid, getpgid, getppid, setpgid};

use crate::cli::output::print_stdout;

/// Calls the tool `name` with the JSON `arguments`, or without a name bridges stdio to the server.
pub fn call_step_tools(
    socket: Option<PathBuf>,
    name: Option<&str>,
    arguments: Option<&str>,
) -> Result<()> {
    let Some(socket) = socket.or_else(|| std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from))
    else {
        return Err(Error::invalid_input(format!(
            "`flow tools` works only inside an agent's step: {SOCKET_VARIABLE} is not set"
        )));
    };
    let Some(name) = name else {
        // At exit, Codex waits up to two seconds for each MCP server's process group to become
        // empty. Joining the parent's group avoids that delay.
        if let Ok(parent_group) = getpgid(Some(getppid())) {
            let _ = setpgid(Pid::this(), parent_group);
        }
        return tools::run_stdio_bridge(&socket);
    };
    let arguments = match arguments {
        Some("-") => serde_json::from_reader(std::io::stdin().lock()),
        text => serde_json::from_str(text.unwrap_or("{}")),
    };
    let arguments = arguments
        .map_err(|error| Error::invalid_input(format!("the arguments are not JSON: {error}")))?;
    let response =
        tools::call_step_tool(&socket, name, arguments)?.map_err(Error::invalid_input)?;
    print_stdout(&format!("{}\n", response.trim_end()))
}
