//! Submits a remote step to its queue from the coordinator, and tracks it until it ends.
//!
//! Dispatching is idempotent, so a resumed run simply dispatches its unfinished steps again.

use std::time::Duration;

use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowStartError,
};
use temporalio_client::tonic::Code;
use temporalio_client::{Client, WorkflowHandle, WorkflowIdReusePolicy, WorkflowStartOptions};
use temporalio_common::protos::temporal::api::enums::v1::PendingActivityState;
use temporalio_sdk::workflows::WorkflowImplementation;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{sleep, timeout};

use super::blob_store::{BlobStore, Claim};
use super::payload::PayloadUploader;
use super::progress_forwarder::ProgressForwarder;
use super::protocol::{PROTOCOL_VERSION, TaskRef, TaskResult};
use super::require_temporal_settings;
use super::temporal::TemporalEndpoint;
use super::temporal_workflow::FlowStep;
use super::transfer::import_result;
use crate::config::TemporalConfig;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::execute::{ExecutionRequest, ExecutionResponse, ExecutionResult};
use crate::journal::{InterruptReason, RemoteStatus};
use crate::paths::StepFile;
use crate::process::ProcessScope;
use crate::step_channel::{SteeringQueue, StepMessage, StepSender};
use crate::text;

/// The interval between attempts to reach a server, and the minimum interval between status polls.
const POLL_INTERVAL: Duration = Duration::from_millis(1500);
/// The length of a Temporal workflow's history until a worker takes its first workflow task.
const UNSTARTED_HISTORY_LENGTH: i64 = 2;

type StepWorkflowHandle = WorkflowHandle<Client, <FlowStep as WorkflowImplementation>::Run>;

/// Dispatches the remote steps of one run. They share its connections, which are opened on first
/// use, and its upload cache.
#[derive(Default)]
pub(crate) struct Dispatcher {
    client: OnceCell<Client>,
    blob_store: OnceCell<BlobStore>,
    uploader: Mutex<PayloadUploader>,
}

impl Dispatcher {
    /// Executes `request` on a worker, and forwards its progress to `sender`. `run_nonce` makes the
    /// task's ID unique across projects. Cancelling `scope` cancels the task.
    ///
    /// Returns `None` if `scope` was cancelled while a server was unreachable, in which case the
    /// step may still be running.
    pub(crate) async fn dispatch_step(
        &self,
        run_nonce: &str,
        request: &ExecutionRequest,
        scope: &ProcessScope,
        sender: &StepSender,
    ) -> Result<Option<ExecutionResponse>> {
        let mut task = match RemoteTask::new(self, run_nonce, request, sender) {
            Ok(task) => task,
            Err(error) => return Ok(Some(build_failure_response(error.to_string()))),
        };
        let steering_uploads =
            self.upload_steering_messages(task.config, task.task_id.clone(), &sender.steering);
        tokio::select! {
            biased;
            () = scope.cancelled() => {}
            never = steering_uploads => match never {},
            response = task.run_with_retry() => return response.map(Some),
        }
        match task.cancel().await {
            Err(Error::Unavailable(reason)) => {
                task.send_status(RemoteStatus::Unreachable(reason));
                Ok(None)
            }
            response => response.map(Some),
        }
    }

    /// Uploads the messages in `steering` for task `task_id` whenever there is a new one, retrying
    /// for as long as the store is unreachable.
    async fn upload_steering_messages(
        &self,
        config: &TemporalConfig,
        task_id: String,
        steering: &SteeringQueue,
    ) -> std::convert::Infallible {
        let mut uploaded_count = 0;
        loop {
            let messages = steering.wait_for_more_than(uploaded_count).await;
            let upload = async {
                let blob_store = self.get_blob_store(config).await?;
                blob_store.put_steering_messages(&task_id, &messages).await
            };
            match upload.await {
                Ok(()) => uploaded_count = messages.len(),
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
    }

    async fn get_blob_store(&self, config: &TemporalConfig) -> Result<&BlobStore> {
        self.blob_store
            .get_or_try_init(|| async { BlobStore::open(config) })
            .await
    }
}

/// The coordinator's state for one start of a remote step.
struct RemoteTask<'a> {
    dispatcher: &'a Dispatcher,
    request: &'a ExecutionRequest,
    sender: &'a StepSender,
    config: &'a TemporalConfig,
    endpoint: TemporalEndpoint,
    /// The ID of the task and of its Temporal workflow. Every lock owner derives the same one.
    task_id: String,
    forwarder: ProgressForwarder<'a>,
    is_cancelled: bool,
}

impl<'a> RemoteTask<'a> {
    fn new(
        dispatcher: &'a Dispatcher,
        run_nonce: &str,
        request: &'a ExecutionRequest,
        sender: &'a StepSender,
    ) -> Result<Self> {
        let config = require_temporal_settings(&request.context.settings)?;
        Ok(Self {
            dispatcher,
            request,
            sender,
            config,
            endpoint: TemporalEndpoint::from_settings(config)?,
            task_id: format!("flow-{run_nonce}-{}", request.start_number),
            forwarder: ProgressForwarder::new(sender, request.step_file_path(StepFile::Log)),
            is_cancelled: false,
        })
    }

    /// Runs the task to completion, retrying for as long as a server is unreachable.
    async fn run_with_retry(&mut self) -> Result<ExecutionResponse> {
        loop {
            match self.submit_and_wait().await {
                Err(Error::Unavailable(reason)) => {
                    tracing::debug!(step = %self.request.job.step, "server unreachable, retrying");
                    self.send_status(RemoteStatus::Unreachable(reason));
                }
                response => return response,
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn submit_and_wait(&mut self) -> Result<ExecutionResponse> {
        if let Some(response) = self.collect_result_if_finished().await? {
            return Ok(response);
        }
        if let Some(reason) = self.submit().await? {
            return Ok(build_failure_response(format!(
                "Temporal rejected the step: {reason}"
            )));
        }
        let handle = self.get_workflow_handle().await?;
        let workflow_result = tokio::select! {
            result = handle.get_result(Default::default()) => result,
            error = self.poll_until_error(&handle) => return Err(error),
        };
        match workflow_result {
            Ok(Some(result_digest)) => self.collect_result(result_digest).await,
            Ok(None) => self.resolve_missing_result("").await,
            Err(error @ (WorkflowGetResultError::Rpc(_) | WorkflowGetResultError::NotFound(_))) => {
                Err(self.endpoint.to_unavailable_error(&error))
            }
            Err(error) => {
                self.resolve_missing_result(&text::format_error_chain(&error))
                    .await
            }
        }
    }

    /// Uploads the payload and starts the task's workflow, unless it already exists. If Temporal
    /// rejects the task permanently, returns its reason.
    async fn submit(&self) -> Result<Option<String>> {
        let blob_store = self.get_blob_store().await?;
        let client = self.get_client().await?;
        let payload_digest = self
            .dispatcher
            .uploader
            .lock()
            .await
            .upload_payload(blob_store, self.request)
            .await?;
        let task = TaskRef {
            version: PROTOCOL_VERSION.to_owned(),
            payload_digest,
            heartbeat_timeout: self.config.heartbeat_timeout(),
        };
        let context = &self.request.context;
        let step = &self.request.job.step;
        let summary = format!("{}, run {}: {step}", context.project_name, context.run_id);
        let options = WorkflowStartOptions::new(self.queue(), &self.task_id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .static_summary(text::truncate_line(&summary, 90));
        tracing::debug!(%step, task_id = self.task_id, queue = self.queue(), "submitting task");

        let error = match client
            .start_workflow(FlowStep::run, task, options.build())
            .await
        {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => return Ok(None),
            Err(error) => error,
        };
        // Even after a permanent error, wait for a task that an earlier lock owner submitted and a
        // worker has started.
        if let WorkflowStartError::Rpc(status) = &error
            && is_permanent_error(status.code())
            && self.try_withdraw().await? != Some(Claim::Started)
        {
            return Ok(Some(status.message().to_owned()));
        }
        Err(self.endpoint.to_unavailable_error(&error))
    }

    /// Forwards the task's status and progress periodically, and returns the first error.
    async fn poll_until_error(&mut self, handle: &StepWorkflowHandle) -> Error {
        let max_interval = (self.config.heartbeat_timeout() / 3).max(POLL_INTERVAL);
        let mut interval = POLL_INTERVAL;
        loop {
            sleep(interval).await;
            interval = (interval + POLL_INTERVAL / 3).min(max_interval);
            if let Err(error) = self.poll_status(handle).await {
                return error;
            }
        }
    }

    async fn poll_status(&mut self, handle: &StepWorkflowHandle) -> Result<()> {
        let description = handle
            .describe(Default::default())
            .await
            .map_err(|error| self.endpoint.to_unavailable_error(&error))?
            .into_raw();
        let Some(activity) = description.pending_activities.first() else {
            // Even a worker without a free slot takes the first workflow task immediately.
            let execution = description.workflow_execution_info;
            if execution.is_some_and(|info| info.history_length <= UNSTARTED_HISTORY_LENGTH) {
                self.send_status(RemoteStatus::NoWorkers(self.queue()));
            }
            return Ok(());
        };
        let status = if activity.state() != PendingActivityState::Scheduled {
            let blob_store = self.get_blob_store().await?;
            self.forwarder
                .handle_heartbeat(blob_store, activity)
                .await?;
            RemoteStatus::Running(activity.last_worker_identity.clone())
        } else if let Some(failure) = &activity.last_failure {
            let reason = text::truncate_line(&failure.message, 300);
            RemoteStatus::Unreachable(format!("an attempt on a worker failed ({reason})"))
        } else {
            RemoteStatus::Queued(self.queue())
        };
        self.send_status(status);
        Ok(())
    }

    /// Collects the task's result if the blob store has one.
    async fn collect_result_if_finished(&mut self) -> Result<Option<ExecutionResponse>> {
        match self
            .get_blob_store()
            .await?
            .get_result_digest(&self.task_id)
            .await?
        {
            Some(result_digest) => Ok(Some(self.collect_result(result_digest).await?)),
            None => Ok(None),
        }
    }

    /// Imports the [`TaskResult`] with `result_digest`, forwards its final progress and returns its
    /// response.
    async fn collect_result(&mut self, result_digest: Digest) -> Result<ExecutionResponse> {
        let step = &self.request.job.step;
        tracing::debug!(%step, task_id = self.task_id, "collecting task result");
        let blob_store = self.get_blob_store().await?;
        let mut result: TaskResult = blob_store.get_json(result_digest).await?;
        for reason in import_result(blob_store, self.request, &result).await? {
            let message = format!("A memory write by {step} was rejected: {reason}");
            self.sender.send(StepMessage::Info(message));
        }
        self.forwarder
            .forward_final_progress(blob_store, result.progress)
            .await?;
        // A worker reports every cancellation by Temporal as `ProcessLost`.
        if let Err(reason @ InterruptReason::ProcessLost) = &mut result.response.result {
            if self.is_cancelled {
                *reason = InterruptReason::StopRequested;
            } else {
                self.sender.send(StepMessage::Info(format!(
                    "Temporal stopped {step}, which it does when a worker sends no heartbeat for \
                     longer than `heartbeat`."
                )));
            }
        }
        Ok(result.response)
    }

    /// Determines the response for a workflow that ended without returning a result.
    /// `workflow_error` is its error message, which is empty if it did not fail.
    async fn resolve_missing_result(&mut self, workflow_error: &str) -> Result<ExecutionResponse> {
        if let Some(response) = self.collect_result_if_finished().await? {
            return Ok(response);
        }
        let response = match self.try_withdraw().await? {
            Some(Claim::Withdrawn) => ExecutionResponse::new(Err(InterruptReason::Dequeued)),
            Some(Claim::Started) if !self.request.job.is_repeatable => {
                ExecutionResponse::new(Err(InterruptReason::ProcessLost))
            }
            Some(Claim::Started) | None => {
                let reason = text::truncate_line(workflow_error, 500);
                build_failure_response(format!("no worker finished the step: {reason}"))
            }
        };
        Ok(response)
    }

    /// Withdraws the task if it is queued, or cancels it if it is running.
    async fn cancel(&mut self) -> Result<ExecutionResponse> {
        self.is_cancelled = true;
        tracing::debug!(step = %self.request.job.step, task_id = self.task_id, "cancelling task");
        if self.try_withdraw().await? != Some(Claim::Started) {
            // The claim keeps workers from starting the task, so this is only best-effort cleanup.
            let termination = async {
                if let Ok(handle) = self.get_workflow_handle().await {
                    let _ = handle.terminate(Default::default()).await;
                }
            };
            let _ = timeout(POLL_INTERVAL, termination).await;
            return Ok(ExecutionResponse::new(Err(InterruptReason::Dequeued)));
        }
        if self
            .get_blob_store()
            .await?
            .get_result_digest(&self.task_id)
            .await?
            .is_none()
        {
            self.cancel_workflow().await?;
        }
        let response = self.collect_result_if_finished().await?;
        Ok(response.unwrap_or_else(|| ExecutionResponse::new(Err(InterruptReason::StopRequested))))
    }

    /// Cancels the workflow and waits for it to end. Terminates it if the worker does not respond.
    async fn cancel_workflow(&self) -> Result<()> {
        let handle = self.get_workflow_handle().await?;
        match handle.cancel(Default::default()).await {
            Ok(()) => {}
            Err(WorkflowInteractionError::NotFound(_)) => return Ok(()),
            Err(error) => return Err(self.endpoint.to_unavailable_error(&error)),
        }
        // The worker learns of the cancellation from the reply to its next heartbeat.
        let cancellation_timeout = self.config.heartbeat_timeout() + 3 * POLL_INTERVAL;
        if timeout(cancellation_timeout, handle.get_result(Default::default()))
            .await
            .is_err()
        {
            let _ = handle.terminate(Default::default()).await;
        }
        Ok(())
    }

    /// Marks the task as withdrawn unless it is already claimed, and returns the existing claim.
    async fn try_withdraw(&self) -> Result<Option<Claim>> {
        self.get_blob_store()
            .await?
            .try_claim(&self.task_id, Claim::Withdrawn)
            .await
    }

    async fn get_blob_store(&self) -> Result<&'a BlobStore> {
        self.dispatcher.get_blob_store(self.config).await
    }

    async fn get_client(&self) -> Result<&'a Client> {
        self.dispatcher
            .client
            .get_or_try_init(|| self.endpoint.connect())
            .await
    }

    async fn get_workflow_handle(&self) -> Result<StepWorkflowHandle> {
        Ok(self.get_client().await?.get_workflow_handle(&self.task_id))
    }

    fn queue(&self) -> String {
        self.request
            .job
            .queue
            .as_deref()
            .unwrap_or_default()
            .to_owned()
    }

    fn send_status(&self, status: RemoteStatus) {
        self.sender.send(StepMessage::RemoteStatus(status));
    }
}

/// Returns whether retrying a request that failed with `code` cannot succeed.
fn is_permanent_error(code: Code) -> bool {
    matches!(
        code,
        Code::NotFound | Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated
    )
}

fn build_failure_response(reason: String) -> ExecutionResponse {
    ExecutionResponse::from_result(ExecutionResult::Failure(reason))
}
