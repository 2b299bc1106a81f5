//! Expands a submission that has `edits` into a whole report.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::edit::Edit;
use super::{FLOW_BLOCKER_PREFIX, Report};
use crate::document::json_text::decode_json_text;

/// The field of a submission that holds its edits.
pub(crate) const EDITS_FIELD: &str = "edits";
/// Each edit scans the report, so this bounds the time that one submission takes.
const MAX_EDITS: usize = 1000;

/// The previous version of a step's report, to which edits apply.
#[derive(Debug, Clone)]
pub(crate) struct RevisionBase {
    /// The report of the previous version.
    pub report: Report,
    /// What the user has answered since that version. Each has one or more of the report's
    /// blockers, questions and disagreement, joined by newlines.
    pub answered_questions: Vec<String>,
}

impl RevisionBase {
    /// Returns the JSON of the report that results from replacing `fields` whole and then applying
    /// `edits` in order. `Err` has one message for each edit that does not apply.
    fn apply_edits(&self, fields: Map<String, Value>, edits: Value) -> Result<Value, Vec<String>> {
        let edits = match edits {
            Value::Array(edits) if edits.len() <= MAX_EDITS => edits,
            Value::Array(_) => return Err(vec![format!("edits: more than {MAX_EDITS} items")]),
            _ => return Err(vec!["edits: expected an array of objects".to_owned()]),
        };
        let mut errors = Vec::new();
        if !fields.contains_key("status") {
            errors.push("`status` is required, also with `edits`".to_owned());
        }

        // A stored report omits its empty fields, which a path must still be able to name.
        let mut report = json!({
            "key_outputs": [], "blockers": [], "questions": [], "locks": [],
            "next": "", "note": "", "body": "", "disagrees": null, "data": null,
        });
        if let Value::Object(previous_fields) = json!(self.report) {
            for (name, value) in previous_fields {
                report[name] = value;
            }
        }
        let mut replaced_fields = Vec::new();
        // Models that must fill in every field write "" for one that they mean to omit.
        for (name, value) in fields.into_iter().filter(|(_, value)| value != "") {
            report[&name] = value;
            replaced_fields.push(name);
        }

        for (index, edit) in edits.into_iter().enumerate() {
            if let Err(message) = parse_and_apply_edit(edit, &mut report) {
                errors.push(format!("edits.{index}: {message}"));
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        self.remove_resolved_items(&mut report, &replaced_fields);
        Ok(report)
    }

    /// Removes what stopped the run at the previous version and no longer applies: flow's own
    /// blockers, and what the user has answered. `replaced_fields` are left as the agent sent them.
    fn remove_resolved_items(&self, report: &mut Value, replaced_fields: &[String]) {
        let is_inherited = |name: &str| !replaced_fields.iter().any(|field| field == name);
        if is_inherited("blockers")
            && let Some(Value::Array(blockers)) = report.get_mut("blockers")
        {
            blockers.retain(|blocker| {
                let text = blocker.as_str().unwrap_or_default();
                !text.starts_with(FLOW_BLOCKER_PREFIX) && !self.is_answered(blocker)
            });
        }
        if is_inherited("questions")
            && let Some(Value::Array(questions)) = report.get_mut("questions")
        {
            questions.retain(|question| {
                question["blocking"] != true || !self.is_answered(&question["text"])
            });
        }
        if is_inherited("disagrees") && self.is_answered(&report["disagrees"]["position"]) {
            report["disagrees"] = Value::Null;
        }
    }

    fn is_answered(&self, text: &Value) -> bool {
        let Some(text) = text.as_str() else {
            return false;
        };
        self.answered_questions
            .iter()
            .any(|answered| format!("\n{answered}\n").contains(&format!("\n{text}\n")))
    }
}

/// Returns the JSON of the whole report that `submission` specifies, which is not yet validated.
/// `base` is the step's previous version, if it has one.
pub(super) fn expand_submission(
    submission: Value,
    base: Option<&RevisionBase>,
) -> Result<Value, Vec<String>> {
    let Value::Object(mut fields) = submission else {
        return Ok(submission);
    };
    let Some(mut edits) = fields.shift_remove(EDITS_FIELD) else {
        return Ok(fields.into());
    };
    decode_json_text(&mut edits, &build_edits_schema());
    let is_empty = edits == "" || edits == json!([]);
    let has_text = |name| fields.get(name).is_some_and(|value| value != "");
    // A whole report may have an empty `edits`, from a model that fills in every field.
    if is_empty && (base.is_none() || (has_text("summary") && has_text("body"))) {
        return Ok(fields.into());
    }
    match base {
        Some(base) if is_empty => base.apply_edits(fields, json!([])),
        Some(base) => base.apply_edits(fields, edits),
        None => Err(vec![
            "edits: this step has no previous version, so send the whole report".to_owned(),
        ]),
    }
}

fn parse_and_apply_edit(mut edit: Value, report: &mut Value) -> Result<(), String> {
    let Some(fields) = edit.as_object_mut() else {
        return Err("expected an object".to_owned());
    };
    fields.retain(|name, value| !value.is_null() && (name == "new" || value != ""));
    let edit: Edit = serde_json::from_value(edit).map_err(|error| error.to_string())?;
    edit.apply(report).map_err(|error| error.to_string())
}

/// Returns the JSON Schema of the `edits` field. It has no unions and no untyped values, which
/// strict providers refuse.
pub(crate) fn build_edits_schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let edit_schema = settings.into_generator().subschema_for::<Edit>();
    json!({
        "type": "array",
        "description": "Changes to your previous report. With these, omitted fields are kept.",
        "items": edit_schema,
    })
}
