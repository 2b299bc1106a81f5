//! Errors in source files, each with a span and a suggested fix.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::source::SourceSpan;

/// One error in a source file.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    /// The location of the error.
    pub span: SourceSpan,
    /// The description of the error.
    pub message: String,
    /// The suggested fix or further detail. May be empty.
    pub help: String,
}

impl Diagnostic {
    /// Renders the message with the annotated source line, in ANSI colors if `use_color` is set.
    pub fn render(&self, use_color: bool) -> String {
        let SourceSpan { source, range } = &self.span;
        let text = &source.text;
        // Quote only the first line of the span: a map or a long string would bury the message.
        let line_start = text[..range.start].rfind('\n').map_or(0, |index| index + 1);
        let line_end = text[range.start..]
            .find('\n')
            .map_or(text.len(), |index| range.start + index);
        let annotation = AnnotationKind::Primary
            .span(range.start - line_start..range.end.min(line_end) - line_start)
            .label(&self.help);
        let (line_number, _) = self.span.line_and_column();
        let snippet = Snippet::source(&text[line_start..line_end])
            .line_start(line_number)
            .path(&source.name)
            .annotation(annotation);
        let renderer = if use_color {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[Level::ERROR.primary_title(&self.message).element(snippet)])
    }

    /// Returns the key by which diagnostics are sorted and deduplicated.
    fn sort_key(&self) -> (&str, usize, &str) {
        (&self.span.source.name, self.span.range.start, &self.message)
    }
}

/// The errors found in a set of source files.
#[derive(Debug, Default, Clone)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Adds an error at `span`. `help` may be empty.
    pub(crate) fn add(
        &mut self,
        span: SourceSpan,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.0.push(Diagnostic {
            span,
            message: message.into(),
            help: help.into(),
        });
    }

    /// Appends all diagnostics of `other`.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Returns `value` if it is present and there are no diagnostics. Otherwise returns the
    /// diagnostics, sorted by file and offset, without duplicates.
    pub(crate) fn into_result<T>(mut self, value: Option<T>) -> Result<T, Self> {
        if let Some(value) = value
            && self.is_empty()
        {
            return Ok(value);
        }
        self.0
            .sort_by(|left, right| left.sort_key().cmp(&right.sort_key()));
        // Duplicates arise because a YAML anchor or a used workflow is validated once per use.
        self.0
            .dedup_by(|left, right| left.sort_key() == right.sort_key());
        Err(self)
    }

    /// Returns whether there are no diagnostics.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the diagnostics.
    pub fn as_slice(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<String> = self
            .0
            .iter()
            .map(|diagnostic| diagnostic.render(false))
            .collect();
        formatter.write_str(&rendered.join("\n\n"))
    }
}

impl std::error::Error for Diagnostics {}
