//! [`RunLock`], which allows one process at a time to write a run's journal.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::stat::Mode;

use crate::error::{IoContext, Result};
use crate::paths::Layout;

/// An exclusive lock on one run. The process that holds it is the run's lock owner.
///
/// It is a file lock, so the operating system releases it if the process crashes.
#[derive(Debug)]
pub(crate) struct RunLock {
    /// The ID of the locked run.
    pub run_id: u32,
    _file: File,
}

impl RunLock {
    /// Acquires the lock on `run_id`. Returns `None` if it is already held.
    pub(crate) fn try_acquire(layout: &Layout, run_id: u32) -> Result<Option<Self>> {
        let directory = layout.run_directory(run_id);
        fs::create_dir_all(&directory).with_path("create", &directory)?;
        let path = lock_file_path(layout, run_id);
        let mut file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(&path)
            .with_path("open", &path)?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Self::find_owner_pid(layout, run_id).is_some() => {
                    return Ok(None);
                }
                // `find_owner_pid` in another process holds a shared lock for an instant.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error).with_path("lock", &path),
            }
        }
        // A fixed width overwrites the previous PID in place, so the file is never empty and the
        // write needs no free disk space.
        let line = format!("{:<10}\n", std::process::id());
        file.write_all(line.as_bytes()).with_path("write", &path)?;
        tracing::debug!(run = run_id, "acquired run lock");
        Ok(Some(Self {
            run_id,
            _file: file,
        }))
    }

    /// Returns the PID of the lock owner of `run_id`, or `None` if the run is not locked.
    ///
    /// The PID is 0 if the owner has not written it yet.
    pub(crate) fn find_owner_pid(layout: &Layout, run_id: u32) -> Option<u32> {
        let file = File::open(lock_file_path(layout, run_id)).ok()?;
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return None;
        }
        let content = io::read_to_string(&file).unwrap_or_default();
        Some(content.trim().parse().unwrap_or(0))
    }

    /// Creates the named pipe through which other processes wake the lock owner, unless it exists,
    /// and returns its path.
    pub(crate) fn create_wakeup_fifo(&self, layout: &Layout) -> Result<PathBuf> {
        let path = layout.wakeup_fifo(self.run_id);
        match nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(()) | Err(Errno::EEXIST) => Ok(path),
            Err(error) => Err(error).with_path("create", &path),
        }
    }

    /// Makes the lock owner of `run_id` read its inbox. An owner that is not listening yet reads
    /// the inbox when it starts to listen.
    pub(crate) fn wake_owner(layout: &Layout, run_id: u32) {
        write_to_wakeup_fifo(layout, run_id, "");
    }

    /// Tells the lock owner of `run_id` that a step attempted to run `command`, such as `approve`.
    ///
    /// This uses the named pipe, because a sandboxed process cannot write to the database.
    pub(crate) fn report_unauthorized_attempt(layout: &Layout, run_id: u32, command: &str) {
        write_to_wakeup_fifo(layout, run_id, command);
    }
}

/// Writes `line` to the pipe without blocking. Errors are ignored, since there may be no reader.
fn write_to_wakeup_fifo(layout: &Layout, run_id: u32, line: &str) {
    let fifo = File::options()
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(layout.wakeup_fifo(run_id));
    if let Ok(mut fifo) = fifo {
        let _ = fifo.write_all(format!("{line}\n").as_bytes());
    }
}

fn lock_file_path(layout: &Layout, run_id: u32) -> PathBuf {
    layout.run_directory(run_id).join("owner")
}
