//! Artifact names and version labels.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 200;

/// The identifier of one artifact version, such as `REX_REPORT_v2`.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Label {
    /// The artifact's name.
    pub name: String,
    /// The version number. It starts at 1 and increases across all runs of the project.
    pub version: u32,
}

/// The error for a string that is not a [`Label`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid label `{input}`: expected an artifact name followed by `_v` and a version number")]
pub struct ParseLabelError {
    input: String,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_v{}", self.name, self.version)
    }
}

impl FromStr for Label {
    type Err = ParseLabelError;

    fn from_str(input: &str) -> Result<Self, Self::Err> {
        if let Some((name, version)) = input.rsplit_once("_v")
            && let Ok(version) = version.parse()
        {
            let label = Self {
                name: name.to_owned(),
                version,
            };
            // The round trip rejects non-canonical numbers such as `01` and `+1`.
            if label.to_string() == input {
                return Ok(label);
            }
        }
        Err(ParseLabelError {
            input: input.to_owned(),
        })
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.to_string()
    }
}

impl TryFrom<String> for Label {
    type Error = ParseLabelError;

    fn try_from(input: String) -> Result<Self, Self::Error> {
        input.parse()
    }
}

/// Returns the reason why `name` is not a valid artifact name, or `None` if it is valid. Names are
/// restricted because they become file names and command-line arguments.
pub(crate) fn find_name_error(name: &str) -> Option<&'static str> {
    // These texts must not change: evaluation errors contain them, and those are hashed.
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        Some("it must be 1 to 200 bytes long")
    } else if !name.chars().all(is_name_char) || name.starts_with(['.', '-']) {
        Some("use letters, digits, `_`, `-` and `.`, and start with a letter or digit")
    } else if name.parse::<Label>().is_ok() {
        Some("flow adds the version itself, so leave out the `_v` and the number")
    } else {
        None
    }
}

/// Returns whether `character` is allowed in an artifact name.
pub(crate) fn is_name_char(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
    } else {
        !character.is_whitespace() && !character.is_control()
    }
}
