//! The structure of the files in `schemas/`. Other tests check that those files match the code.

use serde_json::Value;

use crate::assert_golden;
use crate::support::REPOSITORY_ROOT;

/// Removes the documentation. A property that is named `description` or `summary` is an object, so it is kept.
fn remove_descriptions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| {
                !(matches!(key.as_str(), "description" | "summary") && field.is_string())
            });
            for field in fields.values_mut() {
                remove_descriptions(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_descriptions(item);
            }
        }
        _ => {}
    }
}

/// Appends `value` to `output` as lines of `path = JSON`, splitting each object that is too long for one line.
fn write_lines(path: &str, value: &Value, output: &mut String) {
    const MAX_JSON_BYTES: usize = 160;
    let json = value.to_string();
    match value.as_object() {
        Some(fields) if json.len() > MAX_JSON_BYTES => {
            for (key, field) in fields {
                write_lines(&format!("{path}.{key}"), field, output);
            }
        }
        _ => *output += &format!("{path} = {json}\n"),
    }
}

#[test]
fn schema_structure_is_unchanged() {
    let mut output = String::new();
    for file in [
        "config.schema",
        "openapi",
        "report.schema",
        "role.schema",
        "script.schema",
        "test.schema",
        "workflow.schema",
    ] {
        let text =
            std::fs::read_to_string(format!("{REPOSITORY_ROOT}/schemas/{file}.json")).unwrap();
        let mut schema: Value = serde_json::from_str(&text).unwrap();
        if let Some(package_version) = schema.pointer_mut("/info/version") {
            package_version.take();
        }
        remove_descriptions(&mut schema);
        schema.sort_all_objects();
        write_lines(file.trim_end_matches(".schema"), &schema, &mut output);
    }
    assert_golden("schemas", &output);
}
