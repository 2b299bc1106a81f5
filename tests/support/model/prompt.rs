//! `Prompt`: a request as the sequence of blocks that the model reads, in any protocol.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::request::get_array_items;

const BYTES_PER_TOKEN: usize = 4;
/// The keys that mark a cache breakpoint. They are not part of the prompt.
const BREAKPOINT_KEYS: [&str; 2] = ["cache_control", "prompt_cache_breakpoint"];

pub fn count_tokens(text: &str) -> u64 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u64
}

/// The part of a prompt that ends with one block.
#[derive(Clone, Default)]
pub struct Prefix {
    pub hash: u64,
    pub token_count: u64,
    /// The value of the block's breakpoint key, or null.
    pub breakpoint: Value,
}

#[derive(Default)]
pub struct Prompt {
    /// One entry for each block, in the order tools, system prompt, messages.
    pub prefixes: Vec<Prefix>,
    /// For each message, the hash of everything before it.
    pub message_prefix_hashes: Vec<u64>,
}

impl Prompt {
    pub fn from_body(body: &Value) -> Self {
        let mut prompt = Self::default();
        for tool in get_array_items(&body["tools"]) {
            prompt.push_block(&Value::Null, tool.clone());
        }
        for key in ["system", "instructions"] {
            for block in list_blocks(&body[key]) {
                prompt.push_block(&Value::Null, block);
            }
        }
        for key in ["systemInstruction", "system_instruction"] {
            for block in list_blocks(&body[key]["parts"]) {
                prompt.push_block(&Value::Null, block);
            }
        }
        for key in ["messages", "input", "contents"] {
            for message in list_blocks(&body[key]) {
                prompt.push_message(message);
            }
        }
        prompt
    }

    /// Returns the prefix that is the whole prompt.
    pub fn get_total(&self) -> Prefix {
        self.prefixes.last().cloned().unwrap_or_default()
    }

    fn push_message(&mut self, mut message: Value) {
        self.message_prefix_hashes.push(self.get_total().hash);
        let mut blocks = Vec::new();
        if let Some(fields) = message.as_object_mut() {
            for key in ["content", "parts", "output"] {
                blocks.extend(list_blocks(&fields.remove(key).unwrap_or_default()));
            }
            fields.sort_keys();
        }
        if blocks.is_empty() {
            blocks.push(Value::Null);
        }
        // The role and the other fields of the message count once, with its first block.
        for block in blocks {
            self.push_block(&message.take(), block);
        }
    }

    fn push_block(&mut self, message_fields: &Value, mut block: Value) {
        let mut breakpoint = Value::Null;
        if let Some(fields) = block.as_object_mut() {
            for key in BREAKPOINT_KEYS {
                breakpoint = fields.remove(key).unwrap_or(breakpoint);
            }
            fields.sort_keys();
        }
        let text = format!("{message_fields}{block}");
        let previous = self.get_total();
        let mut hasher = DefaultHasher::new();
        (previous.hash, &text).hash(&mut hasher);
        self.prefixes.push(Prefix {
            hash: hasher.finish(),
            token_count: previous.token_count + count_tokens(&text),
            breakpoint,
        });
    }
}

/// Returns the blocks of `content`. A string is equivalent to one text block.
pub fn list_blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({ "type": "text", "text": text })],
        _ => get_array_items(content).to_vec(),
    }
}
