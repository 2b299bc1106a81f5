//! The secrets of each store that this process has opened.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;

use super::digests::{DigestSet, load_digests, save_digests};
use super::patterns::list_patterns;
use super::{MIN_DISTINCTIVE_BYTES, Secrets};

const DIGESTS_FILE_NAME: &str = "secret-digests";

#[derive(Default)]
struct Registry {
    /// The secrets of each store directory.
    stores: BTreeMap<PathBuf, StoreSecrets>,
    /// The secrets of the most recently used store that has any.
    current: Option<Secrets>,
}

#[derive(Default)]
struct StoreSecrets {
    /// The values that this process has read from its environment.
    values: IndexSet<String>,
    /// The size of the digests file when `secrets` was built, if the file existed.
    file_size: Option<u64>,
    secrets: Secrets,
}

impl Secrets {
    /// Returns the secrets of the store in `store_directory`, after adding the values of the
    /// environment variables `names` to them. Unset variables are ignored.
    ///
    /// The result includes the values that other processes have added. Without any secret, the cost
    /// is one `stat`.
    pub(crate) fn for_store(store_directory: &Path, names: &[String]) -> Self {
        let path = store_directory.join(DIGESTS_FILE_NAME);
        let mut registry = lock_registry();
        let store = registry.stores.entry(path.clone()).or_default();
        let previous_count = store.values.len();
        let values = names.iter().filter_map(|name| std::env::var(name).ok());
        store.values.extend(values);

        let file_size = get_file_size(&path);
        // The store may have been created since the values were added.
        let is_unsaved = file_size.is_none() && !store.values.is_empty();
        if store.values.len() > previous_count || is_unsaved || file_size != store.file_size {
            store.synchronize(&path);
        }
        let secrets = store.secrets.clone();
        if !secrets.is_empty() {
            registry.current = Some(secrets.clone());
        }
        secrets
    }

    /// Returns the secrets to mask in the output of this process: those of the store that it uses.
    ///
    /// Short values are left out, because they would also match flow's own words and numbers. They
    /// are masked in everything that the output quotes from the store.
    pub fn for_terminal() -> Self {
        Self {
            min_match_bytes: MIN_DISTINCTIVE_BYTES,
            ..lock_registry().current.clone().unwrap_or_default()
        }
    }
}

impl StoreSecrets {
    /// Saves the digests of `values` in the file `path`, and rebuilds `secrets` from both.
    fn synchronize(&mut self, path: &Path) {
        let patterns: IndexSet<String> = self
            .values
            .iter()
            .flat_map(|value| list_patterns(value))
            .collect();
        // This fails before the store exists, and in a sandbox. The run's lock owner saves them.
        if !patterns.is_empty()
            && let Err(error) = save_digests(path, &patterns)
        {
            tracing::debug!(?path, %error, "cannot save the digests of secrets");
        }
        self.file_size = get_file_size(path);
        let digests = load_digests(path, &patterns).unwrap_or_else(|error| {
            tracing::debug!(?path, %error, "cannot load the digests of secrets");
            DigestSet::default()
        });
        self.secrets = Secrets::new(patterns, digests);
    }
}

fn get_file_size(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.len())
}

fn lock_registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        stores: BTreeMap::new(),
        current: None,
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
