//! The object store that a coordinator and its workers share, in a directory or an S3 bucket.
//!
//! It has four kinds of objects:
//!
//! - `content/XX/DIGEST`: a content-addressed blob.
//! - `claims/TASK_ID`: the [`Claim`] on a task.
//! - `answers/TASK_ID`: the digest of a finished task's result.
//! - `steering/TASK_ID`: the steering messages for a task's agent.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::TemporalConfig;
use crate::config::aws_profile::load_profile_settings;
use crate::digest::Digest;
use crate::error::{Error, IoContext, Result};
use crate::text;

/// The maximum size of a file chunk. It bounds the memory that a transfer uses.
const CHUNK_BYTES: u64 = 4 * 1024 * 1024;

/// A client of the shared store. Its methods fail with [`Error::Unavailable`] if the store cannot
/// be reached.
#[derive(Clone)]
pub(crate) struct BlobStore {
    objects: Arc<dyn ObjectStore>,
    /// The configured directory or `s3://` URL.
    address: Arc<str>,
}

/// The content of a file, as a sequence of blobs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkList {
    pub digests: Vec<Digest>,
    /// The total size of the chunks.
    pub bytes: u64,
}

/// Records which side first claimed a task. It keeps a command from running twice, even if
/// Temporal loses its own state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Claim {
    /// A worker has started the task.
    #[serde(rename = "Begun")]
    Started,
    /// The coordinator has withdrawn the task, so no worker may start it.
    Withdrawn,
}

impl BlobStore {
    /// Opens the store at `config.store`.
    pub(crate) fn open(config: &TemporalConfig) -> Result<Self> {
        let address = config.store.as_str();
        let mut profile_settings = Vec::new();
        if config.is_s3_store() {
            profile_settings = load_profile_settings(|name| std::env::var(name).ok())
                .map_err(Error::invalid_input)?;
        }
        let objects = open_object_store(address, profile_settings)
            .map_err(|error| to_unavailable_error(address, &error))?;
        Ok(Self {
            objects,
            address: address.into(),
        })
    }

    /// Stores `bytes`, and returns their digest. An existing blob is overwritten, so that an expiry
    /// rule based on modification time does not delete content that is in use.
    pub(crate) async fn put_blob(&self, bytes: Vec<u8>) -> Result<Digest> {
        let digest = Digest::from_bytes(&bytes);
        self.write_object(format_blob_key(digest), bytes, PutMode::Overwrite)
            .await?;
        Ok(digest)
    }

    /// Returns the blob with `digest`, after verifying its content.
    pub(crate) async fn get_blob(&self, digest: Digest) -> Result<Vec<u8>> {
        let key = format_blob_key(digest);
        let address = &self.address;
        match self.read_object(&key).await? {
            Some(bytes) if Digest::from_bytes(&bytes) == digest => Ok(bytes),
            Some(_) => Err(Error::Internal(format!(
                "object {key} in the store {address} is corrupt: its digest does not match"
            ))),
            None => Err(Error::Internal(format!(
                "object {key} not found in the store {address}: all machines must use the same \
                 store"
            ))),
        }
    }

    /// Stores `value` as a JSON blob, and returns its digest.
    pub(crate) async fn put_json(&self, value: &(impl Serialize + Sync)) -> Result<Digest> {
        self.put_blob(encode_json(value)?).await
    }

    /// Deserializes the JSON blob with `digest`.
    pub(crate) async fn get_json<T: DeserializeOwned>(&self, digest: Digest) -> Result<T> {
        decode_json(&self.get_blob(digest).await?)
    }

    /// Uploads the file at `path`. A missing file is treated as empty.
    pub(crate) async fn upload_file(&self, path: &Path) -> Result<ChunkList> {
        let mut chunks = ChunkList::default();
        self.upload_new_chunks(path, &mut chunks).await?;
        Ok(chunks)
    }

    /// Uploads the part of the append-only file at `path` that `chunks` does not cover yet, and
    /// adds it to `chunks`. A missing file is treated as empty.
    pub(crate) async fn upload_new_chunks(
        &self,
        path: &Path,
        chunks: &mut ChunkList,
    ) -> Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            result => result.with_path("read", path)?,
        };
        let file_size = file.metadata().with_path("read", path)?.len();
        file.seek(SeekFrom::Start(chunks.bytes))
            .with_path("read", path)?;
        while chunks.bytes < file_size {
            let mut chunk = Vec::new();
            let mut reader = (&mut file).take(CHUNK_BYTES.min(file_size - chunks.bytes));
            let chunk_size = reader.read_to_end(&mut chunk).with_path("read", path)?;
            if chunk_size == 0 {
                break;
            }
            chunks.digests.push(self.put_blob(chunk).await?);
            chunks.bytes += chunk_size as u64;
        }
        Ok(())
    }

    /// Writes the content `chunks` to the file at `path`, replacing any existing content.
    pub(crate) async fn download_file(&self, chunks: &ChunkList, path: &Path) -> Result<()> {
        self.update_file(chunks, path, &ChunkList::default()).await
    }

    /// Changes the content of the file at `path` from `current` to `target`. If `current` is a
    /// prefix of `target`, only the new chunks are downloaded.
    pub(crate) async fn update_file(
        &self,
        target: &ChunkList,
        path: &Path,
        current: &ChunkList,
    ) -> Result<()> {
        let (reused_count, reused_bytes) = if target.digests.starts_with(&current.digests) {
            (current.digests.len(), current.bytes)
        } else {
            (0, 0)
        };
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_path("write", path)?;
        file.set_len(reused_bytes).with_path("write", path)?;
        for digest in &target.digests[reused_count..] {
            file.write_all(&self.get_blob(*digest).await?)
                .with_path("write", path)?;
        }
        Ok(())
    }

    /// Records `claim` on task `task_id` unless it is already claimed. Returns the existing claim,
    /// or `None` if `claim` was recorded.
    pub(crate) async fn try_claim(&self, task_id: &str, claim: Claim) -> Result<Option<Claim>> {
        // Read first, because some S3 servers ignore the condition of a conditional write.
        if let Some(existing) = self.get_claim(task_id).await? {
            return Ok(Some(existing));
        }
        let key = format_claim_key(task_id);
        let is_created = self
            .write_object(key, encode_json(&claim)?, PutMode::Create)
            .await?;
        if is_created {
            return Ok(None);
        }
        self.get_claim(task_id).await
    }

    /// Returns the claim on task `task_id`, if any.
    pub(crate) async fn get_claim(&self, task_id: &str) -> Result<Option<Claim>> {
        self.read_json_object(&format_claim_key(task_id)).await
    }

    /// Records the digest of the result of task `task_id`. The record outlives Temporal's history.
    pub(crate) async fn put_result_digest(&self, task_id: &str, digest: Digest) -> Result<()> {
        let key = format_result_key(task_id);
        self.write_object(key, encode_json(&digest)?, PutMode::Overwrite)
            .await?;
        Ok(())
    }

    /// Returns the digest of the result of task `task_id`, or `None` if it has not finished.
    pub(crate) async fn get_result_digest(&self, task_id: &str) -> Result<Option<Digest>> {
        self.read_json_object(&format_result_key(task_id)).await
    }

    /// Stores `messages` as the complete list of steering messages for task `task_id`.
    pub(crate) async fn put_steering_messages(
        &self,
        task_id: &str,
        messages: &[String],
    ) -> Result<()> {
        let key = format_steering_key(task_id);
        self.write_object(key, encode_json(&messages)?, PutMode::Overwrite)
            .await?;
        Ok(())
    }

    /// Returns the steering messages for task `task_id`, oldest first.
    pub(crate) async fn get_steering_messages(&self, task_id: &str) -> Result<Vec<String>> {
        let messages = self.read_json_object(&format_steering_key(task_id)).await?;
        Ok(messages.unwrap_or_default())
    }

    async fn read_json_object<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.read_object(key).await? {
            Some(bytes) => Ok(Some(decode_json(&bytes)?)),
            None => Ok(None),
        }
    }

    async fn read_object(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let result = async { self.objects.get(&key.into()).await?.bytes().await }.await;
        match result {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(to_unavailable_error(&self.address, &error)),
        }
    }

    /// Returns false if `mode` is [`PutMode::Create`] and the object already exists.
    async fn write_object(&self, key: String, bytes: Vec<u8>, mode: PutMode) -> Result<bool> {
        match self
            .objects
            .put_opts(&key.into(), bytes.into(), mode.into())
            .await
        {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(to_unavailable_error(&self.address, &error)),
        }
    }
}

/// Opens the directory or bucket at `address`. `profile_settings` add to the `AWS_` variables.
fn open_object_store(
    address: &str,
    profile_settings: Vec<(&str, String)>,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    let Some(location) = address.strip_prefix("s3://") else {
        // The directory is not created, so an unmounted share is not mistaken for an empty store.
        return Ok(Arc::new(LocalFileSystem::new_with_prefix(address)?));
    };
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    let mut builder = AmazonS3Builder::from_env();
    for (key, value) in profile_settings {
        builder = builder.with_config(key.parse()?, value);
    }
    let s3 = builder
        // This permits plain HTTP only for an endpoint whose URL starts with `http://`.
        .with_allow_http(true)
        .with_bucket_name(bucket)
        .with_retry(RetryConfig {
            max_retries: 3,
            ..RetryConfig::default()
        })
        .build()?;
    Ok(Arc::new(PrefixStore::new(s3, prefix)))
}

fn format_blob_key(digest: Digest) -> String {
    format!("content/{digest:.2}/{digest}")
}

fn format_claim_key(task_id: &str) -> String {
    format!("claims/{task_id}")
}

fn format_result_key(task_id: &str) -> String {
    format!("answers/{task_id}")
}

fn format_steering_key(task_id: &str) -> String {
    format!("steering/{task_id}")
}

fn to_unavailable_error(address: &str, error: &object_store::Error) -> Error {
    let cause = text::truncate_line(&text::find_root_cause(error).to_string(), 300);
    Error::Unavailable(format!("the store {address} cannot be reached: {cause}"))
}

fn encode_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| {
        Error::Internal(format!(
            "cannot serialize an object for the shared store: {error}"
        ))
    })
}

/// Deserializes `bytes`, the content of an object in the store.
pub(crate) fn decode_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        Error::Internal(format!(
            "cannot deserialize an object from the shared store: {error}"
        ))
    })
}
