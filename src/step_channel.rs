//! The channel between a running step and the engine.

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};

use crate::journal::{PermissionResponse, RemoteStatus, SandboxDenial, Usage};
use crate::workflow::StepPath;

/// A message from a running step. The engine handles a step's messages in order, and before its
/// result.
#[derive(Debug)]
pub(crate) enum StepMessage {
    /// A one-line description of the step's latest activity.
    Activity(String),
    /// The cumulative usage of this start of the step.
    Usage(Usage),
    /// The agent is about to incur more cost. The engine replies if the budget allows that, and
    /// otherwise cancels the step without replying.
    BudgetCheck(oneshot::Sender<()>),
    /// The agent requests an operation that its permissions do not cover. If no user can be
    /// prompted, the engine cancels the step without replying.
    PermissionRequest(String, oneshot::Sender<PermissionResponse>),
    /// The agent has found a threat that requires immediate action. The engine replies when it has
    /// received the alert.
    Alert(String, oneshot::Sender<()>),
    /// The status of a step that was dispatched to a worker queue.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    RemoteStatus(RemoteStatus),
    /// An informational message for the user.
    Info(String),
    /// The time at which the quota of one of the step's agents resets. It has an effect only if the
    /// step ends because no agent is available.
    QuotaReset(Timestamp),
    /// The sandbox denied an operation. It has an effect only if the step fails.
    SandboxDenied(SandboxDenial),
    /// The number of steering messages that the agent has received in this start.
    SteeringDelivered(usize),
}

/// Sends one step's messages to the engine.
#[derive(Debug, Clone)]
pub struct StepSender {
    /// The step that sends the messages.
    pub step: StepPath,
    /// The sending end of the channel, which all steps of the run share.
    pub(crate) sender: mpsc::UnboundedSender<(StepPath, StepMessage)>,
    /// The messages that the user has sent to the step's agent.
    pub(crate) steering: SteeringQueue,
}

impl StepSender {
    /// Sends `message`, or discards it if the engine has shut down.
    pub(crate) fn send(&self, message: StepMessage) {
        let _ = self.sender.send((self.step.clone(), message));
    }

    /// Sends the message that `build_message` creates from a reply channel, and returns a future
    /// for the reply. The message is sent immediately, not when the future is first polled.
    ///
    /// If the engine cancels the step instead of replying, the future never completes.
    pub(crate) fn send_request<T, F>(&self, build_message: F) -> impl Future<Output = T> + use<T, F>
    where
        F: FnOnce(oneshot::Sender<T>) -> StepMessage,
    {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send(build_message(reply_sender));
        async {
            match reply_receiver.await {
                Ok(reply) => reply,
                Err(_) => std::future::pending().await,
            }
        }
    }
}

/// The steering messages of one start of a step. Clones share their state.
#[derive(Debug, Clone, Default)]
pub(crate) struct SteeringQueue(watch::Sender<SteeringState>);

#[derive(Debug, Default)]
struct SteeringState {
    /// All messages, oldest first.
    messages: Vec<String>,
    /// The number of `messages` that the agent has taken.
    taken_count: usize,
}

impl SteeringQueue {
    /// Adds the entries of `messages`, the start's complete list, that the queue does not have yet.
    pub(crate) fn update_messages(&self, messages: &[String]) {
        self.0.send_if_modified(|state| {
            let new_messages = messages.get(state.messages.len()..).unwrap_or_default();
            state.messages.extend_from_slice(new_messages);
            !new_messages.is_empty()
        });
    }

    /// Returns whether the start has received any message.
    pub(crate) fn has_messages(&self) -> bool {
        !self.0.borrow().messages.is_empty()
    }

    /// Returns whether there is a message that the agent has not taken.
    pub(crate) fn has_pending(&self) -> bool {
        let state = self.0.borrow();
        state.messages.len() > state.taken_count
    }

    /// Completes when there is a message that the agent has not taken.
    pub(crate) async fn wait_until_pending(&self) {
        let mut receiver = self.0.subscribe();
        let _ = receiver
            .wait_for(|state| state.messages.len() > state.taken_count)
            .await;
    }

    /// Returns all messages once there are more than `count`.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    pub(crate) async fn wait_for_more_than(&self, count: usize) -> Vec<String> {
        let mut receiver = self.0.subscribe();
        let _ = receiver
            .wait_for(|state| state.messages.len() > count)
            .await;
        self.0.borrow().messages.clone()
    }

    /// Returns the messages that an agent has taken, oldest first.
    pub(crate) fn list_taken(&self) -> Vec<String> {
        let state = self.0.borrow();
        state.messages[..state.taken_count].to_vec()
    }

    /// Marks the pending messages as taken. Returns them, and the total number of taken messages.
    pub(crate) fn take_pending(&self) -> (Vec<String>, usize) {
        let mut taken = (Vec::new(), 0);
        self.0.send_modify(|state| {
            taken = (
                state.messages[state.taken_count..].to_vec(),
                state.messages.len(),
            );
            state.taken_count = state.messages.len();
        });
        taken
    }
}
