//! Masking of secret values in everything that flow stores or displays.
//!
//! Secrets belong to a store: `Secrets::for_store` returns those that any process has masked for
//! it. Each destination has one writer, which masks whatever it is given:
//!
//! | destination | writer | function |
//! |---|---|---|
//! | The journal and the inbox | `JournalEntry::new`, `Store::post_request` | `mask_record` |
//! | Artifact versions, and so exports | `ArtifactRecorder::record_version` | `mask_record` |
//! | Memory | `Memory::store` | `mask_json` |
//! | Logs | `StepLog` | `mask_stream` |
//! | Patches | `Workspace::write_patch` | `mask_stream` |
//! | The terminal | `cli::output` | [`Secrets::for_terminal`] |
//!
//! Other code needs `mask` only before it truncates text, since part of a secret is not recognized;
//! before text leaves for a model, a worker or a notification; and for the file names of change
//! sets, which are compared in their masked form.

mod decode;
mod digests;
mod json;
mod matcher;
mod patterns;
mod registry;

pub(crate) use self::json::replace_masked_numbers;

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;

use self::digests::DigestSet;
use self::matcher::Matcher;

/// The text that replaces a secret.
pub(crate) const MASK: &str = "***";

/// The length from which a string is unlikely to occur by chance. A shorter one is masked only if
/// it is a whole secret of the current environment.
const MIN_DISTINCTIVE_BYTES: usize = 8;

const COPY_BUFFER_BYTES: usize = 64 * 1024;

/// A set of secret values to mask. Cloning is cheap.
#[derive(Debug, Clone, Default)]
pub struct Secrets {
    /// `None` if the set is empty.
    matcher: Option<Arc<Matcher>>,
    /// Shorter matches are ignored.
    min_match_bytes: usize,
}

/// The state of one stream between calls of [`Secrets::mask_stream`].
#[derive(Debug, Default)]
pub(crate) struct StreamState {
    /// The trailing bytes that may be the start of a secret.
    pending: Vec<u8>,
    /// The number of base64 characters that directly precede `pending`.
    preceding_run_length: usize,
}

impl Secrets {
    /// Reads the values of the environment variables `names`. Unset variables are ignored.
    pub(crate) fn from_env_vars(names: &[String]) -> Self {
        Self::from_values(names.iter().filter_map(|name| std::env::var(name).ok()))
    }

    fn from_values(values: impl Iterator<Item = String>) -> Self {
        let patterns = values.flat_map(|value| patterns::list_patterns(&value));
        Self::new(patterns.collect(), DigestSet::default())
    }

    fn new(patterns: IndexSet<String>, digests: DigestSet) -> Self {
        Self {
            matcher: Matcher::new(patterns, digests).map(Arc::new),
            min_match_bytes: 0,
        }
    }

    /// Returns whether the set has no secrets.
    pub fn is_empty(&self) -> bool {
        self.matcher.is_none()
    }

    /// Returns the secrets that occur in `bytes`, each spelled as it is there.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    pub(crate) fn find_matches(&self, bytes: &[u8]) -> IndexSet<String> {
        let mut matches = IndexSet::new();
        self.scan_chunk(&mut StreamState::default(), bytes, true, |secret| {
            matches.insert(String::from_utf8_lossy(secret).into_owned());
        });
        matches
    }

    /// Returns a copy of this set that also masks each of `extra_patterns`, exactly as given.
    #[must_use]
    pub(crate) fn with_patterns(&self, extra_patterns: Vec<String>) -> Self {
        let (mut patterns, digests) = match &self.matcher {
            Some(matcher) => (matcher.patterns.clone(), matcher.digests.clone()),
            None => Default::default(),
        };
        patterns.extend(extra_patterns);
        Self::new(patterns, digests)
    }

    /// Returns `text` with every secret replaced by `***`.
    pub fn mask(&self, text: &str) -> String {
        let masked = self.mask_stream(&mut StreamState::default(), text.as_bytes(), true);
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Masks `chunk`, the next part of a stream, and returns the bytes that are safe to output.
    ///
    /// A secret may span chunks, so trailing bytes that could begin one stay in `state` until the
    /// next call. Pass the same `state` for the whole stream, and `is_last` to flush it.
    pub(crate) fn mask_stream<'a>(
        &self,
        state: &mut StreamState,
        chunk: &'a [u8],
        is_last: bool,
    ) -> Cow<'a, [u8]> {
        self.scan_chunk(state, chunk, is_last, |_| {})
    }

    /// Copies the rest of `reader` to `writer`, with secrets masked.
    pub fn copy_masked(&self, reader: impl Read, writer: &mut impl Write) -> io::Result<()> {
        self.scan_reader(reader, writer, |_| {})
    }

    /// Like [`Self::copy_masked`], and calls `on_match` with each secret that it replaces.
    pub(crate) fn scan_reader(
        &self,
        mut reader: impl Read,
        writer: &mut impl Write,
        mut on_match: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let mut buffer = vec![0; COPY_BUFFER_BYTES];
        let mut state = StreamState::default();
        loop {
            let length = reader.read(&mut buffer)?;
            let is_last = length == 0;
            let masked = self.scan_chunk(&mut state, &buffer[..length], is_last, &mut on_match);
            writer.write_all(&masked)?;
            if is_last {
                return Ok(());
            }
        }
    }

    fn scan_chunk<'a>(
        &self,
        state: &mut StreamState,
        chunk: &'a [u8],
        is_last: bool,
        mut on_match: impl FnMut(&[u8]),
    ) -> Cow<'a, [u8]> {
        let Some(matcher) = &self.matcher else {
            return chunk.into();
        };
        state.pending.extend_from_slice(chunk);
        let bytes = &state.pending;
        let search = matcher.search(bytes, state.preceding_run_length, is_last);

        let mut masked = Vec::with_capacity(bytes.len());
        let mut consumed_end = 0;
        for Range { start, end } in search.matches {
            // A match that starts in the retained suffix may be the prefix of a longer pattern.
            if start >= search.safe_end {
                break;
            }
            if end - start >= self.min_match_bytes {
                on_match(&bytes[start..end]);
                masked.extend_from_slice(&bytes[consumed_end..start]);
                masked.extend_from_slice(MASK.as_bytes());
                consumed_end = end;
            }
        }
        let output_end = search.safe_end.max(consumed_end);
        masked.extend_from_slice(&bytes[consumed_end..output_end]);
        state.preceding_run_length =
            decode::measure_base64_run(&bytes[..output_end], state.preceding_run_length);
        state.pending.drain(..output_end);
        masked.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "dummy/s3cret+ö \"x\"&😀=";

    /// Returns the secrets of a process that has only the digests of `value`.
    fn remember(value: &str) -> Secrets {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("digests");
        digests::save_digests(&path, &patterns::list_patterns(value)).unwrap();
        let digests = digests::load_digests(&path, &IndexSet::new()).unwrap();
        Secrets::new(IndexSet::new(), digests)
    }

    fn assert_masked_at_any_boundary(secrets: &Secrets, text: &str, expected: &str) {
        for boundary in 0..=text.len() {
            let (first, second) = text.as_bytes().split_at(boundary);
            let mut state = StreamState::default();
            let mut masked = secrets.mask_stream(&mut state, first, false).into_owned();
            masked.extend_from_slice(&secrets.mask_stream(&mut state, second, true));
            let masked = String::from_utf8_lossy(&masked);
            assert_eq!(masked, expected, "{text:?} split at byte {boundary}");
        }
    }

    #[test]
    fn secret_is_masked_across_any_chunk_boundary() {
        let secrets = Secrets::from_values(["abab".to_owned(), "abab-long".to_owned()].into_iter());
        assert_masked_at_any_boundary(&secrets, "x abab y abab-long z aba", "x *** y *** z aba");
    }

    #[test]
    fn escaped_secret_is_masked_by_value_and_by_digest() {
        let spellings = [
            SECRET,
            "dummy%2Fs3cret%2B%C3%B6%20%22x%22%26%F0%9F%98%80%3D",
            "dummy/s3cret%2b%c3%b6+%22x%22%26%f0%9f%98%80%3d",
            r#"dummy\/s3cret+\u00f6 \"x\"\u0026\ud83d\ude00="#,
            r#"dummy/s3cret+ö \\\"x\\\"&😀="#,
            r#"dummy/s3cret+\303\266 \"x\"&\360\237\230\200="#,
        ];
        let by_value = Secrets::from_values([SECRET.to_owned()].into_iter());
        for secrets in [by_value, remember(SECRET)] {
            for spelling in spellings {
                let text = format!("5% \\ {spelling} b\n100%");
                assert_masked_at_any_boundary(&secrets, &text, "5% \\ *** b\n100%");
            }
        }
    }

    #[test]
    fn wrapped_base64_is_masked_by_value_and_by_digest() {
        // Together, the two parts are the base64 encoding of `value`.
        let value = "dummy-s3cret-AAAA1";
        let (head, tail) = ("ZHVtbXktczNj", "cmV0LUFBQUEx");
        let padding = "A".repeat(64);
        let by_value = Secrets::from_values([value.to_owned()].into_iter());
        for secrets in [by_value, remember(value)] {
            for line_break in ["\n", "\r\n", "\n+", "\n-  ", "\\n"] {
                let text = format!("{padding}{head}{line_break}{tail}.\n");
                assert_masked_at_any_boundary(&secrets, &text, &format!("{padding}***.\n"));
            }
        }
    }

    #[test]
    fn complete_line_is_not_retained() {
        let line = b"a line of ordinary output\n";
        let masked = remember(SECRET).mask_stream(&mut StreamState::default(), line, false);
        assert_eq!(masked.as_ref(), line);
    }
}
