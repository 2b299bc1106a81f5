//! The encoding of requests and the decoding of responses for each API.
//!
//! genai provides the transport, the authentication and the tool definitions of all four APIs, and
//! the messages of Anthropic's and Gemini's. Its normalized types omit parts of OpenAI's two
//! protocols that must be sent back, so `chat` and `responses` write those messages and read the
//! raw frames. Stop reasons and token counts always come from the raw frames.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use genai::adapter::AdapterKind;
use genai::chat::{
    ChatMessage, ChatOptions, ChatRequest, ContentPart, MessageContent, Tool, ToolCall,
    ToolResponse,
};
use serde_json::Value;

use super::conversation::{Conversation, Reasoning, Reply};
use super::dialect::Dialect;
use super::endpoint::Endpoint;
use crate::agent::pricing::TokenCounts;

/// The model name that genai receives if the real one is in `extra_body`. genai would remove a
/// suffix such as `-max` from the real name, and disable caching for some of OpenAI's models.
const PLACEHOLDER_MODEL: &str = "model";
/// The frame that ends a Chat Completions stream.
const DONE_FRAME: &str = "[DONE]";

/// The wire protocol of a model API.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    /// OpenAI's Chat Completions, which most other servers implement.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
    /// Gemini's `generateContent`.
    Gemini,
}

/// The inputs of one request.
pub(super) struct RequestInputs<'a> {
    pub endpoint: &'a Endpoint,
    pub dialect: &'a Dialect,
    pub system_prompt: &'a str,
    pub tools: &'a [Tool],
    pub conversation: &'a Conversation,
    /// The schema to request as structured output.
    pub report_schema: Option<&'a Value>,
    /// Identifies the conversation, so that the provider routes it to the server that cached it.
    pub cache_key: &'a str,
}

/// The arguments of one call to genai.
pub(super) struct EncodedRequest {
    pub model_name: String,
    pub request: ChatRequest,
    pub options: ChatOptions,
}

/// What was received for one request, whether or not the response is complete.
#[derive(Default)]
pub(super) struct RawResponse {
    /// The data of each event of a stream, or else the body.
    pub frames: Vec<String>,
    /// The content as genai decoded it, if genai reached the end of the response.
    pub content: Option<MessageContent>,
}

/// The decoded form of a [`RawResponse`].
pub(super) struct DecodedResponse {
    pub reply: Reply,
    /// `None` if the response is incomplete.
    pub stop_reason: Option<StopReason>,
    pub tokens: TokenCounts,
    /// The cost that the server reported.
    pub usd: Option<f64>,
}

/// Why the model ended its reply.
#[derive(Debug, PartialEq)]
pub(super) enum StopReason {
    Finished,
    /// The reply reached the output token limit.
    Truncated,
    /// The reply reached the end of the context window.
    ContextFull,
    /// The server could not parse the model's tool call.
    MalformedCall,
    /// A content filter blocked the reply, for this reason.
    Blocked(String),
}

impl Protocol {
    pub(super) fn adapter_kind(self) -> AdapterKind {
        match self {
            Self::Chat => AdapterKind::OpenAI,
            Self::Responses => AdapterKind::OpenAIResp,
            Self::Anthropic => AdapterKind::Anthropic,
            Self::Gemini => AdapterKind::Gemini,
        }
    }

    pub(super) fn encode_request(self, inputs: &RequestInputs) -> EncodedRequest {
        let mut encoded = match self {
            Self::Chat => chat::encode_request(inputs),
            Self::Responses => responses::encode_request(inputs),
            Self::Anthropic => anthropic::encode_request(inputs),
            Self::Gemini => gemini::encode_request(inputs),
        };
        // Few other servers accept a response schema together with tools.
        let keeps_tools = inputs.report_schema.is_none()
            || matches!(self, Self::Responses | Self::Anthropic)
            || inputs.endpoint.is_claude_model();
        if keeps_tools && !inputs.tools.is_empty() {
            encoded.request.tools = Some(inputs.tools.to_vec());
        }
        encoded
    }

    pub(super) fn decode_response(self, response: &RawResponse) -> DecodedResponse {
        match self {
            Self::Chat => chat::decode_response(response),
            Self::Responses => responses::decode_response(response),
            Self::Anthropic => anthropic::decode_response(response),
            Self::Gemini => gemini::decode_response(response),
        }
    }

    /// Returns whether `call`, the last of a truncated reply, is known to be complete. Only JSON
    /// text shows that: an object from the other APIs may have only the arguments so far.
    pub(super) fn is_call_complete(self, call: &ToolCall) -> bool {
        let is_object = |text| serde_json::from_str::<Value>(text).is_ok_and(|it| it.is_object());
        matches!(self, Self::Chat | Self::Responses)
            && call.fn_arguments.as_str().is_some_and(is_object)
    }
}

impl RawResponse {
    /// Returns the frames that are valid JSON.
    fn parse_frames(&self) -> impl Iterator<Item = Value> {
        self.frames
            .iter()
            .filter_map(|frame| serde_json::from_str(frame).ok())
    }

    /// Returns whether a Chat Completions stream reached its last frame.
    pub(super) fn has_done_frame(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame == DONE_FRAME)
    }

    /// Returns the body of an error that the server sent with the HTTP status 200.
    pub(super) fn find_error_body(&self) -> Option<String> {
        self.parse_frames().find_map(|frame| {
            let candidates = [&frame, &frame["response"], &frame["choices"][0]];
            let body = candidates
                .into_iter()
                .find(|body| !body["error"].is_null() || body["type"] == "error")?;
            Some(body.to_string())
        })
    }
}

/// Returns `value` as a count, or zero if it is missing or invalid.
fn to_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Returns `value` if it is a string, or else an empty string.
fn to_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns `conversation` as genai's messages.
fn to_genai_messages(conversation: &Conversation) -> Vec<ChatMessage> {
    let mut messages = vec![ChatMessage::user(conversation.build_first_message())];
    for turn in &conversation.turns {
        let reply = &turn.reply;
        let mut parts = match &reply.reasoning {
            Reasoning::Parts(parts) => parts.clone(),
            _ => Vec::new(),
        };
        if !reply.text.trim().is_empty() {
            parts.push(ContentPart::Text(reply.text.clone()));
        }
        parts.extend(reply.tool_calls.iter().cloned().map(ContentPart::ToolCall));
        messages.push(ChatMessage::assistant(MessageContent::from_parts(parts)));
        let results: Vec<ToolResponse> = (reply.tool_calls.iter().zip(&turn.tool_results))
            .map(|(call, result)| ToolResponse::from_tool_call(call, result))
            .collect();
        if !results.is_empty() {
            messages.push(results.into());
        }
        messages.extend(turn.follow_up.as_ref().map(ChatMessage::user));
    }
    messages
}

/// Returns the reply in the `content` that genai decoded.
fn from_genai_content(content: Option<&MessageContent>) -> Reply {
    let mut reply = Reply::default();
    let mut reasoning_parts = Vec::new();
    for part in content.into_iter().flat_map(MessageContent::iter) {
        match part {
            ContentPart::Text(text) => reply.text.push_str(text),
            ContentPart::ToolCall(call) => reply.tool_calls.push(call.clone()),
            other => reasoning_parts.push(other.clone()),
        }
    }
    if !reasoning_parts.is_empty() {
        reply.reasoning = Reasoning::Parts(reasoning_parts);
    }
    reply
}

/// Returns the indexes of the messages that get a cache breakpoint, given whether each message is
/// the model's. The last message writes the cache. The end of the previous request reads it, even
/// if more blocks have been added than the 20 that Anthropic searches.
fn list_cache_breakpoints(is_reply: &[bool]) -> Vec<usize> {
    let latest_reply_index = is_reply.iter().rposition(|is_reply| *is_reply);
    let ends = latest_reply_index.into_iter().chain([is_reply.len()]);
    ends.filter_map(|end| end.checked_sub(1)).collect()
}
