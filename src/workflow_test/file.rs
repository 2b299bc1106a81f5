//! The syntax of a test file.
//!
//! The doc comments on these types become the descriptions in `schemas/test.schema.json`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::agent::{ScriptedCommand, ScriptedReply};
use crate::document::allow_extension_keys;

/// Tests of a flow workflow. No agent is called, and no command is run.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "flow tests", transform = allow_extension_keys)]
pub(crate) struct TestFile {
    /// The workflow: a path relative to this file, or the name of a built-in workflow.
    pub workflow: String,
    /// The path of a script that supplies the default replies and inputs of every test.
    pub script: Option<String>,
    /// The tests, by name.
    pub tests: IndexMap<String, TestCase>,
}

/// One run of the workflow, in an empty project.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = allow_extension_keys)]
#[schemars(rename = "Test")]
pub(crate) struct TestCase {
    /// The workflow, if it differs from the file's.
    pub workflow: Option<String>,
    /// An earlier test of this file. It runs first in the same project, so that its artifacts
    /// exist.
    pub after: Option<String>,
    /// The workflow's inputs.
    pub inputs: Option<Map<String, Value>>,
    /// The content of the project's files, by path.
    pub files: Option<IndexMap<String, String>>,
    /// The agents' replies, as in a script.
    pub replies: Option<IndexMap<String, Vec<ScriptedReply>>>,
    /// The results of commands, by step, with one entry for each start. The last entry repeats. A
    /// command that is not listed succeeds with no output.
    pub commands: Option<IndexMap<String, Vec<ScriptedCommand>>>,
    /// The user's decisions, by step, with one entry for each time that the step waits. Without an
    /// entry, a gate is approved and a question stays pending.
    pub decisions: Option<IndexMap<String, Vec<ScriptedDecision>>>,
    /// The assertions about the run.
    pub expect: Expectations,
}

/// One decision.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Choice")]
pub(crate) enum ScriptedDecision {
    /// A decision that has no text.
    Keyword(DecisionKeyword),
    /// A rejection or an answer.
    WithText(TextDecision),
}

/// A decision that has no text. `override` is `flow approve --override`, `reject` follows a rework
/// rule, and `wait` leaves the action pending.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Verb")]
pub(crate) enum DecisionKeyword {
    Approve,
    Override,
    Reject,
    Skip,
    Wait,
}

/// A rejection or an answer.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Words")]
pub(crate) struct TextDecision {
    /// Rejects, with this feedback.
    pub reject: Option<String>,
    /// The step that receives the feedback.
    pub to: Option<String>,
    /// Answers with this text.
    pub answer: Option<String>,
}

/// The assertions about a run.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectations {
    /// The run's outcome.
    pub outcome: TestOutcome,
    /// A substring of the reason why the run failed or was cancelled.
    pub reason: Option<String>,
    /// A step at which the run waits.
    pub waits_at: Option<String>,
    /// Every start of an agent or a command, in order. Steps run one at a time.
    pub path: Option<Vec<String>>,
    /// The number of starts, by step. For a group, it is the total of the steps inside it.
    pub starts: Option<IndexMap<String, usize>>,
    /// Substrings of the last briefing, by step.
    pub briefings: Option<IndexMap<String, Vec<String>>>,
    /// The last rendered command, by step.
    pub commands: Option<IndexMap<String, String>>,
    /// The workflow's outputs.
    pub outputs: Option<Map<String, Value>>,
}

/// The outcome of a test's run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Ending")]
pub(crate) enum TestOutcome {
    Done,
    Failed,
    Cancelled,
    Waiting,
}
