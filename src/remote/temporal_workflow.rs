//! The Temporal workflow of a task, which consists of a single activity.
//!
//! The type and method names in this file are part of the worker protocol: Temporal's macros derive
//! the workflow and activity names from them.

use std::sync::Arc;
use std::time::Duration;

use temporalio_client::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{ActivityCancellationType, ActivityOptions, WorkflowContext, WorkflowResult};

use super::protocol::TaskRef;
use super::task_executor::TaskExecutor;
use crate::digest::Digest;

/// The maximum number of attempts at a task. It stops a step that crashes its worker from crashing
/// every worker.
const MAX_ATTEMPTS: u32 = 8;
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Effectively infinite. Temporal requires a timeout, but the worker enforces the step's `timeout`.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[workflow]
#[derive(Default)]
pub(crate) struct FlowStep;

#[workflow_methods]
impl FlowStep {
    /// Runs `task` as an activity, and returns the digest of its result.
    #[run]
    pub(crate) async fn run(
        context: &mut WorkflowContext<Self>,
        task: TaskRef,
    ) -> WorkflowResult<Option<Digest>> {
        let retry_policy = RetryPolicy::builder()
            .maximum_attempts(MAX_ATTEMPTS)
            .maximum_interval(MAX_RETRY_INTERVAL)
            .build();
        let options = ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
            .heartbeat_timeout(task.heartbeat_timeout)
            .retry_policy(retry_policy)
            // A cancelled step must still upload its log and its changes.
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted);
        Ok(context
            .execute_activity(Activities::execute, task, options.build())
            .await?)
    }
}

/// The activities that a worker registers.
pub(crate) struct Activities(pub TaskExecutor);

#[activities]
impl Activities {
    #[activity]
    pub(crate) async fn execute(
        self: Arc<Self>,
        context: ActivityContext,
        task: TaskRef,
    ) -> Result<Option<Digest>, ActivityError> {
        self.0.handle_activity(&context, task).await
    }
}
