//! Semantic search: ranks entries by the cosine similarity of their embeddings to the query's.

use futures::future::BoxFuture;
use rusqlite::params;

use super::Memory;
use super::entry::Entry;
use super::error::MemoryError;
use super::query::{
    EntryFilter, Page, ScoredId, SnapshotBounds, list_entries_after, select_entries,
};
use crate::error::{Error, Result};
use crate::text;

const EMBEDDING_BATCH_SIZE: usize = 32;
/// The length to which a text is truncated for embedding. Models read only the start of a long
/// text, and some servers reject one.
const MAX_EMBEDDED_CHARS: usize = 2000;

/// A model that converts texts to embedding vectors.
pub trait Embedder: std::fmt::Debug + Send + Sync {
    /// Returns the ID under which this model's vectors are stored. Vectors with different IDs are
    /// never compared.
    fn model_id(&self) -> String;
    /// Returns one vector for each of `texts`, in the same order.
    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>>>;
}

impl Memory {
    /// Returns the cosine similarity to `query`, clamped to the range from 0 to 1, of every entry
    /// that has a vector. Live entries without a vector are embedded first.
    pub(super) async fn score_by_similarity(&self, query: &str) -> Result<Vec<ScoredId>> {
        let embedder = self
            .embedder
            .as_deref()
            .ok_or(MemoryError::NoEmbeddingModel)?;
        if query.trim().is_empty() {
            return Err(MemoryError::EmptyQuery.into());
        }
        let model = embedder.model_id();
        let query_vector = embed_normalized(embedder, &[query.to_owned()])
            .await?
            .remove(0);
        self.embed_new_entries(embedder, &model).await?;

        self.with_read_connection(|connection| {
            let sql = "SELECT entry, vector FROM memory_vectors WHERE model = ?1";
            let mut statement = connection.prepare_cached(sql)?;
            let mut rows = statement.query([&model])?;
            let mut scores = Vec::new();
            while let Some(row) = rows.next()? {
                let (components, _) = row.get_ref(1)?.as_blob().unwrap_or_default().as_chunks();
                if components.len() != query_vector.len() {
                    return Err(Error::from(MemoryError::DimensionMismatch {
                        model: model.clone(),
                        stored: components.len(),
                        actual: query_vector.len(),
                    }));
                }
                // Both vectors have unit length, so their dot product is the cosine.
                let cosine: f32 = components
                    .iter()
                    .zip(&query_vector)
                    .map(|(bytes, query_component)| f32::from_le_bytes(*bytes) * query_component)
                    .sum();
                scores.push((row.get(0)?, f64::from(cosine.clamp(0.0, 1.0))));
            }
            Ok(scores)
        })
    }

    /// Computes and stores the missing vectors for `model`, one batch in each transaction.
    async fn embed_new_entries(&self, embedder: &dyn Embedder, model: &str) -> Result<()> {
        loop {
            let entries = self.list_unembedded_entries(model)?;
            if entries.is_empty() {
                return Ok(());
            }
            tracing::debug!(
                model,
                entry_count = entries.len(),
                "embedding memory entries"
            );
            let texts: Vec<String> = entries.iter().map(Entry::to_search_text).collect();
            let vectors = embed_normalized(embedder, &texts).await.map_err(|error| {
                let keys = entries.iter().map(|entry| &entry.key);
                MemoryError::EmbeddingFailed {
                    reason: error.to_string(),
                    keys: text::format_list(keys, EMBEDDING_BATCH_SIZE),
                }
            })?;
            self.with_write_transaction(|connection| {
                let sql = "INSERT OR IGNORE INTO memory_vectors VALUES (?1, ?2, ?3)";
                let mut statement = connection.prepare_cached(sql)?;
                for (entry, vector) in entries.iter().zip(vectors) {
                    let bytes: Vec<u8> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
                    statement.execute(params![model, entry.id, bytes])?;
                }
                Ok(())
            })?;
        }
    }

    /// Returns the next batch of entries that have no vector for `model`.
    ///
    /// Only live entries are returned. A deleted or replaced value may be a secret, and must not be
    /// sent to an embedding server.
    fn list_unembedded_entries(&self, model: &str) -> Result<Vec<Entry>> {
        self.with_read_connection(|connection| {
            let sql = "SELECT coalesce(max(entry), 0) FROM memory_vectors WHERE model = ?1";
            let mut last_id = connection.query_row(sql, [model], |row| row.get(0))?;
            loop {
                let batch = list_entries_after(connection, last_id, EMBEDDING_BATCH_SIZE)?;
                let Some(last_entry) = batch.last() else {
                    return Ok(Vec::new());
                };
                last_id = last_entry.id;
                let ids: Vec<i64> = batch.iter().map(|entry| entry.id).collect();
                let filter = EntryFilter::default();
                let bounds = SnapshotBounds::current();
                let live_entries =
                    select_entries(connection, &filter, &bounds, Some(&ids), Page::ALL)?;
                if !live_entries.is_empty() {
                    return Ok(live_entries);
                }
            }
        })
    }
}

/// Returns the embedding of each of `texts`, scaled to unit length.
async fn embed_normalized(embedder: &dyn Embedder, texts: &[String]) -> Result<Vec<Vec<f32>>> {
    let truncated_texts = texts
        .iter()
        .map(|text| text.chars().take(MAX_EMBEDDED_CHARS).collect())
        .collect();
    let mut vectors = embedder.embed(truncated_texts).await?;
    if vectors.len() != texts.len() || vectors.iter().any(Vec::is_empty) {
        return Err(Error::Internal(format!(
            "embedding model {} did not return one non-empty vector for each text",
            embedder.model_id()
        )));
    }
    for vector in &mut vectors {
        let sum_of_squares: f32 = vector.iter().map(|component| component * component).sum();
        let norm = sum_of_squares.sqrt().max(f32::MIN_POSITIVE);
        for component in vector {
            *component /= norm;
        }
    }
    Ok(vectors)
}
