//! `flow serve`.

use std::net::SocketAddr;

use flow::Result;

use crate::cli::error::print_error;
use crate::cli::output::{Styler, print_stderr, print_stdout, print_warning};
use crate::frontend::Context;
use crate::web::WebServer;

/// Prints the login URL, and serves on `address` until the process is stopped.
pub fn run_web_server(context: Context, address: SocketAddr) -> Result<()> {
    let directory = context.project.root().to_owned();
    let server = WebServer::bind(context, address)?;
    print_stdout(&format!("{}\n", server.format_login_url()))?;
    print_stderr(&Styler::Stderr.dim(&format!(
        "Serving {}. Anyone with this link can submit decisions as you. Ctrl-C stops the server; \
         runs continue.",
        directory.display()
    )));
    if !address.ip().is_loopback() {
        print_warning("Other machines can connect, and traffic is not encrypted.");
    }
    server.run(print_error)
}
