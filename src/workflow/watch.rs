//! [`SourceWatcher`], which waits until one of a workflow's source files changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::error::{Error, Result};

/// A save is often several writes. It is considered complete after this long without an event.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(60);
/// The maximum delay between the first event of a change and its report.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_millis(200);

/// Waits for changes to a set of files.
///
/// It watches their directories, because many editors save by renaming a new file over the old one.
pub struct SourceWatcher {
    watcher: RecommendedWatcher,
    events: Receiver<notify::Result<Event>>,
    paths: BTreeSet<PathBuf>,
}

impl SourceWatcher {
    /// Creates a watcher with no paths.
    pub fn new() -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let watcher = notify::recommended_watcher(sender).map_err(to_watch_error)?;
        Ok(Self {
            watcher,
            events,
            paths: BTreeSet::new(),
        })
    }

    /// Adds `paths`, which are files or directories of role files. They need not exist.
    ///
    /// Returns whether any path is new. The caller must then read it again, since a change before
    /// this call produced no event.
    pub fn watch_paths(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<bool> {
        let previous_count = self.paths.len();
        for path in paths {
            // Events name a file relative to the watched directory, so record that spelling. The
            // target of a symbolic link may be elsewhere, so record it too.
            self.paths.extend(canonicalize_ancestors(&path));
            self.paths.extend(path.canonicalize());
        }
        // Renew all watches, since a directory may have been created or replaced, for example by
        // `git checkout`.
        let directories: BTreeSet<&Path> = self
            .paths
            .iter()
            .flat_map(|path| {
                path.ancestors()
                    .filter(|ancestor| ancestor.is_dir())
                    .take(2)
            })
            .collect();
        for directory in directories {
            // Any other error means that the directory was just removed, or is an unreadable
            // ancestor, and is ignored.
            if let Err(error) = self.watcher.watch(directory, RecursiveMode::NonRecursive)
                && matches!(error.kind, notify::ErrorKind::MaxFilesWatch)
            {
                return Err(to_watch_error(error));
            }
        }
        Ok(self.paths.len() > previous_count)
    }

    /// Blocks until a watched path has changed and its events have subsided.
    pub fn wait_for_change(&self) {
        while let Ok(event) = self.events.recv() {
            if self.is_relevant(&event) {
                break;
            }
        }
        let max_deadline = Instant::now() + MAX_DEBOUNCE_DELAY;
        let mut deadline = Instant::now() + DEBOUNCE_INTERVAL;
        while let Some(timeout) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(timeout)
        {
            if self.is_relevant(&event) {
                deadline = max_deadline.min(Instant::now() + DEBOUNCE_INTERVAL);
            }
        }
    }

    /// Returns whether `event` may indicate a change to a watched path.
    fn is_relevant(&self, event: &notify::Result<Event>) -> bool {
        let Ok(event) = event else {
            // Events may have been lost.
            return true;
        };
        event.need_rescan()
            || (!event.kind.is_access() && event.paths.iter().any(|path| self.is_watched(path)))
    }

    /// Returns whether `path` is a watched path, an ancestor of one, or a role file in one.
    fn is_watched(&self, path: &Path) -> bool {
        let is_role_file = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
            && path
                .parent()
                .is_some_and(|directory| self.paths.contains(directory));
        is_role_file || self.paths.iter().any(|watched| watched.starts_with(path))
    }
}

/// Returns `path` with its nearest existing ancestor canonicalized.
fn canonicalize_ancestors(path: &Path) -> Option<PathBuf> {
    path.ancestors().skip(1).find_map(|ancestor| {
        let relative_path = path.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.join(relative_path))
    })
}

fn to_watch_error(error: notify::Error) -> Error {
    Error::Internal(format!("cannot watch for changes: {error}"))
}
