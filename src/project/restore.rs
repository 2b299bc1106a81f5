//! Lists restore points, and brings their files back.

use std::path::PathBuf;

use super::Project;
use super::error::ProjectError;
use crate::error::Result;
use crate::journal::Witness;
use crate::workflow::Access;
use crate::workspace::{RestorePoint, Workspace, WorktreeLock};

/// The result of [`Project::restore_files`].
#[derive(Debug, Clone)]
pub struct RestoreOutcome {
    /// The worktree in which the files were restored.
    pub directory: PathBuf,
    /// The files that differed from the restore point.
    pub files: Vec<String>,
    /// The restore point that reverses this operation. `None` if `files` is empty.
    pub restore_point: Option<u32>,
}

impl Project {
    /// Returns the project's readable restore points, oldest first.
    pub fn list_restore_points(&self) -> Vec<RestorePoint> {
        let workspace = Workspace::new(&self.layout);
        let mut points = Vec::new();
        for id in workspace.list_restore_point_ids() {
            match workspace.find_restore_point(id) {
                Ok(point) => points.extend(point),
                Err(error) => tracing::warn!(id, %error, "cannot read a restore point"),
            }
        }
        points
    }

    /// Gives the files of the restore point `id` their saved content and permissions, after saving
    /// their current state as a new restore point. To a run, this is an edit by the user.
    ///
    /// If their worktree has been removed, they are written to the project's root. Fails if a step
    /// is running there.
    pub fn restore_files(&self, id: u32, by: &Witness) -> Result<RestoreOutcome> {
        self.check_caller("restore", by)?;
        let Some(point) = Workspace::new(&self.layout).find_restore_point(id)? else {
            return Err(ProjectError::RestorePointNotFound { id }.into());
        };
        let saved_directory = self.layout.project_directory.join(&point.directory);
        let directory = saved_directory
            .canonicalize()
            .unwrap_or_else(|_| self.root().to_owned());
        let layout = self.layout.with_working_directory(&directory);
        // Held until this function returns.
        let mut lock = WorktreeLock::new(&layout)?;
        if !lock.try_acquire(Access::Write)? {
            return Err(ProjectError::RestoreWhileRunning { directory }.into());
        }
        let written = Workspace::new(&layout).restore_files(&point)?;
        Ok(RestoreOutcome {
            directory,
            files: written.paths,
            restore_point: written.restore_point,
        })
    }
}
