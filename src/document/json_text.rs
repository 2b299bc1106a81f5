//! Decodes the arrays and objects that some models and clients send as strings of JSON text.

use serde_json::Value;

use super::json::{Precision, parse_json};

/// The maximum number of subschemas that are visited to find the alternatives for one value. It
/// bounds the work for a cyclic `$ref`.
const MAX_VISITED_SCHEMAS: usize = 256;

/// The schema that permits every value.
static ANY_VALUE: Value = Value::Bool(true);

/// Replaces each string in `value` with the array or object that it encodes, wherever `schema`
/// permits that type and no string.
///
/// A string that is not valid JSON, or whose numbers would be rounded, is left for validation to
/// refuse.
pub(crate) fn decode_json_text(value: &mut Value, schema: &Value) {
    decode_value(value, vec![schema], schema);
}

/// Decodes `value`, which must match one of `schemas`. `root` is the target of their references.
fn decode_value<'a>(value: &mut Value, schemas: Vec<&'a Value>, root: &'a Value) {
    let mut alternatives = list_alternatives(schemas, root);
    let is_permitted = |name| alternatives.iter().any(|schema| permits_type(schema, name));
    if let Value::String(text) = value {
        let is_container = match text.trim_start().chars().next() {
            Some('[') => is_permitted("array"),
            Some('{') => is_permitted("object"),
            _ => false,
        };
        if is_container
            && !is_permitted("string")
            && let Ok(decoded) = parse_json(text, Precision::Value)
        {
            *value = decoded;
        }
    }
    match value {
        Value::Array(items) => {
            alternatives.retain(|schema| permits_type(schema, "array"));
            for (index, item) in items.iter_mut().enumerate() {
                let schemas = alternatives
                    .iter()
                    .map(|schema| get_item_schema(schema, index));
                decode_value(item, schemas.collect(), root);
            }
        }
        Value::Object(fields) => {
            alternatives.retain(|schema| permits_type(schema, "object"));
            for (key, field) in fields {
                let schemas = alternatives
                    .iter()
                    .map(|schema| get_property_schema(schema, key));
                decode_value(field, schemas.collect(), root);
            }
        }
        _ => {}
    }
}

/// Replaces each of `pending` that has no `type` with the schemas that it refers to or combines.
/// The union of the result permits at least the values that the union of `pending` does.
fn list_alternatives<'a>(mut pending: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut alternatives = Vec::new();
    for _ in 0..MAX_VISITED_SCHEMAS {
        let Some(schema) = pending.pop() else {
            return alternatives;
        };
        let referenced = schema["$ref"]
            .as_str()
            .and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        let combined = ["anyOf", "oneOf", "allOf"]
            .iter()
            .find_map(|keyword| schema[keyword].as_array());
        if schema.get("type").is_some() {
            alternatives.push(schema);
        } else if let Some(referenced) = referenced {
            pending.push(referenced);
        } else if let Some(combined) = combined {
            pending.extend(combined);
        } else {
            alternatives.push(schema);
        }
    }
    vec![&ANY_VALUE]
}

fn permits_type(schema: &Value, type_name: &str) -> bool {
    match &schema["type"] {
        Value::String(name) => name == type_name,
        Value::Array(names) => names.iter().any(|name| name == type_name),
        _ => *schema != false,
    }
}

fn get_item_schema(schema: &Value, index: usize) -> &Value {
    let item_schema = match &schema["items"] {
        Value::Array(tuple) => tuple.get(index),
        items => schema["prefixItems"].get(index).or(Some(items)),
    };
    item_schema.unwrap_or(&ANY_VALUE)
}

fn get_property_schema<'a>(schema: &'a Value, key: &str) -> &'a Value {
    match schema["properties"].get(key) {
        Some(property) => property,
        None if schema.get("patternProperties").is_some() => &ANY_VALUE,
        None => &schema["additionalProperties"],
    }
}
