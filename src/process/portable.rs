//! The `system` module for macOS and other Unix systems. It has the same interface as `linux/`, but
//! supports neither Landlock nor subreapers. `--cfg portable` selects it on Linux, for testing.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::sandbox_policy::SandboxPolicy;
use super::table::{ProcessInfo, find_env_value, to_nix_pid};

pub(super) const SUPPORTS_SUBREAPER: bool = false;

impl ProcessInfo {
    /// Reads the entry of process `pid`, or returns `None` if it does not exist.
    pub(crate) fn read(pid: u32) -> Option<Self> {
        let pid = Pid::from_u32(pid);
        let table = load_process_table(
            ProcessesToUpdate::Some(&[pid]),
            ProcessRefreshKind::nothing(),
        );
        Self::from_sysinfo(table.process(pid)?)
    }

    /// Returns all processes except zombies.
    pub(crate) fn list_running() -> Vec<Self> {
        let table = load_process_table(ProcessesToUpdate::All, ProcessRefreshKind::nothing());
        table
            .processes()
            .values()
            .filter_map(Self::from_sysinfo)
            .filter(|process| !process.is_zombie)
            .collect()
    }

    /// Returns the value that the environment variable `name` had when the process started.
    pub(crate) fn read_env_var(&self, name: &str) -> Option<String> {
        let pid = Pid::from_u32(self.pid);
        let fields = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
        let table = load_process_table(ProcessesToUpdate::Some(&[pid]), fields);
        let environment = table.process(pid)?.environ();
        find_env_value(environment.iter().map(|pair| pair.as_bytes()), name)
    }

    fn from_sysinfo(process: &sysinfo::Process) -> Option<Self> {
        let pid = process.pid().as_u32();
        let group = nix::unistd::getpgid(Some(to_nix_pid(pid))).ok()?;
        Some(Self {
            pid,
            parent_pid: process.parent().map_or(0, Pid::as_u32),
            group_id: group.as_raw().cast_unsigned(),
            start_time: process.start_time(),
            is_zombie: matches!(
                process.status(),
                ProcessStatus::Zombie | ProcessStatus::Dead
            ),
        })
    }
}

fn load_process_table(processes: ProcessesToUpdate<'_>, fields: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(processes, false, fields.without_tasks());
    system
}

/// Returns the PIDs of the other processes that have a TCP connection on `client_port`. It runs
/// `lsof`, which is part of macOS.
pub(crate) fn find_tcp_client_pids(client_port: u16, _server_port: u16) -> Vec<u32> {
    let output = Command::new("lsof")
        .env("PATH", "/usr/sbin:/usr/bin")
        .args(["-nPt", &format!("-iTCP:{client_port}")])
        .output();
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&stdout)
        .lines()
        .filter_map(|line| line.parse().ok())
        .filter(|pid| *pid != std::process::id())
        .collect()
}

/// Returns an empty boot ID. Start times are relative to the Unix epoch here, so they already
/// differ between boots.
pub(super) fn read_boot_id() -> String {
    String::new()
}

/// Returns the path of the file that the current process has open as `descriptor`.
pub(crate) fn find_descriptor_path(descriptor: BorrowedFd<'_>) -> Option<PathBuf> {
    cfg_select! {
        target_vendor = "apple" => {
            let mut path = PathBuf::new();
            nix::fcntl::fcntl(descriptor, nix::fcntl::F_GETPATH(&mut path)).ok()?;
            Some(path)
        }
        _ => {
            let number = std::os::fd::AsRawFd::as_raw_fd(&descriptor);
            std::fs::read_link(format!("/dev/fd/{number}")).ok()
        }
    }
}

/// Does nothing on this platform. A process that double-forks is still identified by its process
/// group and its marker variable.
pub fn enable_subreaper() {}

pub(super) fn has_landlock() -> bool {
    false
}

pub(super) fn can_mount() -> bool {
    false
}

pub(super) fn apply_sandbox(
    _command: &mut Command,
    _policy: &SandboxPolicy,
    _cwd: &Path,
    _use_mounts: bool,
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
