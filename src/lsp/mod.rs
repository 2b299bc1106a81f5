//! `flow lsp`: a Language Server Protocol server for workflow and role files, on stdin and stdout.
//!
//! The analysis is in [`flow::completion`]. This module only implements the protocol.

mod convert;
mod server;

pub use server::run_server;
