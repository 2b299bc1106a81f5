//! Converts a remote task's progress into the log and the messages that a local step would produce.

use std::path::PathBuf;

use temporalio_common::protos::temporal::api::workflow::v1::PendingActivityInfo;
use tokio::sync::oneshot;

use super::blob_store::BlobStore;
use super::protocol::TaskProgress;
use crate::digest::Digest;
use crate::error::Result;
use crate::journal::RemoteStatus;
use crate::step_channel::{StepMessage, StepSender};

/// Forwards one task's progress to the engine. A [`TaskProgress`] is cumulative, so only its
/// difference from the previous one is forwarded.
pub(crate) struct ProgressForwarder<'a> {
    sender: &'a StepSender,
    /// The step's log file on the coordinator.
    log_path: PathBuf,
    previous_progress: TaskProgress,
    /// The progress digest in the last heartbeat that was handled.
    last_heartbeat: Option<Digest>,
}

impl<'a> ProgressForwarder<'a> {
    pub(crate) fn new(sender: &'a StepSender, log_path: PathBuf) -> Self {
        Self {
            sender,
            log_path,
            previous_progress: TaskProgress::default(),
            last_heartbeat: None,
        }
    }

    /// Forwards the progress that the last heartbeat of `activity` refers to, if it is new.
    pub(crate) async fn handle_heartbeat(
        &mut self,
        blob_store: &BlobStore,
        activity: &PendingActivityInfo,
    ) -> Result<()> {
        if let Some(digest) = decode_heartbeat(activity)
            && self.last_heartbeat != Some(digest)
        {
            let progress = blob_store.get_json(digest).await?;
            self.forward_progress(blob_store, progress).await?;
            self.last_heartbeat = Some(digest);
        }
        Ok(())
    }

    /// Forwards `progress` from the task's result, including the worker that ran the step and
    /// whatever interrupted it or made it fail.
    pub(crate) async fn forward_final_progress(
        &mut self,
        blob_store: &BlobStore,
        progress: TaskProgress,
    ) -> Result<()> {
        let status = RemoteStatus::Running(progress.worker.clone());
        let permission_request = progress.permission_request.clone();
        for reset_time in &progress.reset_times {
            self.sender.send(StepMessage::QuotaReset(*reset_time));
        }
        for denial in &progress.sandbox_denials {
            self.sender.send(StepMessage::SandboxDenied(denial.clone()));
        }
        self.forward_progress(blob_store, progress).await?;
        self.sender.send(StepMessage::RemoteStatus(status));
        if let Some(request) = permission_request {
            self.sender
                .send(StepMessage::PermissionRequest(request, discard_reply()));
        }
        Ok(())
    }

    async fn forward_progress(
        &mut self,
        blob_store: &BlobStore,
        progress: TaskProgress,
    ) -> Result<()> {
        let previous = &self.previous_progress;
        if progress.log != previous.log {
            blob_store
                .update_file(&progress.log, &self.log_path, &previous.log)
                .await?;
        }
        if progress.activity != previous.activity {
            self.sender
                .send(StepMessage::Activity(progress.activity.clone()));
        }
        if progress.usage != previous.usage {
            self.sender.send(StepMessage::Usage(progress.usage));
            self.sender.send(StepMessage::BudgetCheck(discard_reply()));
        }
        let delivered_count = progress.delivered_steering_count;
        if delivered_count != previous.delivered_steering_count {
            self.sender
                .send(StepMessage::SteeringDelivered(delivered_count));
        }
        for message in &progress.messages {
            if !previous.messages.contains(message) {
                self.sender.send(StepMessage::Info(message.clone()));
            }
        }
        for alert in &progress.alerts {
            if !previous.alerts.contains(alert) {
                self.sender
                    .send(StepMessage::Alert(alert.clone(), discard_reply()));
            }
        }
        self.previous_progress = progress;
        Ok(())
    }
}

/// Returns the progress digest in the last heartbeat of `activity`.
fn decode_heartbeat(activity: &PendingActivityInfo) -> Option<Digest> {
    let payload = activity.heartbeat_details.as_ref()?.payloads.first()?;
    serde_json::from_slice::<Option<Digest>>(&payload.data).ok()?
}

/// Returns a reply channel that has no receiver. The worker does not wait for the engine's replies.
fn discard_reply<T>() -> oneshot::Sender<T> {
    oneshot::channel().0
}
