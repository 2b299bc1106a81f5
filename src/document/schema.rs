//! Generates the JSON Schemas that are published for editors.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

/// Makes `schema` accept any key with the prefix `x-`, under which users can define YAML anchors.
pub(crate) fn allow_extension_keys(schema: &mut Schema) {
    let description = "An extension key, which flow ignores. Use it to define YAML anchors.";
    schema.insert(
        "patternProperties".to_owned(),
        json!({ "^x-": { "description": description } }),
    );
}

/// Returns the draft-07 JSON Schema of the files that are parsed as `T`, pretty-printed.
pub(crate) fn generate_schema<T: JsonSchema>() -> String {
    let generator = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(allow_scalars_as_strings))
        .with_transform(RecursiveTransform(unwrap_description))
        .into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<T>().as_value())
}

/// Makes a string `schema` also accept numbers and booleans.
///
/// Where a string is expected, the parser takes the source text of `1.10` or `true`, so an editor
/// must not flag them.
fn allow_scalars_as_strings(schema: &mut Schema) {
    if schema.get("enum").is_some() || schema.get("const").is_some() {
        return;
    }
    let Some(types) = schema.get_mut("type") else {
        return;
    };
    let mut allowed_types = match types.as_array() {
        Some(list) => list.clone(),
        None => vec![types.clone()],
    };
    if allowed_types.contains(&json!("string")) {
        allowed_types.extend([json!("number"), json!("boolean")]);
        *types = Value::Array(allowed_types);
    }
}

/// Joins the wrapped lines of each paragraph in the description of `schema`.
///
/// Descriptions come from doc comments, and editors display each line break as a new paragraph.
fn unwrap_description(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        let paragraphs: Vec<String> = description
            .split("\n\n")
            .map(|paragraph| paragraph.replace('\n', " "))
            .collect();
        *description = paragraphs.join("\n\n");
    }
}
