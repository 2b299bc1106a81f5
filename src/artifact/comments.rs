//! Review comments on lines of an artifact version, and their rendering as feedback.
//!
//! The rendered text becomes part of an agent's briefing.

use schemars::JsonSchema;
use serde::Deserialize;

use super::diff::{DiffLine, DiffLineKind};
use super::label::Label;
use crate::text;

/// The number of lines to which a long quotation is shortened, by omitting its middle.
const MAX_QUOTED_LINES: usize = 40;

/// A user's comment on a range of lines of an artifact version.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Comment {
    /// The version that the comment is about.
    pub label: Label,
    /// The text of the version that the line numbers refer to.
    pub sheet: CommentTarget,
    /// For `diff`, the base version. If omitted, the diff has all file changes of `label`.
    pub from: Option<Label>,
    /// The number of the first line, starting at 1.
    pub first: usize,
    /// The number of the last line, inclusive. Defaults to `first`.
    pub last: Option<usize>,
    /// The text of the comment.
    pub text: String,
}

/// A text of a version that can be commented on: the report's `body`, its `data` as YAML, or a
/// `diff`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Sheet")]
#[allow(
    missing_docs,
    reason = "variant docs would turn the schema's `enum` into a `oneOf`"
)]
pub enum CommentTarget {
    Body,
    Data,
    Diff,
}

impl Comment {
    /// Returns the items `first..=last` of `lines`, or `None` if that range is empty or out of
    /// bounds.
    pub(crate) fn select_lines<T>(&self, lines: impl Iterator<Item = T>) -> Option<Vec<T>> {
        let start_index = self.first.checked_sub(1)?;
        let last = self.last.unwrap_or(self.first);
        let line_count = last.checked_sub(self.first)?.checked_add(1)?;
        let selected: Vec<T> = lines.skip(start_index).take(line_count).collect();
        (selected.len() == line_count).then_some(selected)
    }

    /// Renders the comment as feedback, quoting `lines` from the report's body or data.
    pub(crate) fn render_for_report(&self, lines: &[&str]) -> String {
        let (location, language) = match self.sheet {
            // The agent wrote `data` as JSON, so YAML line numbers would mean nothing to it.
            CommentTarget::Data => (format!("the data of {}", self.label), "yaml"),
            CommentTarget::Body | CommentTarget::Diff => {
                let range = format_line_range(self.first..self.first + lines.len());
                (format!("the body of {}{range}", self.label), "markdown")
            }
        };
        let quoted_lines = lines.iter().map(|line| (*line).to_owned()).collect();
        self.render_with_quote(&location, language, quoted_lines)
    }

    /// Renders the comment as feedback, quoting `lines` from a diff.
    pub(crate) fn render_for_diff(&self, lines: &[DiffLine]) -> String {
        let file = lines.first().map_or("", |line| &line.file);
        let new_range = format_line_range(lines.iter().filter_map(|line| line.new));
        let old_range = format_line_range(lines.iter().filter_map(|line| line.old));
        let location = if file == self.label.to_string() {
            // The line numbers refer to the version's Markdown form, which the agent has not seen.
            format!("what changed in {file}")
        } else if new_range.is_empty() && !old_range.is_empty() {
            format!("{file}{old_range} of the old file")
        } else {
            format!("{file}{new_range}")
        };
        let add_prefix = |line: &DiffLine| match line.kind {
            DiffLineKind::Added => format!("+{}", line.text),
            DiffLineKind::Removed => format!("-{}", line.text),
            DiffLineKind::Context => format!(" {}", line.text),
            DiffLineKind::File | DiffLineKind::Hunk | DiffLineKind::Note => line.text.clone(),
        };
        self.render_with_quote(&location, "diff", lines.iter().map(add_prefix).collect())
    }

    fn render_with_quote(&self, location: &str, language: &str, mut lines: Vec<String>) -> String {
        let omitted_count = lines.len().saturating_sub(MAX_QUOTED_LINES);
        // The placeholder takes a line itself, so omitting a single line would save nothing.
        if omitted_count > 1 {
            let start = MAX_QUOTED_LINES / 2;
            let placeholder = format!("[{omitted_count} more lines]");
            lines.splice(start..start + omitted_count, [placeholder]);
        }
        let quote = text::format_code_block(language, &lines.join("\n"));
        format!("On {location}:\n{}\n{}", quote.trim_end(), self.text.trim())
    }
}

/// Formats the ascending `line_numbers` as ", line 3" or ", lines 3 to 7", or as an empty string if
/// the iterator is empty.
fn format_line_range(mut line_numbers: impl DoubleEndedIterator<Item = usize>) -> String {
    match (line_numbers.next(), line_numbers.next_back()) {
        (Some(first), Some(last)) => format!(", lines {first} to {last}"),
        (Some(line_number), None) => format!(", line {line_number}"),
        (None, _) => String::new(),
    }
}
