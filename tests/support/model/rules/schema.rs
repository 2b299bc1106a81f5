//! The subsets of JSON Schema that providers accept. Each function returns the first violation.

use serde_json::Value;

use super::{find_present_key, find_unknown_key, get_array_items, get_string, has_word};

/// Returns `schema` and all schemas in it.
fn list_subschemas(schema: &Value) -> Vec<&Value> {
    let mut children = Vec::new();
    for key in ["properties", "$defs", "definitions"] {
        children.extend(
            schema[key]
                .as_object()
                .into_iter()
                .flat_map(|map| map.values()),
        );
    }
    for key in ["anyOf", "allOf", "oneOf", "prefixItems"] {
        children.extend(get_array_items(&schema[key]));
    }
    for key in ["items", "additionalProperties"] {
        children.extend(schema.get(key).filter(|child| child.is_object()));
    }
    let mut schemas = vec![schema];
    schemas.extend(children.into_iter().flat_map(list_subschemas));
    schemas
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || get_array_items(&schema["type"]).contains(&name.into())
}

/// Checks that `schema` is valid against the meta-schema of JSON Schema 2020-12.
pub fn check_validity(schema: &Value) -> Result<(), String> {
    jsonschema::draft202012::meta::validate(schema).map_err(|error| error.to_string())
}

/// Checks the parameters of a function that is not strict. OpenAI's server requires this of them,
/// although its documentation does not say so.
pub fn check_openai_parameters(schema: &Value) -> Result<(), String> {
    check_validity(schema)?;
    if schema["type"] != "object" || find_present_key(schema, "oneOf anyOf allOf not").is_some() {
        return Err(
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/\
                    'not' at the top level."
                .to_owned(),
        );
    }
    for subschema in list_subschemas(schema) {
        if has_type(subschema, "array") && subschema["items"].is_null() {
            return Err("array schema missing items.".to_owned());
        }
    }
    Ok(())
}

/// developers.openai.com/api/docs/guides/structured-outputs, "Supported schemas"
pub fn check_openai_strict(schema: &Value) -> Result<(), String> {
    const UNSUPPORTED_KEYWORDS: &str = "allOf oneOf not dependentRequired dependentSchemas if then \
        else unevaluatedProperties propertyNames minProperties maxProperties unevaluatedItems \
        contains minContains maxContains uniqueItems";
    const FORMATS: &str = "date-time time date duration email hostname ipv4 ipv6 uuid";
    check_openai_parameters(schema)?;
    for subschema in list_subschemas(schema) {
        if let Some(keyword) = find_present_key(subschema, UNSUPPORTED_KEYWORDS) {
            return Err(format!("'{keyword}' is not permitted."));
        }
        if find_present_key(subschema, "type anyOf $ref enum const").is_none() {
            return Err("schema must have a 'type' key.".to_owned());
        }
        check_format(subschema, FORMATS)?;
        if !has_type(subschema, "object") {
            continue;
        }
        if subschema["additionalProperties"] != false {
            return Err(
                "'additionalProperties' is required to be supplied and to be false.".into(),
            );
        }
        for (name, _) in subschema["properties"].as_object().into_iter().flatten() {
            if !get_array_items(&subschema["required"]).contains(&name.as_str().into()) {
                return Err(format!(
                    "'required' is required to be supplied and to be an array including every key \
                     in properties. Missing '{name}'."
                ));
            }
        }
    }
    Ok(())
}

/// platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules
pub fn check_anthropic_strict(schema: &Value) -> Result<(), String> {
    const UNSUPPORTED_KEYWORDS: &str = "oneOf not minimum maximum exclusiveMinimum \
        exclusiveMaximum multipleOf minLength maxLength maxItems uniqueItems contains";
    const FORMATS: &str = "date-time time date duration email hostname uri ipv4 ipv6 uuid";
    check_validity(schema)?;
    for subschema in list_subschemas(schema) {
        if let Some(keyword) = find_present_key(subschema, UNSUPPORTED_KEYWORDS) {
            return Err(format!("property '{keyword}' is not supported"));
        }
        if subschema["minItems"].as_u64() > Some(1) {
            return Err("'minItems' values other than 0 or 1 are not supported".to_owned());
        }
        if subschema["anyOf"].is_array()
            && let Some(keyword) = find_present_key(subschema, "type properties")
        {
            return Err(format!("For 'anyOf', '{keyword}' is not supported"));
        }
        if subschema["$ref"] == "#" || get_string(&subschema["$ref"]).contains("://") {
            return Err("recursive and external references are not supported".to_owned());
        }
        if has_type(subschema, "object") && subschema["additionalProperties"] != false {
            return Err(
                "For 'object' type, 'additionalProperties' must be explicitly set to false".into(),
            );
        }
        check_format(subschema, FORMATS)?;
    }
    Ok(())
}

/// Checks a `Schema` of ai.google.dev/api/caching, which is a subset of OpenAPI and not JSON Schema.
pub fn check_gemini_openapi(schema: &Value) -> Result<(), String> {
    const FIELDS: &str = "type format title description nullable enum maxItems minItems properties \
        required minProperties maxProperties minLength maxLength pattern example anyOf \
        propertyOrdering default items minimum maximum";
    for subschema in list_subschemas(schema) {
        if let Some(keyword) = find_unknown_key(subschema, FIELDS) {
            return Err(format!("Unknown name \"{keyword}\": Cannot find field."));
        }
        if subschema["type"].is_array() {
            return Err(
                "Unknown name \"type\": Proto field is not repeating, cannot start list.".into(),
            );
        }
    }
    Ok(())
}

/// Checks that a string schema has no `format`, or one of the space-separated `formats`.
fn check_format(schema: &Value, formats: &str) -> Result<(), String> {
    match schema["format"].as_str() {
        Some(format) if has_type(schema, "string") && !has_word(formats, format) => {
            Err(format!("'{format}' is not a valid format."))
        }
        _ => Ok(()),
    }
}
