//! Converts the report's schema to the subset of JSON Schema that structured output accepts. flow
//! still validates each report against the whole schema.

use serde_json::{Value, json};

use crate::agent::Invocation;
use crate::agent::json::as_elements;

/// Keywords that Anthropic's structured output rejects, as does OpenAI's for some models.
const CONSTRAINT_KEYWORDS: [&str; 6] = [
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
];

/// Returns the schema of the report of `invocation`. It permits edits to a previous version only if
/// `supports_tools` is set, because the model needs a tool to read that version.
pub(super) fn build_report_schema(invocation: &Invocation, supports_tools: bool) -> Value {
    if supports_tools && invocation.submissions.accepts_edits() {
        return invocation.submissions.schema();
    }
    let mut schema = crate::tools::build_report_schema(invocation.task.output_schema.as_ref());
    if invocation.task.output_schema.is_some() {
        let mut required = as_elements(&schema["required"]).to_vec();
        required.push("data".into());
        schema["required"] = required.into();
    }
    schema
}

/// Returns `schema` without constraints and with `additionalProperties: false`, which is the form
/// that Anthropic requires. Returns `None` if part of `schema` is open, so has no such form.
pub(super) fn to_closed_schema(schema: &Value) -> Option<Value> {
    let mut closed = schema.as_object()?.clone();
    closed.retain(|keyword, _| !CONSTRAINT_KEYWORDS.contains(&keyword.as_str()));
    let types = list_types(schema);
    if types.is_empty() {
        return None;
    }
    if types.contains(&"array".into()) {
        closed.insert("items".to_owned(), to_closed_schema(&schema["items"])?);
    }
    if types.contains(&"object".into()) {
        let mut properties = schema["properties"].as_object()?.clone();
        for name in as_elements(&schema["required"]) {
            properties.get(name.as_str()?)?;
        }
        for property in properties.values_mut() {
            *property = to_closed_schema(property)?;
        }
        closed.insert("properties".to_owned(), properties.into());
        closed.insert("additionalProperties".to_owned(), false.into());
    }
    Some(closed.into())
}

/// Returns OpenAI's `json_schema` format for the report `schema`, in strict mode if `schema` has a
/// strict form.
pub(super) fn build_openai_format(schema: &Value) -> Value {
    match to_strict_schema(schema) {
        Some(strict) => json!({ "name": "report", "strict": true, "schema": strict }),
        None => json!({ "name": "report", "strict": false, "schema": schema }),
    }
}

/// Strict mode requires every property, so an optional one must accept null. A report's null
/// fields count as omitted, except inside `data`, where null would fail validation.
fn to_strict_schema(schema: &Value) -> Option<Value> {
    let mut strict = to_closed_schema(schema)?;
    if has_optional_property(&strict["properties"]["data"]) {
        return None;
    }
    require_all_properties(&mut strict);
    Some(strict)
}

fn has_optional_property(schema: &Value) -> bool {
    let required = as_elements(&schema["required"]);
    let mut properties = schema["properties"].as_object().into_iter().flatten();
    schema.get("items").is_some_and(has_optional_property)
        || properties.any(|(name, property)| {
            !required.contains(&name.as_str().into()) || has_optional_property(property)
        })
}

fn require_all_properties(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        require_all_properties(items);
    }
    let required = as_elements(&schema["required"]).to_vec();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    for (name, property) in properties.iter_mut() {
        require_all_properties(property);
        if !required.contains(&name.as_str().into()) {
            allow_null(property);
        }
    }
    schema["required"] = properties.keys().cloned().collect();
}

fn allow_null(schema: &mut Value) {
    let mut types = list_types(schema);
    if !types.contains(&"null".into()) {
        types.push("null".into());
        schema["type"] = types.into();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum")
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
}

fn list_types(schema: &Value) -> Vec<Value> {
    match &schema["type"] {
        Value::Null => Vec::new(),
        Value::Array(types) => types.clone(),
        single_type => vec![single_type.clone()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strict_schema_requires_every_property_and_allows_null_once() {
        let choice = json!({ "type": "string", "enum": ["a"] });
        let schema = json!({
            "type": "object",
            "required": ["summary"],
            "properties": {
                "summary": { "type": "string", "minLength": 1 },
                "disagrees": { "type": ["object", "null"], "properties": { "choice": choice } },
            },
        });
        let expected = json!({
            "type": "object",
            "required": ["summary", "disagrees"],
            "additionalProperties": false,
            "properties": {
                "summary": { "type": "string" },
                "disagrees": {
                    "type": ["object", "null"],
                    "required": ["choice"],
                    "additionalProperties": false,
                    "properties": { "choice": { "type": ["string", "null"], "enum": ["a", null] } },
                },
            },
        });
        assert_eq!(to_strict_schema(&schema), Some(expected));
    }

    #[test]
    fn open_or_optional_data_has_no_strict_form() {
        let integer = json!({ "type": "integer" });
        for data in [
            json!({}),
            json!({ "type": "object" }),
            json!({ "type": "array", "items": {} }),
            json!({ "type": "object", "properties": {}, "required": ["id"] }),
            json!({ "type": "object", "properties": { "id": integer } }),
        ] {
            let schema = json!({ "type": "object", "properties": { "data": data } });
            assert_eq!(to_strict_schema(&schema), None, "{schema}");
        }
    }
}
