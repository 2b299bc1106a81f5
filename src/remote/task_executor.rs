//! Executes one task on a worker: claims it, runs its step, publishes its progress in heartbeats
//! and uploads its result.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::blob_store::{BlobStore, ChunkList, Claim};
use super::protocol::{PROTOCOL_VERSION, TaskPayload, TaskProgress, TaskRef};
use super::temporal::get_process_identity;
use super::worker_workspace::{TaskWorkspace, WorkerCache};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::execute::{ExecutionRequest, ExecutionResponse, ExecutionResult, execute_step};
use crate::journal::{InterruptReason, RemoteStatus, Usage};
use crate::paths::StepFile;
use crate::process::{ProcessRegistry, ProcessScope};
use crate::step_channel::{SteeringQueue, StepMessage, StepSender};
use crate::text;

/// The number of heartbeats and progress uploads within one heartbeat timeout.
pub(crate) const HEARTBEATS_PER_TIMEOUT: u32 = 4;
/// The maximum interval between calls to the Temporal SDK, which throttles the heartbeats it sends.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const UPLOAD_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STEERING_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The state that all tasks of a worker share.
pub(crate) struct TaskExecutor {
    cache: WorkerCache,
    registry: ProcessRegistry,
    /// The number of steps started so far. It gives each step's processes a unique marker.
    start_count: AtomicU32,
    on_message: Box<dyn Fn(String) + Send + Sync>,
}

impl TaskExecutor {
    pub(crate) fn new(
        cache: WorkerCache,
        registry: ProcessRegistry,
        on_message: Box<dyn Fn(String) + Send + Sync>,
    ) -> Self {
        Self {
            cache,
            registry,
            start_count: AtomicU32::new(0),
            on_message,
        }
    }

    /// Executes `task` and returns the digest of its result, or `None` if its step must not run.
    ///
    /// # Errors
    ///
    /// After an error, Temporal schedules another attempt, unless the versions of flow differ.
    pub(crate) async fn handle_activity(
        &self,
        context: &ActivityContext,
        task: TaskRef,
    ) -> Result<Option<Digest>, ActivityError> {
        if task.version != PROTOCOL_VERSION {
            let reason = format!(
                "version mismatch: the worker {} has flow {PROTOCOL_VERSION}, and the run has {}",
                get_process_identity(),
                task.version
            );
            return Err(ApplicationFailure::non_retryable(reason).into());
        }
        // Temporal passes on the last heartbeat of the previous attempt.
        let previous_progress: Option<Digest> = context
            .heartbeat_details()
            .deserialize()
            .ok()
            .flatten()
            .flatten();
        let attempt = TaskAttempt {
            executor: self,
            blob_store: &self.cache.blob_store,
            context,
            task_id: context.info().workflow_id.as_deref().unwrap_or_default(),
            progress_interval: task.heartbeat_timeout / HEARTBEATS_PER_TIMEOUT,
            progress_digest: watch::Sender::new(previous_progress),
        };
        let result = tokio::select! {
            result = attempt.run(task.payload_digest) => result,
            never = attempt.send_heartbeats() => match never {},
        };
        result.map_err(|error| {
            (self.on_message)(format!("A step could not be run: {error}"));
            ApplicationFailure::new(error.to_string()).into()
        })
    }
}

/// One attempt at a task.
struct TaskAttempt<'a> {
    executor: &'a TaskExecutor,
    blob_store: &'a BlobStore,
    context: &'a ActivityContext,
    task_id: &'a str,
    progress_interval: Duration,
    /// The digest of the latest uploaded [`TaskProgress`], which heartbeats carry.
    progress_digest: watch::Sender<Option<Digest>>,
}

impl TaskAttempt<'_> {
    async fn send_heartbeats(&self) -> std::convert::Infallible {
        loop {
            // Sleeping first means that a short step sends no heartbeat at all.
            sleep(self.progress_interval.min(MAX_HEARTBEAT_INTERVAL)).await;
            let progress_digest = *self.progress_digest.borrow();
            let _ = self.context.record_heartbeat(progress_digest).await;
        }
    }

    async fn run(&self, payload_digest: Digest) -> Result<Option<Digest>> {
        if let Some(result_digest) = self.blob_store.get_result_digest(self.task_id).await? {
            tracing::debug!(task_id = self.task_id, "task already has a result");
            return Ok(Some(result_digest));
        }
        let payload: TaskPayload = self.blob_store.get_json(payload_digest).await?;
        let workspace = self.executor.cache.create_workspace(payload).await?;
        let request = &workspace.request;
        let Some(progress) = self.claim_task(request).await? else {
            return Ok(None);
        };

        let title = format!(
            "{}, run {}: {}",
            request.context.project_name, request.context.run_id, request.job.step
        );
        let started_at = Instant::now();
        (self.executor.on_message)(format!("▶ {title}"));
        let (mut response, progress) = self.execute(request, progress).await?;
        self.annotate_response(&mut response, &progress);
        let result_digest = self
            .publish_result(&workspace, &response, &progress, &title)
            .await?;
        let symbol = get_result_symbol(&response);
        let duration = text::format_duration(started_at.elapsed());
        (self.executor.on_message)(format!("{symbol} {title} ({duration})"));

        // Deleting a large working tree is slow, and must not delay the result.
        tokio::task::spawn_blocking(move || drop(workspace));
        Ok(Some(result_digest))
    }

    /// Claims the task and returns its initial progress. Returns `None` if the coordinator has
    /// withdrawn it, or if an earlier attempt started it and the step is not repeatable.
    async fn claim_task(&self, request: &ExecutionRequest) -> Result<Option<TaskProgress>> {
        let mut progress = TaskProgress {
            worker: get_process_identity(),
            ..Default::default()
        };
        let previous_digest = *self.progress_digest.borrow();
        if let Some(digest) = previous_digest {
            let previous: TaskProgress = self.blob_store.get_json(digest).await?;
            progress.usage = previous.usage;
            progress.alerts = previous.alerts;
        }
        let existing_claim = self
            .blob_store
            .try_claim(self.task_id, Claim::Started)
            .await?;
        tracing::debug!(
            task_id = self.task_id,
            ?existing_claim,
            "tried to claim task"
        );
        match existing_claim {
            None => {}
            Some(Claim::Started) if request.job.is_repeatable => {
                progress.messages.push(format!(
                    "{} restarted on the worker {}, because its previous attempt was lost.",
                    request.job.step, progress.worker
                ));
                if request.invokes_external_agent() {
                    // The lost worker's usage after its last heartbeat is unknown.
                    progress.usage = progress.usage + Usage::UNKNOWN;
                }
            }
            Some(_) => return Ok(None),
        }
        Ok(Some(progress))
    }

    /// Executes the step, handling its messages in place of the engine. Returns its response and
    /// its final progress.
    async fn execute(
        &self,
        request: &ExecutionRequest,
        initial_progress: TaskProgress,
    ) -> Result<(ExecutionResponse, TaskProgress)> {
        let cancellation = CancellationToken::new();
        let start_number = self.executor.start_count.fetch_add(1, Ordering::Relaxed);
        let registry = self.executor.registry.clone();
        let scope = ProcessScope::new(registry, start_number, cancellation.clone());
        let (sender, mut messages) = mpsc::unbounded_channel();
        let steering = SteeringQueue::default();
        let sender = StepSender {
            step: request.job.step.clone(),
            sender,
            steering: steering.clone(),
        };
        let recorder = ProgressRecorder {
            previous_usage: initial_progress.usage,
            progress: watch::Sender::new(initial_progress),
            cancellation: cancellation.clone(),
        };

        let mut log = ChunkList::default();
        let response = {
            let execution = execute_step(request, scope, sender);
            let progress_uploads = self.upload_progress_periodically(request, &recorder, &mut log);
            let steering_polls = self.poll_steering_messages(&steering);
            tokio::pin!(execution, progress_uploads, steering_polls);
            loop {
                tokio::select! {
                    response = &mut execution => break response?,
                    Some((_, message)) = messages.recv() => recorder.handle_message(message),
                    () = self.context.cancelled(), if !cancellation.is_cancelled() => {
                        tracing::debug!(task_id = self.task_id, "Temporal cancelled task");
                        cancellation.cancel();
                    }
                    never = &mut progress_uploads => match never {},
                    never = &mut steering_polls, if request.invokes_external_agent() => {
                        match never {}
                    }
                }
            }
        };
        while let Ok((_, message)) = messages.try_recv() {
            recorder.handle_message(message);
        }
        Ok((response, recorder.to_progress(log)))
    }

    /// Copies the task's steering messages from the store to `steering` at each interval. Errors are
    /// ignored, because the coordinator reruns a step that has not received a message.
    async fn poll_steering_messages(&self, steering: &SteeringQueue) -> std::convert::Infallible {
        loop {
            if let Ok(messages) = self.blob_store.get_steering_messages(self.task_id).await {
                steering.update_messages(&messages);
            }
            sleep(STEERING_POLL_INTERVAL).await;
        }
    }

    /// Uploads the step's log and progress at each interval. `log` tracks the uploaded part of the
    /// log. Errors are ignored, because a temporary store outage must not fail the step.
    async fn upload_progress_periodically(
        &self,
        request: &ExecutionRequest,
        recorder: &ProgressRecorder,
        log: &mut ChunkList,
    ) -> std::convert::Infallible {
        let log_path = request.step_file_path(StepFile::Log);
        let mut uploaded_progress = None;
        loop {
            sleep(self.progress_interval).await;
            let _ = self.blob_store.upload_new_chunks(&log_path, log).await;
            let progress = recorder.to_progress(log.clone());
            if uploaded_progress.as_ref() != Some(&progress)
                && let Ok(digest) = self.blob_store.put_json(&progress).await
            {
                uploaded_progress = Some(progress);
                self.progress_digest.send_replace(Some(digest));
            }
        }
    }

    /// Sets the actual reason of an interruption, and names this worker in a failure that may be
    /// specific to it.
    fn annotate_response(&self, response: &mut ExecutionResponse, progress: &TaskProgress) {
        let worker_suffix = format!(" ({})", RemoteStatus::Running(get_process_identity()));
        match &mut response.result {
            Err(reason @ InterruptReason::StopRequested) => {
                if progress.permission_request.is_some() {
                    *reason = InterruptReason::PermissionRequired;
                } else if self.context.is_cancelled() {
                    // Only the coordinator knows whether it requested the cancellation.
                    *reason = InterruptReason::ProcessLost;
                }
            }
            Ok(ExecutionResult::Failure(message)) => message.push_str(&worker_suffix),
            Ok(ExecutionResult::Command(command)) if command.could_not_run() => {
                if let Some(message) = &mut command.failure {
                    message.push_str(&worker_suffix);
                }
            }
            _ => {}
        }
    }

    /// Uploads and records the task's result, and returns its digest. While the store is
    /// unavailable, it retries until the task is cancelled, so that finished work is not lost.
    async fn publish_result(
        &self,
        workspace: &TaskWorkspace,
        response: &ExecutionResponse,
        progress: &TaskProgress,
        title: &str,
    ) -> Result<Digest> {
        let mut has_reported_error = false;
        loop {
            let upload = async {
                let digest = workspace
                    .upload_result(self.blob_store, response, progress)
                    .await?;
                self.blob_store
                    .put_result_digest(self.task_id, digest)
                    .await?;
                Ok(digest)
            };
            match upload.await {
                Err(Error::Unavailable(reason)) if !self.context.is_cancelled() => {
                    if !has_reported_error {
                        let message = format!("{title} finished, but {reason}; flow keeps trying");
                        (self.executor.on_message)(message);
                        has_reported_error = true;
                    }
                    sleep(UPLOAD_RETRY_INTERVAL).await;
                }
                result => return result,
            }
        }
    }
}

/// Accumulates a step's messages into its [`TaskProgress`].
struct ProgressRecorder {
    progress: watch::Sender<TaskProgress>,
    /// The usage of earlier attempts.
    previous_usage: Usage,
    cancellation: CancellationToken,
}

impl ProgressRecorder {
    fn handle_message(&self, message: StepMessage) {
        self.progress.send_modify(|progress| match message {
            StepMessage::Activity(activity) => progress.activity = activity,
            StepMessage::Usage(usage) => progress.usage = self.previous_usage + usage,
            StepMessage::Info(text) => progress.messages.push(text),
            // The coordinator enforces the budget when it receives the usage.
            StepMessage::BudgetCheck(reply) => {
                let _ = reply.send(());
            }
            StepMessage::Alert(alert, reply) => {
                progress.alerts.push(alert);
                let _ = reply.send(());
            }
            // A worker has no user to prompt, so it interrupts the step, as a run without a
            // terminal does.
            StepMessage::PermissionRequest(request, _) => {
                progress.permission_request = Some(request);
                self.cancellation.cancel();
            }
            StepMessage::QuotaReset(reset_time) => progress.reset_times.push(reset_time),
            StepMessage::SandboxDenied(denial) => progress.sandbox_denials.push(denial),
            StepMessage::SteeringDelivered(count) => progress.delivered_steering_count = count,
            StepMessage::RemoteStatus(_) => {}
        });
    }

    /// Returns the current progress, with `log` as the uploaded part of the log.
    fn to_progress(&self, log: ChunkList) -> TaskProgress {
        TaskProgress {
            log,
            ..self.progress.borrow().clone()
        }
    }
}

/// Returns the symbol for success, failure or interruption in the worker's output.
fn get_result_symbol(response: &ExecutionResponse) -> char {
    match &response.result {
        Ok(ExecutionResult::Report(..)) => '✓',
        Ok(ExecutionResult::Command(command)) if command.failure.is_none() => '✓',
        Ok(_) => '✗',
        Err(_) => '!',
    }
}
