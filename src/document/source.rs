//! Source files and spans within them.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::limits;

/// The name and text of a source file.
#[derive(Debug)]
pub struct Source {
    /// The path that diagnostics display, as the user would type it.
    pub name: String,
    /// The content, with `\n` line endings and no byte order mark.
    pub text: String,
}

impl Source {
    /// Creates a source from `text`, removing a byte order mark and normalizing line endings.
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let line_ending = if text.contains('\n') { "\r\n" } else { "\r" };
        let text = text.trim_start_matches('\u{feff}');
        Arc::new(Self {
            name: name.into(),
            text: text.replace(line_ending, "\n"),
        })
    }

    /// Reads the file at `path` as the source called `name`.
    ///
    /// Fails if [`read_text`] does.
    pub fn load(name: &str, path: &Path) -> Result<Arc<Self>, ReadError> {
        let text = read_text(path).map_err(|error| ReadError::new(name, error))?;
        Ok(Self::new(name, &text))
    }

    /// Returns the span of the byte `range`, clamped to the text and widened to whole characters.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> SourceSpan {
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end.max(range.start));
        SourceSpan {
            source: Arc::clone(self),
            range: start..end,
        }
    }
}

/// A source file that the user named cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause}")]
pub struct ReadError {
    name: String,
    cause: io::Error,
}

impl ReadError {
    pub(crate) fn new(name: &str, cause: io::Error) -> Self {
        Self {
            name: name.to_owned(),
            cause,
        }
    }

    /// Returns whether the file does not exist.
    pub(crate) fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

/// A byte range in a source file. Displays as `FILE:LINE:COLUMN`.
#[derive(Clone)]
pub struct SourceSpan {
    /// The file.
    pub source: Arc<Source>,
    /// The byte offsets in the file's text.
    pub range: Range<usize>,
}

impl SourceSpan {
    /// Returns the 1-based line and column of the start. The column counts characters.
    pub fn line_and_column(&self) -> (usize, usize) {
        let prefix = &self.source.text[..self.range.start];
        let line_start = prefix.rfind('\n').map_or(0, |index| index + 1);
        let line = prefix.matches('\n').count() + 1;
        let column = prefix[line_start..].chars().count() + 1;
        (line, column)
    }

    /// Returns the span of `value[range]`, where `value` is the parsed YAML scalar at this span.
    ///
    /// Returns this whole span if the substring cannot be located in the source.
    #[must_use]
    pub(crate) fn subspan(&self, value: &str, range: Range<usize>) -> Self {
        let Some(substring) = value.get(range.clone()).filter(|text| !text.is_empty()) else {
            return self.clone();
        };
        // Quotes and indentation shift the offsets between `value` and the source, so the nth
        // occurrence in `value` is mapped to the nth occurrence in the source.
        let occurrence_index = value[..range.start].matches(substring).count();
        let mut occurrences = self.source.text[self.range.clone()].match_indices(substring);
        match occurrences.nth(occurrence_index) {
            Some((offset, _)) => {
                let start = self.range.start + offset;
                self.source.span(start..start + range.len())
            }
            None => self.clone(),
        }
    }
}

impl fmt::Display for SourceSpan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Do not change this format: evaluation errors contain it, and they are hashed.
        let (line, column) = self.line_and_column();
        write!(formatter, "{}:{line}:{column}", self.source.name)
    }
}

impl fmt::Debug for SourceSpan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Reads the user-written file at `path`.
///
/// Fails if the file is not UTF-8, or is larger than `limits::MAX_FILE_BYTES`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(limits::MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > limits::MAX_FILE_BYTES {
        let max_size = limits::format_size(limits::MAX_FILE_BYTES);
        return Err(io::Error::other(format!(
            "file size exceeds the limit of {max_size}"
        )));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid_prefix = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid_prefix.split(|byte| *byte == b'\n').count();
        io::Error::other(format!(
            "invalid UTF-8 on line {line}; save the file as UTF-8"
        ))
    })
}
