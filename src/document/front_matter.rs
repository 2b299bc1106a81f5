//! Locates the YAML front matter of a Markdown file.

use std::ops::Range;

/// The diagnostic message for a file for which [`split_front_matter`] returns `None`.
pub(crate) const UNCLOSED_FRONT_MATTER_MESSAGE: &str = "unclosed front matter";
/// The help that accompanies [`UNCLOSED_FRONT_MATTER_MESSAGE`].
pub(crate) const UNCLOSED_FRONT_MATTER_HELP: &str = "end it with a line of `---`";

/// Splits `text` into the byte range of its front matter and the Markdown body.
///
/// The range is empty if `text` has no front matter. Returns `None` if the closing delimiter is
/// missing.
pub fn split_front_matter(text: &str) -> Option<(Range<usize>, &str)> {
    let mut lines = text.trim_start().split_inclusive('\n');
    let Some(opening_line) = lines.next().filter(|line| line.trim_end() == "---") else {
        return Some((0..0, text));
    };
    let start = text.len() - text.trim_start().len() + opening_line.len();
    let mut end = start;
    for line in lines {
        if matches!(line.trim_end(), "---" | "...") {
            return Some((start..end, &text[end + line.len()..]));
        }
        end += line.len();
    }
    None
}
