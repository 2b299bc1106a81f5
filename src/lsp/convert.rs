//! Conversions between flow's paths, byte offsets and diagnostics and their protocol equivalents.
//!
//! A protocol [`Position`] counts lines from 0, and columns in UTF-16 code units.

use flow::document::{Diagnostic, SourceSpan};
use lsp_types::{DiagnosticSeverity, Location, Position, Range, Uri};
use url::Url;

/// Returns the absolute path of `uri`, or `None` unless it is a local `file:` URI in UTF-8.
pub(super) fn uri_to_path(uri: &Uri) -> Option<String> {
    let url = Url::parse(uri.as_str()).ok()?;
    if url.scheme() != "file" {
        return None;
    }
    url.to_file_path().ok()?.into_os_string().into_string().ok()
}

/// Returns the `file:` URI of `path`, or `None` if `path` is not absolute.
fn path_to_uri(path: &str) -> Option<Uri> {
    let url = Url::from_file_path(path).ok()?;
    // `Url` follows the WHATWG standard, which allows these characters in a path. `Uri` follows
    // RFC 3986, which does not.
    let mut text = String::from(url);
    for character in ['[', ']', '^', '|'] {
        text = text.replace(character, &format!("%{:02X}", u32::from(character)));
    }
    text.parse().ok()
}

/// Returns the location of `span`, or `None` if it is in a built-in file, which has no path.
pub(super) fn span_to_location(span: &SourceSpan) -> Option<Location> {
    let uri = path_to_uri(&span.source.name)?;
    Some(Location::new(uri, span_to_range(span)))
}

fn span_to_range(span: &SourceSpan) -> Range {
    let text = &span.source.text;
    Range::new(
        offset_to_position(text, span.range.start),
        offset_to_position(text, span.range.end),
    )
}

/// Converts the byte `offset` in `text`, which must be at a character boundary, to a position.
fn offset_to_position(text: &str, offset: usize) -> Position {
    let prefix = &text[..offset];
    let line_prefix = prefix.rsplit('\n').next().unwrap_or_default();
    Position::new(
        prefix.matches('\n').count() as u32,
        line_prefix.encode_utf16().count() as u32,
    )
}

/// Converts `position` to a byte offset in `text`, clamped to the end of its line and of `text`.
pub(super) fn position_to_offset(text: &str, position: Position) -> usize {
    let line_start: usize = text
        .split_inclusive('\n')
        .take(position.line as usize)
        .map(str::len)
        .sum();
    let mut column = 0;
    for (index, character) in text[line_start..].char_indices() {
        column += character.len_utf16();
        if character == '\n' || column > position.character as usize {
            return line_start + index;
        }
    }
    text.len()
}

/// Converts `diagnostic` for display in the document at `document_path`.
///
/// A diagnostic in a file that the document loads is shown at the start of the document, with its
/// real location in the message.
pub(super) fn to_lsp_diagnostic(
    diagnostic: &Diagnostic,
    document_path: &str,
) -> lsp_types::Diagnostic {
    let span = &diagnostic.span;
    let text = format!("{}\n{}", diagnostic.message, diagnostic.help);
    let text = text.trim_end();
    let (range, message) = if span.source.name == document_path {
        (span_to_range(span), text.to_owned())
    } else {
        (Range::default(), format!("{span}: {text}"))
    };
    lsp_types::Diagnostic {
        range,
        severity: Some(DiagnosticSeverity::ERROR),
        source: Some("flow".to_owned()),
        message,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_with_reserved_characters_round_trips_through_uri() {
        for path in ["/my project/设计.yaml", "/[a]^|{b}`\"<>\\/100% #1?.md"] {
            let uri = path_to_uri(path).unwrap();
            assert_eq!(uri_to_path(&uri).as_deref(), Some(path));
        }
    }

    #[test]
    fn builtin_file_has_no_uri() {
        assert_eq!(path_to_uri("shipped:/roles/luna.md"), None);
    }

    #[test]
    fn position_counts_utf16_units_and_is_clamped() {
        let text = "a\n😀b\nc";
        assert_eq!(offset_to_position(text, 6), Position::new(1, 2));
        assert_eq!(position_to_offset(text, Position::new(1, 2)), 6);
        assert_eq!(position_to_offset(text, Position::new(1, 99)), 7);
        assert_eq!(position_to_offset(text, Position::new(99, 0)), text.len());
    }
}
