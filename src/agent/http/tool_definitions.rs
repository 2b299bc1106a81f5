//! Converts tools to definitions that every model API accepts. MCP permits names and schemas that
//! the APIs reject, and one such tool would fail every request.

use serde_json::{Value, json};

use crate::tools::Toolbox;

const MAX_NAME_BYTES: usize = 64;
/// genai replaces a tool of this name with Anthropic's own web search.
const RESERVED_NAME: &str = "web_search";
/// Keywords that OpenAI and Anthropic reject at the top level of a tool's schema.
const NESTED_ONLY_KEYWORDS: [&str; 5] = ["oneOf", "anyOf", "allOf", "enum", "not"];

/// Gives each tool of `toolbox` a valid and unique name, and returns the definitions.
pub(super) fn prepare_tool_definitions(toolbox: &mut Toolbox) -> Vec<genai::chat::Tool> {
    let mut used_names = vec![RESERVED_NAME.to_owned()];
    let mut definitions = Vec::new();
    for tool in &mut toolbox.0 {
        tool.name = to_unique_name(&to_valid_name(&tool.name), &used_names);
        used_names.push(tool.name.clone());
        definitions.push(
            genai::chat::Tool::new(&*tool.name)
                .with_description(&tool.description)
                .with_schema(to_parameter_schema(&tool.schema)),
        );
    }
    definitions
}

/// Returns `name` changed to match `[A-Za-z_][A-Za-z0-9_-]{0,63}`.
pub(super) fn to_valid_name(name: &str) -> String {
    let is_invalid = |character: char| !character.is_ascii_alphanumeric() && character != '-';
    let mut valid_name = name.replace(is_invalid, "_");
    if !valid_name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        valid_name.insert(0, '_');
    }
    valid_name.truncate(MAX_NAME_BYTES);
    valid_name
}

/// Returns the valid `name`, with a numeric suffix if it is in `used_names`.
fn to_unique_name(name: &str, used_names: &[String]) -> String {
    let mut unique_name = name.to_owned();
    let mut number = 1;
    while used_names.contains(&unique_name) {
        number += 1;
        let suffix = format!("_{number}");
        let prefix = &name[..name.len().min(MAX_NAME_BYTES - suffix.len())];
        unique_name = format!("{prefix}{suffix}");
    }
    unique_name
}

/// Returns `schema` as an object schema with `properties`. The properties of top-level
/// alternatives become optional properties, and the tool itself validates their combination.
fn to_parameter_schema(schema: &Value) -> Value {
    let mut keywords = schema.as_object().cloned().unwrap_or_default();
    let mut properties = schema["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    for keyword in NESTED_ONLY_KEYWORDS {
        let Some(Value::Array(alternatives)) = keywords.shift_remove(keyword) else {
            continue;
        };
        for alternative in &alternatives {
            for (name, property) in alternative["properties"].as_object().into_iter().flatten() {
                properties.entry(name).or_insert_with(|| property.clone());
            }
        }
    }
    keywords.insert("type".to_owned(), "object".into());
    keywords.insert("properties".to_owned(), properties.into());
    let mut parameters = keywords.into();
    add_missing_items(&mut parameters);
    parameters
}

/// Adds `items` to each array schema in `schema` that has none, which OpenAI requires.
fn add_missing_items(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            let is_array = match keywords.get("type") {
                Some(Value::Array(types)) => types.contains(&"array".into()),
                single_type => single_type.is_some_and(|name| name == "array"),
            };
            if is_array {
                keywords.entry("items").or_insert(json!({}));
            }
            for value in keywords.values_mut() {
                add_missing_items(value);
            }
        }
        Value::Array(schemas) => {
            for value in schemas {
                add_missing_items(value);
            }
        }
        _ => {}
    }
}
