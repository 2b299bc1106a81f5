//! What OpenAI's Responses API rejects. "The SDK" is src/openai/types/responses/ in
//! openai/openai-python.

use serde_json::Value;

use super::{
    CheckResult, ErrorResponse, Exchange, History, enumerate_items, get_array_items, get_string,
    has_word, openai,
};

/// response_create_params.py in the SDK, and `ResponsesApiRequest` in openai/codex
const FIELDS: &str = "background client_metadata context_management conversation include input \
    instructions max_output_tokens max_tool_calls metadata model moderation parallel_tool_calls \
    previous_response_id prompt prompt_cache_key prompt_cache_options prompt_cache_retention \
    reasoning safety_identifier service_tier store stream stream_options temperature text \
    tool_choice tools top_logprobs top_p truncation user";
/// function_tool_param.py in the SDK
const FUNCTION_FIELDS: &str =
    "type name parameters strict allowed_callers defer_loading description output_schema";

pub fn check_request(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &exchange.request.body;
    openai::check_keys(body, FIELDS, "")?;
    openai::check_keys(
        &body["stream_options"],
        "include_obfuscation reasoning_summary_delivery",
        "stream_options.",
    )?;
    openai::check_model_parameters(exchange, &body["reasoning"]["effort"])?;
    check_tools(&body["tools"], "tools")?;
    if body["text"]["format"]["type"] == "json_schema" {
        openai::check_response_schema(&body["text"]["format"], "text.format")?;
    }
    for (index, item) in enumerate_items(&body["input"]) {
        check_item(item, &format!("input[{index}]"))?;
    }
    // With stored state, the calls and their reasoning need not be in the request.
    if body["previous_response_id"].is_null() {
        check_call_outputs(get_array_items(&body["input"]))?;
        check_reasoning(body, history)?;
    }
    Ok(())
}

fn check_tools(tools: &Value, path: &str) -> CheckResult {
    for (index, tool) in enumerate_items(tools) {
        let path = format!("{path}[{index}]");
        if tool["type"] == "function" {
            openai::check_keys(tool, FUNCTION_FIELDS, &format!("{path}."))?;
            openai::check_name(tool, &path)?;
            openai::check_function_schema(tool, &path)?;
        }
        check_tools(&tool["tools"], &format!("{path}.tools"))?;
    }
    Ok(())
}

/// response_input_item_param.py in the SDK
fn check_item(item: &Value, path: &str) -> CheckResult {
    let (required_keys, optional_keys) = match item["type"].as_str().unwrap_or("message") {
        "message" => ("role content", "phase"),
        "function_call" => ("call_id name arguments", "caller namespace"),
        "function_call_output" => ("call_id output", "caller name namespace"),
        "reasoning" => ("summary", "content encrypted_content"),
        _ => return Ok(()),
    };
    let known_keys = format!("type id status {required_keys} {optional_keys}");
    openai::check_keys(item, &known_keys, &format!("{path}."))?;
    for key in required_keys.split_whitespace() {
        require!(
            !item[key].is_null(),
            "Missing required parameter: '{path}.{key}'."
        );
    }
    let part_types = match item["role"].as_str() {
        Some("assistant") => "output_text refusal",
        Some(_) => "input_text input_image input_file",
        None => return Ok(()),
    };
    for (index, part) in enumerate_items(&item["content"]) {
        let part_type = get_string(&part["type"]);
        require!(
            has_word(part_types, part_type),
            "Invalid value: '{part_type}'. Supported values are: {part_types}."
        );
        openai::check_keys(
            part,
            "type text annotations logprobs refusal prompt_cache_breakpoint detail file_data \
             file_id file_url filename image_url",
            &format!("{path}.content[{index}]."),
        )?;
    }
    Ok(())
}

/// developers.openai.com/api/docs/guides/function-calling
fn check_call_outputs(items: &[Value]) -> CheckResult {
    for (index, item) in items.iter().enumerate() {
        let call_id = get_string(&item["call_id"]);
        let contains_item = |items: &[Value], item_type: &str| {
            items
                .iter()
                .any(|other| other["type"] == item_type && other["call_id"] == call_id)
        };
        require!(
            item["type"] != "function_call"
                || contains_item(&items[index..], "function_call_output"),
            "No tool output found for function call {call_id}."
        );
        require!(
            item["type"] != "function_call_output"
                || contains_item(&items[..index], "function_call"),
            "No tool call found for function call output with call_id {call_id}."
        );
    }
    Ok(())
}

/// developers.openai.com/api/docs/guides/reasoning, "Keeping reasoning items in context"
fn check_reasoning(body: &Value, history: &History) -> CheckResult {
    let items = get_array_items(&body["input"]);
    for (index, item) in items.iter().enumerate() {
        let id = get_string(&item["id"]);
        if item["type"] == "reasoning" {
            check_reasoning_content(item, body, history)?;
            require!(
                id.is_empty()
                    || items
                        .get(index + 1)
                        .is_some_and(|next| next["role"] != "user"),
                "Item '{id}' of type 'reasoning' was provided without its required following item."
            );
        } else if item["type"] == "function_call"
            && !id.is_empty()
            && let Some(reasoning) = history.find_by_call_id(&item["call_id"])
        {
            let reasoning_id = format!("rs_{}", reasoning.signature);
            require!(
                items[..index]
                    .iter()
                    .any(|other| other["id"] == reasoning_id),
                "Item '{id}' of type 'function_call' was provided without its required 'reasoning' \
                 item: '{reasoning_id}'."
            );
        }
    }
    Ok(())
}

fn check_reasoning_content(item: &Value, body: &Value, history: &History) -> CheckResult {
    let content = &item["encrypted_content"];
    if content.is_null() && body["store"] == false {
        let message = format!(
            "Item with id '{}' not found. Items are not persisted when `store` is set to false.",
            get_string(&item["id"])
        );
        return Err(ErrorResponse::new(404, message).into());
    }
    if !content.is_null() && history.find_by_signature(content).is_none() {
        let error = ErrorResponse::new(400, "The encrypted content could not be verified.");
        return Err(error.with_code("invalid_encrypted_content").into());
    }
    Ok(())
}
