//! Agent Skills: instructions and resource files that an agent loads on demand.

mod catalog;
mod discovery;
mod parse;
mod resources;
mod validate;

pub use catalog::{Catalog, CatalogEntry, CatalogError};
pub use discovery::SkillOrigin;
pub use resources::{ReadSeek, ResourceError};

#[doc(hidden)]
pub use parse::{ParsedSkill, parse_skill};
#[doc(hidden)]
pub use validate::validate_skill;

pub(crate) use discovery::{is_skill_file, list_skill_directories};

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A skill that was loaded from a directory or built in memory.
// The serialized form is hashed into step fingerprints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    /// The name by which roles and tasks refer to the skill.
    pub name: String,
    /// What the skill does and when to use it. An agent sees this before it loads the skill.
    pub description: String,
    /// The instructions.
    pub body: String,
    /// The directory that contains `SKILL.md`, if the skill is on disk or built-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// The content of in-memory resource files, by relative path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, String>,
}

/// A skill that is available to a role.
// The serialized form is hashed into step fingerprints.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillBinding {
    /// The skill.
    pub skill: Skill,
    /// How much of the skill the briefing includes.
    #[serde(rename = "shown")]
    pub disclosure: SkillDisclosure,
}

/// How much of a skill a briefing includes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkillDisclosure {
    /// The name and the description.
    Name,
    /// The name, the description and the body.
    Body,
    /// The body, as the start of the role's prompt.
    Prompt,
}

impl Skill {
    /// Creates an in-memory skill with no resources.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        body: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            body: body.into(),
            ..Self::default()
        }
    }

    /// Adds a resource file with `content`, which the `read_skill_resource` tool serves at `path`.
    #[must_use]
    pub fn with_resource(mut self, path: impl Into<String>, content: impl Into<String>) -> Self {
        self.resources.insert(path.into(), content.into());
        self
    }

    /// Returns whether `name` is the name of the skill or of its directory.
    pub(crate) fn matches_name(&self, name: &str) -> bool {
        self.name == name
            || self
                .directory
                .as_ref()
                .is_some_and(|directory| directory.ends_with(name))
    }
}

/// Returns each `name` that occurs in `text` as `$name` and contains a lowercase letter.
///
/// The names are only candidates: most are shell variables or the like, and name no skill.
pub(crate) fn find_mentions(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('$').filter_map(move |(offset, _)| {
        let (prefix, suffix) = (&text[..offset], &text[offset + 1..]);
        if prefix.ends_with(is_name_character) || prefix.ends_with('\\') {
            return None;
        }
        let word = suffix
            .split(|character| !is_name_character(character))
            .next()?;
        let name = word.trim_end_matches('-');
        let has_lowercase = name.contains(|character: char| character.is_ascii_lowercase());
        has_lowercase.then_some(name)
    })
}

/// Returns whether `character` is valid in a `$name` mention or a front matter key.
fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_')
}
