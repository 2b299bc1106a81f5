//! The `flow` binary: the command line, and the web, MCP and language servers that it starts.

mod cli;
mod frontend;
mod lsp;
mod mcp;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}
