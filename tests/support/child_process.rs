//! A child process with captured output, and functions that poll for a condition or a process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CommandOutput, TestProject};

/// Timeout of `wait_until`. It only detects a hang: no test asserts on a duration.
const TEST_TIMEOUT: Duration = Duration::from_secs(180);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A running process whose stdout and stderr go to temporary files. It is terminated on drop.
pub struct ChildProcess<'a> {
    project: &'a TestProject,
    child: Child,
    stdout: File,
    stderr: File,
}

impl<'a> ChildProcess<'a> {
    pub fn spawn(project: &'a TestProject, command: &mut Command) -> Self {
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        let child = command
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap();
        Self {
            project,
            child,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().cast_signed()), signal).unwrap();
    }

    /// Waits until `text` occurs at least `min_count` times in stdout and stderr together.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str, min_count: usize) -> &Self {
        let count_matches = |file: &File| read_captured_output(file).matches(text).count();
        wait_until(&format!("the output contains {text:?}"), || {
            count_matches(&self.stdout) + count_matches(&self.stderr) >= min_count
        });
        self
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub fn kill(self) {
        self.send_signal(Signal::SIGKILL);
        self.wait();
    }

    /// Waits for the process to exit, and returns its exit code and output.
    #[track_caller]
    pub fn wait(mut self) -> CommandOutput<'a> {
        wait_until("the process exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        let status = self.child.wait().unwrap();
        let exit_code = match status.code() {
            Some(code) => code,
            None => -status.signal().unwrap(),
        };
        CommandOutput {
            project: self.project,
            exit_code,
            stdout: read_captured_output(&self.stdout),
            stderr: read_captured_output(&self.stderr),
        }
    }
}

impl Drop for ChildProcess<'_> {
    fn drop(&mut self) {
        // SIGTERM lets flow terminate its steps, so a failed test leaks no process.
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.send_signal(Signal::SIGTERM);
            let _ = self.child.wait();
        }
    }
}

/// Reads all of `file` without moving its offset, which the child process shares.
fn read_captured_output(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Polls `condition` until it returns true. Panics with `description` after `TEST_TIMEOUT`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        let elapsed = start_time.elapsed();
        assert!(
            elapsed < TEST_TIMEOUT,
            "timed out after {TEST_TIMEOUT:?} waiting until {description}"
        );
        std::thread::sleep((elapsed / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

/// Returns whether the process `pid` exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let is_zombie =
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    kill(Pid::from_raw(pid.cast_signed()), None).is_ok() && !is_zombie
}

/// Counts the live processes that inherited the environment of `project`.
pub fn count_project_processes(project: &TestProject) -> usize {
    let project_variable = format!("OUTSIDE={}\0", project.outside.display());
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("environ")).ok())
        .filter(|environment| String::from_utf8_lossy(environment).contains(&project_variable))
        .count()
}
