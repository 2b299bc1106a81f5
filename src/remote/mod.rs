//! Runs steps on other machines.
//!
//! The *coordinator* is the process that holds the run lock. It dispatches each start of a remote
//! step as a *task*, which a *worker* executes with the same code as a local run. Temporal provides
//! queueing, heartbeats, retries and cancellation. Temporal carries only digests: all content goes
//! through a content-addressed blob store that the machines share.

#[cfg(feature = "temporal")]
mod blob_store;
#[cfg(not(feature = "temporal"))]
mod disabled;
#[cfg(feature = "temporal")]
mod dispatcher;
#[cfg(feature = "temporal")]
mod localize;
#[cfg(feature = "temporal")]
mod payload;
#[cfg(feature = "temporal")]
mod progress_forwarder;
#[cfg(feature = "temporal")]
mod protocol;
#[cfg(feature = "temporal")]
mod task_executor;
#[cfg(feature = "temporal")]
mod temporal;
#[cfg(feature = "temporal")]
mod temporal_workflow;
#[cfg(feature = "temporal")]
mod transfer;
#[cfg(feature = "temporal")]
mod worker;
#[cfg(feature = "temporal")]
mod worker_workspace;

use std::path::{Path, PathBuf};

use tokio::sync::mpsc::UnboundedReceiver;

#[cfg(not(feature = "temporal"))]
pub use self::disabled::run_worker;
#[cfg(not(feature = "temporal"))]
pub(crate) use self::disabled::{Dispatcher, check_connection};
#[cfg(feature = "temporal")]
pub(crate) use self::dispatcher::Dispatcher;
#[cfg(feature = "temporal")]
pub(crate) use self::worker::check_connection;
#[cfg(feature = "temporal")]
pub use self::worker::run_worker;
use crate::agent::AgentSettings;
use crate::config::TemporalConfig;
use crate::error::{Error, Result};
use crate::process::ProcessRegistry;

/// The parameters of [`run_worker`].
pub struct WorkerConfig {
    /// The name of the queue to take tasks from.
    pub queue: String,
    /// The maximum number of steps that run concurrently.
    pub max_jobs: usize,
    /// This machine's agent settings, which include its Temporal configuration.
    pub agent_settings: AgentSettings,
    /// An empty directory for the worker's exclusive use. Its name is the marker by which
    /// [`clean_up_worker`] identifies the worker's processes.
    pub directory: PathBuf,
    /// On a message from this channel, the worker finishes its running steps and returns.
    pub shutdown_receiver: UnboundedReceiver<()>,
    /// Called with a line of progress for the user, such as when a step starts or ends.
    pub on_message: Box<dyn Fn(String) + Send + Sync>,
}

/// The reason why remote execution cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum RemoteConfigError {
    /// flow was compiled without the `temporal` feature.
    #[error(
        "`runs_on` requires workers, and flow was built without worker support: reinstall it with \
         `--features temporal` added to `cargo install`"
    )]
    FeatureDisabled,
    /// The configuration has no `temporal` section.
    #[error(
        "workers require a store that all machines share: add `temporal: {{ store: DIRECTORY }}` \
         to the config, with `address` if Temporal is not on this machine"
    )]
    NotConfigured,
    /// Temporal's environment variables or configuration file are invalid.
    #[error("invalid Temporal client settings: {reason}")]
    InvalidClientSettings {
        /// The Temporal client's error message.
        reason: String,
    },
    /// The configured namespace does not exist on the server.
    #[error("Temporal namespace `{namespace}` not found")]
    UnknownNamespace {
        /// The namespace's name.
        namespace: String,
    },
}

impl From<RemoteConfigError> for Error {
    fn from(error: RemoteConfigError) -> Self {
        match error {
            RemoteConfigError::FeatureDisabled | RemoteConfigError::NotConfigured => {
                Self::conflict(error)
            }
            RemoteConfigError::InvalidClientSettings { .. } => Self::invalid_input(error),
            RemoteConfigError::UnknownNamespace { .. } => Self::not_found(error),
        }
    }
}

/// Returns the Temporal configuration in `settings`.
///
/// # Errors
///
/// Fails if it is missing, or if flow was built without the `temporal` feature.
pub fn require_temporal_settings(settings: &AgentSettings) -> Result<&TemporalConfig> {
    if !cfg!(feature = "temporal") {
        return Err(RemoteConfigError::FeatureDisabled.into());
    }
    Ok(settings
        .temporal
        .as_ref()
        .ok_or(RemoteConfigError::NotConfigured)?)
}

/// Kills the remaining processes of the worker that used `directory`, and removes the directory.
pub fn clean_up_worker(directory: &Path) {
    ProcessRegistry::kill_remaining_processes(directory, &get_process_marker(directory));
    let _ = std::fs::remove_dir_all(directory);
}

/// Returns the marker prefix of the processes of the worker that uses `directory`.
fn get_process_marker(directory: &Path) -> String {
    directory
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
