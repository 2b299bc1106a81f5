//! The strings to search for, given the value of a secret.

use indexmap::IndexSet;
use serde_json::Value;

use super::MIN_DISTINCTIVE_BYTES;

const BASE64_ALPHABET: &[u8; 64] =
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Returns `value`, its fragments, and its base64 and hex encodings.
///
/// Escapes have too many spellings to list, so the searched text is [decoded](super::decode).
pub(super) fn list_patterns(value: &str) -> IndexSet<String> {
    let value = value.trim();
    let mut patterns = IndexSet::new();

    // A command may print only some lines of a secret (`head`), or join its lines with spaces
    // (unquoted shell expansion). A short line, such as `}`, reveals nothing.
    let lines = value.lines().map(str::trim);
    let long_lines = lines.filter(|line| line.len() >= MIN_DISTINCTIVE_BYTES);
    let joined = value.split_whitespace().collect::<Vec<_>>().join(" ");
    for fragment in long_lines.chain([joined.as_str(), value]) {
        patterns.insert(fragment.to_owned());
        // An agent's output is JSON, which escapes the JSON that a tool printed a second time.
        let quoted = Value::from(fragment).to_string();
        patterns.insert(quoted[1..quoted.len() - 1].to_owned());
    }
    // A query string has `+` for a space.
    patterns.insert(value.replace(' ', "+"));

    let hex: String = value.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut encodings = vec![hex.to_ascii_uppercase(), hex];
    for base64 in list_base64_encodings(value.as_bytes()) {
        encodings.push(base64.replace('+', "-").replace('/', "_"));
        encodings.push(base64);
    }
    encodings.retain(|encoding| encoding.len() >= MIN_DISTINCTIVE_BYTES);
    patterns.extend(encodings);
    patterns
}

/// Returns the padded encoding of `bytes` and, for each of their three alignments in longer data,
/// the characters that depend on `bytes` alone.
fn list_base64_encodings(bytes: &[u8]) -> Vec<String> {
    let mut padded = encode_base64(bytes);
    while !padded.len().is_multiple_of(4) {
        padded.push('=');
    }
    let mut encodings = vec![padded];
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], bytes].concat();
        let range = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        encodings.extend(encode_base64(&shifted).get(range).map(str::to_owned));
    }
    encodings
}

/// Encodes `bytes` without padding.
fn encode_base64(bytes: &[u8]) -> String {
    let mut text = String::new();
    for group in bytes.chunks(3) {
        let mut word = [0; 4];
        word[..group.len()].copy_from_slice(group);
        let bits = u32::from_be_bytes(word);
        for index in 0..=group.len() {
            let digit = (bits >> (26 - 6 * index)) & 0x3F;
            text.push(BASE64_ALPHABET[digit as usize].into());
        }
    }
    text
}
