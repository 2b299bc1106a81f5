//! An entry of the operating system's process table. The `system` module implements the queries.

use nix::unistd::Pid;

/// The environment variable that identifies the descendants of a step. Its value is
/// `{run_nonce}.{start_number}`. It also identifies a process that flow spawned but was killed
/// before it could register.
pub(super) const MARKER_VARIABLE: &str = "FLOW_PROCESS";

/// The state of one process at the time it was read.
#[derive(Debug, Clone, Copy)]
pub(super) struct ProcessInfo {
    pub pid: u32,
    pub parent_pid: u32,
    pub group_id: u32,
    /// The start time, in a platform-specific unit. Together with `pid`, it identifies the process
    /// even if the PID is reused.
    pub start_time: u64,
    pub is_zombie: bool,
}

impl ProcessInfo {
    /// Returns whether the process's marker variable starts with `run_nonce`.
    pub(crate) fn has_marker_prefix(&self, run_nonce: &str) -> bool {
        self.read_env_var(MARKER_VARIABLE)
            .is_some_and(|marker| marker.starts_with(run_nonce))
    }

    /// Returns whether `other` describes the same process.
    pub(crate) fn is_same_process(&self, other: &Self) -> bool {
        self.pid == other.pid && self.start_time == other.start_time
    }
}

/// Returns the value of the variable `name` in `environment`, a sequence of `NAME=value` strings.
pub(super) fn find_env_value<'a>(
    mut environment: impl Iterator<Item = &'a [u8]>,
    name: &str,
) -> Option<String> {
    let value =
        environment.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

pub(super) fn to_nix_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.cast_signed())
}
