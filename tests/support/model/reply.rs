//! `Reply`: a response that a test scripts. `Turn`: the model output that it describes.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

/// The mock's response to one request.
#[derive(Clone, Debug)]
pub enum Reply {
    Text(String),
    /// Tool calls as `(name, input)`. `NAMESPACE.NAME` names a tool in a Codex namespace.
    Tools(Vec<(String, Value)>),
    /// A turn without content.
    Empty,
    /// A call of this tool whose arguments are not JSON. Gemini instead ends an empty turn with
    /// `MALFORMED_FUNCTION_CALL`, and Groq sends the error `tool_use_failed`.
    MalformedCall(&'static str),
    /// Text that ends because the context window is full.
    ContextFull,
    /// A turn with a variation. The methods of `Reply` create it.
    Modified(Box<Reply>, Modifier),
    /// The provider's own error, with its status and headers.
    Failure(Failure),
    /// Status 200, and then the provider's error event for a server failure.
    StreamError,
    /// An API error as `(HTTP status, error code, message)`, sent with `retry-after: 1`.
    Error(u16, &'static str, &'static str),
    /// A verbatim response as `(HTTP status, headers, body)`.
    Raw(u16, Vec<(&'static str, String)>, String),
    /// No response until the server is dropped.
    Hang,
}

/// An error that each provider reports in its own way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Authentication,
    /// A per-minute limit. Providers that state a delay state one second.
    RateLimit,
    Quota,
    Overloaded,
    ContextTooLong,
}

#[derive(Clone, Debug)]
pub enum Modifier {
    Reasoning(String),
    Text(String),
    Truncated,
    Disconnected,
    WithoutCallIndexes,
}

impl Reply {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn tool(name: &str, input: Value) -> Self {
        Self::Tools(vec![(name.to_owned(), input)])
    }

    /// Precedes the turn with `reasoning`, which later requests must replay as the provider demands.
    pub fn with_reasoning(self, reasoning: &str) -> Self {
        Self::Modified(self.into(), Modifier::Reasoning(reasoning.to_owned()))
    }

    /// Precedes the turn's tool calls with `text`.
    pub fn with_text(self, text: &str) -> Self {
        Self::Modified(self.into(), Modifier::Text(text.to_owned()))
    }

    /// Ends the turn at the output token limit, in the middle of the last call's arguments.
    pub fn truncated(self) -> Self {
        Self::Modified(self.into(), Modifier::Truncated)
    }

    /// Ends the response before the stop reason and the usage.
    pub fn disconnected(self) -> Self {
        Self::Modified(self.into(), Modifier::Disconnected)
    }

    /// Omits `index` from the tool calls in a Chat Completions stream.
    pub fn without_call_indexes(self) -> Self {
        Self::Modified(self.into(), Modifier::WithoutCallIndexes)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum StopReason {
    #[default]
    Complete,
    MaxTokens,
    ContextFull,
    MalformedCall,
}

#[derive(Clone)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON, unless the call is truncated or malformed.
    pub arguments: String,
}

impl ToolCall {
    fn new(name: &str, arguments: String) -> Self {
        Self {
            id: generate_id("call"),
            name: name.to_owned(),
            arguments,
        }
    }

    pub fn parse_arguments(&self) -> Option<Value> {
        serde_json::from_str(&self.arguments).ok()
    }
}

#[derive(Clone)]
pub struct Reasoning {
    pub text: String,
    pub signature: String,
}

impl Reasoning {
    pub fn new(text: String) -> Self {
        // The signature is valid base64, which Gemini requires.
        let signature = format!("{:A<24}", generate_id("Signature").replace('_', "A"));
        Self { text, signature }
    }
}

/// The output of the model for one request, independent of the protocol.
#[derive(Clone, Default)]
pub struct Turn {
    pub reasoning: Option<Reasoning>,
    pub text: Option<String>,
    pub calls: Vec<ToolCall>,
    pub stop_reason: StopReason,
    pub is_disconnected: bool,
    pub omits_call_indexes: bool,
}

impl Turn {
    /// Panics if `reply` is an error, a raw response or `Reply::Hang`.
    pub fn from_reply(reply: Reply) -> Self {
        let mut turn = Self::default();
        match reply {
            Reply::Text(text) => turn.text = Some(text),
            Reply::Tools(calls) => {
                for (name, input) in calls {
                    turn.calls.push(ToolCall::new(&name, input.to_string()));
                }
            }
            Reply::Empty => {}
            Reply::MalformedCall(name) => {
                turn.calls = vec![ToolCall::new(name, r#"{"path": unquoted}"#.to_owned())];
                turn.stop_reason = StopReason::MalformedCall;
            }
            Reply::ContextFull => {
                turn.text = Some("The next step is".to_owned());
                turn.stop_reason = StopReason::ContextFull;
            }
            Reply::Modified(reply, modifier) => {
                turn = Self::from_reply(*reply);
                turn.apply_modifier(modifier);
            }
            other => panic!("{other:?} is not a turn of the model"),
        }
        turn
    }

    fn apply_modifier(&mut self, modifier: Modifier) {
        match modifier {
            Modifier::Reasoning(text) => self.reasoning = Some(Reasoning::new(text)),
            Modifier::Text(text) => self.text = Some(text),
            Modifier::Truncated => {
                self.stop_reason = StopReason::MaxTokens;
                if let Some(call) = self.calls.last_mut() {
                    call.arguments = split_in_half(&call.arguments)[0].to_owned();
                }
            }
            Modifier::Disconnected => self.is_disconnected = true,
            Modifier::WithoutCallIndexes => self.omits_call_indexes = true,
        }
    }

    pub fn is_truncated(&self) -> bool {
        matches!(
            self.stop_reason,
            StopReason::MaxTokens | StopReason::ContextFull
        )
    }
}

pub fn split_in_half(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2))
        .into()
}

/// Returns a unique ID, because agents match messages and tool results by ID.
pub fn generate_id(prefix: &str) -> String {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}_{}", NEXT_ID.fetch_add(1, Ordering::Relaxed))
}
