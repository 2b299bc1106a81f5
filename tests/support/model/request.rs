//! `Request`: what a client sent to the mock.

use std::time::Instant;

use serde_json::Value;

/// A request for one model turn. `body` contains the whole conversation.
#[derive(Clone, Debug)]
pub struct Request {
    pub body: Value,
    pub path: String,
    pub headers: String,
    /// The arrival time.
    pub at: Instant,
}

impl Request {
    /// Returns every string in `body`, one per line.
    pub fn text(&self) -> String {
        let mut text = String::new();
        collect_strings(&self.body, &mut text);
        text
    }

    /// Returns the sorted names of the tools that the request declares.
    pub fn tool_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for tool in get_array_items(&self.body["tools"]) {
            // Gemini nests tools under `functionDeclarations`, and a Codex namespace under `tools`.
            let nested_tools = get_array_items(&tool["functionDeclarations"])
                .iter()
                .chain(get_array_items(&tool["tools"]));
            names.extend(nested_tools.chain([tool]).filter_map(get_tool_name));
        }
        names.sort();
        names
    }

    /// Returns the name of the model. Gemini has it in the path.
    pub fn model(&self) -> &str {
        let name_in_path = self.path.split_once("/models/").map(|(_, rest)| rest);
        self.body["model"]
            .as_str()
            .or(name_in_path.and_then(|rest| rest.split(':').next()))
            .unwrap_or_default()
    }

    /// Returns the value of the header `name`, or an empty string if it is absent.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map_or("", |(_, value)| value)
    }

    pub fn is_streaming(&self) -> bool {
        self.body["stream"] == true || self.path.contains("streamGenerate")
    }

    /// Returns the first `(major, minor)` version in the model's name, if the name contains
    /// `family`. `gpt-5.6` has `(5, 6)`, and `claude-opus-4-8` has `(4, 8)`.
    pub(super) fn parse_model_version(&self, family: &str) -> Option<(u32, u32)> {
        let (_, suffix) = self.model().split_once(family)?;
        let parse_number = |word: &str| word.parse().ok().filter(|_| word.len() <= 2);
        let mut numbers = suffix.split(['-', '.']).map(parse_number);
        let major = numbers.find_map(|number| number)?;
        Some((major, numbers.next().flatten().unwrap_or(0)))
    }
}

/// Appends each string in `value` to `text`, recursively and one per line.
fn collect_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => {
            for item in items {
                collect_strings(item, text);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                collect_strings(field, text);
            }
        }
        _ => {}
    }
}

/// Returns the items of `value`, or an empty slice if it is not an array.
pub(super) fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `value`, or an empty string if it is not a string.
pub(super) fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the name of a tool declaration. A provider-hosted web search tool has only a `type`.
fn get_tool_name(tool: &Value) -> Option<String> {
    let hosted_tool_type = tool["type"]
        .as_str()
        .filter(|tool_type| tool_type.starts_with("web_search"));
    tool["name"]
        .as_str()
        .or(tool["function"]["name"].as_str())
        .or(hosted_tool_type)
        .map(str::to_owned)
}
