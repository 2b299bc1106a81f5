//! Access to the resource files of a skill, confined to the skill's directory.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Component, Path, PathBuf};

use super::Skill;
use super::discovery::{is_skill_file, walk_files};
use crate::error::Error;
use crate::{builtin, text};

/// The content of a resource, on disk or in memory.
pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// An error from [`Skill::open_resource`].
// Agents read these messages as results of the `read_skill_resource` tool.
#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    /// The path is absolute, contains `..`, or follows a link out of the skill's directory.
    #[error("`{path}` leads out of the skill `{skill}`")]
    OutsideSkill {
        /// The skill's name.
        skill: String,
        /// The requested path.
        path: String,
    },
    /// The skill has no file at the path.
    #[error("the skill `{skill}` has no file `{path}`; {suggestion}")]
    NotFound {
        /// The skill's name.
        skill: String,
        /// The requested path.
        path: String,
        /// The most similar path, or the available paths.
        suggestion: String,
    },
    /// The file cannot be opened.
    #[error("cannot read {path}: {cause}")]
    Unreadable {
        /// The requested path.
        path: String,
        /// The operating system's error.
        cause: io::Error,
    },
}

impl From<ResourceError> for Error {
    fn from(error: ResourceError) -> Self {
        match error {
            ResourceError::OutsideSkill { .. } => Self::forbidden(error),
            ResourceError::NotFound { .. } => Self::not_found(error),
            ResourceError::Unreadable { .. } => Self::invalid_input(error),
        }
    }
}

impl Skill {
    /// Returns the skill's directory, unless the skill is built-in or in memory.
    pub(crate) fn directory_on_disk(&self) -> Option<&Path> {
        self.directory
            .as_deref()
            .filter(|directory| directory.is_absolute())
    }

    /// Returns the relative paths of the skill's files, except its top-level `SKILL.md`.
    pub fn list_resources(&self) -> Vec<String> {
        let mut paths = Vec::new();
        if let Some(directory) = self.directory_on_disk() {
            for path in walk_files(directory, false) {
                if let Ok(relative_path) = path.strip_prefix(directory) {
                    paths.push(relative_path.to_owned());
                }
            }
        }
        for (path, _) in self.list_embedded_resources() {
            paths.push(path.to_owned());
        }
        paths
            .iter()
            .filter(|path| path.iter().count() > 1 || !is_skill_file(path))
            .map(|path| path.to_string_lossy().into_owned())
            .collect()
    }

    /// Opens the resource at `path`, which is relative to the skill's directory.
    pub fn open_resource(&self, path: &str) -> Result<Box<dyn ReadSeek + '_>, ResourceError> {
        let outside_error = || ResourceError::OutsideSkill {
            skill: self.name.clone(),
            path: path.to_owned(),
        };
        let mut relative_path = PathBuf::new();
        for component in Path::new(path).components() {
            match component {
                Component::Normal(name) => relative_path.push(name),
                Component::CurDir => {}
                _ => return Err(outside_error()),
            }
        }
        for (embedded_path, content) in self.list_embedded_resources() {
            if embedded_path == relative_path {
                return Ok(Box::new(Cursor::new(content)));
            }
        }
        // Canonical paths are compared, because a symbolic link may point outside the directory.
        if let Some(directory) = self.directory_on_disk()
            && let Ok(canonical_directory) = directory.canonicalize()
            && let Ok(canonical_path) = directory.join(&relative_path).canonicalize()
        {
            if !canonical_path.starts_with(&canonical_directory) {
                return Err(outside_error());
            }
            if canonical_path.is_file() {
                let file =
                    File::open(canonical_path).map_err(|cause| ResourceError::Unreadable {
                        path: path.to_owned(),
                        cause,
                    })?;
                return Ok(Box::new(file));
            }
        }
        let resource_paths = self.list_resources();
        Err(ResourceError::NotFound {
            skill: self.name.clone(),
            path: path.to_owned(),
            suggestion: text::format_suggestion(path, resource_paths.iter().map(String::as_str)),
        })
    }

    /// Returns the relative path and the content of each in-memory or built-in resource.
    fn list_embedded_resources(&self) -> Vec<(&Path, &str)> {
        let mut resources: Vec<(&Path, &str)> = self
            .resources
            .iter()
            .map(|(path, content)| (Path::new(path), content.as_str()))
            .collect();
        if let Some(directory) = &self.directory
            && let Ok(builtin_directory) = directory.strip_prefix(builtin::PATH_PREFIX)
        {
            for (path, content) in builtin::list_files() {
                if let Ok(relative_path) = path.strip_prefix(builtin_directory) {
                    resources.push((relative_path, content));
                }
            }
        }
        resources
    }
}
