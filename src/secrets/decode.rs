//! Decoded copies of a text, whose offsets map back to the text.

use std::ops::Range;

/// The narrowest line width of common encoders: that of `xxd -p`.
const MIN_WRAPPED_LINE_BYTES: usize = 60;

/// A text in which escapes have been replaced.
#[derive(Debug, Default)]
pub(super) struct DecodedText {
    pub bytes: Vec<u8>,
    /// For each escape, its range in `bytes` and its range in the source.
    replacements: Vec<(Range<usize>, Range<usize>)>,
}

/// What a parser found at one offset of the source.
enum Escape {
    /// The first `length` bytes stand for a byte.
    Byte { length: usize, byte: u8 },
    /// The first `length` bytes stand for a character.
    Char { length: usize, character: char },
    /// The first `length` bytes are a line break that an encoder inserted.
    LineBreak { length: usize },
    /// The source ends inside what may be an escape.
    Incomplete,
}

impl DecodedText {
    /// Returns the source offset of the byte at `offset`.
    pub(super) fn map_start(&self, offset: usize) -> usize {
        let count = self
            .replacements
            .partition_point(|(decoded, _)| decoded.start <= offset);
        match self.replacements[..count].last() {
            None => offset,
            Some((decoded, source)) if offset < decoded.end => source.start,
            Some((decoded, source)) => source.end + offset - decoded.end,
        }
    }

    /// Returns the source offset of the end of the byte before `offset`.
    pub(super) fn map_end(&self, offset: usize) -> usize {
        let count = self
            .replacements
            .partition_point(|(decoded, _)| decoded.start < offset);
        match self.replacements[..count].last() {
            None => offset,
            Some((decoded, source)) => source.end + offset.saturating_sub(decoded.end),
        }
    }

    /// Replaces each escape that `parse` finds at one of the `markers` in `source`. The result
    /// stops before an incomplete escape. Returns `None` if it would equal `source`.
    fn decode(
        source: &[u8],
        markers: &[u8],
        parse: impl Fn(usize) -> Option<Escape>,
    ) -> Option<Self> {
        let mut text = Self::default();
        let mut copied_end = 0;
        let mut source_end = source.len();
        for (offset, byte) in source.iter().enumerate() {
            if !markers.contains(byte) || offset < copied_end {
                continue;
            }
            let mut buffer = [0; 4];
            let (length, replacement): (usize, &[u8]) = match parse(offset) {
                Some(Escape::Byte { length, byte }) => (length, &[byte]),
                Some(Escape::Char { length, character }) => {
                    (length, character.encode_utf8(&mut buffer).as_bytes())
                }
                Some(Escape::LineBreak { length }) => (length, &[]),
                Some(Escape::Incomplete) => {
                    source_end = offset;
                    break;
                }
                None => continue,
            };
            text.bytes.extend_from_slice(&source[copied_end..offset]);
            let start = text.bytes.len();
            text.bytes.extend_from_slice(replacement);
            copied_end = offset + length;
            text.replacements
                .push((start..text.bytes.len(), offset..copied_end));
        }
        if copied_end == 0 && source_end == source.len() {
            return None;
        }
        text.bytes
            .extend_from_slice(&source[copied_end..source_end]);
        Some(text)
    }
}

/// Returns each decoding that changes `source`: of percent escapes, of backslash escapes, and of
/// wrapped lines. `preceding_run_length` is the number of base64 characters before `source`.
pub(super) fn list_decodings(source: &[u8], preceding_run_length: usize) -> Vec<DecodedText> {
    let unwrap_lines = |diff_markers: &[u8]| {
        DecodedText::decode(source, b"\r\n\\", |offset| {
            let run_length = measure_base64_run(&source[..offset], preceding_run_length);
            if run_length < MIN_WRAPPED_LINE_BYTES {
                return None;
            }
            parse_line_break(&source[offset..], diff_markers)
        })
    };
    let mut decodings = Vec::new();
    if let Some(unwrapped) = unwrap_lines(b"") {
        decodings.push(unwrapped);
        // At the start of a line, these are either the marker of a diff or base64 characters.
        decodings.extend(unwrap_lines(b"+-"));
    }
    if source.contains(&b'%') {
        let parse = |offset: usize| parse_byte(&source[offset..], 1..3, 16);
        decodings.extend(DecodedText::decode(source, b"%", parse));
    }
    if source.contains(&b'\\') {
        let parse = |offset: usize| parse_backslash_escape(&source[offset..]);
        decodings.extend(DecodedText::decode(source, b"\\", parse));
    }
    decodings
}

/// Returns the number of base64 characters at the end of `bytes`, which `preceding_run_length` such
/// characters precede.
pub(super) fn measure_base64_run(bytes: &[u8], preceding_run_length: usize) -> usize {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let length = bytes.iter().rev().position(|byte| !is_base64(byte));
    length.unwrap_or(bytes.len() + preceding_run_length)
}

/// Parses a line break, one of `diff_markers` if there is one, and the next line's indentation.
fn parse_line_break(bytes: &[u8], diff_markers: &[u8]) -> Option<Escape> {
    let mut length = match bytes {
        [b'\n', ..] => 1,
        [b'\r', b'\n', ..] | [b'\\', b'n', ..] => 2,
        [_] => return Some(Escape::Incomplete),
        _ => return None,
    };
    if let Some(byte) = bytes.get(length)
        && diff_markers.contains(byte)
    {
        length += 1;
    }
    while bytes.get(length) == Some(&b' ') {
        length += 1;
    }
    Some(Escape::LineBreak { length })
}

/// Parses an escape of JSON, of a shell, or of a path that git has quoted.
fn parse_backslash_escape(bytes: &[u8]) -> Option<Escape> {
    let byte = match bytes.get(1) {
        None => return Some(Escape::Incomplete),
        Some(b'u') => return parse_unicode_escape(bytes),
        Some(b'x') => return parse_byte(bytes, 2..4, 16),
        Some(b'0'..=b'3') => return parse_byte(bytes, 1..4, 8),
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        Some(byte) if byte.is_ascii_punctuation() || *byte == b' ' => *byte,
        Some(_) => return None,
    };
    Some(Escape::Byte { length: 2, byte })
}

/// Parses an escape that ends with the number at `digits`.
fn parse_byte(bytes: &[u8], digits: Range<usize>, radix: u32) -> Option<Escape> {
    let length = digits.end;
    let number = parse_number(&bytes[digits.start..length.min(bytes.len())], radix)?;
    if bytes.len() < length {
        return Some(Escape::Incomplete);
    }
    let byte = u8::try_from(number).ok()?;
    Some(Escape::Byte { length, byte })
}

/// Parses `\uXXXX`, or two such escapes that are a surrogate pair.
fn parse_unicode_escape(bytes: &[u8]) -> Option<Escape> {
    let mut code_units = Vec::new();
    for start in [0, 6] {
        let length = start + 6;
        let Some(escape) = bytes.get(start..length) else {
            return (!bytes.contains(&b'\n')).then_some(Escape::Incomplete);
        };
        code_units.push(parse_number(escape.strip_prefix(b"\\u")?, 16)? as u16);
        if let Some(Ok(character)) = char::decode_utf16(code_units.iter().copied()).next() {
            return Some(Escape::Char { length, character });
        }
    }
    None
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    let mut number = 0;
    for digit in digits {
        number = number * radix + char::from(*digit).to_digit(radix)?;
    }
    Some(number)
}
