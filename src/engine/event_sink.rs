//! Subscribers to a run's committed events.

use super::run_state::Run;
use crate::store::JournalEntry;

/// Receives each event of a run after it is committed, such as for notifications or traces.
pub(crate) trait EventSink {
    /// Handles `entry`, whose 1-based index in the journal of `run` is `sequence`.
    ///
    /// This is called on the event loop, so it must not block.
    fn handle_event(&mut self, run: &Run, sequence: usize, entry: &JournalEntry);

    /// Blocks until all handled events are delivered, and returns a message for each failure.
    fn flush(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// The sinks of one engine. Dropping it flushes them.
pub(super) struct EventSinks {
    subscriptions: Vec<Subscription>,
    /// The journal index of the first event that a new sink receives.
    first_index: usize,
}

struct Subscription {
    sink: Box<dyn EventSink>,
    /// The journal index of the next event to deliver.
    next_index: usize,
}

impl EventSinks {
    pub(crate) fn new(first_index: usize) -> Self {
        Self {
            subscriptions: Vec::new(),
            first_index,
        }
    }

    pub(crate) fn add(&mut self, sink: Box<dyn EventSink>) {
        self.subscriptions.push(Subscription {
            sink,
            next_index: self.first_index,
        });
    }

    /// Sends each sink those of the first `committed_count` events that it has not received.
    pub(crate) fn deliver_events(&mut self, run: &Run, committed_count: usize) {
        for Subscription { sink, next_index } in &mut self.subscriptions {
            for index in *next_index..committed_count {
                sink.handle_event(run, index + 1, &run.journal[index]);
            }
            *next_index = committed_count;
        }
    }

    /// Flushes every sink, and returns their error messages.
    pub(crate) fn flush(&mut self) -> Vec<String> {
        self.subscriptions
            .iter_mut()
            .flat_map(|subscription| subscription.sink.flush())
            .collect()
    }
}

impl Drop for EventSinks {
    fn drop(&mut self) {
        self.flush();
    }
}
