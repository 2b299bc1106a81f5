//! What Anthropic's Messages API rejects. "The SDK" is src/anthropic/types/ in
//! anthropics/anthropic-sdk-python. Pages are under platform.claude.com/docs/en/.

use std::collections::HashSet;

use serde_json::Value;

use super::super::prompt::list_blocks;
use super::{
    CheckResult, ErrorResponse, Exchange, History, enumerate_items, find_present_key,
    find_unknown_key, get_array_items, get_string, has_word, is_valid_name, schema,
};

/// message_create_params.py in the SDK
const FIELDS: &str = "max_tokens messages model cache_control container inference_geo metadata \
    output_config service_tier stop_sequences stream system temperature thinking tool_choice tools \
    top_k top_p";
/// beta/message_create_params.py in the SDK. These need an `anthropic-beta` header.
const BETA_FIELDS: &str = "context_management diagnostics fallback_credit_token fallbacks \
    mcp_servers output_format speed";
/// tool_param.py in the SDK
const TOOL_FIELDS: &str = "input_schema name allowed_callers cache_control defer_loading \
    description eager_input_streaming input_examples strict type";
const MAX_BREAKPOINTS: usize = 4;

pub fn check_request(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &exchange.request.body;
    check_parameters(exchange)?;
    check_tools(body)?;
    check_breakpoints(exchange)?;
    for (index, block) in enumerate_items(&body["system"]) {
        check_block(block, &format!("system.{index}"))?;
    }
    check_messages(exchange)?;
    check_tool_results(body)?;
    check_thinking(exchange, history)
}

/// Returns whether the model is at least `version`. A name without a version is a current model.
fn is_model_at_least(exchange: &Exchange, version: (u32, u32)) -> bool {
    let actual = exchange.request.parse_model_version("claude-");
    actual.is_none_or(|actual| actual >= version)
}

fn check_keys(object: &Value, known_keys: &str, path: &str) -> CheckResult {
    let unknown_key = find_unknown_key(object, known_keys);
    require!(
        unknown_key.is_none(),
        "{path}{}: Extra inputs are not permitted",
        unknown_key.unwrap_or_default()
    );
    Ok(())
}

fn check_parameters(exchange: &Exchange) -> CheckResult {
    let (request, body) = (exchange.request, &exchange.request.body);
    // api/versioning
    require!(
        !request.get_header("anthropic-version").is_empty(),
        "anthropic-version: header is required"
    );
    match request.get_header("anthropic-beta") {
        "" => check_keys(body, FIELDS, "")?,
        _ => check_keys(body, &format!("{FIELDS} {BETA_FIELDS}"), "")?,
    }
    for key in ["model", "max_tokens", "messages"] {
        require!(!body[key].is_null(), "{key}: Field required");
    }
    // about-claude/models/migration-guide
    if is_model_at_least(exchange, (4, 7)) {
        if let Some(key) = find_present_key(body, "temperature top_p top_k") {
            require!(body[key] == 1, "`{key}` is deprecated for this model.");
        }
        require!(
            body["thinking"]["type"] != "enabled",
            "\"thinking.type.enabled\" is not supported for this model."
        );
    }
    // build-with-claude/extended-thinking
    if let Some(budget) = body["thinking"]["budget_tokens"].as_u64() {
        require!(
            Some(budget) < body["max_tokens"].as_u64(),
            "`max_tokens` must be greater than `thinking.budget_tokens`."
        );
    }
    if let Some(schema) = body["output_config"]["format"].get("schema") {
        schema::check_anthropic_strict(schema).map_err(|violation| {
            ErrorResponse::new(400, format!("output_config.format.schema: {violation}"))
        })?;
    }
    Ok(())
}

/// agents-and-tools/tool-use/define-tools
fn check_tools(body: &Value) -> CheckResult {
    let mut names = HashSet::new();
    for (index, tool) in enumerate_items(&body["tools"]) {
        require!(
            names.insert(get_string(&tool["name"])),
            "tools: Tool names must be unique."
        );
        // Each server tool has its own type and fields.
        if tool["type"].is_string() && tool["type"] != "custom" {
            continue;
        }
        let (path, schema) = (format!("tools.{index}.custom."), &tool["input_schema"]);
        check_keys(tool, TOOL_FIELDS, &path)?;
        require!(
            is_valid_name(&tool["name"], "_-", 128),
            "{path}name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
        );
        require!(
            schema["type"] == "object",
            "{path}input_schema.type: Input should be 'object'"
        );
        require!(
            find_present_key(schema, "oneOf allOf anyOf").is_none(),
            "{path}input_schema: input_schema does not support oneOf, allOf, or anyOf at the top \
             level"
        );
        require!(
            schema::check_validity(schema).is_ok(),
            "{path}input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12"
        );
        if tool["strict"] == true {
            schema::check_anthropic_strict(schema).map_err(|violation| {
                ErrorResponse::new(400, format!("{path}input_schema: {violation}"))
            })?;
        }
    }
    Ok(())
}

/// build-with-claude/prompt-caching
pub fn check_breakpoints(exchange: &Exchange) -> CheckResult {
    let prefixes = &exchange.prompt.prefixes;
    let mut markers: Vec<&Value> = prefixes.iter().map(|prefix| &prefix.breakpoint).collect();
    // The top-level marker applies to the last block, unless that block has its own.
    if markers.last().is_some_and(|marker| marker.is_null()) {
        markers.push(&exchange.request.body["cache_control"]);
    }
    markers.retain(|marker| !marker.is_null());
    require!(
        markers.len() <= MAX_BREAKPOINTS,
        "A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {}.",
        markers.len()
    );
    require!(
        markers.is_sorted_by_key(|marker| marker["ttl"] != "1h"),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
    );
    Ok(())
}

/// api/messages
fn check_messages(exchange: &Exchange) -> CheckResult {
    let messages = get_array_items(&exchange.request.body["messages"]);
    require!(
        !messages.is_empty(),
        "messages: at least one message is required"
    );
    for (index, message) in messages.iter().enumerate() {
        // Claude Code sets the effort in a system message, which is a beta feature.
        let has_beta_fields = message["role"] == "system"
            && !exchange.request.get_header("anthropic-beta").is_empty();
        let known_keys = if has_beta_fields {
            "role content output_config clear_at"
        } else {
            "role content"
        };
        check_keys(message, known_keys, &format!("messages.{index}."))?;
        require!(
            has_word("user assistant system", get_string(&message["role"])),
            "messages: Unexpected role {}.",
            message["role"]
        );
        let blocks = list_blocks(&message["content"]);
        require!(
            !blocks.is_empty() || message["output_config"].is_object(),
            "messages.{index}: all messages must have non-empty content except for the optional \
             final assistant message"
        );
        for (block_index, block) in blocks.iter().enumerate() {
            check_block(block, &format!("messages.{index}.content.{block_index}"))?;
        }
    }
    // about-claude/models/migration-guide
    require!(
        messages[messages.len() - 1]["role"] != "assistant" || !is_model_at_least(exchange, (4, 6)),
        "This model does not support assistant message prefill. The conversation must end with a \
         user message."
    );
    Ok(())
}

/// The files *_block_param.py in the SDK
fn check_block(block: &Value, path: &str) -> CheckResult {
    let block_type = get_string(&block["type"]);
    let known_keys = match block_type {
        "text" => {
            require!(
                !get_string(&block["text"]).trim().is_empty(),
                "{path}: text content blocks must contain non-whitespace text"
            );
            "type text cache_control citations"
        }
        "tool_use" => {
            require!(
                block["input"].is_object(),
                "{path}.tool_use.input: Input should be a valid dictionary"
            );
            require!(
                is_valid_name(&block["id"], "_-", usize::MAX),
                "{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
            );
            "type id input name cache_control caller"
        }
        "tool_result" => "type tool_use_id cache_control content is_error",
        "thinking" => "type thinking signature",
        _ => return Ok(()),
    };
    check_keys(block, known_keys, &format!("{path}.{block_type}."))
}

/// agents-and-tools/tool-use/handle-tool-calls. Consecutive messages of one role form one turn.
fn check_tool_results(body: &Value) -> CheckResult {
    let mut unanswered_ids: Vec<Value> = Vec::new();
    let mut call_ids = HashSet::new();
    let mut previous_role = "";
    let build_error = |ids: Vec<Value>| {
        let message = format!(
            "`tool_use` ids were found without `tool_result` blocks immediately after: {}. Each \
             `tool_use` block must have a corresponding `tool_result` block in the next message.",
            Value::from(ids)
        );
        Err(ErrorResponse::new(400, message).into())
    };
    for (index, message) in enumerate_items(&body["messages"]) {
        let role = get_string(&message["role"]);
        for block in list_blocks(&message["content"]) {
            if block["type"] == "tool_result" {
                let id = &block["tool_use_id"];
                require!(
                    unanswered_ids.contains(id),
                    "messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: {id}."
                );
                unanswered_ids.retain(|unanswered_id| unanswered_id != id);
            } else if !unanswered_ids.is_empty() && [role, previous_role] != ["assistant"; 2] {
                return build_error(unanswered_ids);
            } else if block["type"] == "tool_use" {
                require!(
                    call_ids.insert(block["id"].to_string()),
                    "messages.{index}: `tool_use` ids must be unique"
                );
                unanswered_ids.push(block["id"].clone());
            }
            previous_role = role;
        }
    }
    if !unanswered_ids.is_empty() {
        return build_error(unanswered_ids);
    }
    Ok(())
}

fn check_thinking(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &exchange.request.body;
    // build-with-claude/preserved-thinking
    let checks_prefix = is_model_at_least(exchange, (5, 1))
        && body["thinking"]["block_binding"]["prefix_mismatch_behavior"] != "drop_block";
    for (index, message) in enumerate_items(&body["messages"]) {
        for (block_index, block) in enumerate_items(&message["content"]) {
            if block["type"] != "thinking" {
                continue;
            }
            // build-with-claude/extended-thinking, "Preserving thinking blocks"
            let error = format!(
                "messages.{index}.content.{block_index}: Invalid `signature` in `thinking` block"
            );
            let issued = history
                .find_by_signature(&block["signature"])
                .filter(|issued| block["thinking"] == issued.reasoning.text);
            let Some(issued) = issued else {
                return Err(ErrorResponse::new(400, error).into());
            };
            require!(
                block_index == 0,
                "messages.{index}.content.{block_index}: `thinking` blocks cannot be modified. \
                 These blocks must remain as they were in the original response."
            );
            require!(
                !checks_prefix
                    || issued.prompt_hash == exchange.prompt.message_prefix_hashes[index],
                "{error}. The block is bound to a different conversation. Remove the block, or set \
                 `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\"."
            );
        }
    }
    // build-with-claude/extended-thinking, "Extended thinking with tool use"
    let messages = get_array_items(&body["messages"]);
    if body["thinking"]["type"] == "enabled"
        && let Some(message) = messages
            .iter()
            .rfind(|message| message["role"] == "assistant")
    {
        let blocks = get_array_items(&message["content"]);
        let follows_reasoning = |block: &Value| history.find_by_call_id(&block["id"]).is_some();
        require!(
            !blocks.iter().any(follows_reasoning) || blocks[0]["type"] == "thinking",
            "Expected `thinking` or `redacted_thinking`, but found {}. When `thinking` is enabled, \
             a final `assistant` message must start with a thinking block.",
            blocks[0]["type"]
        );
    }
    Ok(())
}
