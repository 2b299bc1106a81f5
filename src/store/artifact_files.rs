//! The read-only Markdown copies of artifact versions, which agents and users read.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::artifact::Artifact;
use crate::error::{IoContext, Result};
use crate::paths::Layout;

/// Ensures that the Markdown file of `artifact` contains exactly that version. Returns its path.
///
/// The database is authoritative, because an agent must read what was approved. A file that was
/// modified is therefore renamed to `NAME.md.edited` and written again. A file that matches
/// `previous_record`, an earlier record of the same version, is overwritten instead.
pub(crate) fn write_artifact_file(
    layout: &Layout,
    artifact: &Artifact,
    previous_record: Option<&Artifact>,
) -> Result<PathBuf> {
    let directory = layout.artifacts_directory();
    let path = layout.artifact_file(&artifact.label);
    let markdown = artifact.to_markdown();
    let matches_previous_record = |content: &[u8]| {
        previous_record.is_some_and(|previous| content == previous.to_markdown().as_bytes())
    };
    match fs::read(&path) {
        Ok(content) if content == markdown.as_bytes() => return Ok(path),
        Ok(content) if !matches_previous_record(&content) => {
            tracing::warn!(?path, "renaming a modified artifact file");
            fs::rename(&path, path.with_added_extension("edited")).with_path("move", &path)?;
        }
        _ => fs::create_dir_all(&directory).with_path("create", &directory)?,
    }
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o444))
        .tempfile_in(&directory)
        .with_path("write", &path)?;
    file.write_all(markdown.as_bytes())
        .with_path("write", &path)?;
    file.persist(&path).with_path("write", &path)?;
    Ok(path)
}
