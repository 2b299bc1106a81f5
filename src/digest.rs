//! Content digests, which fingerprints and the blob store are built from.

use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A BLAKE3 hash, serialized as 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, JsonSchema)]
#[schemars(with = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }

    /// Hashes the content of the file at `path`, without loading all of it into memory.
    pub(crate) fn from_file(path: &Path) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path)?)?;
        Ok(Self(*hasher.finalize().as_bytes()))
    }

    /// Hashes the JSON form of `value`, with object keys sorted so that their order has no effect.
    ///
    /// The serialized field names are part of the input: changing one changes the digest.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be represented as JSON.
    pub fn from_json(value: &impl Serialize) -> Self {
        let mut json = serde_json::to_value(value).expect("hashed values have only string keys");
        json.sort_all_objects();
        Self::from_bytes(json.to_string().as_bytes())
    }

    /// Hashes the concatenation of `self` and `other`. The result depends on their order.
    #[must_use]
    pub(crate) fn combine(self, other: Self) -> Self {
        Self::from_bytes([self.0, other.0].as_flattened())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

impl std::str::FromStr for Digest {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(hex).map(|hash| Self(*hash.as_bytes()))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn digest_depends_on_array_order_but_not_key_order() {
        let original = json!({"a": 1, "b": {"c": [1, 2], "d": 3}});
        assert_eq!(
            Digest::from_json(&original),
            Digest::from_json(&json!({"b": {"d": 3, "c": [1, 2]}, "a": 1}))
        );
        assert_ne!(
            Digest::from_json(&original),
            Digest::from_json(&json!({"a": 1, "b": {"c": [2, 1], "d": 3}}))
        );
    }
}
