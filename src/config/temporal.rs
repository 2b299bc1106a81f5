//! The `temporal` section of the config: the Temporal server, and the blob store that a coordinator
//! shares with its workers.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::paths::expand_tilde;
use crate::text;

const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
const VALID_HEARTBEAT_SECONDS: RangeInclusive<u64> = 1..=3600;

/// Connection settings for steps with `runs_on` and for their workers. TLS settings and the API key
/// come from Temporal's environment variables and temporal.toml.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Temporal")]
pub struct TemporalConfig {
    /// The server address, as HOST:PORT. Defaults to Temporal's setting, then to localhost:7233.
    pub(crate) address: Option<String>,
    /// The namespace. Defaults to Temporal's setting, then to `default`.
    pub namespace: Option<String>,
    /// The blob store: a directory that all machines share, or s3://BUCKET/PREFIX.
    pub store: String,
    /// The heartbeat timeout, after which a worker's step is reassigned. Defaults to `15s`.
    pub(crate) heartbeat: Option<String>,
}

impl TemporalConfig {
    /// Returns the first key that has an invalid value, and a description of the expected value.
    pub(crate) fn find_invalid_key(&self) -> Option<(&'static str, &'static str)> {
        let has_unknown_scheme = self.store.contains("://") && !self.is_s3_store();
        if self.store.trim().is_empty() || has_unknown_scheme {
            return Some((
                "store",
                "expected the path of a shared directory, or s3://BUCKET/PREFIX",
            ));
        }
        if self.parse_heartbeat_timeout().is_none() {
            return Some((
                "heartbeat",
                "expected a duration from `1s` to `1h`, such as `15s`",
            ));
        }
        None
    }

    /// Resolves `store` against `base_directory`, unless it is an S3 URL.
    #[must_use]
    pub(crate) fn with_base_directory(mut self, base_directory: &Path) -> Self {
        if !self.is_s3_store() {
            let directory = base_directory.join(expand_tilde(self.store.as_ref()));
            self.store = directory.to_string_lossy().into_owned();
        }
        self
    }

    /// Returns whether `store` is an S3 URL.
    pub(crate) fn is_s3_store(&self) -> bool {
        self.store.starts_with("s3://")
    }

    /// Returns the maximum time between two heartbeats of a worker.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    pub(crate) fn heartbeat_timeout(&self) -> Duration {
        self.parse_heartbeat_timeout()
            .unwrap_or(DEFAULT_HEARTBEAT_TIMEOUT)
    }

    /// Returns `None` if `heartbeat` is malformed or out of range.
    fn parse_heartbeat_timeout(&self) -> Option<Duration> {
        let Some(heartbeat) = &self.heartbeat else {
            return Some(DEFAULT_HEARTBEAT_TIMEOUT);
        };
        text::parse_duration(heartbeat)
            .filter(|timeout| VALID_HEARTBEAT_SECONDS.contains(&timeout.as_secs()))
    }

    /// Returns the names of the environment variables whose credentials allow sending tasks to the
    /// workers. No agent may receive them.
    pub(crate) fn list_secret_variables(&self) -> impl Iterator<Item = String> {
        let mut names = vec!["TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"];
        if self.is_s3_store() {
            names.extend(["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]);
        }
        names.into_iter().map(str::to_owned)
    }
}
