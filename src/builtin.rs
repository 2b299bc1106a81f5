//! The built-in workflows, roles and skills, which are embedded in the binary.

use std::path::Path;

use include_dir::{Dir, include_dir};

/// The contents of the repository's `workflows/` directory.
pub(crate) static DIRECTORY: Dir = include_dir!("$CARGO_MANIFEST_DIR/workflows");

/// The prefix that marks a path as that of a built-in file. It is stored with each run.
pub(crate) const PATH_PREFIX: &str = "shipped:/";

/// Returns every built-in file as `(path, content)`, sorted by its path relative to `workflows/`.
pub(crate) fn list_files() -> Vec<(&'static Path, &'static str)> {
    let mut files = Vec::new();
    let mut pending_directories = vec![&DIRECTORY];
    while let Some(directory) = pending_directories.pop() {
        for file in directory.files() {
            if let Some(content) = file.contents_utf8() {
                files.push((file.path(), content));
            }
        }
        pending_directories.extend(directory.dirs());
    }
    files.sort_unstable();
    files
}

/// Returns the names of the built-in workflows.
pub fn list_workflows() -> impl Iterator<Item = &'static str> {
    DIRECTORY
        .files()
        .filter_map(|file| file.path().to_str()?.strip_suffix(".yaml"))
}
