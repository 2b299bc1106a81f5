//! [`TraceExporter`], which sends a run's spans to an OpenTelemetry collector.
//!
//! A run is one trace, regardless of how many processes drive it.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{ExporterBuildError, Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor};

use super::timeline::{Span, SpanOutcome, Timeline};
use crate::engine::{EventSink, Run};
use crate::journal::{Event, RunOutcome};
use crate::store::JournalEntry;
use crate::text;

/// The reason why the `OTEL_*` environment variables cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TraceConfigError {
    #[error("unsupported OTLP protocol `{0}`: expected http/protobuf or http/json")]
    UnsupportedProtocol(String),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
}

/// An event sink that exports each span of a run's timeline when the span ends.
pub(crate) struct TraceExporter {
    processor: BatchSpanProcessor,
    timeline: Timeline,
    /// The number of journal entries that have been applied to `timeline`.
    applied_count: usize,
    /// When the run was last reopened. Each reopening starts a new root span.
    reopened_at: Option<Timestamp>,
    reopen_count: u32,
}

impl TraceExporter {
    /// The environment variables that may contain a collector's credentials.
    pub(crate) const SECRET_VARIABLES: [&str; 2] = [
        "OTEL_EXPORTER_OTLP_HEADERS",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
    ];

    /// Creates an exporter from the standard `OTEL_*` environment variables.
    ///
    /// Returns `None` if they set no endpoint or disable tracing.
    pub(crate) fn from_environment() -> Option<Result<Self, TraceConfigError>> {
        let is_disabled = get_variable("OTEL_SDK_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || get_variable("OTEL_TRACES_EXPORTER").is_some_and(|value| !value.contains("otlp"));
        if is_disabled || get_otlp_setting("ENDPOINT").is_none() {
            return None;
        }
        Some(build_span_processor().map(|processor| Self {
            processor,
            timeline: Timeline::default(),
            applied_count: 0,
            reopened_at: None,
            reopen_count: 0,
        }))
    }

    /// Applies `entry`, and returns the indexes of the timeline's spans that it ends.
    fn apply_entry(&mut self, entry: &JournalEntry) -> Vec<usize> {
        self.applied_count += 1;
        if let Event::Reopened { .. } = entry.event {
            self.reopened_at = Some(entry.recorded_at);
            self.reopen_count += 1;
        }
        self.timeline.apply_entry(entry)
    }

    /// Builds the current root span of `run`, ending at `end_time`.
    fn build_root_span(&self, run: &Run, end_time: Timestamp) -> SpanData {
        SpanData {
            span_context: derive_span_context(run, &format!("root {}", self.reopen_count)),
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: format!("run {}", run.row.workflow).into(),
            start_time: to_system_time(self.reopened_at.unwrap_or(run.row.started_at)),
            end_time: to_system_time(end_time),
            attributes: vec![
                KeyValue::new("flow.project", run.parameters.project.name.clone()),
                KeyValue::new("flow.workflow", run.row.workflow.clone()),
                KeyValue::new("flow.run", i64::from(run.id())),
            ],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("flow")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        }
    }

    /// Builds the child span for the timeline's span at `index`, ending at `end_time`.
    fn build_child_span(&self, run: &Run, index: usize, end_time: Timestamp) -> SpanData {
        let span = &self.timeline.spans[index];
        let kind = if span.is_pending_action {
            "wait"
        } else {
            "step"
        };
        let mut root = self.build_root_span(run, end_time);
        root.attributes.extend(list_span_attributes(span));
        SpanData {
            span_context: derive_span_context(run, &index.to_string()),
            parent_span_id: root.span_context.span_id(),
            name: format!("{kind} {}", span.step).into(),
            start_time: to_system_time(span.started_at),
            status: to_status(span.outcome == Some(SpanOutcome::Failed)),
            ..root
        }
    }
}

impl EventSink for TraceExporter {
    fn handle_event(&mut self, run: &Run, sequence: usize, entry: &JournalEntry) {
        // Catch up on the entries of previous lock owners, which exported their own spans.
        for earlier_entry in &run.journal[self.applied_count..sequence - 1] {
            self.apply_entry(earlier_entry);
        }
        for index in self.apply_entry(entry) {
            self.processor
                .on_end(self.build_child_span(run, index, entry.recorded_at));
        }
        if let Event::Ended { outcome, .. } = &entry.event {
            let mut root = self.build_root_span(run, entry.recorded_at);
            root.attributes
                .push(KeyValue::new("flow.outcome", text::format_variant(outcome)));
            root.status = to_status(*outcome == RunOutcome::Failed);
            self.processor.on_end(root);
        }
    }

    fn flush(&mut self) -> Vec<String> {
        match self.processor.force_flush() {
            Ok(()) => Vec::new(),
            Err(error) => vec![format!("traces were not delivered: {error}")],
        }
    }
}

/// Returns the value of the environment variable `name`, unless it is unset or empty.
fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the OTLP exporter setting `name`. The variable for traces overrides the general one.
fn get_otlp_setting(name: &str) -> Option<String> {
    get_variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| get_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn build_span_processor() -> Result<BatchSpanProcessor, TraceConfigError> {
    let protocol = match get_otlp_setting("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(name) => return Err(TraceConfigError::UnsupportedProtocol(name.to_owned())),
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(protocol)
        .build()?;
    let has_service_name = get_variable("OTEL_SERVICE_NAME").is_some()
        || get_variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let mut resource = Resource::builder();
    if !has_service_name {
        resource = resource.with_service_name("flow");
    }
    let mut processor = BatchSpanProcessor::builder(exporter).build();
    processor.set_resource(&resource.build());
    Ok(processor)
}

/// Returns the attributes of `span`. They contain only names and numbers, and never a task, a
/// report or command output.
fn list_span_attributes(span: &Span) -> Vec<KeyValue> {
    let mut attributes = vec![KeyValue::new("flow.step", span.step.to_string())];
    if let Some(outcome) = &span.outcome {
        attributes.push(KeyValue::new("flow.outcome", text::format_variant(outcome)));
    }
    if let Some(agent) = &span.agent {
        attributes.push(KeyValue::new("flow.agent", agent.clone()));
    }
    if let Some(label) = &span.label {
        attributes.push(KeyValue::new("flow.artifact", label.to_string()));
    }
    if let Some(tokens) = span.usage.and_then(|usage| usage.exact_tokens()) {
        attributes.push(KeyValue::new("flow.tokens", tokens.cast_signed()));
    }
    if let Some(usd) = span.usage.and_then(|usage| usage.exact_cost()) {
        attributes.push(KeyValue::new("flow.usd", usd));
    }
    attributes
}

fn to_status(has_failed: bool) -> Status {
    if has_failed {
        Status::error("failed")
    } else {
        Status::Unset
    }
}

fn to_system_time(time: Timestamp) -> SystemTime {
    time.try_into().unwrap_or(UNIX_EPOCH)
}

/// Derives the trace ID from the run's nonce and the span ID from `span_key`, so that every process
/// that drives the run computes the same IDs.
fn derive_span_context(run: &Run, span_key: &str) -> SpanContext {
    let mut trace_id = [0; 16];
    blake3::Hasher::new()
        .update(run.parameters.run_nonce.as_bytes())
        .finalize_xof()
        .fill(&mut trace_id);
    let mut span_id = [0; 8];
    blake3::Hasher::new()
        .update(&trace_id)
        .update(span_key.as_bytes())
        .finalize_xof()
        .fill(&mut span_id);
    SpanContext::new(
        TraceId::from_bytes(trace_id),
        SpanId::from_bytes(span_id),
        TraceFlags::SAMPLED,
        false,
        TraceState::NONE,
    )
}
