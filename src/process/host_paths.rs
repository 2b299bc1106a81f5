//! The paths of the operating system that every sandbox treats specially.

use std::path::{Path, PathBuf};

use super::read_policy::{Mask, ReadPolicy};

/// The prefixes of the names in `/dev` for GPUs and hardware virtualization. These devices hold no
/// persistent data, and are unusable unless they are opened for writing.
const COMPUTE_DEVICE_PREFIXES: [&str; 6] = ["nvidia", "dri", "kfd", "dxg", "accel", "kvm"];

/// The directory that the system's SSH config includes.
const SSH_INCLUDE_DIRECTORY: &str = "/etc/ssh/ssh_config.d";

/// Returns the GPU and virtualization devices of this machine.
pub(super) fn list_compute_devices() -> Vec<PathBuf> {
    let mut devices = Vec::new();
    for entry in std::fs::read_dir("/dev").into_iter().flatten().flatten() {
        let name = entry.file_name();
        let has_prefix = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if COMPUTE_DEVICE_PREFIXES.iter().any(has_prefix) {
            devices.push(entry.path());
        }
    }
    devices
}

/// Returns the masks for a mount namespace that enforces `policy`.
///
/// In the user namespace of an unprivileged user, root's files appear to belong to `nobody`. `ssh`
/// exits if an included config file has that owner, so these files are masked too.
pub(super) fn list_namespace_masks(policy: &ReadPolicy) -> Vec<Mask> {
    let mut policy = policy.clone();
    if !nix::unistd::geteuid().is_root() {
        policy.hide(Path::new(SSH_INCLUDE_DIRECTORY));
    }
    policy.list_masks()
}
