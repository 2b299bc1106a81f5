//! Parses and ranks the findings that scouts store under `swarm/shared/`.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Memory;
use super::entry::Entry;
use super::key::{COORDINATION_NAMESPACE, SHARED_KEY_PREFIX};
use super::query::{EntryFilter, Page};
use crate::error::Result;
use crate::store::now_millis;
use crate::text;

/// The names of the severity, impact and effort levels 1 to 4.
const LEVEL_NAMES: [&str; 4] = ["low", "medium", "high", "critical"];
/// The level assumed if a finding does not specify one: medium.
const DEFAULT_LEVEL: usize = 2;
/// The least common multiple of the levels, which keeps the ratio of two levels an integer.
const LEVEL_RATIO_SCALE: usize = 12;
const MAX_ALERT_CHARS: usize = 1000;

/// A threat, opportunity or other observation that a scout reported.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Finding {
    /// `threat`, `opportunity`, `bottleneck` or `information`.
    pub kind: String,
    /// The scout's description.
    pub description: String,
    /// The affected location, such as `src/main.rs:12`.
    pub location: Option<String>,
    /// The severity, as the scout worded it.
    pub severity: Option<String>,
    /// The expected impact, as the scout worded it.
    pub impact: Option<String>,
    /// The required effort, as the scout worded it.
    pub effort: Option<String>,
    /// The suggested mitigation.
    pub mitigation: Option<String>,
    /// Whether the finding requires immediate action.
    pub urgent: bool,
    /// The memory key that holds the finding.
    pub key: String,
    /// The scout that stored the finding.
    pub author: String,
    /// The time at which the finding was stored.
    #[schemars(with = "String")]
    pub found: Timestamp,
}

// This doc comment is the description of an MCP tool argument, which agents read.
/// `severity` lists every finding, worst first. `impact` lists the opportunities, most gain for least effort first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(
    missing_docs,
    reason = "variant docs would change the schema that agents read"
)]
pub enum FindingOrder {
    #[default]
    Severity,
    Impact,
}

impl Finding {
    /// Parses `value`, a single finding or an array of them, which `author` stored under `key` at
    /// `stored_at`. Every finding gets the given `kind`.
    pub(crate) fn parse_all(
        kind: &str,
        value: &Value,
        key: &str,
        author: &str,
        stored_at: Timestamp,
    ) -> Vec<Self> {
        let values = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        values
            .iter()
            .map(|value| Self::from_json(kind, value, key, author, stored_at))
            .collect()
    }

    /// Parses one finding. Each field may have any of the names that published skills use for it.
    fn from_json(kind: &str, value: &Value, key: &str, author: &str, stored_at: Timestamp) -> Self {
        let get_field = |names: &[&str]| find_text_field(value, names);
        let file_location = match (get_field(&["file"]), get_field(&["line"])) {
            (Some(file), Some(line)) => Some(format!("{file}:{line}")),
            (file, _) => file,
        };
        Self {
            kind: kind.to_owned(),
            description: get_field(&["description", "issue", "summary"])
                .unwrap_or_else(|| to_display_text(value)),
            location: get_field(&["location"]).or(file_location),
            severity: get_field(&["severity", "importance"]),
            impact: get_field(&["impact", "potential_impact"]),
            effort: get_field(&["effort", "effort_required"]),
            mitigation: get_field(&["mitigation"]),
            urgent: get_field(&["requires_immediate_action"])
                .is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
            key: key.to_owned(),
            author: author.to_owned(),
            found: stored_at,
        }
    }

    /// Formats the finding as a one-line alert for the user.
    pub(crate) fn format_alert(&self) -> String {
        let mut alert = String::new();
        if let Some(severity) = &self.severity {
            alert.extend([severity, ": "]);
        }
        alert.push_str(&self.description);
        if let Some(location) = &self.location {
            alert.extend([" (", location, ")"]);
        }
        if let Some(mitigation) = &self.mitigation {
            alert.extend([". Mitigation: ", mitigation]);
        }
        text::truncate_line(&alert, MAX_ALERT_CHARS)
    }

    /// Returns the sort key of [`FindingOrder::Severity`]: urgency, then severity level.
    fn severity_rank(&self) -> (bool, Option<usize>) {
        let level = match parse_level(self.severity.as_deref()) {
            None if self.kind == "threat" => Some(DEFAULT_LEVEL),
            level => level,
        };
        (self.urgent, level)
    }

    /// Returns the sort key of [`FindingOrder::Impact`]: impact per effort, then impact.
    fn impact_rank(&self) -> (usize, usize) {
        let impact = parse_level(self.impact.as_deref())
            .or(parse_level(self.severity.as_deref()))
            .unwrap_or(DEFAULT_LEVEL);
        let effort = parse_level(self.effort.as_deref()).unwrap_or(DEFAULT_LEVEL);
        (impact * LEVEL_RATIO_SCALE / effort, impact)
    }
}

impl Memory {
    /// Returns the scouts' findings, sorted by `order`.
    ///
    /// Every unexpired value that a shared key has had since its last deletion is included.
    /// Findings with the same description and location are listed once, at their worst severity.
    pub fn list_findings(&self, order: FindingOrder) -> Result<Vec<Finding>> {
        let filter = EntryFilter {
            namespace: Some(COORDINATION_NAMESPACE.to_owned()),
            prefix: Some(SHARED_KEY_PREFIX.to_owned()),
            include_history: true,
            ..EntryFilter::default()
        };
        // Entries are listed newest first, so a deletion precedes the values that it removed.
        let entries = self.list(&filter, Page::ALL)?;
        let mut deleted_keys = HashSet::new();
        let mut findings = Vec::new();
        for entry in &entries {
            if entry.deleted {
                deleted_keys.insert(&entry.key);
            } else if !deleted_keys.contains(&entry.key) && entry.is_live_at(now_millis()) {
                findings.extend(extract_findings(entry));
            }
        }
        let mut findings = merge_duplicates(findings);
        match order {
            FindingOrder::Severity => {
                findings.sort_by_key(|finding| Reverse(finding.severity_rank()));
            }
            FindingOrder::Impact => {
                findings.retain(|finding| finding.kind == "opportunity");
                findings.sort_by_key(|finding| Reverse(finding.impact_rank()));
            }
        }
        Ok(findings)
    }
}

/// Merges the `findings` that have the same description and location into the most severe one, or
/// the first of those. It is urgent if any of them is, and has the highest level of any.
fn merge_duplicates(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged = IndexMap::<_, Finding>::new();
    for mut finding in findings {
        let key = (finding.description.clone(), finding.location.clone());
        let Some(worst) = merged.get_mut(&key) else {
            merged.insert(key, finding);
            continue;
        };
        if finding.severity_rank() > worst.severity_rank() {
            std::mem::swap(worst, &mut finding);
        }
        if parse_level(finding.severity.as_deref()) > worst.severity_rank().1 {
            worst.severity = finding.severity;
        }
    }
    merged.into_values().collect()
}

/// Returns the findings in `entry`. Its key determines their kind.
fn extract_findings(entry: &Entry) -> Vec<Finding> {
    let name = entry.key.trim_start_matches(SHARED_KEY_PREFIX);
    let value = entry.parse_value();
    let (kind, findings_json) = if name.starts_with("threat") {
        ("threat", &value)
    } else if name.starts_with("opportunit") {
        // The prefix matches both `opportunity` and `opportunities`.
        ("opportunity", &value)
    } else if name.starts_with("discovery") {
        (value["category"].as_str().unwrap_or("information"), &value)
    } else if name == "performance-bottlenecks" {
        ("bottleneck", value.get("bottlenecks").unwrap_or(&value))
    } else {
        return Vec::new();
    };
    Finding::parse_all(
        kind,
        findings_json,
        &entry.key,
        &entry.author,
        entry.created,
    )
}

/// Returns the first non-null field of `object` among `names`, as text.
fn find_text_field(object: &Value, names: &[&str]) -> Option<String> {
    let mut fields = names.iter().filter_map(|name| object.get(name));
    fields.find(|field| !field.is_null()).map(to_display_text)
}

/// Returns the content of a JSON string, or the JSON text of any other `value`.
fn to_display_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns the highest level, from 1 (low) to 4 (critical), whose name is a word in `text`.
fn parse_level(text: Option<&str>) -> Option<usize> {
    let text = text?.to_lowercase();
    let words: Vec<&str> = text
        .split(|character: char| !character.is_alphabetic())
        .collect();
    let index = LEVEL_NAMES.iter().rposition(|name| words.contains(name))?;
    Some(index + 1)
}
