//! The worker's main loop, which connects to Temporal and polls a queue for tasks.

use std::time::Duration;

use temporalio_client::Client;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use super::blob_store::BlobStore;
use super::task_executor::{HEARTBEATS_PER_TIMEOUT, TaskExecutor};
use super::temporal::{TemporalEndpoint, get_process_identity};
use super::temporal_workflow::{Activities, FlowStep};
use super::worker_workspace::WorkerCache;
use super::{WorkerConfig, get_process_marker, require_temporal_settings};
use crate::agent::AgentSettings;
use crate::error::{Error, IoContext, Result};
use crate::process::ProcessRegistry;
use crate::runtime::block_on;
use crate::text;

const CONNECT_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The number of Temporal workflow tasks that a worker handles concurrently. They are short, and do
/// not count toward [`WorkerConfig::max_jobs`].
const WORKFLOW_TASK_SLOTS: usize = 32;

/// Executes the tasks from `config.queue`. Blocks until `config.shutdown_receiver` has a message
/// and the running tasks have finished.
pub fn run_worker(mut config: WorkerConfig) -> Result<()> {
    let temporal_config = require_temporal_settings(&config.agent_settings)?.clone();
    let endpoint = TemporalEndpoint::from_settings(&temporal_config)?;
    let blob_store = BlobStore::open(&temporal_config)?;
    let directory = &config.directory;
    let cache = WorkerCache::new(blob_store, directory, config.agent_settings.clone())?;
    let registry = ProcessRegistry::create(directory, &get_process_marker(directory))
        .with_path("write in", directory)?;

    block_on(async {
        let Some(client) = connect_with_retry(&endpoint, &mut config).await else {
            return Ok(());
        };
        endpoint.check_namespace(&client).await?;
        let WorkerConfig {
            queue,
            max_jobs,
            mut shutdown_receiver,
            on_message,
            ..
        } = config;
        on_message(format!(
            "Worker {} takes steps from the queue {queue}, {max_jobs} at a time.",
            get_process_identity()
        ));

        let executor = TaskExecutor::new(cache, registry, on_message);
        let options = build_worker_options(
            queue,
            max_jobs,
            temporal_config.heartbeat_timeout(),
            executor,
        )?;
        let runtime = Runtime::from_current_tokio(Default::default())
            .map_err(|error| to_worker_error(&error))?;
        let mut worker =
            Worker::new(&runtime, client, options).map_err(|error| to_worker_error(&error))?;
        let request_shutdown = worker.shutdown_handle();
        // This never completes, so that `run` can finish the running tasks.
        let shutdown_listener = async {
            shutdown_receiver.recv().await;
            tracing::debug!("shutting down worker");
            request_shutdown();
            std::future::pending().await
        };
        tokio::select! {
            result = worker.run() => result.map_err(|error| to_worker_error(&error)),
            never = shutdown_listener => never,
        }
    })?
}

/// Checks that the blob store and the Temporal namespace in `settings` are reachable.
pub(crate) fn check_connection(settings: &AgentSettings) -> Result<()> {
    let temporal_config = require_temporal_settings(settings)?;
    let endpoint = TemporalEndpoint::from_settings(temporal_config)?;
    block_on(async {
        // Reading any key tests the store, whether or not the key exists.
        BlobStore::open(temporal_config)?.get_claim("none").await?;
        endpoint.check_namespace(&endpoint.connect().await?).await
    })?
}

/// Connects to `endpoint`, and reports only the first failure. Returns `None` if shutdown is
/// requested first.
async fn connect_with_retry(
    endpoint: &TemporalEndpoint,
    config: &mut WorkerConfig,
) -> Option<Client> {
    let mut has_reported_error = false;
    loop {
        match endpoint.connect().await {
            Ok(client) => return Some(client),
            Err(error) if !has_reported_error => {
                (config.on_message)(format!("{error}; flow keeps trying"));
                has_reported_error = true;
            }
            Err(_) => {}
        }
        let shutdown_request = config.shutdown_receiver.recv();
        if tokio::time::timeout(CONNECT_RETRY_INTERVAL, shutdown_request)
            .await
            .is_ok()
        {
            return None;
        }
    }
}

fn build_worker_options(
    queue: String,
    max_jobs: usize,
    heartbeat_timeout: Duration,
    executor: TaskExecutor,
) -> Result<WorkerOptions> {
    let create_slots = FixedSizeSlotSupplier::new;
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(create_slots(max_jobs))
        .workflow_task_slot_supplier(create_slots(WORKFLOW_TASK_SLOTS))
        .local_activity_task_slot_supplier(create_slots(1))
        .nexus_task_slot_supplier(create_slots(1));
    let builder = WorkerOptions::new(queue)
        .tuner(tuner.build())
        // A cached workflow is routed to the same worker, and is delayed if that worker dies.
        .max_cached_workflows(0)
        .max_heartbeat_throttle_interval(heartbeat_timeout / HEARTBEATS_PER_TIMEOUT)
        .register_activities(Activities(executor))
        .register_workflow::<FlowStep>()
        .map_err(|error| to_worker_error(&error))?;
    Ok(builder.build())
}

fn to_worker_error(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Internal(format!(
        "the worker failed: {}",
        text::format_error_chain(error)
    ))
}
