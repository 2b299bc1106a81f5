//! `ContextWindow`: estimates how much of a conversation fits in the model's context window. flow
//! has no tokenizer, so it converts bytes to tokens at the ratio of the previous request.

use super::conversation::{Conversation, Turn};
use super::endpoint::Endpoint;

/// The initial and highest ratio. A higher one would delay compaction until a request is rejected.
const MAX_BYTES_PER_TOKEN: f64 = 4.0;
/// The fraction of the capacity at which the history is compacted.
const COMPACTION_THRESHOLD: f64 = 0.8;
/// The fraction of the capacity that remains in use after compaction. Each compaction invalidates
/// the provider's cache, so it frees enough for many requests.
const COMPACTION_TARGET: f64 = 0.4;
/// No ordinary text has more bytes per token than this.
const IMPLAUSIBLE_BYTES_PER_TOKEN: u64 = 12;
/// A lower count is no evidence of truncation, because the smallest context window is larger.
const MIN_TRUNCATED_PROMPT_TOKENS: u64 = 1000;
/// After this many consecutive compactions that retain no turn, the model cannot make progress.
const MAX_EMPTY_COMPACTIONS: usize = 3;

pub(super) struct ContextWindow {
    /// The size of the window in tokens, as configured or as the server has stated it.
    size: Option<u64>,
    /// The configured `max_tokens`, which some servers subtract from the window.
    reserved_tokens: u64,
    /// The size of the role prompt and the tool definitions.
    fixed_bytes: usize,
    bytes_per_token: f64,
    /// The previous request, unless the conversation was compacted after it.
    previous_request: Option<RequestSize>,
    /// The number of compactions that retained no turn, since the model last received one.
    empty_compaction_count: usize,
}

#[derive(Clone, Copy)]
struct RequestSize {
    /// The size without reasoning, which a chat template may omit.
    visible_bytes: u64,
    prompt_tokens: u64,
}

impl ContextWindow {
    pub(super) fn new(endpoint: &Endpoint, fixed_bytes: usize) -> Self {
        Self {
            size: endpoint.context_window.map(u64::from),
            reserved_tokens: endpoint.max_tokens.map_or(0, u64::from),
            fixed_bytes,
            bytes_per_token: MAX_BYTES_PER_TOKEN,
            previous_request: None,
            empty_compaction_count: 0,
        }
    }

    /// Records that the window has at most `token_count` tokens.
    pub(super) fn limit_size(&mut self, token_count: u64) {
        self.size = Some(self.size.map_or(token_count, |size| size.min(token_count)));
    }

    /// Records that the server counted `prompt_tokens` for `conversation`.
    pub(super) fn record_request(&mut self, conversation: &Conversation, prompt_tokens: u64) {
        if !conversation.turns.is_empty() {
            self.empty_compaction_count = 0;
        }
        if prompt_tokens == 0 {
            return;
        }
        let byte_count =
            self.fixed_bytes + conversation.briefing.len() + conversation.count_history_bytes();
        self.bytes_per_token =
            (byte_count as f64 / prompt_tokens as f64).clamp(1.0, MAX_BYTES_PER_TOKEN);
        self.previous_request = Some(RequestSize {
            visible_bytes: self.count_visible_bytes(conversation),
            prompt_tokens,
        });
    }

    /// Records that earlier messages have changed, so the next request may have fewer tokens.
    pub(super) fn forget_previous_request(&mut self) {
        self.previous_request = None;
    }

    /// Records that `conversation` has been compacted.
    pub(super) fn record_compaction(&mut self, conversation: &Conversation) {
        self.forget_previous_request();
        if conversation.turns.is_empty() {
            self.empty_compaction_count += 1;
        }
    }

    /// Returns whether the window repeatedly had no space for even the latest turn.
    pub(super) fn is_too_small(&self) -> bool {
        self.empty_compaction_count >= MAX_EMPTY_COMPACTIONS
    }

    /// Checks whether the server has silently omitted part of `conversation`, for which it counted
    /// `prompt_tokens`. If so, returns the largest prompt that is known to fit.
    pub(super) fn detect_truncation(
        &self,
        conversation: &Conversation,
        prompt_tokens: u64,
    ) -> Option<u64> {
        let previous_tokens = self.previous_request.map_or(0, |size| size.prompt_tokens);
        let largest_prompt = prompt_tokens.max(previous_tokens);
        if prompt_tokens == 0 || largest_prompt < MIN_TRUNCATED_PROMPT_TOKENS {
            return None;
        }
        let visible_bytes = self.count_visible_bytes(conversation);
        // A chat template omits the reasoning before a user message, so the prompt may then shrink.
        let ends_with_results = conversation
            .turns
            .last()
            .is_some_and(|turn| turn.follow_up.is_none());
        let min_tokens = match self.previous_request {
            Some(previous) if ends_with_results => {
                let added_bytes = visible_bytes.saturating_sub(previous.visible_bytes);
                previous.prompt_tokens + added_bytes / IMPLAUSIBLE_BYTES_PER_TOKEN
            }
            _ => visible_bytes / IMPLAUSIBLE_BYTES_PER_TOKEN,
        };
        (prompt_tokens < min_tokens).then_some(largest_prompt)
    }

    /// Returns the size to which the history must be compacted, if it nearly fills the window.
    pub(super) fn find_compaction_target(&self, conversation: &Conversation) -> Option<usize> {
        let capacity = self.estimate_capacity(conversation)?;
        let is_full = conversation.count_history_bytes() as f64 > capacity * COMPACTION_THRESHOLD;
        is_full.then_some((capacity * COMPACTION_TARGET) as usize)
    }

    /// Returns the size to which the history must be compacted after it has exceeded the window.
    pub(super) fn compute_overflow_target(&self, conversation: &Conversation) -> usize {
        let half = conversation.count_history_bytes() / 2;
        self.find_compaction_target(conversation)
            .map_or(half, |target| target.min(half))
    }

    /// Returns the number of bytes that the window has for the history. Returns `None` if its size
    /// is unknown, or if the briefing appears to fill it, which is for the server to decide.
    fn estimate_capacity(&self, conversation: &Conversation) -> Option<f64> {
        let size = self.size?;
        let input_tokens = size - self.reserved_tokens.min(size / 2);
        let used_bytes = self.fixed_bytes + conversation.briefing.len();
        let capacity = input_tokens as f64 * self.bytes_per_token - used_bytes as f64;
        (capacity > 0.0).then_some(capacity)
    }

    fn count_visible_bytes(&self, conversation: &Conversation) -> u64 {
        let turns = conversation.turns.iter();
        let turn_bytes: usize = turns.map(Turn::count_visible_bytes).sum();
        (self.fixed_bytes + conversation.briefing.len() + turn_bytes) as u64
    }
}
