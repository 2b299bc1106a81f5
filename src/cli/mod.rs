//! The command line: argument parsing, terminal output, prompts and exit codes.

mod args;
mod commands;
mod error;
mod exit;
mod foreground;
mod logging;
mod menu;
mod output;
mod prompt;
mod render;
mod session;
mod signals;
mod terminal;
mod watch;

use std::process::ExitCode;

use flow::project::Project;
use flow::{IoContext, Result};

use self::args::Cli;
use self::exit::Exit;
use crate::frontend::Context;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = args::parse_arguments();
    logging::init_logging();
    let exit = run_cli(cli).unwrap_or_else(|error| {
        error::print_error(&error);
        Exit::from_error(&error)
    });
    terminal::restore_termios();
    exit.into()
}

fn run_cli(cli: Cli) -> Result<Exit> {
    let cwd = std::env::current_dir().context("get the current directory")?;
    let project = match &cli.project {
        Some(directory) => Project::at(directory)?,
        None => Project::discover(&cwd),
    };
    let context = Context {
        project,
        cwd,
        run_id: cli.run,
    };
    commands::dispatch_command(context, cli.command)
}
