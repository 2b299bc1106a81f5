//! The rules that OpenAI's two APIs share. "The SDK" is src/openai/types/ in openai/openai-python.

use serde_json::Value;

use super::{
    CheckResult, ErrorResponse, Exchange, find_unknown_key, get_string, is_valid_name, schema,
};

/// Rejects a key of `object` that is not among the space-separated `known_keys`. `path` is the
/// prefix of the key's name in the error.
pub fn check_keys(object: &Value, known_keys: &str, path: &str) -> CheckResult {
    let Some(key) = find_unknown_key(object, known_keys) else {
        return Ok(());
    };
    let error = ErrorResponse::new(400, format!("Unknown parameter: '{path}{key}'."))
        .with_code("unknown_parameter")
        .with_parameter(format!("{path}{key}"));
    Err(error.into())
}

/// Rejects the parameter `key` if the request has it.
pub fn check_absent(body: &Value, key: &str) -> CheckResult {
    if body[key].is_null() {
        return Ok(());
    }
    let message = format!("Unsupported parameter: '{key}' is not supported with this model.");
    let error = ErrorResponse::new(400, message)
        .with_code("unsupported_parameter")
        .with_parameter(key);
    Err(error.into())
}

/// Checks the parameters that depend on the model. `reasoning_effort` is the request's, or null.
pub fn check_model_parameters(exchange: &Exchange, reasoning_effort: &Value) -> CheckResult {
    let body = &exchange.request.body;
    let version = exchange.request.parse_model_version("gpt-");
    // developers.openai.com/api/docs/guides/latest-model, "Parameter compatibility"
    if version >= Some((5, 0)) && reasoning_effort != "none" {
        check_absent(body, "top_p")?;
        if body["temperature"].as_f64() != Some(1.0) {
            check_absent(body, "temperature")?;
        }
    }
    // `PromptCacheOptions` in the SDK
    if version.is_some_and(|version| version < (5, 6)) {
        check_absent(body, "prompt_cache_options")?;
    }
    // `StreamOptions` in the SDK
    require!(
        body["stream_options"].is_null() || body["stream"] == true,
        "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    );
    Ok(())
}

/// Checks the `name` of a function or a schema (shared_params/function_definition.py in the SDK).
pub fn check_name(definition: &Value, path: &str) -> CheckResult {
    require!(
        is_valid_name(&definition["name"], "_-", 64),
        "Invalid '{path}.name': expected a string of at most 64 characters that matches the \
         pattern '^[a-zA-Z0-9_-]+$'."
    );
    Ok(())
}

/// Checks the `parameters` of `function`.
pub fn check_function_schema(function: &Value, path: &str) -> CheckResult {
    let result = match (&function["parameters"], function["strict"] == true) {
        (Value::Null, _) => Ok(()),
        (parameters, true) => schema::check_openai_strict(parameters),
        (parameters, false) => schema::check_openai_parameters(parameters),
    };
    result.map_err(|violation| {
        let name = get_string(&function["name"]);
        let message = format!("Invalid schema for function '{name}': {violation}");
        ErrorResponse::new(400, message)
            .with_code("invalid_function_parameters")
            .with_parameter(format!("{path}.parameters"))
            .into()
    })
}

/// Checks a response format of the type `json_schema`. `path` is the name of its parameter.
pub fn check_response_schema(format: &Value, path: &str) -> CheckResult {
    check_name(format, path)?;
    let result = match format["strict"].as_bool() {
        Some(true) => schema::check_openai_strict(&format["schema"]),
        _ => schema::check_validity(&format["schema"]),
    };
    result.map_err(|violation| {
        let name = get_string(&format["name"]);
        let message = format!("Invalid schema for response_format '{name}': {violation}");
        ErrorResponse::new(400, message).with_parameter(path).into()
    })
}
