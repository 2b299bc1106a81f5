//! `Conversation`: the messages of one invocation, independent of the protocol.

use genai::chat::{ContentPart, ToolCall};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The briefing and the turns that follow it. Only compaction and
/// [`Conversation::remove_reasoning`] change an earlier turn, so that the provider's cache of the
/// previous request stays valid.
pub(super) struct Conversation {
    /// The briefing, followed by any message that was added before the first turn.
    pub briefing: String,
    /// One line for each tool call of the turns that compaction has removed, oldest first.
    pub removed_calls: Vec<String>,
    /// The number of turns that compaction has removed.
    pub removed_turn_count: usize,
    /// The user's steering messages, which outlive the turns that they follow.
    steering_messages: Vec<String>,
    pub turns: Vec<Turn>,
}

/// A reply of the model, and the response to it.
pub(super) struct Turn {
    pub reply: Reply,
    /// One result for each of `reply.tool_calls`.
    pub tool_results: Vec<String>,
    /// A user message after the results.
    pub follow_up: Option<String>,
}

/// The content of one response.
#[derive(Default)]
pub(super) struct Reply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    pub reasoning: Reasoning,
}

/// The reasoning of a reply, in the form in which the provider expects it in later requests.
#[derive(Default, Serialize)]
pub(super) enum Reasoning {
    #[default]
    None,
    /// Anthropic's thinking blocks or Gemini's thought signatures.
    Parts(Vec<ContentPart>),
    /// The reasoning fields of a Chat Completions message.
    Fields(Map<String, Value>),
    /// The output items of a Responses reply, in order. A `function_call` item is a placeholder for
    /// the next of `tool_calls`.
    Items(Vec<Value>),
}

impl Reply {
    /// Returns whether the reply has neither text nor a tool call. No API accepts such a message.
    pub(super) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.tool_calls.is_empty()
    }

    /// Removes the reasoning and its signatures. Returns whether there was any.
    pub(super) fn remove_reasoning(&mut self) -> bool {
        let mut had_reasoning = !matches!(std::mem::take(&mut self.reasoning), Reasoning::None);
        for call in &mut self.tool_calls {
            had_reasoning |= call.thought_signatures.take().is_some();
        }
        had_reasoning
    }
}

impl Turn {
    /// Returns the size of the text, the tool calls and their results.
    pub(super) fn count_visible_bytes(&self) -> usize {
        let mut byte_count = self.reply.text.len() + self.follow_up.as_ref().map_or(0, String::len);
        for (call, result) in self.reply.tool_calls.iter().zip(&self.tool_results) {
            byte_count += call.fn_name.len() + call.fn_arguments.to_string().len() + result.len();
        }
        byte_count
    }

    /// Returns the size of the turn, including its reasoning.
    pub(super) fn count_bytes(&self) -> usize {
        self.count_visible_bytes() + json!(self.reply.reasoning).to_string().len()
    }
}

impl Conversation {
    pub(super) fn new(briefing: &str) -> Self {
        Self {
            briefing: briefing.to_owned(),
            removed_calls: Vec::new(),
            removed_turn_count: 0,
            steering_messages: Vec::new(),
            turns: Vec::new(),
        }
    }

    /// Appends a turn, unless `reply` is empty.
    pub(super) fn push_turn(&mut self, reply: Reply, tool_results: Vec<String>) {
        if !reply.is_empty() {
            self.turns.push(Turn {
                reply,
                tool_results,
                follow_up: None,
            });
        }
    }

    /// Appends `message` as the user. Consecutive user messages are joined, because the chat
    /// templates of some models require alternating roles.
    pub(super) fn push_user_message(&mut self, message: &str) {
        let text = match self.turns.last_mut() {
            Some(turn) => turn.follow_up.get_or_insert_default(),
            None => &mut self.briefing,
        };
        if !text.is_empty() {
            text.push_str("\n\n");
        }
        text.push_str(message);
    }

    /// Appends a `message` from the user that compaction must retain.
    pub(super) fn push_steering_message(&mut self, message: String) {
        self.push_user_message(&message);
        if !self.turns.is_empty() {
            self.steering_messages.push(message);
        }
    }

    /// Removes the reasoning of all turns. Returns whether there was any.
    pub(super) fn remove_reasoning(&mut self) -> bool {
        let mut had_reasoning = false;
        for turn in &mut self.turns {
            had_reasoning |= turn.reply.remove_reasoning();
        }
        had_reasoning
    }

    /// Retains the steering messages so far in the first message, before turns are removed.
    pub(super) fn pin_steering_messages(&mut self) {
        for message in self.steering_messages.drain(..) {
            self.briefing.push_str("\n\n");
            self.briefing.push_str(&message);
        }
    }

    /// Returns the first user message: the briefing, and a note on the removed turns.
    pub(super) fn build_first_message(&self) -> String {
        if self.removed_turn_count == 0 {
            return self.briefing.clone();
        }
        let mut message = format!(
            "{}\n\n[Your first {} turns on this task were removed to free context. Their changes \
             to files remain, so check the files before you repeat any work.]",
            self.briefing, self.removed_turn_count
        );
        if !self.removed_calls.is_empty() {
            message.push_str("\n[The last tool calls of those turns:]\n");
            message.push_str(&self.removed_calls.join("\n"));
        }
        message
    }

    /// Returns the size of the part that compaction can shorten.
    pub(super) fn count_history_bytes(&self) -> usize {
        let turn_bytes: usize = self.turns.iter().map(Turn::count_bytes).sum();
        turn_bytes + self.removed_calls.iter().map(String::len).sum::<usize>()
    }
}
