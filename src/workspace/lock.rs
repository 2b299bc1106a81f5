//! [`WorktreeLock`], a readers-writer lock on a worktree that runs in different processes share.

use std::fs::{self, File, TryLockError};

use crate::error::{IoContext, Result};
use crate::paths::Layout;
use crate::workflow::Access;

/// One run's handle to the lock on a worktree.
#[derive(Debug)]
pub(crate) struct WorktreeLock {
    lock_file: File,
    /// Must be locked before `lock_file`. A waiting writer keeps it locked, so that a continuous
    /// series of readers cannot starve the writer.
    turnstile_file: File,
    is_held: bool,
}

impl WorktreeLock {
    /// Opens the lock files for the working directory of `layout`, without locking them.
    pub(crate) fn new(layout: &Layout) -> Result<Self> {
        let directory = layout.worktree_state_directory();
        fs::create_dir_all(&directory).with_path("create", &directory)?;
        let open_file = |name: &str| {
            let path = directory.join(name);
            File::options()
                .create(true)
                .append(true)
                .open(&path)
                .with_path("open", &path)
        };
        Ok(Self {
            lock_file: open_file("tree.lock")?,
            turnstile_file: open_file("turnstile.lock")?,
            is_held: false,
        })
    }

    /// Acquires the lock with `access` for one more step. Returns `false` if another run prevents
    /// that. Write access must be requested only while none of this run's steps holds the lock.
    ///
    /// After a failed request for write access, new readers are blocked until the request succeeds
    /// or [`Self::stop_waiting`] is called.
    pub(crate) fn try_acquire(&mut self, access: Access) -> Result<bool> {
        let try_lock = match access {
            Access::Write => File::try_lock,
            Access::Read => File::try_lock_shared,
        };
        let result = try_lock(&self.turnstile_file).and_then(|()| try_lock(&self.lock_file));
        if result.is_ok() || access == Access::Read {
            self.stop_waiting()?;
        }
        match result {
            Ok(()) => {
                self.is_held = true;
                Ok(true)
            }
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error).context("lock the worktree"),
        }
    }

    /// Releases the lock if it is held. Call this once no step is running in the worktree.
    pub(crate) fn release(&mut self) -> Result<()> {
        if self.is_held {
            self.is_held = false;
            self.lock_file.unlock().context("unlock the worktree")?;
        }
        Ok(())
    }

    /// Abandons a request for write access, which unblocks the readers of other runs.
    pub(crate) fn stop_waiting(&self) -> Result<()> {
        self.turnstile_file.unlock().context("unlock the worktree")
    }
}
