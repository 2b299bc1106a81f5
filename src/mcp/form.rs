//! The elicitation form for a pending action, derived from the table of allowed actions.
//!
//! A form has at most two fields: `decision`, one of a list of names, and `text`, for feedback, an
//! answer or an approval comment.

use flow::Result;
use flow::journal::Witness;
use flow::project::{
    Action, ActionId, ActionInput, ActionRequest, AllowedAction, DecisionKind, Target,
    list_allowed_actions,
};
use flow::schedule::PendingAction;
use indexmap::IndexMap;
use serde_json::{Value, json};

/// The choice that submits the `text` field as the answer.
const ANSWER_CHOICE: &str = "answer";
const REJECT_CHOICE: &str = "reject";

/// The choices that a form offers for one pending action.
pub(super) struct DecisionForm<'a> {
    pending_action: &'a PendingAction,
    /// The allowed actions by choice name. Only [`ANSWER_CHOICE`] can have more than one.
    choices: IndexMap<&'static str, Vec<AllowedAction>>,
}

impl<'a> DecisionForm<'a> {
    /// Returns `None` if a form cannot express the default action of `pending_action`.
    pub(super) fn new(pending_action: &'a PendingAction) -> Option<Self> {
        let allowed_actions = list_allowed_actions(pending_action);
        get_choice_name(allowed_actions.first()?)?;
        let mut choices: IndexMap<_, Vec<_>> = IndexMap::new();
        for action in allowed_actions {
            if let Some(name) = get_choice_name(&action) {
                choices.entry(name).or_default().push(action);
            }
        }
        Some(Self {
            pending_action,
            choices,
        })
    }

    /// Returns the JSON Schema of the form's fields.
    pub(super) fn build_schema(&self) -> Value {
        if self.is_answer_only() {
            let mut text_field = json!({ "type": "string", "title": "Your answer" });
            let fixed_answers: Option<Vec<_>> = self.choices[ANSWER_CHOICE]
                .iter()
                .map(|action| action.value.as_deref())
                .collect();
            if let Some(fixed_answers) = fixed_answers {
                text_field["enum"] = json!(fixed_answers);
            }
            let properties = json!({ "text": text_field });
            return json!({ "type": "object", "properties": properties, "required": ["text"] });
        }
        let names: Vec<_> = self.choices.keys().collect();
        let mut properties = json!({
            "decision": { "type": "string", "title": "Decision", "enum": names },
        });
        if let Some(title) = self.get_text_title() {
            properties["text"] = json!({ "type": "string", "title": title });
        }
        json!({ "type": "object", "properties": properties, "required": ["decision"] })
    }

    /// Converts the submitted fields in `content` to a request, or returns `None` if `content`
    /// selects none of the choices.
    pub(super) fn parse_response(
        &self,
        content: &Value,
        run_id: u32,
        witness: Witness,
    ) -> Result<Option<ActionRequest>> {
        let text = content["text"]
            .as_str()
            .unwrap_or_default()
            .trim()
            .to_owned();
        let choice = if self.is_answer_only() {
            ANSWER_CHOICE
        } else {
            content["decision"].as_str().unwrap_or_default()
        };
        let Some(actions) = self.choices.get(choice) else {
            return Ok(None);
        };
        let request = if choice == ANSWER_CHOICE {
            let target = Target::from(self.pending_action);
            ActionRequest::new(
                Some(run_id),
                target,
                Action::Answer { value: text },
                witness,
            )
        } else {
            // Only a gate's approval takes a comment.
            let ignores_text = choice != REJECT_CHOICE && self.pending_action.gate().is_none();
            let input = ActionInput {
                text: if ignores_text { String::new() } else { text },
                ..ActionInput::default()
            };
            ActionRequest::from_allowed(run_id, self.pending_action, &actions[0], input, witness)?
        };
        Ok(Some(request))
    }

    /// Returns whether the form has only the `text` field.
    fn is_answer_only(&self) -> bool {
        self.choices.keys().all(|name| *name == ANSWER_CHOICE)
    }

    /// Returns the title of the optional `text` field, or `None` if no choice uses it.
    fn get_text_title(&self) -> Option<&'static str> {
        let can_reject = self.choices.contains_key(REJECT_CHOICE);
        let can_comment = self.pending_action.gate().is_some();
        let Some(answers) = self.choices.get(ANSWER_CHOICE) else {
            return match (can_reject, can_comment) {
                (true, true) => Some("What should change, or your comment for the next steps"),
                (true, false) => Some("If you reject it: what should change"),
                (false, true) => Some("Your comment for the next steps"),
                (false, false) => None,
            };
        };
        if answers
            .iter()
            .any(|action| action.id == ActionId::DeclineRoute)
        {
            Some("To answer: another route, or no")
        } else if can_reject {
            Some("Your feedback, your answer, or your comment for the next steps")
        } else {
            Some("Your answer")
        }
    }
}

/// Returns the value of `decision` that selects `action`, or `None` if a form does not offer it.
fn get_choice_name(action: &AllowedAction) -> Option<&'static str> {
    // A form has no field in which to name another step.
    if action.has_own_target() {
        return None;
    }
    match (action.id, action.kind) {
        (ActionId::AnswerYes, _) => Some("yes"),
        (ActionId::AnswerNo | ActionId::Decline, _) => Some("no"),
        (_, DecisionKind::Approve) => Some("approve"),
        (_, DecisionKind::Override) => Some("override"),
        (_, DecisionKind::Reject) => Some(REJECT_CHOICE),
        (_, DecisionKind::Answer) => Some(ANSWER_CHOICE),
        (_, DecisionKind::Keep) => Some("keep"),
        _ => None,
    }
}
