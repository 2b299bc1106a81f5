//! Masking of JSON values, and of any record that is stored as JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MASK, Secrets};

/// The serialized names of the fields that flow looks up or executes, which masking would break:
/// steps, versions, trees, paths and workflow sources. An `artifact` is masked before it is hashed,
/// and a loop item's `results` are copied from earlier events.
const IDENTIFIER_FIELDS: &str = "
    after agent approval artifact author base before by checked_tree commands created definition
    despite differences file folder from inputs key keys label labels outer queue results retry revises
    role route spends step steps to tree until versions work";

/// The serialized names of the fields that hold a user's JSON, whose keys and numbers are content.
const DATA_FIELDS: [&str; 2] = ["data", "value"];

impl Secrets {
    /// Masks every string, number and object key in `value`. A masked number becomes a string.
    pub fn mask_json(&self, value: &mut Value) {
        if self.is_empty() {
            return;
        }
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Number(number) => {
                let digits = number.to_string();
                let masked = self.mask(&digits);
                if masked != digits {
                    *value = masked.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_json(item);
                }
            }
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.mask_json(&mut field);
                    fields.insert(self.mask(&key), field);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Returns `record` with every field masked that is not in [`IDENTIFIER_FIELDS`], so that a new
    /// field is masked by default.
    pub(crate) fn mask_record<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        if self.is_empty() {
            return record;
        }
        let Ok(mut json) = serde_json::to_value(&record) else {
            return record;
        };
        let mut replacements = Vec::new();
        self.collect_replacements(&json, "", &mut replacements);

        let mut masked_record = record;
        for (pointer, masked) in replacements {
            let original = replace_at(&mut json, &pointer, masked);
            match T::deserialize(&json) {
                Ok(record) => masked_record = record,
                // The field is a digest or an enum tag, which a short secret matched by chance.
                Err(_) => {
                    replace_at(&mut json, &pointer, original);
                }
            }
        }
        masked_record
    }

    /// Adds the JSON pointer and the masked value of each field of `value` that contains a secret.
    fn collect_replacements(
        &self,
        value: &Value,
        pointer: &str,
        replacements: &mut Vec<(String, Value)>,
    ) {
        let name = pointer.rsplit('/').next().unwrap_or_default();
        let is_content = match value {
            Value::String(_) => true,
            Value::Array(items) if items.iter().all(Value::is_string) => true,
            _ => DATA_FIELDS.contains(&name),
        };
        if is_content {
            let mut masked = value.clone();
            self.mask_json(&mut masked);
            if masked != *value {
                replacements.push((pointer.to_owned(), masked));
            }
        } else if let Value::Array(items) = value {
            for (index, item) in items.iter().enumerate() {
                self.collect_replacements(item, &format!("{pointer}/{index}"), replacements);
            }
        } else if let Value::Object(fields) = value {
            for (key, field) in fields {
                let mut identifiers = IDENTIFIER_FIELDS.split_ascii_whitespace();
                if !identifiers.any(|identifier| identifier == key) {
                    let key = key.replace('~', "~0").replace('/', "~1");
                    self.collect_replacements(field, &format!("{pointer}/{key}"), replacements);
                }
            }
        }
    }
}

/// Puts `value` at `pointer` in `json`, and returns the previous value.
fn replace_at(json: &mut Value, pointer: &str, value: Value) -> Value {
    match json.pointer_mut(pointer) {
        Some(field) => std::mem::replace(field, value),
        None => value,
    }
}

/// Returns `json` with `replacement` for each number that masking the text has made invalid.
pub(crate) fn replace_masked_numbers(json: &str, replacement: &str) -> String {
    let mut result = String::with_capacity(json.len());
    let mut token = String::new();
    let (mut is_in_string, mut is_escaped) = (false, false);
    // The final newline ends the last token.
    for character in json.chars().chain(['\n']) {
        if !is_in_string && (character.is_ascii_digit() || "*+-.eE".contains(character)) {
            token.push(character);
            continue;
        }
        let is_masked = token.contains(MASK);
        result.push_str(if is_masked { replacement } else { &token });
        token.clear();
        result.push(character);
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
    }
    result.pop();
    result
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Outcome {
        Done1,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Record {
        step: String,
        outcome: Outcome,
        count: u32,
        message: String,
        data: Value,
    }

    #[test]
    fn short_secret_is_masked_in_content_and_not_in_structure() {
        let build_record = |message: &str, data| Record {
            step: "step1".to_owned(),
            outcome: Outcome::Done1,
            count: 1,
            message: message.to_owned(),
            data,
        };
        let secrets = Secrets::from_values(["1".to_owned()].into_iter());
        assert_eq!(
            secrets.mask_record(build_record("a1", json!({ "step": 1, "k1": 2 }))),
            build_record("a***", json!({ "step": "***", "k***": 2 }))
        );
    }

    #[test]
    fn masked_number_is_replaced_only_outside_strings() {
        assert_eq!(
            replace_masked_numbers(r#"{"a\"": [-***.5, 1e3, true], "***": ***}"#, "0"),
            r#"{"a\"": [0, 1e3, true], "***": 0}"#
        );
    }
}
