//! Lenient parsing of `SKILL.md` and agent files, which tolerates errors common in published files.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::discovery::is_skill_file;
use super::{Skill, is_name_character};
use crate::document::{
    self, Diagnostics, Document, Node, Source, UNCLOSED_FRONT_MATTER_HELP,
    UNCLOSED_FRONT_MATTER_MESSAGE, split_front_matter,
};

/// The content of a `SKILL.md` or an agent file.
#[derive(Debug)]
pub struct ParsedSkill {
    /// The skill. For an agent file, its `directory` is `None`.
    pub skill: Skill,
    /// All fields of the front matter.
    pub front_matter: Map<String, Value>,
}

/// Parses `source`, the file at `path`. Fails only if no skill can be recovered from it.
pub fn parse_skill(source: &Arc<Source>, path: &Path) -> Result<ParsedSkill, Diagnostics> {
    let (parsed, _) = parse_with_warnings(source, path, &mut Diagnostics::default())?;
    Ok(parsed)
}

/// Like [`parse_skill`], but adds the recoverable errors to `warnings`. Also returns the syntax
/// tree of the front matter, if that is a valid YAML map.
pub(super) fn parse_with_warnings(
    source: &Arc<Source>,
    path: &Path,
    warnings: &mut Diagnostics,
) -> Result<(ParsedSkill, Option<Node>), Diagnostics> {
    let Some((front_matter_range, body)) = split_front_matter(&source.text) else {
        return Err(create_file_error(
            source,
            UNCLOSED_FRONT_MATTER_MESSAGE,
            UNCLOSED_FRONT_MATTER_HELP,
        ));
    };
    let body = skip_second_front_matter(source, body, warnings);

    let mut yaml_errors = Diagnostics::default();
    let (mut front_matter, root) = parse_front_matter(source, front_matter_range, &mut yaml_errors);
    let name = normalize_string_field(&mut front_matter, root.as_ref(), "name");
    let description = normalize_string_field(&mut front_matter, root.as_ref(), "description");
    if let Some(root) = &root
        && description.is_some()
    {
        warn_about_trailing_comment(source, root.get("description"), warnings);
    }
    if description.is_none() && !yaml_errors.is_empty() {
        return Err(yaml_errors);
    }
    warnings.extend(yaml_errors);
    let Some(description) = description.or_else(|| find_first_line(body)) else {
        return Err(create_file_error(
            source,
            "the skill has no description and no instructions",
            "add both",
        ));
    };

    let directory = if is_skill_file(path) {
        path.parent()
    } else {
        None
    };
    let name = name.unwrap_or_else(|| {
        let name_in_path = directory.map_or(path.file_stem(), Path::file_name);
        name_in_path
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    });
    let skill = Skill {
        directory: directory.map(Path::to_owned),
        ..Skill::new(name, description, body.trim())
    };
    Ok((
        ParsedSkill {
            skill,
            front_matter,
        },
        root,
    ))
}

/// Adds a warning if a ` #` in the unquoted `description` starts a YAML comment, which truncates it.
fn warn_about_trailing_comment(
    source: &Arc<Source>,
    description: &Node,
    warnings: &mut Diagnostics,
) {
    let range = source.span(description.range.clone()).range;
    let remainder = &source.text[range.end..];
    let comment = remainder.trim_start_matches([' ', '\t']);
    let is_quoted = source.text[range.start..].starts_with(['"', '\'']);
    if !is_quoted && comment.starts_with('#') && comment.len() < remainder.len() {
        let start = source.text.len() - comment.len();
        warnings.add(
            source.span(start..start + 1),
            "`description` ends before `#`, which starts a YAML comment",
            "put the description in quotes",
        );
    }
}

/// Creates a diagnostic about the whole of `source`, located at its opening `---`.
fn create_file_error(source: &Arc<Source>, message: &str, help: &str) -> Diagnostics {
    let start = source.text.len() - source.text.trim_start().len();
    let mut diagnostics = Diagnostics::default();
    diagnostics.add(source.span(start..start + 3), message, help);
    diagnostics
}

/// Returns `body`, a suffix of `source`, without a second front matter block. Format converters
/// leave such a block when they prepend their own.
fn skip_second_front_matter<'a>(
    source: &Arc<Source>,
    body: &'a str,
    warnings: &mut Diagnostics,
) -> &'a str {
    let Some((range, remaining_body)) = split_front_matter(body) else {
        return body;
    };
    if parse_front_matter_lines(&body[range.clone()]).is_empty() {
        return body;
    }
    let start = source.text.len() - body.len() + range.start;
    warnings.add(
        source.span(start..start + 1),
        "a second block of front matter is ignored",
        "remove it",
    );
    remaining_body
}

/// Parses the front matter in `range` as a YAML map, and returns its fields and syntax tree. If
/// that fails, returns the fields from [`parse_front_matter_lines`] and no tree.
fn parse_front_matter(
    source: &Arc<Source>,
    range: Range<usize>,
    yaml_errors: &mut Diagnostics,
) -> (Map<String, Value>, Option<Node>) {
    match document::parse_untyped(source, range.clone(), yaml_errors) {
        Some(Document {
            value: Value::Object(fields),
            root,
        }) if yaml_errors.is_empty() => (fields, Some(root)),
        _ => (parse_front_matter_lines(&source.text[range]), None),
    }
}

/// Replaces the scalar under `key` with its trimmed source text, and returns that text. Returns
/// `None`, and changes nothing, if the field is absent, blank or not a scalar.
fn normalize_string_field(
    fields: &mut Map<String, Value>,
    root: Option<&Node>,
    key: &str,
) -> Option<String> {
    let value = fields.get(key)?;
    let source_text = root.and_then(|root| root.get(key).text());
    let text = source_text.or(value.as_str())?.trim().to_owned();
    if text.is_empty() {
        return None;
    }
    fields.insert(key.to_owned(), text.as_str().into());
    Some(text)
}

/// Returns the first non-blank line of `body`, without heading markers.
fn find_first_line(body: &str) -> Option<String> {
    body.lines()
        .map(|line| line.trim_start_matches('#').trim())
        .find(|line| !line.is_empty())
        .map(str::to_owned)
}

/// Parses `front_matter` as lines of `key: text`, each followed by its continuation lines.
///
/// This is the fallback for invalid YAML, most often an unquoted colon in a description.
fn parse_front_matter_lines(front_matter: &str) -> Map<String, Value> {
    let mut fields: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in front_matter.lines().filter(|line| !line.starts_with('#')) {
        if let Some((key, text)) = line.split_once(':')
            && !key.is_empty()
            && key.chars().all(is_name_character)
        {
            fields.push((key, vec![text.trim()]));
        } else if let Some((_, value_lines)) = fields.last_mut() {
            value_lines.push(line.trim());
        } else if !line.trim().is_empty() {
            // Text before the first key means that this block is not front matter.
            break;
        }
    }
    fields
        .into_iter()
        .map(|(key, value_lines)| (key.to_owned(), join_value_lines(value_lines)))
        .collect()
}

/// Joins `lines` with spaces, and removes a block scalar indicator and surrounding quotes.
fn join_value_lines(lines: Vec<&str>) -> Value {
    let content_lines: Vec<&str> = lines
        .into_iter()
        .skip_while(|line| line.chars().all(|character| "|>+-".contains(character)))
        .collect();
    let joined = content_lines.join(" ");
    let text = joined.trim();
    let unquoted = ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    Value::from(unquoted.unwrap_or(text))
}
