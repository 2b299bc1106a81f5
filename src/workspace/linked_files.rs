//! Detects writes that leave an isolated copy through a symbolic link into the project.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::gitignore::Gitignore;

use super::Workspace;
use super::ignore_rules::{DEFAULT_IGNORE_RULES, compile_rules};

impl Workspace {
    /// Returns the paths of this worktree that changed after `since`, and that a symbolic link in the
    /// worktree `copy_directory` leads to. Each is mapped to that link. Caches are omitted.
    pub(crate) fn find_linked_changes(
        &self,
        copy_directory: &Path,
        since: SystemTime,
    ) -> BTreeMap<PathBuf, PathBuf> {
        let root = &self.layout.working_directory;
        let rules = compile_rules(root, &format!("{DEFAULT_IGNORE_RULES}.git\n.flow/\n"));
        let mut links_by_path = BTreeMap::new();
        visit_paths(
            copy_directory,
            Path::new(""),
            &rules,
            &mut |link, metadata| {
                if metadata.is_symlink()
                    && let Ok(target) = copy_directory.join(link).canonicalize()
                    && !target.starts_with(copy_directory)
                    && let Ok(relative_target) = target.strip_prefix(root)
                {
                    visit_paths(root, relative_target, &rules, &mut |path, metadata| {
                        // A directory changes when a file in it is deleted.
                        if get_change_time(metadata) >= since {
                            links_by_path.insert(Path::new(".").join(path), link.to_owned());
                        }
                    });
                }
            },
        );
        links_by_path
    }
}

/// Calls `visit` for `path`, which is relative to `root`, and for everything under it. Skips caches
/// and what `rules` ignore, and follows no symbolic link.
fn visit_paths(
    root: &Path,
    path: &Path,
    rules: &Gitignore,
    visit: &mut dyn FnMut(&Path, &Metadata),
) {
    let absolute_path = root.join(path);
    let Ok(metadata) = absolute_path.symlink_metadata() else {
        return;
    };
    let is_cache = metadata.is_dir() && absolute_path.join("CACHEDIR.TAG").exists();
    if is_cache || rules.matched(path, metadata.is_dir()).is_ignore() {
        return;
    }
    visit(path, &metadata);
    if metadata.is_dir() {
        for entry in absolute_path.read_dir().into_iter().flatten().flatten() {
            visit_paths(root, &path.join(entry.file_name()), rules, visit);
        }
    }
}

fn get_change_time(metadata: &Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or_default();
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds)
}
