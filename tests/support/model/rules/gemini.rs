//! What Gemini's `generateContent` rejects. Fields are those of ai.google.dev/api/generate-content
//! and ai.google.dev/api/caching.

use serde_json::Value;

use super::{
    CheckResult, ErrorResponse, Exchange, History, enumerate_items, find_present_key,
    find_unknown_key, get_array_items, get_string, has_word, is_valid_name, schema,
};

const FIELDS: &str = "model contents tools toolConfig safetySettings systemInstruction \
    generationConfig cachedContent serviceTier store";
const GENERATION_FIELDS: &str = "stopSequences responseMimeType responseSchema responseJsonSchema \
    responseModalities candidateCount maxOutputTokens temperature topP topK seed presencePenalty \
    frequencyPenalty responseLogprobs logprobs enableEnhancedCivicAnswers speechConfig \
    thinkingConfig imageConfig mediaResolution";
const DECLARATION_FIELDS: &str =
    "name description behavior parameters parametersJsonSchema response responseJsonSchema";
/// A part has exactly one of these.
const PART_DATA_FIELDS: &str = "text inlineData functionCall functionResponse fileData \
    executableCode codeExecutionResult";
const PART_METADATA_FIELDS: &str =
    "thought thoughtSignature partMetadata videoMetadata mediaResolution";
/// The signatures that ai.google.dev/gemini-api/docs/thought-signatures permits for a call that
/// the model did not generate.
const PLACEHOLDER_SIGNATURES: &str =
    "skip_thought_signature_validator context_engineering_is_the_way_to_go";

pub fn check_request(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &convert_keys_to_camel_case(&exchange.request.body);
    let config = &body["generationConfig"];
    check_keys(body, FIELDS, "")?;
    check_keys(config, GENERATION_FIELDS, "generation_config")?;
    check_schemas(config, "responseSchema", "responseJsonSchema")?;
    check_tools(body)?;
    // ai.google.dev/gemini-api/docs/structured-output: only Gemini 3 combines it with tools.
    let version = exchange.request.parse_model_version("gemini-");
    require!(
        config["responseMimeType"] != "application/json"
            || body["tools"].is_null()
            || version.is_none_or(|version| version >= (3, 0)),
        "Function calling with a response mime type: 'application/json' is unsupported"
    );
    let contents = get_array_items(&body["contents"]);
    require!(
        !contents.is_empty(),
        "* GenerateContentRequest.contents: contents is not specified"
    );
    for (index, content) in contents.iter().enumerate() {
        check_content(content, &format!("contents[{index}]"), history)?;
    }
    check_function_responses(contents)?;
    if exchange.requires_thought_signatures() {
        check_current_turn_signatures(contents)?;
    }
    Ok(())
}

/// Returns `value` with camelCase keys, because the API also accepts snake_case. Schemas and the
/// data of function calls stay unchanged.
fn convert_keys_to_camel_case(value: &Value) -> Value {
    const OPAQUE_FIELDS: &str =
        "args response parameters parametersJsonSchema responseSchema responseJsonSchema";
    let fields = match value {
        Value::Array(items) => return items.iter().map(convert_keys_to_camel_case).collect(),
        Value::Object(fields) => fields,
        _ => return value.clone(),
    };
    let mut converted = serde_json::Map::new();
    for (key, field) in fields {
        let mut words = key.split('_');
        let mut name = words.next().unwrap_or_default().to_owned();
        for word in words {
            name.extend(word.chars().take(1).flat_map(char::to_uppercase));
            name.extend(word.chars().skip(1));
        }
        let field = if has_word(OPAQUE_FIELDS, &name) {
            field.clone()
        } else {
            convert_keys_to_camel_case(field)
        };
        converted.insert(name, field);
    }
    converted.into()
}

fn check_keys(object: &Value, known_keys: &str, path: &str) -> CheckResult {
    let unknown_key = find_unknown_key(object, known_keys);
    require!(
        unknown_key.is_none(),
        "Invalid JSON payload received. Unknown name \"{}\" at '{path}': Cannot find field.",
        unknown_key.unwrap_or_default()
    );
    Ok(())
}

/// Checks the two mutually exclusive fields in which `object` can have a schema.
fn check_schemas(object: &Value, openapi_key: &str, json_schema_key: &str) -> CheckResult {
    let result = match (object.get(openapi_key), object.get(json_schema_key)) {
        (Some(_), Some(_)) => Err(format!("{openapi_key} excludes {json_schema_key}.")),
        (Some(schema), None) => schema::check_gemini_openapi(schema),
        (None, Some(Value::Null) | None) => Ok(()),
        (None, Some(schema)) => schema::check_validity(schema),
    };
    result.map_err(|violation| {
        ErrorResponse::new(400, format!("Invalid JSON payload received. {violation}")).into()
    })
}

fn check_tools(body: &Value) -> CheckResult {
    let mut names = Vec::new();
    for (tool_index, tool) in enumerate_items(&body["tools"]) {
        for (index, declaration) in enumerate_items(&tool["functionDeclarations"]) {
            let path = format!("tools[{tool_index}].function_declarations[{index}]");
            check_keys(declaration, DECLARATION_FIELDS, &path)?;
            let name = get_string(&declaration["name"]);
            require!(
                is_valid_name(&declaration["name"], "_.:-", 128)
                    && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_'),
                "* GenerateContentRequest.{path}.name: Invalid function name. Must start with a \
                 letter or an underscore."
            );
            require!(
                !names.contains(&name),
                "Duplicate function declaration found: {name}"
            );
            names.push(name);
            check_schemas(declaration, "parameters", "parametersJsonSchema")?;
        }
    }
    Ok(())
}

fn check_content(content: &Value, path: &str, history: &History) -> CheckResult {
    check_keys(content, "role parts", path)?;
    require!(
        has_word("user model", content["role"].as_str().unwrap_or("user")),
        "Please use a valid role: user, model."
    );
    require!(
        !get_array_items(&content["parts"]).is_empty(),
        "* GenerateContentRequest.{path}.parts: contents.parts must not be empty."
    );
    for (index, part) in enumerate_items(&content["parts"]) {
        let path = format!("{path}.parts[{index}]");
        let known_keys = format!("{PART_DATA_FIELDS} {PART_METADATA_FIELDS}");
        check_keys(part, &known_keys, &path)?;
        let signature = &part["thoughtSignature"];
        require!(
            find_present_key(part, PART_DATA_FIELDS).is_some(),
            "* GenerateContentRequest.{path}.data: required oneof field 'data' must have one \
             initialized field"
        );
        require!(
            part["text"] != "" || !signature.is_null() || content["role"] == "model",
            "Unable to submit request because it must have a text parameter."
        );
        for (key, data_key) in [("functionCall", "args"), ("functionResponse", "response")] {
            let data = &part[key][data_key];
            require!(
                data.is_null() || data.is_object(),
                "Invalid value at '{path}.{key}.{data_key}' (type.googleapis.com/google.protobuf.Struct)"
            );
        }
        require!(
            signature.is_null()
                || has_word(PLACEHOLDER_SIGNATURES, get_string(signature))
                || history.find_by_signature(signature).is_some(),
            "Corrupted thought signature."
        );
    }
    Ok(())
}

/// Returns the parts of `content` that have the field `key`.
fn list_parts<'a>(content: &'a Value, key: &str) -> Vec<&'a Value> {
    let parts = get_array_items(&content["parts"]).iter();
    parts.filter(|part| !part[key].is_null()).collect()
}

/// ai.google.dev/gemini-api/docs/function-calling, "Parallel function calling"
fn check_function_responses(contents: &[Value]) -> CheckResult {
    let mut call_count = 0;
    // The null stands for the end of the conversation.
    for content in contents.iter().chain([&Value::Null]) {
        let response_count = list_parts(content, "functionResponse").len();
        require!(
            call_count > 0 || response_count == 0,
            "Please ensure that function response turn comes immediately after a function call turn."
        );
        require!(
            response_count == call_count,
            "Please ensure that the number of function response parts is equal to the number of \
             function call parts of the function call turn."
        );
        call_count = list_parts(content, "functionCall").len();
    }
    Ok(())
}

/// ai.google.dev/gemini-api/docs/thought-signatures. The current turn starts at the last text
/// from the user.
fn check_current_turn_signatures(contents: &[Value]) -> CheckResult {
    for content in contents.iter().rev() {
        if content["role"] != "model" && !list_parts(content, "text").is_empty() {
            break;
        }
        if let Some(first_call) = list_parts(content, "functionCall").first() {
            require!(
                first_call["thoughtSignature"].is_string(),
                "Function call is missing a thought_signature in functionCall parts."
            );
        }
    }
    Ok(())
}
