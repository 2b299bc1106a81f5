//! The syntactic context of a cursor position. It is derived from the raw text, because a file
//! that is being edited may not parse.

use std::ops::Range;

pub(super) struct Cursor<'a> {
    /// The byte offset in the text.
    pub offset: usize,
    /// The byte range of the cursor's line, without the newline.
    pub line: Range<usize>,
    /// The whole identifier that contains the cursor.
    pub word: &'a str,
    /// The names that qualify `word`: `["steps", "plan"]` in `steps.plan.word`.
    pub qualifiers: Vec<&'a str>,
    /// The YAML key whose value contains the cursor, or an empty string.
    pub key: &'a str,
    /// Whether the cursor is inside `{{ }}` or `{% %}`.
    pub is_in_template: bool,
}

impl<'a> Cursor<'a> {
    /// Analyzes the context of the byte `offset` in `text`.
    pub(crate) fn new(text: &'a str, offset: usize) -> Self {
        let offset = text.floor_char_boundary(offset);
        let (before_cursor, after_cursor) = text.split_at(offset);
        let line_start = before_cursor.rfind('\n').map_or(0, |index| index + 1);
        let line_end = offset + after_cursor.find('\n').unwrap_or(after_cursor.len());

        let before_word = before_cursor.trim_end_matches(is_name_character);
        let after_word = after_cursor.trim_start_matches(is_name_character);
        let line_prefix = &before_word[line_start..];

        // For an item of a block list or a line of a block scalar, the key is on an earlier line.
        let key = find_last_key(line_prefix)
            .or_else(|| find_last_key(find_parent_line(&text[..line_start], line_prefix)?));
        let last_opening = line_prefix.rfind("{{").max(line_prefix.rfind("{%"));
        let last_closing = line_prefix.rfind("}}").max(line_prefix.rfind("%}"));
        Self {
            offset,
            line: line_start..line_end,
            word: &text[before_word.len()..text.len() - after_word.len()],
            qualifiers: parse_qualifiers(before_word),
            key: key.unwrap_or(""),
            is_in_template: last_opening > last_closing,
        }
    }
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}

/// Returns the names of the path at the end of `text`, if `text` ends with a dot.
fn parse_qualifiers(text: &str) -> Vec<&str> {
    const SEPARATORS: [char; 4] = ['.', '[', ']', '\''];
    if !text.ends_with('.') {
        return Vec::new();
    }
    let before_path = text.trim_end_matches(|character| {
        is_name_character(character) || SEPARATORS.contains(&character)
    });
    text[before_path.len()..]
        .split(SEPARATORS)
        .filter(|name| !name.is_empty())
        .collect()
}

/// Returns the last name in `line` that is followed by a colon and then whitespace or the end.
fn find_last_key(line: &str) -> Option<&str> {
    let key_end = line
        .match_indices(':')
        .map(|(index, _)| index)
        .rfind(|index| {
            line[index + 1..]
                .chars()
                .next()
                .is_none_or(char::is_whitespace)
        })?;
    let key_start = line[..key_end].trim_end_matches(is_name_character).len();
    Some(&line[key_start..key_end])
}

/// Returns the last non-blank line of `preceding_text` that is indented less than `line`.
fn find_parent_line<'a>(preceding_text: &'a str, line: &str) -> Option<&'a str> {
    let indent = measure_indent(line);
    preceding_text
        .lines()
        .rfind(|candidate| !candidate.trim().is_empty() && measure_indent(candidate) < indent)
}

/// Returns the indentation of `line`, including list markers.
fn measure_indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '-']).len()
}
