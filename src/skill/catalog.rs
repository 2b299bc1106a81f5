//! [`Catalog`], the skills or agent files that are available to a project.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Skill;
use super::discovery::{
    SkillOrigin, is_skill_file, list_agent_directories, list_skill_directories, walk_files,
};
use super::parse::parse_skill;
use crate::config::external::ExternalConfig;
use crate::document::Source;
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::{builtin, text};

/// A skill in a [`Catalog`].
#[derive(Debug, Clone)]
pub struct CatalogEntry {
    /// The parsed skill.
    pub skill: Skill,
    /// Where the skill is installed.
    pub origin: SkillOrigin,
    /// The file that defines the skill. Its name is its path.
    pub source: Arc<Source>,
}

/// The result of a search for skills or agent files.
#[derive(Debug, Default)]
pub struct Catalog {
    /// The skills in order of precedence. Their names are unique.
    pub entries: Vec<CatalogEntry>,
    /// The skills whose name is taken by one of `entries`.
    pub shadowed: Vec<CatalogEntry>,
    /// The files that could not be loaded, each with its error.
    pub load_errors: Vec<(PathBuf, Error)>,
    /// The names of `entries`.
    names: HashSet<String>,
}

/// An error from looking up a skill by name.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    /// No skill has the name.
    #[error("unknown skill `{name}`; {suggestion}")]
    NotFound {
        /// The requested name.
        name: String,
        /// The most similar name, or the available names.
        suggestion: String,
    },
    /// The skill's file is unreadable or invalid.
    #[error("cannot load skill `{name}`:\n{reason}")]
    LoadFailed {
        /// The requested name.
        name: String,
        /// The error from loading the file.
        reason: String,
    },
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        match error {
            CatalogError::NotFound { .. } => Self::not_found(error),
            CatalogError::LoadFailed { .. } => Self::invalid_input(error),
        }
    }
}

impl Catalog {
    /// Loads the skills of `project_directories`, which are ordered innermost first, then the
    /// user's skills, then the built-in skills. An earlier skill shadows a later one.
    pub(crate) fn discover_skills(project_directories: &[PathBuf]) -> Self {
        let mut catalog = Self::default();
        let mut directories = list_skill_directories(project_directories);
        let mut disabled_directories = Vec::new();
        // Configured directories are prepended, so the innermost project's end up first.
        for project_directory in project_directories.iter().rev() {
            match ExternalConfig::load(project_directory) {
                Ok(config) => {
                    disabled_directories.extend(config.disabled_skills);
                    let configured = config.enabled_skills.into_iter();
                    directories.splice(
                        0..0,
                        configured.map(|directory| (directory, SkillOrigin::Project)),
                    );
                }
                Err(error) => {
                    let config_path = ExternalConfig::path(project_directory);
                    catalog.load_errors.push((config_path, error));
                }
            }
        }
        catalog.scan_directories(directories, |path| {
            is_skill_file(path) && is_enabled(path, &disabled_directories)
        });
        for (relative_path, content) in builtin::list_files() {
            if is_skill_file(relative_path) {
                let path = Path::new(builtin::PATH_PREFIX).join(relative_path);
                let source = Source::new(path.to_string_lossy(), content);
                catalog.add_source(source, path, SkillOrigin::Builtin);
            }
        }
        catalog
    }

    /// Loads the agent files in `.claude/agents` of `project_directories` and of the user's home
    /// directory. An agent file can serve as a role.
    pub(crate) fn discover_agents(project_directories: &[PathBuf]) -> Self {
        let mut catalog = Self::default();
        catalog.scan_directories(list_agent_directories(project_directories), is_agent_file);
        catalog
    }

    /// Loads the skill file at `path`, or all skills under it if it is a directory.
    pub fn from_path(path: &Path) -> Self {
        let mut catalog = Self::default();
        catalog.scan_directories(vec![(path.to_owned(), SkillOrigin::Project)], is_skill_file);
        catalog
    }

    /// Returns the skill called `name`, or else the skill whose directory or file is called `name`.
    ///
    /// If a file called `name` failed to load, returns its entry of `load_errors`, unless a project
    /// skill matches. Otherwise a user or built-in skill would silently replace a skill that the
    /// user is still editing.
    pub(crate) fn find_entry(
        &self,
        name: &str,
    ) -> Option<Result<&CatalogEntry, &(PathBuf, Error)>> {
        let find_by_path = || {
            let mut all_entries = self.entries.iter().chain(&self.shadowed);
            all_entries.find(|entry| path_matches_name(entry.source.name.as_ref(), name))
        };
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.skill.name == name)
            .or_else(find_by_path);
        let load_error = self
            .load_errors
            .iter()
            .find(|(path, _)| path_matches_name(path, name));
        match (entry, load_error) {
            (Some(entry), _) if entry.origin == SkillOrigin::Project => Some(Ok(entry)),
            (_, Some(load_error)) => Some(Err(load_error)),
            (entry, None) => entry.map(Ok),
        }
    }

    /// Returns the entry that `Self::find_entry` finds for `name`, or a user error that is caused
    /// by a [`CatalogError`].
    pub fn get_entry(&self, name: &str) -> Result<CatalogEntry> {
        match self.find_entry(name) {
            Some(Ok(entry)) => Ok(entry.clone()),
            Some(Err((_, error))) => Err(Error::from(CatalogError::LoadFailed {
                name: name.to_owned(),
                reason: error.to_string(),
            })),
            None => {
                let error = Error::from(CatalogError::NotFound {
                    name: name.to_owned(),
                    suggestion: self.suggest_name(name),
                });
                if self.load_errors.is_empty() {
                    Err(error)
                } else {
                    Err(error.with_hint(Hint::ListSkills))
                }
            }
        }
    }

    /// Returns a suggestion for the unknown `name`, with the number of files that failed to load.
    pub(crate) fn suggest_name(&self, name: &str) -> String {
        let names = self.entries.iter().map(|entry| entry.skill.name.as_str());
        let suggestion = text::format_suggestion(name, names);
        if self.load_errors.is_empty() {
            return suggestion;
        }
        let file_count = text::format_count(self.load_errors.len(), "file");
        format!("{suggestion} ({file_count} failed to load)")
    }

    /// Loads each file under `directories` for which `should_load` returns true.
    fn scan_directories(
        &mut self,
        directories: Vec<(PathBuf, SkillOrigin)>,
        should_load: impl Fn(&Path) -> bool,
    ) {
        // Installers link the same skill into several directories, so files are deduplicated.
        let mut seen_inodes = HashSet::new();
        for (directory, origin) in directories {
            for path in walk_files(&directory, true).filter(|path| should_load(path)) {
                if let Ok(metadata) = path.metadata()
                    && !seen_inodes.insert((metadata.dev(), metadata.ino()))
                {
                    continue;
                }
                match Source::load(&path.to_string_lossy(), &path) {
                    Ok(source) => self.add_source(source, path, origin),
                    Err(error) => self.load_errors.push((path, error.into())),
                }
            }
        }
    }

    /// Parses `source`, the file at `path`, into `entries`, `shadowed` or `load_errors`.
    fn add_source(&mut self, source: Arc<Source>, path: PathBuf, origin: SkillOrigin) {
        let skill = match parse_skill(&source, &path) {
            Ok(parsed) => parsed.skill,
            Err(diagnostics) => {
                self.load_errors.push((path, diagnostics.into()));
                return;
            }
        };
        let entry = CatalogEntry {
            skill,
            origin,
            source,
        };
        if self.names.insert(entry.skill.name.clone()) {
            self.entries.push(entry);
        } else {
            self.shadowed.push(entry);
        }
    }
}

/// Returns whether `path` is outside all `disabled_directories`, which are canonical paths.
fn is_enabled(path: &Path, disabled_directories: &[PathBuf]) -> bool {
    if disabled_directories.is_empty() {
        return true;
    }
    let Ok(canonical_path) = path.canonicalize() else {
        return false;
    };
    !disabled_directories
        .iter()
        .any(|directory| canonical_path.starts_with(directory))
}

/// Returns whether `path` is a Markdown file other than a README.
fn is_agent_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
        && path
            .file_stem()
            .is_some_and(|stem| !stem.eq_ignore_ascii_case("readme"))
}

/// Returns whether `path` is `NAME/SKILL.md` or the agent file `NAME.md` for the given `name`.
fn path_matches_name(path: &Path, name: &str) -> bool {
    let name_in_path = if is_skill_file(path) {
        path.parent().and_then(Path::file_name)
    } else {
        path.file_stem()
    };
    name_in_path.is_some_and(|name_in_path| name_in_path == name)
}
