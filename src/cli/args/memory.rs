//! The arguments of `flow memory`. The serializable ones are passed to the memory tools as JSON.

use clap::{Args, Subcommand};
use serde::Serialize;

use super::{FormatArgs, parse_free_text};

const MEMORY_TYPES: [&str; 4] = ["episodic", "semantic", "procedural", "working"];

#[derive(Debug, Subcommand)]
pub enum MemoryCommand {
    /// Store a value. The key's earlier values stay as its history
    Store(MemoryStoreArgs),
    /// Print a key's value, or exit with 1 if it has none
    Get(MemoryKeyArgs),
    /// Mark a key as deleted. Its history stays
    Delete(MemoryKeyArgs),
    /// List entries, newest first
    List {
        /// Only keys with this prefix
        #[arg(value_parser = parse_free_text)]
        prefix: Option<String>,
        #[command(flatten)]
        filter: MemoryFilterArgs,
    },
    /// List every value that a key has had, newest first
    History {
        /// The key
        #[arg(value_parser = parse_free_text)]
        key: String,
        #[command(flatten)]
        filter: MemoryFilterArgs,
    },
    /// Search entries, most relevant first
    Search {
        /// The search terms, as plain text without operators
        #[arg(required = true, value_parser = parse_free_text)]
        query: Vec<String>,
        /// `semantic` and `hybrid` need `embeddings` in config
        #[arg(long, default_value = "keyword", value_parser = ["keyword", "semantic", "hybrid"])]
        mode: String,
        /// Omit entries with a lower relevance, from 0 to 1
        #[arg(long, value_name = "N", value_parser = parse_finite_number)]
        min_relevance: Option<f64>,
        /// Only keys with this prefix
        #[arg(long)]
        prefix: Option<String>,
        #[command(flatten)]
        filter: MemoryFilterArgs,
    },
    /// List the scouts' findings
    Findings {
        /// `severity` lists all, most severe first. `impact` lists opportunities, by impact relative to effort
        #[arg(long, default_value = "severity", value_parser = ["severity", "impact"])]
        by: String,
        #[command(flatten)]
        format: FormatArgs,
    },
}

#[derive(Debug, Args, Serialize)]
pub struct MemoryStoreArgs {
    /// The key
    #[arg(value_parser = parse_free_text)]
    pub key: String,
    /// JSON, or any other text; - reads standard input
    #[arg(allow_negative_numbers = true, value_parser = parse_free_text)]
    pub value: String,
    /// The namespace [default: coordination for a key under swarm/, else default]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The entry type [default: semantic]
    #[arg(long, value_parser = MEMORY_TYPES)]
    pub r#type: Option<String>,
    /// A tag, or several with commas
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
    /// From 0 to 1 [default: 0.5]
    #[arg(long, value_name = "N", value_parser = parse_finite_number)]
    pub importance: Option<f64>,
    /// The time to live, such as 90s or 7d. A bare number is milliseconds
    #[arg(long, value_parser = parse_milliseconds)]
    pub ttl: Option<u64>,
    /// Allow no other author to write this key
    #[arg(long)]
    pub private: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub format: FormatArgs,
}

#[derive(Debug, Args)]
pub struct MemoryKeyArgs {
    /// The key
    #[arg(value_parser = parse_free_text)]
    pub key: String,
    /// The namespace [default: coordination for a key under swarm/, else default]
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub format: FormatArgs,
}

#[derive(Debug, Args, Serialize)]
pub struct MemoryFilterArgs {
    /// Only this namespace
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Only this entry type
    #[arg(long, value_parser = MEMORY_TYPES)]
    pub r#type: Option<String>,
    /// Only entries with this tag, or with all of several
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
    /// Only entries by this author
    #[arg(long)]
    pub author: Option<String>,
    /// Include replaced, deleted and expired entries
    #[arg(long)]
    pub history: bool,
    /// The sort order
    #[arg(long, value_parser = ["created", "accessed", "importance", "relevance"])]
    pub sort: Option<String>,
    /// The maximum number of entries, up to 1000 [default: 20]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// The number of entries to skip
    #[arg(long, value_name = "N")]
    pub offset: Option<usize>,
    #[command(flatten)]
    #[serde(skip)]
    pub format: FormatArgs,
}

/// Rejects NaN and infinities, which JSON would serialize as null.
fn parse_finite_number(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => Err("expected a number from 0 to 1"),
    }
}

/// Parses a number of milliseconds, or a duration such as `90s`.
fn parse_milliseconds(text: &str) -> Result<u64, humantime::DurationError> {
    if let Ok(milliseconds) = text.parse() {
        return Ok(milliseconds);
    }
    let duration = humantime::parse_duration(text)?;
    Ok(duration.as_millis().try_into().unwrap_or(u64::MAX))
}
