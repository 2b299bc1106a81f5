//! Passes the events of a running engine to a callback, in their public form.

use crate::engine::{Engine, EventSink, Run};
use crate::events::PublicEvent;
use crate::store::JournalEntry;

/// Calls `on_event` with each event that `engine` commits, including those that it has already
/// committed. `on_event` runs on the event loop, so it must not block.
pub fn subscribe_to_events(engine: &mut Engine, on_event: impl FnMut(PublicEvent) + 'static) {
    engine.add_event_sink(CallbackSink(on_event));
}

struct CallbackSink<F>(F);

impl<F: FnMut(PublicEvent)> EventSink for CallbackSink<F> {
    fn handle_event(&mut self, run: &Run, sequence: usize, entry: &JournalEntry) {
        (self.0)(PublicEvent::from_entry(run, sequence, entry));
    }
}
