//! Decodes a Chat Completions response. A body is decoded as a stream with one delta.

use std::sync::atomic::{AtomicU64, Ordering};

use genai::chat::ToolCall;
use serde_json::{Map, Value};

use crate::agent::http::conversation::{Reasoning, Reply};
use crate::agent::http::protocol::{DecodedResponse, RawResponse, StopReason, to_count, to_str};
use crate::agent::json::as_elements;
use crate::agent::pricing::TokenCounts;

/// The fields in which servers return reasoning as text. It is sent back in the same field.
const REASONING_TEXT_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

/// Accumulates the deltas of one message.
#[derive(Default)]
struct MessageBuilder {
    text: String,
    reasoning_fields: Map<String, Value>,
    /// OpenRouter's signed or encrypted reasoning blocks.
    reasoning_details: Vec<Value>,
    calls: Vec<PartialCall>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// The signature that Gemini's compatible API attaches to a call.
    thought_signature: Option<String>,
}

pub(in crate::agent::http::protocol) fn decode_response(response: &RawResponse) -> DecodedResponse {
    let mut builder = MessageBuilder::default();
    let mut finish_reason = None;
    let mut usage = Value::Null;
    let mut has_message = false;
    for frame in response.parse_frames() {
        let choice = &frame["choices"][0];
        if choice["delta"].is_object() {
            builder.add_delta(&choice["delta"]);
        } else if choice["message"].is_object() {
            builder.add_message(&choice["message"]);
            has_message = true;
        }
        if let Some(reason) = choice["finish_reason"].as_str()
            && !reason.is_empty()
        {
            finish_reason = Some(reason.to_owned());
        }
        for counts in [&frame["x_groq"]["usage"], &frame["usage"]] {
            if parse_token_counts(counts).total() > 0 {
                usage = counts.clone();
            }
        }
    }
    // A few servers omit the finish reason.
    let has_ended = has_message || (response.has_done_frame() && !usage.is_null());
    let stop_reason = match finish_reason {
        Some(reason) => parse_stop_reason(reason),
        None if has_ended && response.find_error_body().is_none() => Some(StopReason::Finished),
        None => None,
    };
    DecodedResponse {
        reply: builder.into_reply(),
        stop_reason,
        tokens: parse_token_counts(&usage),
        usd: parse_cost(&usage),
    }
}

/// Returns `None` for a `reason` that means that the server abandoned the reply.
fn parse_stop_reason(reason: String) -> Option<StopReason> {
    match reason.as_str() {
        "length" => Some(StopReason::Truncated),
        "model_length" => Some(StopReason::ContextFull),
        "content_filter" => Some(StopReason::Blocked(reason)),
        "error" | "abort" | "insufficient_system_resource" => None,
        _ => Some(StopReason::Finished),
    }
}

fn parse_token_counts(usage: &Value) -> TokenCounts {
    let details = &usage["prompt_tokens_details"];
    let input = to_count(&usage["prompt_tokens"]);
    // DeepSeek has its own name for cached tokens.
    let cached =
        to_count(&details["cached_tokens"]).max(to_count(&usage["prompt_cache_hit_tokens"]));
    // xAI includes reasoning tokens only in the total.
    let output = to_count(&usage["completion_tokens"])
        .max(to_count(&usage["total_tokens"]).saturating_sub(input));
    TokenCounts::with_cached(input, cached, output)
        .with_cache_write(to_count(&details["cache_write_tokens"]))
}

/// Returns the cost that OpenRouter reports. With the user's own provider key, `cost` is only
/// OpenRouter's fee.
fn parse_cost(usage: &Value) -> Option<f64> {
    let mut cost = usage["cost"].as_f64()?;
    if usage["is_byok"] == true {
        cost += usage["cost_details"]["upstream_inference_cost"].as_f64()?;
    }
    (cost >= 0.0).then_some(cost)
}

impl MessageBuilder {
    /// Adds a whole `message`, in which no block or call continues another.
    fn add_message(&mut self, message: &Value) {
        self.add_texts(message);
        self.reasoning_details = as_elements(&message["reasoning_details"]).to_vec();
        for call in as_elements(&message["tool_calls"]) {
            let mut partial_call = PartialCall::default();
            partial_call.add_delta(call);
            self.calls.push(partial_call);
        }
    }

    fn add_delta(&mut self, delta: &Value) {
        self.add_texts(delta);
        for detail in as_elements(&delta["reasoning_details"]) {
            self.add_reasoning_detail(detail);
        }
        for call_delta in as_elements(&delta["tool_calls"]) {
            let index = self.find_continued_call(call_delta).unwrap_or_else(|| {
                self.calls.push(PartialCall::default());
                self.calls.len() - 1
            });
            self.calls[index].add_delta(call_delta);
        }
    }

    fn add_texts(&mut self, message: &Value) {
        self.text.push_str(to_str(&message["content"]));
        // Mistral's reasoning models return a list of typed parts.
        for part in as_elements(&message["content"]) {
            self.text.push_str(to_str(&part["text"]));
        }
        for field in REASONING_TEXT_FIELDS {
            append_text(&mut self.reasoning_fields, field, &message[field]);
        }
    }

    /// Adds a fragment of a reasoning block. A signature covers the whole text of its block, so
    /// consecutive fragments of one type are joined. Their `index` is unreliable.
    fn add_reasoning_detail(&mut self, detail: &Value) {
        let Some(fields) = detail.as_object() else {
            return;
        };
        let text_field = match to_str(&detail["type"]) {
            "reasoning.text" => "text",
            "reasoning.summary" => "summary",
            _ => return self.reasoning_details.push(detail.clone()),
        };
        let open_block = self.reasoning_details.last_mut().filter(|block| {
            let is_signed = !to_str(&block["signature"]).is_empty();
            block["type"] == detail["type"] && !is_signed
        });
        let Some(Value::Object(block)) = open_block else {
            return self.reasoning_details.push(detail.clone());
        };
        for (name, value) in fields {
            if name == text_field {
                append_text(block, name, value);
            } else if !value.is_null() {
                block.insert(name.clone(), value.clone());
            }
        }
    }

    /// Returns the position in `calls` of the call that `delta` continues. Some servers omit
    /// `index`, or give every call the same one, so a name with a different ID starts a new call.
    fn find_continued_call(&self, delta: &Value) -> Option<usize> {
        let index = delta["index"].as_u64();
        let position = self
            .calls
            .iter()
            .rposition(|call| index.is_none() || call.index == index)?;
        let call = &self.calls[position];
        let has_second_name =
            !call.name.is_empty() && !to_str(&delta["function"]["name"]).is_empty();
        let has_other_id = match to_str(&delta["id"]) {
            "" => index.is_none(),
            id => id != call.id,
        };
        (!(has_second_name && has_other_id)).then_some(position)
    }

    fn into_reply(mut self) -> Reply {
        // The blocks contain the text of the other fields.
        if !self.reasoning_details.is_empty() {
            let details = self.reasoning_details.into();
            self.reasoning_fields = Map::from_iter([("reasoning_details".to_owned(), details)]);
        }
        let mut tool_calls: Vec<ToolCall> = (self.calls.into_iter())
            .map(|call| ToolCall {
                call_id: call.id,
                fn_name: call.name,
                fn_arguments: call.arguments.into(),
                thought_signatures: call.thought_signature.map(|signature| vec![signature]),
            })
            .collect();
        assign_missing_call_ids(&mut tool_calls);
        Reply {
            text: self.text,
            tool_calls,
            reasoning: if self.reasoning_fields.is_empty() {
                Reasoning::None
            } else {
                Reasoning::Fields(self.reasoning_fields)
            },
        }
    }
}

impl PartialCall {
    fn add_delta(&mut self, delta: &Value) {
        let function = &delta["function"];
        self.index = self.index.or(delta["index"].as_u64());
        if self.id.is_empty() {
            self.id.push_str(to_str(&delta["id"]));
        }
        if self.name.is_empty() {
            self.name.push_str(to_str(&function["name"]));
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(fragment) => self.arguments.push_str(fragment),
            decoded => self.arguments.push_str(&decoded.to_string()),
        }
        if let Some(signature) = delta["extra_content"]["google"]["thought_signature"].as_str() {
            self.thought_signature = Some(signature.to_owned());
        }
    }
}

/// Appends `fragment`, if it is a non-empty string, to the string `name` of `fields`.
fn append_text(fields: &mut Map<String, Value>, name: &str, fragment: &Value) {
    match (fields.get_mut(name), to_str(fragment)) {
        (_, "") => {}
        (Some(Value::String(text)), fragment) => text.push_str(fragment),
        (_, fragment) => {
            fields.insert(name.to_owned(), fragment.into());
        }
    }
}

/// Gives a new ID to each of `calls` whose ID is missing or repeated, since a result names its call
/// by ID.
pub(in crate::agent::http::protocol) fn assign_missing_call_ids(calls: &mut [ToolCall]) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let mut used_ids = std::collections::HashSet::new();
    for call in calls {
        if call.call_id.is_empty() || !used_ids.insert(call.call_id.clone()) {
            call.call_id = format!("call_flow_{}", NEXT_ID.fetch_add(1, Ordering::Relaxed));
        }
    }
}
