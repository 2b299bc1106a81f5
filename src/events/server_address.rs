//! [`ServerAddressFile`], through which other processes find the URL of a project's web server.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::digest::Digest;
use crate::paths::{Layout, find_xdg_directory};

/// The default port of the web server.
pub const DEFAULT_PORT: u16 = 7331;

/// A locked file that contains the base URL of a project's web server, without its access token.
///
/// The URL is valid only while the lock is held, which is until this value is dropped.
#[derive(Debug)]
pub struct ServerAddressFile {
    _file: File,
}

impl ServerAddressFile {
    /// Publishes `address`, such as `http://127.0.0.1:7331`, for the project at `layout`.
    ///
    /// Returns `None` if another server has published one, or if the file cannot be written.
    pub fn create(layout: &Layout, address: &str) -> Option<Self> {
        let path = address_file_path(layout)?;
        fs::create_dir_all(path.parent()?).ok()?;
        // Truncate only after locking, because the file may belong to a running server.
        let mut file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(path)
            .ok()?;
        file.try_lock().ok()?;
        file.set_len(0).ok()?;
        file.write_all(address.as_bytes()).ok()?;
        Some(Self { _file: file })
    }

    /// Returns the address of the project's running server, or else the default address.
    pub(super) fn read_address(layout: &Layout) -> String {
        if let Some(path) = address_file_path(layout)
            && let Ok(file) = File::open(path)
            && let Err(TryLockError::WouldBlock) = file.try_lock_shared()
            && let Ok(address) = io::read_to_string(file)
        {
            return address;
        }
        format!("http://127.0.0.1:{DEFAULT_PORT}")
    }
}

/// Returns the file's path. It is outside the project, which may be served before it has a store.
fn address_file_path(layout: &Layout) -> Option<PathBuf> {
    let digest = Digest::from_bytes(layout.project_directory.as_os_str().as_encoded_bytes());
    let state_directory = find_xdg_directory("XDG_STATE_HOME", ".local/state")?;
    Some(state_directory.join(format!("served/{digest:.16}")))
}
