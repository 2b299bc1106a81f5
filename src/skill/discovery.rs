//! The directories that are searched for skills and agent files.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde::Serialize;

/// Where a skill is installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SkillOrigin {
    /// In the project, or in a directory that its configuration names.
    Project,
    /// In the user's home directory.
    User,
    /// Embedded in the binary.
    #[serde(rename = "shipped")]
    Builtin,
}

/// Returns whether the file name of `path` is `SKILL.md`, ignoring case.
pub(crate) fn is_skill_file(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case("skill.md"))
}

/// Returns the skill directories under `project_directories` and the user's home directory, in
/// order of precedence.
pub(crate) fn list_skill_directories(
    project_directories: &[PathBuf],
) -> Vec<(PathBuf, SkillOrigin)> {
    list_search_directories(
        project_directories,
        &[".agents/skills", ".claude/skills", "workflows/skills"],
        &[".agents/skills", ".claude/skills"],
    )
}

/// Returns the agent file directories under `project_directories` and the user's home directory,
/// in order of precedence.
pub(crate) fn list_agent_directories(
    project_directories: &[PathBuf],
) -> Vec<(PathBuf, SkillOrigin)> {
    list_search_directories(
        project_directories,
        &[".claude/agents"],
        &[".claude/agents"],
    )
}

fn list_search_directories(
    project_directories: &[PathBuf],
    project_subdirectories: &[&str],
    home_subdirectories: &[&str],
) -> Vec<(PathBuf, SkillOrigin)> {
    let mut directories = Vec::new();
    for project_directory in project_directories {
        for subdirectory in project_subdirectories {
            directories.push((project_directory.join(subdirectory), SkillOrigin::Project));
        }
    }
    if let Some(home) = std::env::var_os("HOME").map(PathBuf::from)
        && home.is_absolute()
    {
        for subdirectory in home_subdirectories {
            directories.push((home.join(subdirectory), SkillOrigin::User));
        }
    }
    directories
}

/// Returns the files under `directory` recursively, sorted by name. Skips hidden entries and
/// `node_modules`.
pub(super) fn walk_files(
    directory: &Path,
    follow_links: bool,
) -> impl Iterator<Item = PathBuf> + use<> {
    WalkBuilder::new(directory)
        .standard_filters(false)
        .hidden(true)
        .follow_links(follow_links)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| entry.file_name() != "node_modules")
        .build()
        .flatten()
        .filter(|entry| {
            entry
                .file_type()
                .is_some_and(|file_type| file_type.is_file())
        })
        .map(ignore::DirEntry::into_path)
}
