//! The Markdown form of an artifact version: YAML front matter followed by the report's body.
//!
//! The rendered form must not change, including its key order. flow detects an edited artifact file
//! by comparing it with a fresh rendering.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Artifact;
use super::report::{Report, find_schema_violations};
use crate::document::json::Precision;
use crate::document::{self, Diagnostics, Source, split_front_matter, to_yaml};

/// The front matter key that holds a version's metadata.
const METADATA_KEY: &str = "artifact";

impl Artifact {
    /// Renders the version as Markdown. The front matter has the metadata and the report's fields.
    pub fn to_markdown(&self) -> String {
        let metadata = json!({
            METADATA_KEY: {
                "label": self.label,
                "role": self.role,
                "author": self.author,
                "run": self.run,
                "step": self.step,
                "created": self.created,
                "inputs": self.inputs,
                "files": self.changed_files(),
            }
        });
        render_markdown(&to_yaml(&metadata), &self.report)
    }

    /// Renders the version as Markdown without its metadata, which differs between any two
    /// versions and would be noise in a diff.
    pub(crate) fn to_comparable_markdown(&self) -> String {
        render_markdown("", &self.report)
    }

    /// Renders the report's `data` as YAML for display. Returns an empty string if it is null.
    pub fn data_to_yaml(&self) -> String {
        if self.report.data.is_null() {
            String::new()
        } else {
            to_yaml(&self.report.data)
        }
    }
}

/// Renders `report` as Markdown, with `metadata_yaml` at the start of the front matter.
pub(crate) fn render_markdown(metadata_yaml: &str, report: &Report) -> String {
    let fields_yaml = to_yaml(&Report {
        body: String::new(),
        ..report.clone()
    });
    let body = if report.body.is_empty() {
        String::new()
    } else {
        format!("\n{}\n", report.body.trim_end())
    };
    format!("---\n{metadata_yaml}{fields_yaml}---\n{body}")
}

/// Parses the format that [`Artifact::to_markdown`] writes, and returns `(metadata, report)`.
///
/// # Errors
///
/// Returns diagnostics if the front matter is missing or invalid, if the summary is empty, or if
/// the report's `data` does not match `data_schema`.
pub(crate) fn parse_markdown(
    source: &Arc<Source>,
    data_schema: Option<&Value>,
) -> Result<(Value, Report), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let sections =
        split_front_matter(&source.text).filter(|(front_matter, _)| !front_matter.is_empty());
    let Some((front_matter, body)) = sections else {
        diagnostics.add(
            source.span(0..0),
            "missing front matter: expected YAML between two `---` lines",
            "start from the Markdown of an existing version, as `flow show` prints it",
        );
        return diagnostics.into_result(None);
    };
    let Some((document, metadata)) = document::parse_with_extra_key::<Report>(
        source,
        front_matter,
        METADATA_KEY,
        &mut diagnostics,
    ) else {
        return diagnostics.into_result(None);
    };

    let report = Report {
        body: body.to_owned(),
        ..document.value
    }
    .normalize();
    if report.summary.trim().is_empty() {
        diagnostics.add(
            source.span(document.root.key_range("summary")),
            "`summary` is empty",
            "summarize the report in one or two sentences",
        );
    }
    let data_node = document.root.get("data");
    for (range, error) in data_node.list_altered_numbers(&report.data, Precision::Value) {
        diagnostics.add(source.span(range), error.to_string(), "put it in quotes");
    }
    let may_omit_data = report.data.is_null() && report.awaits_answer();
    if let Some(schema) = data_schema
        && !may_omit_data
    {
        for violation in find_schema_violations(schema, &report.data, "data") {
            let mut node = &document.root;
            for segment in violation.path.split('.') {
                node = match segment.parse() {
                    Ok(index) => node.item(index),
                    Err(_) => node.get(segment),
                };
            }
            diagnostics.add(
                source.span(node.range.clone()),
                "`data` does not match the step's schema",
                violation.to_string(),
            );
        }
    }
    diagnostics.into_result(Some((metadata, report)))
}
