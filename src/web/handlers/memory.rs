//! Handlers for memory entries and scout findings.

use flow::Result;
use flow::memory::{
    Author, Entry, EntryFilter, Finding, FindingOrder, Page, SearchMode, SearchQuery, SortOrder,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::NoParams;
use crate::web::state::ServerState;

/// Must equal `PAGE_SIZE` in assets/pages/memory.js.
const PAGE_SIZE: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct MemoryParams {
    /// The search text. If omitted or blank, entries are listed newest first.
    query: Option<String>,
    mode: Option<SearchMode>,
    namespace: Option<String>,
    /// The number of entries to skip. A response has at most 50 entries.
    offset: Option<usize>,
}

pub(in crate::web) fn query_memory(
    state: &ServerState,
    params: MemoryParams,
) -> Result<Vec<Entry>> {
    let memory = state.project().open_memory(Author::default())?.memory;
    let filter = EntryFilter {
        namespace: params.namespace,
        ..EntryFilter::default()
    };
    let build_page = |sort| Page {
        sort,
        offset: params.offset.unwrap_or(0),
        limit: PAGE_SIZE,
    };
    let query = params.query.unwrap_or_default();
    if query.trim().is_empty() {
        return memory.list(&filter, build_page(SortOrder::Created));
    }
    let search = SearchQuery {
        query,
        mode: params.mode.unwrap_or_default(),
        ..SearchQuery::default()
    };
    flow::runtime::block_on(memory.search(&search, &filter, build_page(SortOrder::Relevance)))?
}

pub(in crate::web) fn list_findings(state: &ServerState, _: NoParams) -> Result<Vec<Finding>> {
    let memory = state.project().open_memory(Author::default())?.memory;
    memory.list_findings(FindingOrder::Severity)
}
