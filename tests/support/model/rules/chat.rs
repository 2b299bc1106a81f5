//! What the providers of the Chat Completions API reject. OpenRouter, DeepSeek, xAI and Ollama
//! ignore unknown fields.

use serde_json::Value;

use super::{
    CheckResult, ErrorResponse, Exchange, History, Provider, anthropic, enumerate_items,
    find_present_key, find_unknown_key, get_array_items, get_string, openai,
};

/// src/openai/types/chat/completion_create_params.py in openai/openai-python
const OPENAI_FIELDS: &str = "messages model audio frequency_penalty function_call functions \
    logit_bias logprobs max_completion_tokens max_tokens metadata modalities moderation n \
    parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options \
    prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier \
    stop store stream stream_options temperature tool_choice tools top_logprobs top_p user \
    verbosity web_search_options";
/// console.groq.com/docs/api-reference, without the fields that console.groq.com/docs/openai lists
/// as unsupported
const GROQ_FIELDS: &str = "messages model citation_options compound_custom \
    disable_tool_validation documents exclude_domains frequency_penalty function_call functions \
    include_domains include_reasoning max_completion_tokens max_tokens metadata n \
    parallel_tool_calls presence_penalty reasoning_effort reasoning_format response_format \
    search_settings seed service_tier stop store stream stream_options temperature tool_choice \
    tools top_p user";
const MAX_TOOLS: usize = 128;

pub fn check_request(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &exchange.request.body;
    require!(
        body["model"].is_string() && !get_array_items(&body["messages"]).is_empty(),
        "'model' and at least one of 'messages' are required."
    );
    match exchange.provider {
        Provider::Ollama => return check_ollama(body),
        Provider::OpenRouter => {
            let upstream = exchange.get_upstream_provider();
            return check_openrouter(exchange, history)
                .map_err(|error| error.wrap_for_openrouter(upstream).into());
        }
        Provider::Groq => check_groq(body)?,
        Provider::DeepSeek => check_deepseek(body, history)?,
        Provider::Xai => check_xai(exchange)?,
        _ => check_openai(exchange)?,
    }
    check_tools(body)?;
    check_tool_results(body)?;
    // developers.openai.com/api/docs/guides/structured-outputs, "JSON mode", and
    // api-docs.deepseek.com/guides/json_mode
    require!(
        body["response_format"]["type"] != "json_object"
            || body["messages"].to_string().to_lowercase().contains("json"),
        "'messages' must contain the word 'json' in some form, to use 'response_format' of type \
         'json_object'."
    );
    Ok(())
}

/// The `tools` parameter in the API references of OpenAI, Groq, DeepSeek and xAI
fn check_tools(body: &Value) -> CheckResult {
    require!(
        get_array_items(&body["tools"]).len() <= MAX_TOOLS,
        "Invalid 'tools': array too long. Expected an array with maximum length {MAX_TOOLS}."
    );
    for (index, tool) in enumerate_items(&body["tools"]) {
        openai::check_name(&tool["function"], &format!("tools[{index}].function"))?;
    }
    Ok(())
}

/// developers.openai.com/api/docs/guides/function-calling
fn check_tool_results(body: &Value) -> CheckResult {
    let mut unanswered_ids: Vec<&Value> = Vec::new();
    // The null stands for the end of the conversation.
    let messages = get_array_items(&body["messages"]).iter();
    for (index, message) in messages.chain([&Value::Null]).enumerate() {
        if message["role"] == "tool" {
            require!(
                unanswered_ids.contains(&&message["tool_call_id"]),
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding \
                 message with 'tool_calls'."
            );
            unanswered_ids.retain(|id| **id != message["tool_call_id"]);
            continue;
        }
        require!(
            unanswered_ids.is_empty(),
            "An assistant message with 'tool_calls' must be followed by tool messages responding \
             to each 'tool_call_id'. The following tool_call_ids did not have response messages: {}",
            unanswered_ids[0]
        );
        for call in get_array_items(&message["tool_calls"]) {
            require!(
                call["function"]["arguments"].is_string(),
                "Invalid type for 'messages[{index}].tool_calls[].function.arguments': expected a \
                 string."
            );
            unanswered_ids.push(&call["id"]);
        }
        // chat_completion_assistant_message_param.py in openai/openai-python
        require!(
            message.is_null() || !message["content"].is_null() || !unanswered_ids.is_empty(),
            "Invalid value for 'messages[{index}].content': expected a string, got null."
        );
    }
    Ok(())
}

fn check_openai(exchange: &Exchange) -> CheckResult {
    let (request, body) = (exchange.request, &exchange.request.body);
    openai::check_keys(body, OPENAI_FIELDS, "")?;
    openai::check_model_parameters(exchange, &body["reasoning_effort"])?;
    let version = request.parse_model_version("gpt-");
    // The description of `max_tokens` in completion_create_params.py
    if version >= Some((5, 0)) {
        openai::check_absent(body, "max_tokens")?;
    }
    // BerriAI/litellm#34569. From GPT-5.6 on, the default effort is not `none`.
    let has_reasoning = match body["reasoning_effort"].as_str() {
        Some(effort) => effort != "none" && version >= Some((5, 4)),
        None => version >= Some((5, 6)),
    };
    require!(
        !has_reasoning || body["tools"].is_null(),
        "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. To \
         use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        request.model()
    );
    // The description of `tool_choice` in completion_create_params.py
    require!(
        body["tool_choice"].is_null() || !body["tools"].is_null(),
        "Invalid value for 'tool_choice': 'tool_choice' is only allowed when 'tools' are specified."
    );
    for (index, tool) in enumerate_items(&body["tools"]) {
        openai::check_function_schema(&tool["function"], &format!("tools[{index}].function"))?;
    }
    check_response_format(body)
}

fn check_response_format(body: &Value) -> CheckResult {
    match body["response_format"].get("json_schema") {
        Some(format) => openai::check_response_schema(format, "response_format"),
        None => Ok(()),
    }
}

fn check_groq(body: &Value) -> CheckResult {
    if let Some(key) = find_unknown_key(body, GROQ_FIELDS) {
        return Err(ErrorResponse::new(400, format!("property '{key}' is unsupported")).into());
    }
    // console.groq.com/docs/openai, which also excludes the `name` of a message
    require!(
        body["n"].as_u64() <= Some(1),
        "'n' : number must be at most 1"
    );
    // src/groq/types/chat/chat_completion_*_message_param.py in groq/groq-python, and janhq/jan#8136
    for (index, message) in enumerate_items(&body["messages"]) {
        let role = get_string(&message["role"]);
        let known_keys = match role {
            "assistant" => "role content function_call reasoning tool_calls",
            "tool" => "role content tool_call_id",
            _ => "role content",
        };
        let unknown_key = find_unknown_key(message, known_keys).or_else(|| {
            let mut parts = get_array_items(&message["content"]).iter();
            parts.find_map(|part| find_unknown_key(part, "type text image_url"))
        });
        require!(
            unknown_key.is_none(),
            "'messages.{index}' : for 'role:{role}' the following must be \
             satisfied[('messages.{index}' : property '{}' is unsupported)]",
            unknown_key.unwrap_or_default()
        );
    }
    // console.groq.com/docs/structured-outputs
    require!(
        body["tools"].is_null() || !get_string(&body["response_format"]["type"]).contains("json"),
        "json mode cannot be combined with tool/function calling"
    );
    check_response_format(body)
}

fn check_deepseek(body: &Value, history: &History) -> CheckResult {
    // api-docs.deepseek.com/api/create-chat-completion
    require!(
        body["response_format"]["type"] != "json_schema",
        "This response_format type is unavailable now"
    );
    for message in get_array_items(&body["messages"]) {
        require!(
            message["role"] != "developer",
            "Failed to deserialize the JSON body into the target type: unknown variant `developer`"
        );
        // api-docs.deepseek.com/guides/thinking_mode, "Tool Calls"
        if let Some(reasoning) = history.find_by_call_id(&message["tool_calls"][0]["id"]) {
            let replayed_text = message["reasoning_content"].as_str();
            require!(
                replayed_text.map(str::trim) == Some(reasoning.text.trim()),
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            );
        }
    }
    Ok(())
}

/// docs.x.ai/developers/model-capabilities/text/reasoning
fn check_xai(exchange: &Exchange) -> CheckResult {
    let (model, body) = (exchange.request.model(), &exchange.request.body);
    let key = find_present_key(body, "presence_penalty frequency_penalty stop");
    require!(
        key.is_none() || model.contains("non-reasoning"),
        "Argument not supported on this model: {}",
        key.unwrap_or_default()
    );
    let version = exchange.request.parse_model_version("grok-");
    require!(
        body["reasoning_effort"].is_null() || !matches!(version, Some((4, 0..=1))),
        "Model {model} does not support parameter reasoningEffort."
    );
    Ok(())
}

/// Returns the error of the upstream provider, which OpenRouter forwards.
fn check_openrouter(exchange: &Exchange, history: &History) -> CheckResult {
    let body = &exchange.request.body;
    check_tools(body)?;
    check_tool_results(body)?;
    // openrouter.ai/docs/features/prompt-caching
    if exchange.get_upstream_provider() == Provider::Anthropic {
        anthropic::check_breakpoints(exchange)?;
    }
    // openrouter.ai/docs/use-cases/reasoning-tokens, "Preserving Reasoning Blocks"
    let messages = get_array_items(&body["messages"]);
    let turn_start = messages
        .iter()
        .rposition(|message| message["role"] == "user");
    for (index, message) in messages.iter().enumerate() {
        let details = get_array_items(&message["reasoning_details"]);
        for detail in details {
            let signature = detail.get("data").unwrap_or(&detail["signature"]);
            let is_intact = history.find_by_signature(signature).is_some_and(|issued| {
                detail["text"].is_null() || detail["text"] == issued.reasoning.text
            });
            require!(
                signature.is_null() || is_intact,
                "messages.{index}: Invalid signature in reasoning block"
            );
        }
        // LibreChat-AI/agents#37
        require!(
            !exchange.requires_thought_signatures()
                || Some(index) < turn_start
                || message["tool_calls"].is_null()
                || details.iter().any(|detail| detail["data"].is_string()),
            "Function call is missing a thought_signature in functionCall parts."
        );
    }
    Ok(())
}

/// `FromChatRequest` in openai/openai.go of ollama/ollama
fn check_ollama(body: &Value) -> CheckResult {
    for message in get_array_items(&body["messages"]) {
        require!(
            !message["content"].is_null() || !message["tool_calls"].is_null(),
            "invalid message content type: <nil>"
        );
        for call in get_array_items(&message["tool_calls"]) {
            let arguments = serde_json::from_str(get_string(&call["function"]["arguments"]));
            require!(
                matches!(arguments, Ok(Value::Object(_))),
                "invalid tool call arguments"
            );
        }
    }
    Ok(())
}
