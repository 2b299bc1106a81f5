//! The external views of a run's journal: JSON events, a timeline, notifications and traces.

mod notifier;
mod otel;
mod public_event;
mod recipient;
mod server_address;
mod timeline;
mod webhook_format;

pub use public_event::PublicEvent;
pub use timeline::{Span, SpanOutcome};

#[doc(hidden)]
pub use recipient::parse_http_url;
#[doc(hidden)]
pub use server_address::{DEFAULT_PORT, ServerAddressFile};

pub(crate) use notifier::Notifier;
pub(crate) use otel::TraceExporter;
pub(crate) use recipient::Recipient;
pub(crate) use timeline::Timeline;
