//! The search for secrets in a text and in its decodings.

use std::fmt;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexSet;

use super::decode::list_decodings;
use super::digests::DigestSet;

/// Finds patterns that are known by value, and patterns that are known only by digest.
pub(super) struct Matcher {
    automaton: AhoCorasick,
    /// The non-empty strings that `automaton` matches.
    pub patterns: IndexSet<String>,
    pub digests: DigestSet,
}

/// The result of [`Matcher::search`].
pub(super) struct SearchResult {
    /// The ranges of the secrets, in ascending order and disjoint.
    pub matches: Vec<Range<usize>>,
    /// The offset from which the text may be the start of a secret that later text completes.
    pub safe_end: usize,
}

impl Matcher {
    /// Returns `None` if there is nothing to match.
    pub(super) fn new(mut patterns: IndexSet<String>, digests: DigestSet) -> Option<Self> {
        patterns.retain(|pattern| !pattern.is_empty());
        if patterns.is_empty() && digests.is_empty() {
            return None;
        }
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&patterns)
            .expect("environment variables are far below the automaton's size limit");
        Some(Self {
            automaton,
            patterns,
            digests,
        })
    }

    /// Searches `bytes`, which follow `preceding_run_length` base64 characters, and which end the
    /// stream if `is_last`.
    pub(super) fn search(
        &self,
        bytes: &[u8],
        preceding_run_length: usize,
        is_last: bool,
    ) -> SearchResult {
        let mut ranges = self.find_ranges(bytes);
        let mut safe_end = bytes.len();
        if !is_last {
            safe_end = self.find_partial_match(bytes);
        }
        for decoded in list_decodings(bytes, preceding_run_length) {
            for range in self.find_ranges(&decoded.bytes) {
                ranges.push(decoded.map_start(range.start)..decoded.map_end(range.end));
            }
            if !is_last {
                safe_end = safe_end.min(decoded.map_start(self.find_partial_match(&decoded.bytes)));
            }
        }

        ranges.sort_by_key(|range| range.start);
        let mut matches: Vec<Range<usize>> = Vec::new();
        for range in ranges {
            match matches.last_mut() {
                Some(last) if range.start < last.end => last.end = last.end.max(range.end),
                _ => matches.push(range),
            }
        }
        SearchResult { matches, safe_end }
    }

    fn find_ranges(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut ranges = self.digests.find_ranges(bytes);
        ranges.extend(self.automaton.find_iter(bytes).map(|found| found.range()));
        ranges
    }

    /// Returns the offset of the longest suffix of `bytes` that may be a proper prefix of a pattern.
    fn find_partial_match(&self, bytes: &[u8]) -> usize {
        let mut longest = self.digests.measure_partial_match(bytes);
        for pattern in &self.patterns {
            let pattern = pattern.as_bytes();
            for length in longest + 1..pattern.len() {
                if bytes.last() == Some(&pattern[length - 1]) && bytes.ends_with(&pattern[..length])
                {
                    longest = length;
                }
            }
        }
        bytes.len() - longest
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher").finish_non_exhaustive()
    }
}
