//! Salted digests of secrets, with which a process masks values that its environment lacks.
//!
//! The file has one line for each pattern: `SALT LENGTH SCOPE FILTER DIGEST`. To search a text, a
//! rolling hash of each window of `LENGTH` bytes is compared with `FILTER`, and `DIGEST` confirms a
//! match. Both cover a whole pattern, so a secret cannot be guessed one part at a time.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use indexmap::IndexSet;

use super::MIN_DISTINCTIVE_BYTES;

/// The base of the polynomial rolling hash. Stored filters depend on it.
const ROLLING_BASE: u64 = 0x9E37_79B9_7F4A_7C15;

/// The unit of text that can contain a pattern. Most words are too short to need hashing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Word,
    Line,
}

impl Scope {
    fn is_separator(self, byte: u8) -> bool {
        match self {
            Self::Word => byte.is_ascii_whitespace(),
            Self::Line => byte == b'\n',
        }
    }
}

/// One line of the file.
struct Entry {
    salt: u64,
    length: usize,
    scope: Scope,
    filter: u32,
    digest: blake3::Hash,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        Some(Self {
            salt: fields.next()?.parse().ok()?,
            length: fields.next()?.parse().ok().filter(|length| *length > 0)?,
            scope: match fields.next()? {
                "word" => Scope::Word,
                _ => Scope::Line,
            },
            filter: fields.next()?.parse().ok()?,
            digest: fields.next()?.parse().ok()?,
        })
    }
}

/// The patterns that are known only by digest.
#[derive(Debug, Clone, Default)]
pub(super) struct DigestSet {
    salt: u64,
    /// The sorted filters of the patterns of each scope and length.
    filters: BTreeMap<Scope, BTreeMap<usize, Vec<u32>>>,
    digests: HashSet<blake3::Hash>,
}

impl DigestSet {
    pub(super) fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    /// Returns the range of each occurrence of a pattern in `bytes`, in no particular order.
    pub(super) fn find_ranges(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for (scope, filters_by_length) in &self.filters {
            let mut segment_start = 0;
            for segment in bytes.split(|byte| scope.is_separator(*byte)) {
                for (&length, filters) in filters_by_length.range(..=segment.len()) {
                    for offset in self.find_windows(segment, length, filters) {
                        let start = segment_start + offset;
                        ranges.push(start..start + length);
                    }
                }
                segment_start += segment.len() + 1;
            }
        }
        ranges
    }

    /// Returns the length of the longest suffix of `bytes` that could be a proper prefix of a
    /// pattern. It never includes a complete line.
    pub(super) fn measure_partial_match(&self, bytes: &[u8]) -> usize {
        let mut longest = 0;
        for (scope, filters_by_length) in &self.filters {
            let max_length = filters_by_length.keys().last().map_or(0, |last| last - 1);
            let suffix = bytes.iter().rev().take(max_length);
            longest = longest.max(suffix.take_while(|b| !scope.is_separator(**b)).count());
        }
        longest
    }

    /// Returns the offsets of the windows of `length` bytes in `segment` that are patterns.
    fn find_windows(&self, segment: &[u8], length: usize, filters: &[u32]) -> Vec<usize> {
        let first_byte_weight = ROLLING_BASE.wrapping_pow(length as u32 - 1);
        let mut hash = segment[..length - 1].iter().fold(0, extend_rolling_hash);
        let mut offsets = Vec::new();
        for (offset, window) in segment.windows(length).enumerate() {
            hash = extend_rolling_hash(hash, &window[length - 1]);
            if filters
                .binary_search(&compute_filter(self.salt, hash))
                .is_ok()
                && self.digests.contains(&compute_digest(self.salt, window))
            {
                offsets.push(offset);
            }
            hash = hash.wrapping_sub(first_byte_weight.wrapping_mul(window[0].into()));
        }
        offsets
    }
}

/// Loads the digests in the file `path`, except those of `known_patterns`, which are faster to find
/// by value.
pub(super) fn load_digests(
    path: &Path,
    known_patterns: &IndexSet<String>,
) -> io::Result<DigestSet> {
    let entries = parse_entries(&fs::read(path)?);
    let mut set = DigestSet {
        salt: entries.first().map_or(0, |entry| entry.salt),
        ..DigestSet::default()
    };
    let known_digests: HashSet<blake3::Hash> = known_patterns
        .iter()
        .map(|pattern| compute_digest(set.salt, pattern.as_bytes()))
        .collect();
    for entry in entries {
        if !known_digests.contains(&entry.digest) {
            set.digests.insert(entry.digest);
            let filters_by_length = set.filters.entry(entry.scope).or_default();
            let filters = filters_by_length.entry(entry.length).or_default();
            filters.push(entry.filter);
        }
    }
    for filters in set.filters.values_mut().flat_map(BTreeMap::values_mut) {
        filters.sort_unstable();
    }
    Ok(set)
}

/// Adds the missing digests of `patterns` to the file `path`, and syncs it to disk.
///
/// A short pattern is omitted, because its digest would reveal it. So is one of several lines,
/// because a log could not be written line by line while it is searched for.
pub(super) fn save_digests(path: &Path, patterns: &IndexSet<String>) -> io::Result<()> {
    let mut file = File::options()
        .create(true)
        .read(true)
        .append(true)
        .mode(0o600)
        .open(path)?;
    file.lock()?;
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    let entries = parse_entries(&content);
    let salt = match entries.first() {
        Some(entry) => entry.salt,
        None => getrandom::u64()?,
    };
    let saved_digests: HashSet<blake3::Hash> = entries.iter().map(|entry| entry.digest).collect();

    // Each line starts with the newline, so that it is separate from one that a crash truncated.
    let mut lines = String::new();
    for pattern in patterns {
        let (bytes, length) = (pattern.as_bytes(), pattern.len());
        let digest = compute_digest(salt, bytes);
        if length < MIN_DISTINCTIVE_BYTES
            || pattern.contains('\n')
            || saved_digests.contains(&digest)
        {
            continue;
        }
        let has_whitespace = bytes.iter().any(u8::is_ascii_whitespace);
        let scope = if has_whitespace { "line" } else { "word" };
        let filter = compute_filter(salt, bytes.iter().fold(0, extend_rolling_hash));
        let _ = write!(lines, "\n{salt} {length} {scope} {filter} {digest}");
    }
    if lines.is_empty() {
        return Ok(());
    }
    file.write_all(lines.as_bytes())?;
    file.sync_data()
}

fn parse_entries(content: &[u8]) -> Vec<Entry> {
    let text = String::from_utf8_lossy(content);
    text.lines().filter_map(Entry::parse).collect()
}

fn extend_rolling_hash(hash: u64, byte: &u8) -> u64 {
    hash.wrapping_mul(ROLLING_BASE).wrapping_add((*byte).into())
}

/// Mixes and truncates `rolling_hash`, which is a linear function of the secret's bytes.
fn compute_filter(salt: u64, rolling_hash: u64) -> u32 {
    let mut mixed = rolling_hash ^ salt;
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    (mixed >> 40) as u32
}

fn compute_digest(salt: u64, bytes: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&salt.to_le_bytes()).update(bytes).finalize()
}
