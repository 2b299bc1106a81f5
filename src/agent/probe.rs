//! Runs a program to ask for its version or its login status.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_OUTPUT_BYTES: u64 = 4096;

/// The result of a probe.
pub(crate) struct ProbeOutput {
    pub succeeded: bool,
    /// The start of standard output.
    pub stdout: String,
}

impl ProbeOutput {
    /// Returns the first line of standard output, truncated.
    pub(crate) fn first_line(&self) -> String {
        text::truncate_line(self.stdout.lines().next().unwrap_or_default(), 80)
    }
}

/// Runs `program` with `arguments`. Returns `None` if it cannot be spawned, or if it is killed
/// after [`DEFAULT_TIMEOUT`].
pub(crate) fn run_probe(program: &str, arguments: &[&str]) -> Option<ProbeOutput> {
    run_probe_command(Command::new(program).args(arguments), DEFAULT_TIMEOUT)
}

/// Like [`run_probe`], for a `command` that is killed after `timeout`.
pub(super) fn run_probe_command(command: &mut Command, timeout: Duration) -> Option<ProbeOutput> {
    // Unlike a pipe, a file cannot block the program, or be held open by its descendants.
    let mut stdout = tempfile::tempfile().ok()?;
    let mut child = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().ok()?)
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .ok()?;
    let start_time = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().ok()? {
            break status;
        }
        if start_time.elapsed() > timeout {
            let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
            let _ = child.wait();
            return None;
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    let mut bytes = Vec::new();
    stdout.rewind().ok()?;
    stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(ProbeOutput {
        succeeded: status.success(),
        stdout: String::from_utf8_lossy(&bytes).into_owned(),
    })
}
