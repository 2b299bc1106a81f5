//! The memory tools, which return JSON. Steps, `flow mcp` and `flow memory` all call them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Tool, ToolResult, to_json_result};
use crate::memory::{
    Author, Entry, EntryFilter, EntryKind, Finding, Memory, NewEntry, Page, QualifiedKey,
    SearchMode, SearchQuery, SortOrder,
};
use crate::step_channel::{StepMessage, StepSender};

const DEFAULT_PAGE_SIZE: usize = 20;
const DETAILED_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
/// A longer value is truncated in a list, unless the `full` argument is set.
const MAX_LISTED_VALUE_BYTES: usize = 1500;

/// The state that the memory tools share.
pub struct MemoryToolContext {
    /// The project's memory.
    pub memory: Memory,
    /// The author of the entries that the tools write.
    pub author: Author,
    /// The channel to the engine for urgent findings, or `None` outside a step.
    pub sender: Option<StepSender>,
}

#[derive(Deserialize, JsonSchema)]
struct StoreArguments {
    key: String,
    /// Text, or JSON as text.
    #[schemars(with = "String")]
    #[serde(alias = "content")]
    value: Value,
    namespace: Option<String>,
    r#type: Option<EntryKind>,
    tags: Option<Vec<String>>,
    /// From 0 to 1.
    importance: Option<f64>,
    /// Milliseconds to live.
    ttl: Option<u64>,
    /// True if only you may write this key.
    private: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct ListArguments {
    namespace: Option<String>,
    /// The start of the keys.
    prefix: Option<String>,
    key: Option<String>,
    /// True for replaced and deleted values too.
    history: Option<bool>,
    r#type: Option<EntryKind>,
    tags: Option<Vec<String>>,
    author: Option<String>,
    #[serde(alias = "sortBy", alias = "sort_by")]
    sort: Option<SortOrder>,
    limit: Option<usize>,
    offset: Option<usize>,
    /// True for long values in full.
    full: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct SearchArguments {
    query: String,
    #[serde(alias = "searchType", alias = "search_type")]
    mode: Option<SearchMode>,
    /// From 0 to 1.
    #[serde(alias = "minRelevance")]
    min_relevance: Option<f64>,
    #[serde(flatten)]
    listing: ListArguments,
}

#[derive(Deserialize, JsonSchema)]
struct UsageArguments {
    action: Action,
    key: Option<String>,
    namespace: Option<String>,
    /// Text, or JSON as text.
    #[schemars(with = "Option<String>")]
    value: Option<Value>,
    /// Milliseconds to live.
    ttl: Option<u64>,
    /// `detailed` lists 100 entries, and not 20.
    detail: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Store,
    #[serde(alias = "get")]
    Retrieve,
    Delete,
    List,
}

#[derive(Serialize)]
struct RetrieveResponse<'a> {
    found: bool,
    key: &'a str,
    namespace: &'a str,
    value: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct ListResponse {
    entries: Vec<Entry>,
    /// The offset of the next page, or `None` on the last page.
    next_offset: Option<usize>,
}

/// Returns `memory_store`, `memory_search`, `memory_list` and `memory_usage`.
pub fn create_tools(context: MemoryToolContext) -> [Tool; 4] {
    let context = Arc::new(context);
    [
        Tool::new(
            "memory_store",
            "Stores a value in the team's memory. A key keeps its history.",
            &context,
            store_entry,
        ),
        Tool::new(
            "memory_search",
            "Searches the team's memory.",
            &context,
            search_entries,
        ),
        Tool::new(
            "memory_list",
            "Lists the team's memory, newest first.",
            &context,
            list_entries,
        ),
        Tool::new(
            "memory_usage",
            "Stores, retrieves or deletes one key of the team's memory, or lists.",
            &context,
            dispatch_action,
        ),
    ]
}

async fn store_entry(context: Arc<MemoryToolContext>, arguments: StoreArguments) -> ToolResult {
    let qualified_key = QualifiedKey::new(arguments.namespace.as_deref(), &arguments.key);
    let entry = NewEntry {
        value: arguments.value,
        kind: arguments.r#type.unwrap_or_default(),
        tags: arguments.tags.unwrap_or_default(),
        importance: arguments.importance,
        ttl: arguments.ttl,
        private: arguments.private == Some(true),
    };
    let stored = context
        .memory
        .store(&qualified_key, entry, &context.author)
        .map_err(|error| error.to_string())?;
    let QualifiedKey { namespace, key } = &stored.qualified_key;
    let mut response = json!({ "stored": true, "key": key, "namespace": namespace });
    let threats = Finding::parse_all("threat", &stored.value, key, "", jiff::Timestamp::now());
    for threat in threats.iter().filter(|threat| threat.urgent) {
        response["note"] = raise_alert(&context, threat).await.into();
    }
    Ok(response.to_string())
}

/// Sends an alert for `threat` to the engine and waits until it is recorded. Returns the note for
/// the agent.
async fn raise_alert(context: &MemoryToolContext, threat: &Finding) -> &'static str {
    let Some(sender) = &context.sender else {
        return "This comes from no agent's step, so it holds no run. Tell the person now.";
    };
    sender
        .send_request(|responder| StepMessage::Alert(threat.format_alert(), responder))
        .await;
    "The person is being told. Go on with your task."
}

async fn search_entries(context: Arc<MemoryToolContext>, arguments: SearchArguments) -> ToolResult {
    let query = SearchQuery {
        query: arguments.query,
        mode: arguments.mode.unwrap_or_default(),
        min_relevance: arguments.min_relevance.unwrap_or(0.0),
    };
    let listing = arguments.listing;
    let page = listing.to_page(SortOrder::Relevance)?;
    let entries = context
        .memory
        .search(&query, &listing.to_filter(), page)
        .await;
    to_json_result(entries.map(|entries| listing.build_response(entries, page)))
}

async fn list_entries(context: Arc<MemoryToolContext>, listing: ListArguments) -> ToolResult {
    let page = listing.to_page(SortOrder::Created)?;
    let entries = context.memory.list(&listing.to_filter(), page);
    to_json_result(entries.map(|entries| listing.build_response(entries, page)))
}

/// Implements `memory_usage`, which selects one of four operations by its `action` argument.
async fn dispatch_action(context: Arc<MemoryToolContext>, arguments: UsageArguments) -> ToolResult {
    let UsageArguments {
        action,
        key,
        namespace,
        value,
        ttl,
        detail,
    } = arguments;
    let key = key.as_deref().ok_or("give a `key`");
    match action {
        Action::Store => {
            let store_arguments = StoreArguments {
                key: QualifiedKey::new(namespace.as_deref(), key?).key,
                value: value.ok_or("give a `value`")?,
                namespace,
                ttl,
                r#type: None,
                tags: None,
                importance: None,
                private: None,
            };
            store_entry(context, store_arguments).await
        }
        Action::Retrieve => {
            let key = key?;
            let qualified_key = QualifiedKey::new(namespace.as_deref(), key);
            let entry = context.memory.get(&qualified_key);
            to_json_result(entry.map(|entry| RetrieveResponse {
                found: entry.is_some(),
                key,
                namespace: &qualified_key.namespace,
                value: entry.and_then(|entry| entry.value),
            }))
        }
        Action::Delete => {
            let qualified_key = QualifiedKey::new(namespace.as_deref(), key?);
            let deleted = context.memory.delete(&qualified_key, &context.author);
            to_json_result(
                deleted.map(|deleted| json!({ "deleted": deleted, "key": qualified_key.key })),
            )
        }
        Action::List => {
            let page_size = match detail.as_deref() {
                Some("detailed") => DETAILED_PAGE_SIZE,
                _ => DEFAULT_PAGE_SIZE,
            };
            let listing = ListArguments {
                namespace,
                limit: Some(page_size),
                ..ListArguments::default()
            };
            list_entries(context, listing).await
        }
    }
}

impl ListArguments {
    fn to_filter(&self) -> EntryFilter {
        EntryFilter {
            namespace: self.namespace.clone(),
            key: self.key.clone(),
            prefix: self.prefix.clone(),
            kind: self.r#type,
            tags: self.tags.clone().unwrap_or_default(),
            author: self.author.clone(),
            include_history: self.history == Some(true),
        }
    }

    /// Returns the page to query. It has one entry more than requested, which shows whether a next
    /// page exists. `Err` is a message for the agent.
    fn to_page(&self, default_sort: SortOrder) -> Result<Page, String> {
        let page_size = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(format!(
                "a page has 1 to {MAX_PAGE_SIZE} entries; `offset` gives the next"
            ));
        }
        Ok(Page {
            sort: self.sort.unwrap_or(default_sort),
            offset: self.offset.unwrap_or(0),
            limit: page_size + 1,
        })
    }

    /// Builds the response from the `entries` of a `page` that [`Self::to_page`] returned.
    fn build_response(&self, mut entries: Vec<Entry>, page: Page) -> ListResponse {
        let page_size = page.limit - 1;
        let next_offset = if entries.len() == page.limit {
            Some(page.offset + page_size)
        } else {
            None
        };
        entries.truncate(page_size);
        if self.full != Some(true) {
            for value in entries.iter_mut().filter_map(|entry| entry.value.as_mut()) {
                truncate_long_value(value);
            }
        }
        ListResponse {
            entries,
            next_offset,
        }
    }
}

/// Replaces a `value` that exceeds [`MAX_LISTED_VALUE_BYTES`] by an object with its first bytes.
fn truncate_long_value(value: &mut Box<RawValue>) {
    let serialized = value.get();
    if serialized.len() <= MAX_LISTED_VALUE_BYTES {
        return;
    }
    let prefix = &serialized[..serialized.floor_char_boundary(MAX_LISTED_VALUE_BYTES)];
    let replacement = json!({ "cut": "ask with `full` for the whole", "start": prefix });
    if let Ok(replacement) = serde_json::value::to_raw_value(&replacement) {
        *value = replacement;
    }
}
