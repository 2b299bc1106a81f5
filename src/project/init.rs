//! Copies the built-in workflows and roles into a project, where the user can edit them.

use std::fs;
use std::path::PathBuf;

use super::Project;
use crate::builtin;
use crate::error::{IoContext, Result};
use crate::workspace::{self, Workspace};

/// The result of [`Project::init`]. Paths are relative to the project's root.
#[derive(Debug, Default)]
pub struct InitReport {
    /// The files that were written.
    pub written: Vec<PathBuf>,
    /// The files that already existed with other content, and were not changed.
    pub skipped: Vec<PathBuf>,
}

impl Project {
    /// Writes the built-in workflows and roles, and `schema_files`, the JSON Schemas that they
    /// refer to, as `(relative path, content)`. Overwrites nothing.
    pub fn init(&self, schema_files: Vec<(PathBuf, String)>) -> Result<InitReport> {
        let workflow_files = builtin::list_files()
            .into_iter()
            .map(|(path, text)| (PathBuf::from("workflows").join(path), text.to_owned()));
        let mut report = InitReport::default();
        for (relative_path, text) in workflow_files.chain(schema_files) {
            let path = self.root().join(&relative_path);
            if path.symlink_metadata().is_err() {
                workspace::write_file(&path, text).with_path("write", &path)?;
                report.written.push(relative_path);
            } else if !fs::read(&path).is_ok_and(|existing| existing == text.as_bytes()) {
                report.skipped.push(relative_path);
            }
        }
        // This creates `.flow/`, by which the project is discovered from its subdirectories.
        Workspace::new(&self.layout).init_repository()?;
        Ok(report)
    }
}
