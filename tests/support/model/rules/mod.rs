//! What each provider rejects. A comment names the source of each rule. Wording that the source
//! lacks is from responses that users have published, or is the mock's own.

/// Returns an error with status 400 and the formatted message unless `$condition` holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err(ErrorResponse::new(400, format!($($message)+)).into());
        }
    }};
}

mod anthropic;
mod chat;
mod gemini;
mod openai;
mod responses;
mod schema;

use serde_json::Value;

use super::Exchange;
use super::errors::{ErrorResponse, build_failure};
use super::provider::{Protocol, Provider};
use super::reply::{Failure, Reasoning, Turn};
use super::request::{get_array_items, get_string};

/// The error is boxed because it is large.
type CheckResult = Result<(), Box<ErrorResponse>>;

/// Reasoning that the mock has sent.
struct IssuedReasoning {
    reasoning: Reasoning,
    /// The IDs of the tool calls in the same turn.
    call_ids: Vec<String>,
    /// The hash of the prompt that produced it.
    prompt_hash: u64,
}

/// The reasoning that the mock has sent. It stands for the keys with which providers verify it.
#[derive(Default)]
pub struct History(Vec<IssuedReasoning>);

impl History {
    pub fn record_turn(&mut self, exchange: &Exchange, turn: &Turn) {
        if let Some(reasoning) = &turn.reasoning {
            self.0.push(IssuedReasoning {
                reasoning: reasoning.clone(),
                call_ids: turn.calls.iter().map(|call| call.id.clone()).collect(),
                prompt_hash: exchange.prompt.get_total().hash,
            });
        }
    }

    fn find_by_signature(&self, signature: &Value) -> Option<&IssuedReasoning> {
        self.0
            .iter()
            .find(|issued| *signature == issued.reasoning.signature)
    }

    /// Returns the reasoning that preceded the tool call `call_id`.
    fn find_by_call_id(&self, call_id: &Value) -> Option<&Reasoning> {
        self.0
            .iter()
            .find(|issued| issued.call_ids.iter().any(|id| call_id == id))
            .map(|issued| &issued.reasoning)
    }
}

/// Returns the error with which the provider rejects the request of `exchange`, if it does.
pub fn check_request(exchange: &Exchange, history: &History) -> Result<(), Box<ErrorResponse>> {
    if exchange.protocol == Protocol::Bash {
        return Ok(());
    }
    require!(
        exchange.request.body.is_object(),
        "The request body is not a JSON object."
    );
    match exchange.protocol {
        Protocol::Anthropic => anthropic::check_request(exchange, history)?,
        Protocol::Chat => chat::check_request(exchange, history)?,
        Protocol::Responses => responses::check_request(exchange, history)?,
        Protocol::Gemini => gemini::check_request(exchange, history)?,
        Protocol::Bash => {}
    }
    // Ollama truncates the prompt without an error (server/prompt.go in ollama/ollama).
    if exchange.prompt.get_total().token_count > exchange.context_window
        && exchange.provider != Provider::Ollama
    {
        return Err(build_failure(exchange, Failure::ContextTooLong).into());
    }
    Ok(())
}

/// Returns the first key of `object` that is not among the space-separated `known_keys`.
fn find_unknown_key<'a>(object: &'a Value, known_keys: &str) -> Option<&'a str> {
    let mut keys = object.as_object()?.keys().map(String::as_str);
    keys.find(|key| !has_word(known_keys, key))
}

/// Returns the first of the space-separated `keys` that has a value other than null in `object`.
fn find_present_key<'a>(object: &Value, keys: &'a str) -> Option<&'a str> {
    keys.split_whitespace().find(|key| !object[*key].is_null())
}

fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|candidate| candidate == word)
}

/// Returns whether `name` has 1 to `max_length` ASCII letters, digits and `symbols`.
fn is_valid_name(name: &Value, symbols: &str, max_length: usize) -> bool {
    let name = get_string(name);
    (1..=max_length).contains(&name.len())
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || symbols.contains(character))
}

/// Returns the items of `array` with their indexes.
fn enumerate_items(array: &Value) -> impl Iterator<Item = (usize, &Value)> {
    get_array_items(array).iter().enumerate()
}
