//! Keyword search with SQLite's FTS5. A query is always literal text, never FTS5 syntax.

use indexmap::IndexSet;
use rusqlite::{Connection, params};

use super::Memory;
use super::entry::Entry;
use super::error::MemoryError;
use super::query::{ScoredId, list_entries_after};
use crate::error::Result;
use crate::limits;

/// The number of entries indexed in one transaction. It bounds how long other writers are blocked.
const INDEX_BATCH_SIZE: usize = 2000;
const INDEX_TABLE: &str = "memory_words";
/// The connection-local index of the entries that are not in [`INDEX_TABLE`] yet.
const TEMP_INDEX_TABLE: &str = "newer_words";

impl Memory {
    /// Updates the index, and returns the BM25 score of each entry that contains any word of
    /// `query`.
    pub(super) fn score_by_keywords(&self, query: &str) -> Result<Vec<ScoredId>> {
        let expression = build_phrases(query)?.join(" OR ");
        self.update_index()?;
        self.with_read_connection(|connection| query_index(connection, INDEX_TABLE, &expression))
    }

    /// Returns the BM25 score of an entry of average length that contains each word of `query`
    /// once. That is the sum of the words' inverse document frequencies.
    pub(super) fn compute_reference_score(&self, query: &str) -> Result<f64> {
        self.with_read_connection(|connection| {
            let sql = "SELECT count(*) FROM memory_words_docsize";
            let entry_count: f64 = connection.query_row(sql, [], |row| row.get(0))?;
            let mut statement =
                connection.prepare_cached("SELECT count(*) FROM memory_words(?1)")?;
            let mut score = 0.0;
            for phrase in build_phrases(query)? {
                let match_count: f64 = statement.query_row([phrase], |row| row.get(0))?;
                // The formula and its lower bound are those of FTS5's `bm25()`.
                score += ((entry_count - match_count + 0.5) / (match_count + 0.5))
                    .ln()
                    .max(1e-6);
            }
            Ok(score)
        })
    }

    /// Indexes all new entries. It takes the write lock only if there are any.
    fn update_index(&self) -> Result<()> {
        let list_unindexed = |connection: &Connection, limit| {
            list_entries_after(
                connection,
                get_last_indexed_id(connection, INDEX_TABLE)?,
                limit,
            )
        };
        while !self
            .with_read_connection(|connection| list_unindexed(connection, 1))?
            .is_empty()
        {
            self.with_write_transaction(|connection| {
                let entries = list_unindexed(connection, INDEX_BATCH_SIZE)?;
                index_entries(connection, INDEX_TABLE, &entries)
            })?;
        }
        Ok(())
    }
}

/// Returns the IDs of the entries that match the FTS5 `expression`, without writing to the store.
///
/// A template may be rendered while the engine holds the write lock, so entries that are not
/// indexed yet go into a temporary index that only `connection` sees.
pub(super) fn find_matches_read_only(
    connection: &Connection,
    expression: &str,
) -> Result<Vec<i64>> {
    let sql = "SELECT sql FROM sqlite_schema WHERE name = ?1";
    let create_sql: String = connection.query_row(sql, [INDEX_TABLE], |row| row.get(0))?;
    let temp_name = format!("IF NOT EXISTS temp.{TEMP_INDEX_TABLE}");
    connection.execute_batch(&create_sql.replacen(INDEX_TABLE, &temp_name, 1))?;

    let transaction = connection.unchecked_transaction()?;
    let last_indexed_id = get_last_indexed_id(connection, INDEX_TABLE)?
        .max(get_last_indexed_id(connection, TEMP_INDEX_TABLE)?);
    let unindexed = list_entries_after(connection, last_indexed_id, usize::MAX)?;
    index_entries(connection, TEMP_INDEX_TABLE, &unindexed)?;
    let mut matches = query_index(connection, INDEX_TABLE, expression)?;
    matches.extend(query_index(connection, TEMP_INDEX_TABLE, expression)?);
    transaction.commit()?;
    Ok(matches.into_iter().map(|(id, _)| id).collect())
}

/// Returns the FTS5 expression that matches the entries with every word of `query`.
pub(super) fn build_and_expression(query: &str) -> Result<String> {
    Ok(build_phrases(query)?.join(" AND "))
}

fn query_index(connection: &Connection, table: &str, expression: &str) -> Result<Vec<ScoredId>> {
    // `bm25()` is lower for a better match, so it is negated.
    let sql = format!("SELECT rowid, -bm25({table}) FROM {table}(?1)");
    let mut statement = connection.prepare_cached(&sql)?;
    let scores = statement.query_map([expression], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(scores.collect::<Result<_, _>>()?)
}

fn get_last_indexed_id(connection: &Connection, table: &str) -> Result<i64> {
    let sql = format!("SELECT coalesce(max(id), 0) FROM {table}_docsize");
    Ok(connection
        .prepare_cached(&sql)?
        .query_row([], |row| row.get(0))?)
}

fn index_entries(connection: &Connection, table: &str, entries: &[Entry]) -> Result<()> {
    let sql = format!("INSERT INTO {table} (rowid, words) VALUES (?1, ?2)");
    let mut statement = connection.prepare_cached(&sql)?;
    for entry in entries {
        statement.execute(params![entry.id, segment_text(&entry.to_search_text())])?;
    }
    Ok(())
}

/// Returns a quoted FTS5 phrase for each distinct word of `query`. Text in an unsegmented script is
/// split into overlapping pairs of characters.
fn build_phrases(query: &str) -> Result<Vec<String>, MemoryError> {
    if query.len() > limits::MAX_MEMORY_QUERY_BYTES {
        return Err(MemoryError::QueryTooLong);
    }
    let mut phrases = IndexSet::new();
    for word in query.split_whitespace() {
        let characters: Vec<char> = word.chars().collect();
        let segments = characters
            .chunk_by(|left, right| is_unsegmented_script(*left) == is_unsegmented_script(*right));
        for segment in segments {
            let term_length = if is_unsegmented_script(segment[0]) {
                segment.len().min(2)
            } else {
                segment.len()
            };
            for term in segment.windows(term_length) {
                if term.iter().any(|character| character.is_alphanumeric()) {
                    phrases.insert(format!("\"{}\"", segment_text(&String::from_iter(term))));
                }
            }
        }
    }
    if phrases.is_empty() {
        return Err(MemoryError::NoSearchTerms);
    }
    Ok(phrases.into_iter().collect())
}

/// Prepares `text` for the FTS5 tokenizer.
///
/// Each letter of an unsegmented script becomes a separate token. `+` and `#` are kept only at the
/// end of a word, as in `c++` and `c#`. Quotes and NULs become spaces, so the result can be quoted.
fn segment_text(text: &str) -> String {
    let is_symbol = |character: char| matches!(character, '+' | '#');
    let is_word_char =
        |character: char| character.is_alphanumeric() && !is_unsegmented_script(character);
    let characters: Vec<char> = text.chars().collect();
    // The chunks alternate between symbols and other characters, and none is empty.
    let chunks: Vec<&[char]> = characters
        .chunk_by(|left, right| is_symbol(*left) == is_symbol(*right))
        .collect();

    let mut segmented = String::with_capacity(text.len());
    for (index, chunk) in chunks.iter().enumerate() {
        if is_symbol(chunk[0]) {
            let follows_word = index > 0
                && chunks[index - 1]
                    .last()
                    .is_some_and(|last| is_word_char(*last));
            let precedes_word = chunks
                .get(index + 1)
                .is_some_and(|next| is_word_char(next[0]) && !next[0].is_numeric());
            if follows_word && !precedes_word {
                segmented.extend(*chunk);
            }
            segmented.push(' ');
            continue;
        }
        for &character in *chunk {
            match character {
                '"' | '\0' => segmented.push(' '),
                _ if is_unsegmented_script(character) => segmented.extend([' ', character, ' ']),
                _ => segmented.push(character),
            }
        }
    }
    segmented
}

/// Returns whether `character` is a letter of a script in which spaces do not delimit words.
fn is_unsegmented_script(character: char) -> bool {
    let is_in_block = matches!(
        character,
        '\u{0e00}'..='\u{0e7f}' // Thai
            | '\u{3040}'..='\u{30ff}' // Hiragana and Katakana
            | '\u{3400}'..='\u{9fff}' // CJK ideographs
            | '\u{ac00}'..='\u{d7af}' // Hangul syllables
            | '\u{f900}'..='\u{faff}' // CJK compatibility ideographs
            | '\u{20000}'..='\u{3134f}' // CJK extensions B to G
    );
    is_in_block && character.is_alphabetic()
}
