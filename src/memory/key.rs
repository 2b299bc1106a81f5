//! Memory keys, their namespaces, and the `swarm/` key conventions that scouts follow.

/// The default namespace of keys that start with `swarm/`.
pub(crate) const COORDINATION_NAMESPACE: &str = "coordination";

/// The default namespace of all other keys.
const DEFAULT_NAMESPACE: &str = "default";

/// The prefix of the keys under which scouts share their findings.
pub(crate) const SHARED_KEY_PREFIX: &str = "swarm/shared/";

/// The prefix of the keys that are never overwritten: a repeated key gets a numeric suffix.
pub(super) const DISCOVERY_KEY_PREFIX: &str = "swarm/shared/discovery-";

const SWARM_KEY_PREFIX: &str = "swarm/";

/// A normalized key together with its namespace.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct QualifiedKey {
    /// The namespace.
    pub namespace: String,
    /// The key within the namespace.
    pub key: String,
}

impl QualifiedKey {
    /// Normalizes `key` and qualifies it with `namespace`. If `namespace` is missing or blank, the
    /// key's default namespace applies.
    pub(crate) fn new(namespace: Option<&str>, key: &str) -> Self {
        let key = normalize_key(key);
        let namespace = match namespace.map(str::trim) {
            Some(namespace) if !namespace.is_empty() => namespace,
            _ if key.starts_with(SWARM_KEY_PREFIX) => COORDINATION_NAMESPACE,
            _ => DEFAULT_NAMESPACE,
        };
        Self {
            namespace: namespace.to_owned(),
            key,
        }
    }
}

/// Trims `key` and replaces `$`, which published skills use as a separator, with `/`.
pub(super) fn normalize_key(key: &str) -> String {
    key.trim().replace('$', "/")
}

/// Returns the scout that `key` belongs to, such as `scout-7` for `swarm/scout-7/status`.
pub(super) fn parse_scout_name(key: &str) -> Option<&str> {
    let (name, _) = key.strip_prefix(SWARM_KEY_PREFIX)?.split_once('/')?;
    name.starts_with("scout-").then_some(name)
}
