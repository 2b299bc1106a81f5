//! Secrets that a remote step wrote into files.
//!
//! The environment of the local machine may not contain these secrets, but its patches must still
//! mask them. They are therefore listed in a blob of the internal repository, which exposes nothing
//! further because that repository already contains the files.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use indexmap::IndexSet;

use super::Workspace;
use crate::artifact::Changes;
use crate::error::{Error, IoContext, Result};
use crate::secrets::Secrets;

impl Workspace {
    /// Stores the list of the `secrets` that occur in `changes`, and returns its blob ID. Returns
    /// `None` if none occurs.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    pub(crate) fn store_leaked_secrets(
        &self,
        changes: &Changes,
        secrets: &Secrets,
    ) -> Result<Option<String>> {
        if secrets.is_empty() {
            return Ok(None);
        }
        let mut patch = Vec::new();
        self.write_patch(changes, &mut patch, &Secrets::default())?;
        let leaked_values = secrets.find_matches(&patch);
        if leaked_values.is_empty() {
            return Ok(None);
        }
        let json = serde_json::json!(leaked_values).to_string();
        self.write_blob(json.as_bytes()).map(Some)
    }

    /// Makes every later patch mask the secrets that the blob `blob_id` lists.
    #[cfg_attr(not(feature = "temporal"), allow(dead_code))]
    pub(crate) fn register_leaked_secrets(&self, blob_id: &str) -> Result<()> {
        let path = self.leaked_secrets_file();
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_path("write", &path)?;
        file.write_all(format!("{blob_id}\n").as_bytes())
            .with_path("write", &path)?;
        file.sync_data().with_path("write", &path)
    }

    /// Returns `secrets` extended with all registered leaked secrets.
    pub(super) fn add_leaked_secrets(&self, secrets: &Secrets) -> Result<Secrets> {
        let registrations = fs::read_to_string(self.leaked_secrets_file()).unwrap_or_default();
        let blob_ids: IndexSet<&str> = registrations.lines().collect();
        let mut secrets = secrets.clone();
        for blob_id in blob_ids {
            let json = self.run_git(&["cat-file", "blob", "--end-of-options", blob_id])?;
            let values = serde_json::from_slice(&json).map_err(|error| {
                Error::Internal(format!(
                    "invalid list of secrets in blob {blob_id}: {error}"
                ))
            })?;
            secrets = secrets.with_patterns(values);
        }
        Ok(secrets)
    }

    /// Returns the path of the file that lists the registered blob IDs, one per line.
    fn leaked_secrets_file(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("exposed")
    }
}
