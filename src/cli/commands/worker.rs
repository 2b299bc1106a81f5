//! `flow worker`, and the guard process that cleans up after it.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use flow::remote::{self, WorkerConfig};
use flow::{Error, IoContext, Result};

use crate::cli::exit::Exit;
use crate::cli::output::{print_message, print_stderr};
use crate::cli::signals::install_signal_handler;
use crate::frontend::Context;

const WORKER_DIRECTORY_PREFIX: &str = "flow-worker-";

pub fn run_worker(context: &Context, queue: String, max_jobs: u32) -> Result<()> {
    let agent_settings = context.project.config()?.agent_settings();
    remote::require_temporal_settings(&agent_settings)?;
    let temp_directory = tempfile::Builder::new()
        .prefix(WORKER_DIRECTORY_PREFIX)
        .rand_bytes(12)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("create the worker's directory")?;
    let directory = temp_directory
        .path()
        .canonicalize()
        .with_path("resolve", temp_directory.path())?;
    let executable = std::env::current_exe().context("find flow's executable")?;
    let mut guard =
        spawn_guard(&executable, &directory).context("start the worker's guard process")?;

    let (shutdown_sender, shutdown_receiver) = tokio::sync::mpsc::unbounded_channel();
    let is_stopping = AtomicBool::new(false);
    let _signal_guard = install_signal_handler(move |signal| {
        if is_stopping.swap(true, Ordering::Relaxed) {
            std::process::exit(Exit::Signal(signal).code().into());
        }
        print_stderr(
            "The worker accepts no more steps, and finishes the running ones. \
             A second Ctrl-C terminates them now.",
        );
        let _ = shutdown_sender.send(());
    })?;
    flow::tools::set_bridge_program(executable);
    let result = remote::run_worker(WorkerConfig {
        queue,
        max_jobs: max_jobs as usize,
        agent_settings,
        directory,
        shutdown_receiver,
        on_message: Box::new(|message| print_message(&message)),
    });
    // `wait` closes the guard's stdin, which starts its clean-up.
    let _ = guard.wait();
    result
}

fn spawn_guard(executable: &Path, directory: &Path) -> io::Result<Child> {
    Command::new(executable)
        .arg("worker-guard")
        .arg(directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// Waits for the worker to exit, which closes stdin, and then terminates its steps and deletes
/// `directory`. So no step of a killed worker keeps running beside its retry.
pub fn run_worker_guard(directory: &Path) -> Result<()> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    if !name.starts_with(WORKER_DIRECTORY_PREFIX) {
        return Err(Error::forbidden(
            "only `flow worker` may start `flow worker-guard`",
        ));
    }
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    remote::clean_up_worker(directory);
    Ok(())
}
