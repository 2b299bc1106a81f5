//! Continues a run in a `flow resume` process of its own, so that it outlives the server that started it.

use std::process::Command;

use flow::engine::Engine;
use flow::project::{Project, RunInfo};
use flow::{IoContext, Result};

/// Releases the run that `engine` owns, and starts the process that continues it.
pub fn continue_in_background(project: &Project, engine: Engine) -> Result<()> {
    let run_id = RunInfo::from_engine(&engine).id;
    let executable = std::env::current_exe().context("find flow's executable")?;
    let mut command = Command::new(executable);
    command
        .args([
            "resume",
            "--no-retry",
            "--run",
            &run_id.to_string(),
            "--project",
        ])
        .arg(project.root());
    project.continue_in_background(engine, command)
}
