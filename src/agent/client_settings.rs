//! Reads the settings files of coding clients, so that flow can preserve the user's deny rules where
//! it replaces a client's own permissions.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::InvocationOutcome;

/// A settings file or variable that exists but cannot be read. The step fails, because running it
/// could ignore a deny rule.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the permission rules in {origin}: {reason}")]
pub(super) struct ClientSettingsError {
    /// The path of the file, or the name of the variable.
    origin: String,
    reason: String,
}

impl ClientSettingsError {
    fn new(origin: &Path, reason: impl ToString) -> Self {
        Self {
            origin: origin.display().to_string(),
            reason: reason.to_string(),
        }
    }
}

impl From<ClientSettingsError> for InvocationOutcome {
    fn from(error: ClientSettingsError) -> Self {
        Self::PermanentFailure(error.to_string())
    }
}

/// Parses the JSON file at `path`, which may have comments. Returns null if it is missing or empty.
pub(super) fn read_json_file(path: &Path) -> Result<Value, ClientSettingsError> {
    parse_commented_json(&read_optional_file(path)?)
        .map_err(|error| ClientSettingsError::new(path, error))
}

/// Like [`read_json_file`], for the value of the environment variable `name`.
pub(super) fn read_json_variable(name: &str) -> Result<Value, ClientSettingsError> {
    parse_commented_json(&std::env::var(name).unwrap_or_default())
        .map_err(|error| ClientSettingsError::new(Path::new(name), error))
}

/// Parses the TOML file at `path`. A missing file is an empty table.
pub(super) fn read_toml_file(path: &Path) -> Result<Value, ClientSettingsError> {
    // The error's `Display` form quotes the file, which may contain a key.
    toml::from_str(&read_optional_file(path)?)
        .map_err(|error| ClientSettingsError::new(path, error.message()))
}

/// Returns the path in the environment variable `name`, unless it is unset or empty.
pub(super) fn read_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Returns the path in the environment variable `name`, or else `default_in_home` in the home
/// directory.
pub(super) fn find_settings_directory(name: &str, default_in_home: &str) -> Option<PathBuf> {
    read_path_variable(name).or_else(|| Some(std::env::home_dir()?.join(default_in_home)))
}

/// Returns whether `text` matches `pattern`, in which `*` and `?` are wildcards.
pub(super) fn matches_wildcard(pattern: &str, text: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
}

fn read_optional_file(path: &Path) -> Result<String, ClientSettingsError> {
    match std::fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {
            std::fs::read_to_string(path).map_err(|error| ClientSettingsError::new(path, error))
        }
        // Reading a named pipe would block, and the client cannot reach a path that flow cannot.
        _ => Ok(String::new()),
    }
}

/// Parses JSON that may have comments, trailing commas and a byte order mark.
fn parse_commented_json(text: &str) -> serde_json::Result<Value> {
    // Each pattern also matches a whole string, so that it finds nothing inside one.
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"//[^\n]*|/\*(?s:.*?)\*/", r",(\s*[\]}])"].map(|pattern| {
            Regex::new(&format!(r#"("(?:[^"\\]|\\.)*")|{pattern}"#))
                .expect("the pattern is a valid constant")
        })
    });
    let text = text.trim_start_matches('\u{feff}');
    if let Ok(value) = serde_json::from_str(text) {
        return Ok(value);
    }
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    let mut json = text.to_owned();
    for pattern in &*PATTERNS {
        let keep_groups = |captures: &Captures| match captures.get(1).or(captures.get(2)) {
            Some(group) => group.as_str().to_owned(),
            // Line numbers in errors stay correct.
            None => "\n".repeat(captures[0].matches('\n').count()),
        };
        json = pattern.replace_all(&json, keep_groups).into_owned();
    }
    if json.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&json)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn comments_and_trailing_commas_are_removed_outside_strings() {
        let text = "\u{feff}{ // a \"quote\n \"a\": [\"x//y\\\"/*,]\", /* b\n */], }";
        assert_eq!(
            parse_commented_json(text).unwrap(),
            json!({ "a": ["x//y\"/*,]"] })
        );
        assert_eq!(parse_commented_json(" // empty").unwrap(), Value::Null);
        assert_eq!(parse_commented_json("/*\n*/{ a }").unwrap_err().line(), 2);
    }
}
