//! Ranks entries by keyword score, semantic similarity or both, and paginates the results.

use std::collections::HashMap;

use rusqlite::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Memory;
use super::entry::Entry;
use super::error::check_unit_range;
use super::query::{EntryFilter, Page, ScoredId, SnapshotBounds, SortOrder, select_entries};
use crate::error::Result;

/// The weight of the keyword score in a hybrid score. The semantic score has the remaining weight.
const KEYWORD_WEIGHT: f64 = 0.25;
/// The number of ranked entries that are loaded at a time when sorting by relevance.
const RELEVANCE_BATCH_SIZE: usize = 64;

/// The parameters of a search.
#[derive(Debug, Clone, Default)]
pub struct SearchQuery {
    /// The text to search for.
    pub query: String,
    /// The scoring method.
    pub mode: SearchMode,
    /// The minimum relevance of a result, from 0 to 1.
    pub min_relevance: f64,
}

/// The scoring method of a search: BM25, embedding similarity, or a weighted sum of both.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
#[schemars(rename = "Mode")]
#[allow(
    missing_docs,
    reason = "variant docs would change the schema that agents read"
)]
pub enum SearchMode {
    #[default]
    Keyword,
    Semantic,
    Hybrid,
}

impl Memory {
    /// Returns `page` of the entries that match both `search` and `filter`, each with its
    /// relevance. It updates the search indexes first, so it needs write access to the store.
    pub async fn search(
        &self,
        search: &SearchQuery,
        filter: &EntryFilter,
        page: Page,
    ) -> Result<Vec<Entry>> {
        check_unit_range("minimum relevance", search.min_relevance)?;
        let mut ranking = match search.mode {
            SearchMode::Keyword => self.rank_by_keywords(&search.query, filter)?,
            SearchMode::Semantic => sort_by_score(self.score_by_similarity(&search.query).await?),
            SearchMode::Hybrid => self.rank_hybrid(&search.query).await?,
        };
        let is_relevant = |&(_, score): &ScoredId| score > 0.0 && score >= search.min_relevance;
        ranking.truncate(ranking.partition_point(is_relevant));

        if page.sort == SortOrder::Accessed {
            self.lock_state().flush_access_times();
        }
        let entries = self.with_read_connection(|connection| {
            select_ranked_entries(connection, &ranking, filter, page)
        })?;
        self.record_access(&entries);
        Ok(entries)
    }

    /// Ranks entries by BM25, scaled so that the best entry that matches `filter` has a score of 1.
    fn rank_by_keywords(&self, query: &str, filter: &EntryFilter) -> Result<Vec<ScoredId>> {
        let ranking = sort_by_score(self.score_by_keywords(query)?);
        let first_page = Page {
            sort: SortOrder::Relevance,
            offset: 0,
            limit: 1,
        };
        let best_entries = self.with_read_connection(|connection| {
            select_ranked_entries(connection, &ranking, filter, first_page)
        })?;
        let best_index = best_entries
            .first()
            .and_then(|best| ranking.iter().position(|(id, _)| *id == best.id));
        let Some(best_index) = best_index else {
            return Ok(Vec::new());
        };
        let (_, best_score) = ranking[best_index];
        Ok(ranking[best_index..]
            .iter()
            .map(|&(id, score)| (id, score / best_score))
            .collect())
    }

    /// Ranks entries by the weighted sum of their semantic and keyword scores.
    async fn rank_hybrid(&self, query: &str) -> Result<Vec<ScoredId>> {
        let mut scores = HashMap::new();
        for (id, similarity) in self.score_by_similarity(query).await? {
            scores.insert(id, similarity * (1.0 - KEYWORD_WEIGHT));
        }
        let keyword_scores = self.score_by_keywords(query)?;
        // The scores are not scaled by the best match, which may share only "the" with the query.
        let reference_score = self.compute_reference_score(query)?;
        for (id, score) in keyword_scores {
            *scores.entry(id).or_default() += (score / reference_score).min(1.0) * KEYWORD_WEIGHT;
        }
        Ok(sort_by_score(scores.into_iter().collect()))
    }
}

/// Sorts by descending score. Among equal scores, the newest entry comes first.
fn sort_by_score(mut scores: Vec<ScoredId>) -> Vec<ScoredId> {
    scores.sort_unstable_by(|(left_id, left_score), (right_id, right_score)| {
        right_score
            .total_cmp(left_score)
            .then(right_id.cmp(left_id))
    });
    scores
}

/// Returns `page` of the entries in `ranking` that match `filter`, with `relevance` set. `ranking`
/// must be sorted by descending score.
fn select_ranked_entries(
    connection: &Connection,
    ranking: &[ScoredId],
    filter: &EntryFilter,
    page: Page,
) -> Result<Vec<Entry>> {
    let bounds = SnapshotBounds::current();
    let load_entries = |candidates: &[ScoredId], page: Page| -> Result<Vec<Entry>> {
        let scores: HashMap<i64, f64> = candidates.iter().copied().collect();
        let ids: Vec<i64> = scores.keys().copied().collect();
        let mut entries = select_entries(connection, filter, &bounds, Some(&ids), page)?;
        if page.sort == SortOrder::Relevance {
            entries.sort_by(|left, right| scores[&right.id].total_cmp(&scores[&left.id]));
        }
        for entry in &mut entries {
            entry.relevance = Some((scores[&entry.id] * 1000.0).round() / 1000.0);
        }
        Ok(entries)
    };
    if page.sort != SortOrder::Relevance {
        return load_entries(ranking, page);
    }

    // SQL does not know the scores, so batches are loaded in rank order until the page is full.
    let whole_batch = Page {
        sort: SortOrder::Relevance,
        ..Page::ALL
    };
    let mut entries = Vec::new();
    for batch in ranking.chunks(RELEVANCE_BATCH_SIZE) {
        entries.extend(load_entries(batch, whole_batch)?);
        if entries.len() >= page.offset.saturating_add(page.limit) {
            break;
        }
    }
    Ok(entries
        .into_iter()
        .skip(page.offset)
        .take(page.limit)
        .collect())
}
