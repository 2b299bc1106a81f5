//! The messages between a coordinator and a worker.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::blob_store::ChunkList;
use crate::artifact::TreeId;
use crate::digest::Digest;
use crate::execute::{ExecutionRequest, ExecutionResponse};
use crate::journal::{SandboxDenial, Usage};
use crate::memory::WriteRecord;
use crate::paths::StepFile;

/// The messages contain flow's internal types, so both sides must run the same version of flow.
pub(crate) const PROTOCOL_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The input of a task's Temporal workflow. Its output is the digest of the [`TaskResult`], or
/// `None` if the worker did not execute the step.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TaskRef {
    /// The coordinator's [`PROTOCOL_VERSION`].
    pub version: String,
    /// The digest of the [`TaskPayload`] in the blob store.
    #[serde(rename = "parcel")]
    pub payload_digest: Digest,
    /// The time without a heartbeat after which Temporal considers the worker lost.
    #[serde(rename = "heartbeat")]
    pub heartbeat_timeout: Duration,
}

/// The request for one start of a step, with references to all of its inputs.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskPayload {
    pub request: ExecutionRequest,
    /// A tree that many tasks share, and the git pack that contains it. Workers cache it.
    pub base: (TreeId, ChunkList),
    /// A git pack with the objects of the task's trees that are not in `base`.
    pub pack: Option<ChunkList>,
    /// The project's git ignore rules that are not in its tracked files.
    pub ignore_rules: String,
    /// The logs, artifact files, patches and skill files that the step refers to.
    pub files: Vec<TransferredFile>,
    /// For an agent step, the artifact versions that it can read, as `(digest, is_accepted)`.
    pub versions: Vec<(Digest, bool)>,
    /// For an agent step, the digests of the chunks of memory rows up to `last_entry_id`.
    #[serde(rename = "memory")]
    pub memory_chunks: Vec<Digest>,
    #[serde(rename = "memory_mark")]
    pub last_entry_id: i64,
}

/// A file that the worker creates before it executes the step.
#[derive(Serialize, Deserialize)]
pub(crate) struct TransferredFile {
    /// The destination, relative to `.flow/`.
    pub path: PathBuf,
    #[serde(rename = "parts")]
    pub chunks: ChunkList,
    pub is_executable: bool,
}

/// The cumulative progress of a task. Each heartbeat carries the digest of the latest one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskProgress {
    /// The worker's identity, as `PID@HOST`.
    pub worker: String,
    /// A one-line description of the step's latest activity.
    pub activity: String,
    /// The total usage, including that of earlier attempts whose workers were lost.
    pub usage: Usage,
    /// The part of the step's log that has been uploaded.
    pub log: ChunkList,
    /// Informational messages for the user.
    #[serde(rename = "remarks")]
    pub messages: Vec<String>,
    /// Urgent findings of the agent.
    #[serde(rename = "alarms")]
    pub alerts: Vec<String>,
    /// The permission that the agent requested, for which the worker interrupted the step.
    #[serde(rename = "request")]
    pub permission_request: Option<String>,
    /// The reset times of the quotas that the step's agents have exhausted.
    #[serde(default)]
    pub reset_times: Vec<Timestamp>,
    /// The operations that the sandbox denied.
    #[serde(default)]
    pub sandbox_denials: Vec<SandboxDenial>,
    /// The number of steering messages that the agent has received.
    #[serde(default)]
    pub delivered_steering_count: usize,
}

/// The result of a task, with references to all of its outputs.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskResult {
    #[serde(rename = "outcome")]
    pub response: ExecutionResponse,
    pub progress: TaskProgress,
    /// A git pack with the trees that `response` refers to.
    pub pack: Option<ChunkList>,
    /// The ID of the object in `pack` that lists the worker's secrets that the step wrote to files.
    #[serde(rename = "exposed")]
    pub leaked_secrets_object: Option<String>,
    /// The step's files, except the log, which is in `progress`.
    pub files: Vec<(StepFile, ChunkList)>,
    /// The step's memory writes, all of which came after `last_entry_id`.
    #[serde(rename = "memory")]
    pub memory_writes: Vec<WriteRecord>,
    #[serde(rename = "memory_mark")]
    pub last_entry_id: i64,
}

/// Returns the directory, relative to `.flow/`, in which a worker installs the role's skill at
/// `index`. It keeps the name of `source_directory`, because a skill can be referred to by it.
pub(crate) fn get_skill_directory(index: usize, source_directory: &Path) -> PathBuf {
    PathBuf::from(format!("skills/{index}")).join(source_directory.file_name().unwrap_or_default())
}
