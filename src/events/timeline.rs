//! [`Timeline`], the intervals in which a run's steps ran and its pending actions were open.

use std::collections::HashMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::artifact::Label;
use crate::digest::Digest;
use crate::journal::{Event, Usage};
use crate::store::JournalEntry;
use crate::workflow::StepPath;

/// The interval of one start of a step, or of one pending action.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Span {
    /// The step.
    pub step: StepPath,
    /// Whether the span is a pending action rather than a start of the step.
    #[serde(rename = "waits")]
    pub is_pending_action: bool,
    /// The start time.
    #[schemars(with = "String")]
    #[serde(rename = "began")]
    pub started_at: Timestamp,
    /// The end time, if the span has ended.
    #[schemars(with = "Option<String>")]
    #[serde(rename = "ended")]
    pub ended_at: Option<Timestamp>,
    /// The outcome, if the span has ended.
    #[serde(rename = "ending")]
    pub outcome: Option<SpanOutcome>,
    /// The name of the agent that ran the step.
    pub agent: Option<String>,
    /// The artifact version that the step produced.
    pub label: Option<Label>,
    /// The agent's token usage and cost.
    pub usage: Option<Usage>,
}

/// The outcome of a span.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Ending")]
// Doc comments on the variants would change the published schema from `enum` to `oneOf`.
#[allow(missing_docs)]
pub enum SpanOutcome {
    Done,
    Failed,
    Interrupted,
}

/// Identifies an open span by its step and, for a pending action, its request digest.
type SpanKey = (StepPath, Option<Digest>);

/// The spans of a run.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// The spans, ordered by start.
    pub spans: Vec<Span>,
    /// The index in `spans` of each span that has not ended.
    open_spans: HashMap<SpanKey, usize>,
}

impl Timeline {
    /// Builds the timeline of `journal`.
    pub(crate) fn from_journal(journal: &[JournalEntry]) -> Self {
        let mut timeline = Self::default();
        for entry in journal {
            timeline.apply_entry(entry);
        }
        timeline
    }

    /// Updates the timeline for `entry`, and returns the indexes of the spans that it ends.
    pub(super) fn apply_entry(&mut self, entry: &JournalEntry) -> Vec<usize> {
        match &entry.event {
            // A manual step appears only as its pending action.
            Event::Started { step, start } if !start.manual => {
                self.open_span((step.clone(), None), entry.recorded_at, start.agent.clone());
            }
            Event::ActionOpened { step, subject, .. } => {
                self.open_span((step.clone(), Some(*subject)), entry.recorded_at, None);
            }
            Event::UsageReported { step, usage } => {
                if let Some(&index) = self.open_spans.get(&(step.clone(), None)) {
                    self.spans[index].usage = Some(*usage);
                }
            }
            Event::Finished { step, result, .. } => {
                let outcome = match result.failure() {
                    Some(_) => SpanOutcome::Failed,
                    None => SpanOutcome::Done,
                };
                return self.close_spans(&[(step.clone(), None)], outcome, entry);
            }
            Event::Interrupted { step, .. } => {
                return self.close_spans(&[(step.clone(), None)], SpanOutcome::Interrupted, entry);
            }
            Event::ActionClosed { step, subject } => {
                let key = (step.clone(), Some(*subject));
                return self.close_spans(&[key], SpanOutcome::Done, entry);
            }
            event if event.ends_run() => {
                let keys: Vec<SpanKey> = self.open_spans.keys().cloned().collect();
                return self.close_spans(&keys, SpanOutcome::Interrupted, entry);
            }
            _ => {}
        }
        Vec::new()
    }

    fn open_span(&mut self, key: SpanKey, started_at: Timestamp, agent: Option<String>) {
        let (step, request_digest) = &key;
        let span = Span {
            step: step.clone(),
            is_pending_action: request_digest.is_some(),
            started_at,
            ended_at: None,
            outcome: None,
            agent,
            label: None,
            usage: None,
        };
        self.open_spans.insert(key, self.spans.len());
        self.spans.push(span);
    }

    /// Ends the open spans among `keys` at `entry`, and returns their indexes.
    fn close_spans(
        &mut self,
        keys: &[SpanKey],
        outcome: SpanOutcome,
        entry: &JournalEntry,
    ) -> Vec<usize> {
        let indexes: Vec<usize> = keys
            .iter()
            .filter_map(|key| self.open_spans.remove(key))
            .collect();
        for &index in &indexes {
            let span = &mut self.spans[index];
            span.ended_at = Some(entry.recorded_at);
            span.outcome = Some(outcome);
            span.label = entry
                .event
                .artifact()
                .map(|artifact| artifact.label.clone());
        }
        indexes
    }
}
