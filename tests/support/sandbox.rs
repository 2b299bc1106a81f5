//! Runs flow so that it selects a given sandbox mechanism.

use std::os::unix::fs::symlink;
use std::path::Path;

use super::{CommandOutput, TestProject};

/// A sandbox mechanism, and the kind of user that runs flow. An outer bubblewrap sandbox simulates
/// the systems that this one is not.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SandboxBackend {
    /// Landlock with mounts, as the user who runs the tests.
    Landlock,
    /// Landlock with mounts in a user namespace, even if root runs the tests.
    UnprivilegedLandlock,
    LandlockWithoutMounts,
    Bubblewrap,
}

impl SandboxBackend {
    pub const ALL: [Self; 4] = [
        Self::Landlock,
        Self::UnprivilegedLandlock,
        Self::LandlockWithoutMounts,
        Self::Bubblewrap,
    ];

    /// Returns the line of config for this backend.
    pub fn config_line(self) -> &'static str {
        match self {
            Self::Bubblewrap => "sandbox: bubblewrap",
            Self::LandlockWithoutMounts => "sandbox: auto",
            Self::Landlock | Self::UnprivilegedLandlock => "sandbox: required",
        }
    }

    /// Runs flow with `arguments` in `project`, whose config must have [`Self::config_line`].
    pub fn run_flow<'a>(self, project: &'a TestProject, arguments: &str) -> CommandOutput<'a> {
        let bubblewrap =
            flow::process::find_program("bwrap", Path::new("")).expect("bubblewrap is installed");
        let wrapper = format!(
            "'{}' --unshare-user --uid 1000 --gid 1000 --dev-bind / /",
            bubblewrap.display()
        );
        match self {
            Self::Landlock => project.run_flow(arguments),
            Self::UnprivilegedLandlock => project.run_shell(&format!("{wrapper} flow {arguments}")),
            Self::LandlockWithoutMounts => {
                project.run_shell(&format!("{wrapper} --disable-userns flow {arguments}"))
            }
            Self::Bubblewrap => {
                let link = project.outside.join("bin/bwrap");
                if !link.exists() {
                    symlink(bubblewrap, link).unwrap();
                }
                project.run_flow(arguments)
            }
        }
    }
}
