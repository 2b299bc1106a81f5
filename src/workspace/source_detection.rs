//! Detection of existing source code, for workflows that expect an empty project.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

const SOURCE_EXTENSIONS: &[&str] = &[
    "rs", "py", "js", "mjs", "cjs", "jsx", "ts", "tsx", "go", "c", "h", "cc", "cpp", "hpp", "cs",
    "java", "kt", "scala", "swift", "m", "rb", "php", "ex", "exs", "erl", "hs", "ml", "clj", "lua",
    "pl", "r", "jl", "dart", "zig", "nim", "vue", "svelte", "html", "css", "sql", "sh", "ps1",
    "tf", "ipynb",
];

const MANIFEST_NAMES: &[&str] = &[
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "Gemfile",
    "Makefile",
    "CMakeLists.txt",
    "composer.json",
];

/// A directory tree with more entries is unsuitable for a new project, whatever it contains.
const MAX_SCANNED_ENTRIES: usize = 5000;

/// Returns whether `root` contains source code or a build manifest outside hidden directories, or
/// has too many entries to scan.
pub(crate) fn has_source_code(root: &Path) -> bool {
    let mut directories = VecDeque::from([root.to_owned()]);
    let mut entry_count = 0;
    while let Some(directory) = directories.pop_front() {
        let Ok(entries) = fs::read_dir(directory) else {
            continue;
        };
        for entry in entries.flatten() {
            entry_count += 1;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push_back(entry.path());
            } else if is_source_file(&name) {
                return true;
            }
        }
        if entry_count > MAX_SCANNED_ENTRIES {
            return true;
        }
    }
    false
}

fn is_source_file(name: &str) -> bool {
    MANIFEST_NAMES.contains(&name)
        || name.rsplit_once('.').is_some_and(|(_, extension)| {
            SOURCE_EXTENSIONS.contains(&extension.to_lowercase().as_str())
        })
}
