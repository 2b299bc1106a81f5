//! Hands a run over to a background process, so that it outlives the server that started it.
//!
//! Between the server's release of the run lock and the new process's acquisition of it, the run
//! has no owner. A second lock file covers that interval, so that the run is not reported as
//! interrupted. The background process inherits the locked file as its standard input, so the
//! operating system releases that lock when the process exits.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::Project;
use crate::engine::Engine;
use crate::error::{IoContext, Result};
use crate::schedule::RunPhase;
use crate::store::RunLock;

/// How often [`Project::wait_until_idle`] replays the run to look for pending actions.
const PENDING_ACTION_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MIN_LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Project {
    /// Releases the run of `engine` and spawns `command`, which must resume that run.
    ///
    /// The process gets its own process group, and its output is appended to `driver.log` in the
    /// run's directory. Until it exits, the run is not reported as interrupted. Nothing is spawned
    /// for a run that has ended, or that is paused, since resuming would unpause it.
    pub fn continue_in_background(&self, engine: Engine, mut command: Command) -> Result<()> {
        let run = engine.run();
        let has_ended = matches!(run.schedule.history().phase(), RunPhase::Ended(_));
        if has_ended || run.schedule.is_paused() {
            return Ok(());
        }
        let run_id = run.id();
        let run_directory = self.layout.run_directory(run_id);
        let lock_path = self.background_lock_path(run_id);
        let lock = create_locked_file(&run_directory, &lock_path).with_path("lock", &lock_path)?;
        drop(engine);

        let log_path = run_directory.join("driver.log");
        let log = File::options()
            .create(true)
            .append(true)
            .open(&log_path)
            .with_path("open", &log_path)?;
        let mut child = command
            .stdin(lock)
            .stdout(log.try_clone().with_path("open", &log_path)?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .context(&format!("start a background process for run {run_id}"))?;
        // Reap the process, so that it leaves no zombie in a long-running server.
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Blocks until no process drives `run` or is about to, until the run has a pending action, or
    /// until `timeout` elapses.
    pub fn wait_until_idle(&self, run: u32, timeout: Duration) -> Result<()> {
        let start_time = Instant::now();
        let mut last_replay_time = start_time;
        while start_time.elapsed() < timeout {
            let has_owner = RunLock::find_owner_pid(&self.layout, run).is_some();
            if !has_owner && !self.has_background_process(run) {
                break;
            }
            if last_replay_time.elapsed() > PENDING_ACTION_POLL_INTERVAL {
                let schedule = self.load_run(Some(run))?.schedule;
                if schedule.pending_actions().next().is_some() {
                    break;
                }
                last_replay_time = Instant::now();
            }
            let interval = start_time.elapsed() / 8;
            std::thread::sleep(interval.clamp(MIN_LOCK_POLL_INTERVAL, MAX_LOCK_POLL_INTERVAL));
        }
        Ok(())
    }

    /// Returns whether the last process that [`Self::continue_in_background`] spawned for `run` is
    /// still alive.
    pub(super) fn has_background_process(&self, run: u32) -> bool {
        match File::open(self.background_lock_path(run)) {
            Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
            Err(_) => false,
        }
    }

    fn background_lock_path(&self, run: u32) -> PathBuf {
        self.layout.run_directory(run).join("driver.lock")
    }
}

/// Replaces `path`, which is in `directory`, with an empty, exclusively locked file. The file is
/// new, because an earlier process that is still exiting may hold the lock on the old one.
fn create_locked_file(directory: &Path, path: &Path) -> io::Result<File> {
    let file = tempfile::NamedTempFile::new_in(directory)?;
    file.as_file().lock()?;
    Ok(file.persist(path)?)
}
