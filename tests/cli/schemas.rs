//! The published schemas in schemas/ match the loader's types.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{REPOSITORY_ROOT, TestProject};

#[test]
fn published_schemas_are_up_to_date() {
    let project = TestProject::empty();
    for kind in flow::validate::SCHEMA_KINDS {
        let published = fs::read_to_string(
            Path::new(REPOSITORY_ROOT).join(format!("schemas/{kind}.schema.json")),
        )
        .unwrap();
        assert!(
            project.run_flow(&format!("schema {kind}")).stdout == published,
            "run: cargo run -- schema {kind} > schemas/{kind}.schema.json"
        );
    }
}

#[test]
fn workflow_schema_accepts_builtin_workflows_and_rejects_errors() {
    let schema = jsonschema::validator_for(
        &serde_json::from_str(&flow::validate::generate_schema("workflow").unwrap()).unwrap(),
    )
    .unwrap();
    let is_valid = |yaml: &str| schema.is_valid(&serde_saphyr::from_str::<Value>(yaml).unwrap());
    for file in ["new-project.yaml", "stages/build.yaml"] {
        assert!(
            is_valid(
                &fs::read_to_string(Path::new(REPOSITORY_ROOT).join("workflows").join(file))
                    .unwrap()
            ),
            "{file}"
        );
    }
    assert!(is_valid(
        "steps: { a: { run: true, needs: b, env: { V: 1.10 }, x-note: 1 } }"
    ));
    for invalid_yaml in [
        "steps: { a: { rnu: x } }",
        "steps: { a: { run: x, retry: often } }",
        "roles: { r: { access: all } }",
    ] {
        assert!(!is_valid(invalid_yaml), "{invalid_yaml}");
    }
}

/// Returns the names of the properties in `schema`, at any depth, that have no description.
fn find_undescribed_keys(schema: &Value) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(properties) = schema["properties"].as_object() {
        for (name, property) in properties {
            if property.get("description").is_none() {
                names.push(name.clone());
            }
        }
    }
    match schema {
        Value::Object(fields) => names.extend(fields.values().flat_map(find_undescribed_keys)),
        Value::Array(items) => names.extend(items.iter().flat_map(find_undescribed_keys)),
        _ => {}
    }
    names
}

#[test]
fn every_key_has_description() {
    for kind in flow::validate::SCHEMA_KINDS {
        let schema = serde_json::from_str(&flow::validate::generate_schema(kind).unwrap()).unwrap();
        assert_eq!(find_undescribed_keys(&schema), [""; 0], "{kind}");
    }
}
