//! [`ObjectId`], the binary form of a git object's SHA-1.

use std::fmt;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ObjectId(pub [u8; 20]);

impl ObjectId {
    /// Parses 40 hexadecimal digits.
    pub(crate) fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let digits: &[u8; 40] = text.as_ref().try_into().ok()?;
        let mut bytes = [0; 20];
        for (byte, pair) in bytes.iter_mut().zip(digits.chunks_exact(2)) {
            let high = char::from(pair[0]).to_digit(16)?;
            let low = char::from(pair[1]).to_digit(16)?;
            *byte = (high * 16 + low) as u8;
        }
        Some(Self(bytes))
    }

    /// Parses the ID in a tree entry of the form `MODE BLOB`.
    pub(crate) fn from_tree_entry(entry: &str) -> Option<Self> {
        Self::parse(entry.split_once(' ')?.1)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, rest @ ..] = self.0;
        let (high, low) = (u32::from_be_bytes([a, b, c, d]), u128::from_be_bytes(rest));
        write!(formatter, "{high:08x}{low:032x}")
    }
}

/// Formats `ids` as the input of a git command that reads one object name per line.
pub(super) fn format_id_lines<'a>(ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<u8> {
    let mut lines = Vec::new();
    for id in ids {
        lines.extend_from_slice(id.to_string().as_bytes());
        lines.push(b'\n');
    }
    lines
}
