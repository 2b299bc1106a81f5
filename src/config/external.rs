//! Loads skills and MCP servers from `.agents/config.toml`, a file that other tools maintain.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::document::{Diagnostics, Source};
use crate::error::Result;
use crate::paths::expand_tilde;

/// The keys of an `[mcp_servers.NAME]` table that flow uses.
const SUPPORTED_SERVER_KEYS: [&str; 3] = ["command", "args", "enabled"];

/// The settings that flow uses from `.agents/config.toml`.
#[derive(Debug, Default)]
pub(crate) struct ExternalConfig {
    /// The canonical paths of the enabled skills.
    pub(crate) enabled_skills: Vec<PathBuf>,
    /// The canonical paths of the disabled skills.
    pub(crate) disabled_skills: Vec<PathBuf>,
    /// The enabled MCP servers, as `(name, program, arguments)`.
    pub(crate) mcp_servers: Vec<(String, String, Vec<String>)>,
    /// Descriptions of the keys and entries that flow does not use.
    pub(crate) ignored_keys: Vec<String>,
}

impl ExternalConfig {
    /// Returns the path of the file in `project_directory`.
    pub(crate) fn path(project_directory: &Path) -> PathBuf {
        project_directory.join(".agents/config.toml")
    }

    /// Loads the file in `project_directory`. A missing file gives an empty configuration.
    pub(crate) fn load(project_directory: &Path) -> Result<Self> {
        let path = Self::path(project_directory);
        let mut config = Self::default();
        if !path.exists() {
            return Ok(config);
        }
        let source = Source::load(&path.to_string_lossy(), &path)?;
        let table: Table = source.text.parse().map_err(|error: toml::de::Error| {
            let span = source.span(error.span().unwrap_or_default());
            let mut diagnostics = Diagnostics::default();
            diagnostics.add(span, "invalid TOML", error.message());
            diagnostics
        })?;
        for (key, value) in &table {
            match (key.as_str(), value) {
                ("mcp_servers", Value::Table(servers)) => {
                    for (name, server) in servers {
                        config.add_mcp_server(name, server);
                    }
                }
                ("skills", Value::Table(skills)) => config.add_skills(skills, project_directory),
                _ => config.ignored_keys.push(key.clone()),
            }
        }
        Ok(config)
    }

    fn add_mcp_server(&mut self, name: &str, server: &Value) {
        let program = match server.get("command").and_then(Value::as_str) {
            Some(program) if is_enabled(server) => program,
            _ => {
                self.ignored_keys.push(format!("mcp_servers.{name}"));
                return;
            }
        };
        let arguments = get_array(server.get("args"))
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        self.mcp_servers
            .push((name.to_owned(), program.to_owned(), arguments));
        for key in server.as_table().into_iter().flat_map(Table::keys) {
            if !SUPPORTED_SERVER_KEYS.contains(&key.as_str()) {
                self.ignored_keys.push(format!("mcp_servers.{name}.{key}"));
            }
        }
    }

    fn add_skills(&mut self, skills: &Table, project_directory: &Path) {
        for key in skills.keys() {
            if key != "config" {
                self.ignored_keys.push(format!("skills.{key}"));
            }
        }
        for skill in get_array(skills.get("config")) {
            let configured_path = skill
                .get("path")
                .and_then(Value::as_str)
                .unwrap_or_default();
            match resolve_skill_path(configured_path, project_directory) {
                Some(path) if is_enabled(skill) => self.enabled_skills.push(path),
                Some(path) => self.disabled_skills.push(path),
                None => self
                    .ignored_keys
                    .push(format!("the skill at `{configured_path}` (path not found)")),
            }
        }
    }
}

/// Resolves `configured_path` against `project_directory`, or else its `.agents` subdirectory.
/// Returns `None` if it is empty or exists in neither.
fn resolve_skill_path(configured_path: &str, project_directory: &Path) -> Option<PathBuf> {
    if configured_path.is_empty() {
        return None;
    }
    let path = expand_tilde(configured_path.as_ref());
    let candidates = [
        project_directory.join(&path),
        project_directory.join(".agents").join(&path),
    ];
    candidates
        .iter()
        .find(|path| path.exists())?
        .canonicalize()
        .ok()
}

/// Returns the elements of `value`, or none if it is missing or not an array.
fn get_array(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn is_enabled(entry: &Value) -> bool {
    entry.get("enabled").and_then(Value::as_bool) != Some(false)
}
