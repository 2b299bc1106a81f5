//! Strict validation against the Agent Skills format. Loading a skill does not enforce these rules.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Skill;
use super::parse::{ParsedSkill, parse_with_warnings};
use crate::document::{Diagnostics, Node, Source};
use crate::text;

const KNOWN_FIELDS: [&str; 6] = [
    "name",
    "description",
    "license",
    "compatibility",
    "metadata",
    "allowed-tools",
];
const REQUIRED_FIELDS: [&str; 2] = ["name", "description"];
const OPTIONAL_STRING_FIELDS: [&str; 3] = ["license", "compatibility", "allowed-tools"];
/// The maximum length of each limited field, in characters.
const MAX_FIELD_LENGTHS: [(&str, usize); 3] =
    [("name", 64), ("description", 1024), ("compatibility", 500)];

/// Validates `source`, the file at `path`, and returns every violation of the Agent Skills format.
pub fn validate_skill(source: &Arc<Source>, path: &Path) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let (
        ParsedSkill {
            skill,
            front_matter,
        },
        root,
    ) = parse_with_warnings(source, path, &mut diagnostics)?;
    let mut validator = SkillValidator {
        source,
        root: root.as_ref(),
        fields: &front_matter,
        diagnostics: &mut diagnostics,
    };
    validator.validate_keys();
    validator.validate_values();
    validator.validate_name(&skill);
    if !path.ends_with("SKILL.md") {
        validator.report_error("", "the file name is not `SKILL.md`", "rename the file");
    }
    diagnostics.into_result(Some(()))
}

struct SkillValidator<'a> {
    source: &'a Arc<Source>,
    /// The syntax tree of the front matter, if that is a valid YAML map.
    root: Option<&'a Node>,
    fields: &'a Map<String, Value>,
    diagnostics: &'a mut Diagnostics,
}

impl<'a> SkillValidator<'a> {
    fn validate_keys(&mut self) {
        for key in self.fields.keys() {
            if KNOWN_FIELDS.contains(&key.as_str()) {
                continue;
            }
            let help = match text::find_closest_match(key, KNOWN_FIELDS) {
                Some(closest) => format!("did you mean `{closest}`?"),
                None => "move it under `metadata`".to_owned(),
            };
            self.report_error(key, &format!("unknown field `{key}`"), &help);
        }
        for key in REQUIRED_FIELDS {
            if self.get_non_blank_string(key).is_none() {
                self.report_error(
                    key,
                    &format!("missing field `{key}`"),
                    "add it to the front matter as a string",
                );
            }
        }
    }

    fn validate_values(&mut self) {
        for (key, max_length) in MAX_FIELD_LENGTHS {
            if let Some(value) = self.get_non_blank_string(key)
                && value.chars().count() > max_length
            {
                self.report_error(
                    key,
                    &format!("`{key}` exceeds the limit of {max_length} characters"),
                    "shorten it",
                );
            }
        }
        for key in OPTIONAL_STRING_FIELDS {
            if self.fields.get(key).is_some_and(|value| !value.is_string()) {
                self.report_error(
                    key,
                    &format!("invalid value for `{key}`: expected a string"),
                    "write it on one line",
                );
            }
        }
        if let Some(metadata) = self.fields.get("metadata") {
            let is_string_map = metadata
                .as_object()
                .is_some_and(|map| map.values().all(Value::is_string));
            if !is_string_map {
                self.report_error(
                    "metadata",
                    "invalid value for `metadata`: expected a map of strings",
                    "put its values in quotes",
                );
            }
        }
    }

    fn validate_name(&mut self, skill: &Skill) {
        let name = &skill.name;
        if !name.split('-').all(is_lowercase_word) {
            self.report_error(
                "name",
                &format!("invalid skill name `{name}`"),
                "use lowercase words and digits, joined by `-`",
            );
        } else if skill
            .directory
            .as_ref()
            .is_some_and(|directory| !directory.ends_with(name))
        {
            self.report_error(
                "name",
                &format!("skill name `{name}` does not match the directory name"),
                "rename the skill or its directory",
            );
        }
    }

    fn get_non_blank_string(&self, key: &str) -> Option<&'a str> {
        self.fields
            .get(key)?
            .as_str()
            .filter(|value| !value.trim().is_empty())
    }

    /// Adds a diagnostic at the field `key`, or at the opening `---` if that cannot be located.
    fn report_error(&mut self, key: &str, message: &str, help: &str) {
        let range = match self.root {
            Some(root) if self.fields.contains_key(key) => root.key_range(key),
            _ => 0..3,
        };
        self.diagnostics.add(self.source.span(range), message, help);
    }
}

fn is_lowercase_word(word: &str) -> bool {
    !word.is_empty()
        && word
            .chars()
            .all(|character| character.is_alphanumeric() && !character.is_uppercase())
}
