//! Checks the JSON of every stored type against the samples in `tests/golden/stored/`.
//!
//! Each line of a sample file is a value that must deserialize and then serialize to the same text. A line of the form
//! `{"$input": A, "$output": B}` covers defaults: `A` must serialize as `B`. Existing stores contain these forms, so
//! add lines for new fields and variants, and never edit an existing line.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

type RoundTrip = fn(&Value) -> serde_json::Result<String>;

/// The name of each sample file, with its top-level type. Nested types are covered through these.
const STORED_TYPES: [(&str, RoundTrip); 9] = [
    ("events", round_trip::<crate::journal::Event>),
    ("run_setup", round_trip::<crate::engine::RunParameters>),
    ("run_agents", round_trip::<crate::agent::Cast>),
    (
        "run_definition",
        round_trip::<crate::workflow::WorkflowSources>,
    ),
    (
        "inbox_request",
        round_trip::<crate::engine::DecisionRequest>,
    ),
    ("inbox_reply", round_trip::<crate::engine::DecisionResponse>),
    (
        "remote_request",
        round_trip::<crate::execute::ExecutionRequest>,
    ),
    (
        "artifact_standing",
        round_trip::<crate::store::ApprovalStatus>,
    ),
    ("memory_type", round_trip::<crate::memory::EntryKind>),
];

/// A name that no enum has as a variant.
const UNKNOWN_VARIANT: &str = "?";

struct Sample {
    /// `file:line`, for failure messages.
    location: String,
    input: Value,
    expected_output: Value,
    round_trip: RoundTrip,
}

fn round_trip<T: Serialize + DeserializeOwned>(input: &Value) -> serde_json::Result<String> {
    serde_json::to_string(&serde_json::from_str::<T>(&input.to_string())?)
}

fn load_samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    for (name, round_trip) in STORED_TYPES {
        let path = format!(
            "{}/tests/golden/stored/{name}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        );
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(!text.is_empty(), "{path} has no samples");
        for (index, line) in text.lines().enumerate() {
            let value: Value = serde_json::from_str(line).unwrap();
            samples.push(Sample {
                location: format!("{name}.jsonl:{}", index + 1),
                input: value.get("$input").unwrap_or(&value).clone(),
                expected_output: value.get("$output").unwrap_or(&value).clone(),
                round_trip,
            });
        }
    }
    samples
}

/// Returns one copy of `value` for each string and object key in it, with that one replaced by [`UNKNOWN_VARIANT`].
/// Each copy is paired with the text that was replaced.
fn list_mutations(value: &Value) -> Vec<(String, Value)> {
    let mut mutations = Vec::new();
    match value {
        Value::String(text) => mutations.push((text.clone(), UNKNOWN_VARIANT.into())),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                for (replaced, mutated_item) in list_mutations(item) {
                    let mut copy = value.clone();
                    copy[index] = mutated_item;
                    mutations.push((replaced, copy));
                }
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let mut renamed = fields.clone();
                renamed.shift_remove(key);
                renamed.insert(UNKNOWN_VARIANT.to_owned(), field.clone());
                mutations.push((key.clone(), renamed.into()));
                for (replaced, mutated_field) in list_mutations(field) {
                    let mut copy = value.clone();
                    copy[key] = mutated_field;
                    mutations.push((replaced, copy));
                }
            }
        }
        _ => {}
    }
    mutations
}

/// Returns the variant names that serde lists in an "unknown variant" error, or `None` for any other error.
fn parse_expected_variants(error: &serde_json::Error) -> Option<BTreeSet<String>> {
    let message = error.to_string();
    let list = message.strip_prefix(&format!("unknown variant `{UNKNOWN_VARIANT}`, expected"))?;
    Some(
        list.split('`')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect(),
    )
}

#[test]
fn stored_values_serialize_to_the_same_json() {
    for sample in load_samples() {
        let output = (sample.round_trip)(&sample.input)
            .unwrap_or_else(|error| panic!("{}: {error}", sample.location));
        assert_eq!(
            output,
            sample.expected_output.to_string(),
            "{}",
            sample.location
        );
    }
}

/// Finds the enums, nested ones included, by corrupting each name in each sample and reading serde's error.
#[test]
fn every_variant_of_every_stored_enum_has_a_sample() {
    // An enum is identified by the set of its variant names.
    let mut sampled_by_enum: BTreeMap<BTreeSet<String>, BTreeSet<String>> = BTreeMap::new();
    for sample in load_samples() {
        for (replaced, mutated) in list_mutations(&sample.input) {
            if let Err(error) = (sample.round_trip)(&mutated)
                && let Some(variants) = parse_expected_variants(&error)
            {
                sampled_by_enum
                    .entry(variants)
                    .or_default()
                    .insert(replaced);
            }
        }
    }
    assert!(
        !sampled_by_enum.is_empty(),
        "no enum was found: has serde's \"unknown variant\" message changed?"
    );
    for (variants, sampled) in &sampled_by_enum {
        let missing: Vec<_> = variants.difference(sampled).collect();
        assert!(
            missing.is_empty(),
            "tests/golden/stored has no sample for {missing:?}, of the enum {variants:?}"
        );
    }
}
