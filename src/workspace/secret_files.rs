//! Detection of the files to which a change adds a secret.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use super::Workspace;
use super::diff::{FileChange, TreeEntry};
use crate::artifact::Changes;
use crate::error::{IoContext, Result};
use crate::secrets::Secrets;

/// The number of occurrences of each spelling of a secret.
type SecretCounts = HashMap<Vec<u8>, usize>;

impl Workspace {
    /// Returns the masked paths of the files to whose content or name `changes` add one of
    /// `secrets`. Binary files are searched too, but not content that was not recorded.
    pub(crate) fn list_files_with_secrets(
        &self,
        changes: &Changes,
        secrets: &Secrets,
    ) -> Result<Vec<String>> {
        let secrets = self.add_leaked_secrets(secrets)?;
        if secrets.is_empty() {
            return Ok(Vec::new());
        }
        let edits = self.diff_trees(&changes.before, &changes.after)?;
        let mut child = self
            .git_command(&["cat-file", "--batch"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("run git")?;
        let paths = search_edits(&mut child, &edits, &secrets);
        // Reap the child before propagating an error from the search.
        child.wait().context("run git")?;
        paths.context("search the changed files for secrets")
    }
}

/// Returns the masked paths of the `edits` that add a secret. `child` is `git cat-file --batch`.
fn search_edits(
    child: &mut Child,
    edits: &[FileChange],
    secrets: &Secrets,
) -> io::Result<Vec<String>> {
    let (Some(mut requests), Some(responses)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let mut responses = BufReader::new(responses);
    let mut paths = Vec::new();
    for edit in edits {
        let mut count = |entry| count_secrets(&mut requests, &mut responses, entry, secrets);
        let masked_path = secrets.mask(&edit.path());
        let mut adds_secret = edit.before.is_none() && masked_path != edit.path();
        let counts_after = count(&edit.after)?;
        if !counts_after.is_empty() {
            let counts_before = count(&edit.before)?;
            for (secret, count_after) in &counts_after {
                adds_secret |= Some(count_after) > counts_before.get(secret);
            }
        }
        if adds_secret {
            paths.push(masked_path);
        }
    }
    Ok(paths)
}

/// Streams the blob of `entry` from git, and counts the secrets in it.
fn count_secrets(
    requests: &mut impl Write,
    responses: &mut impl BufRead,
    entry: &TreeEntry,
    secrets: &Secrets,
) -> io::Result<SecretCounts> {
    let mut counts = SecretCounts::new();
    let Some((_mode, blob_id)) = entry.as_deref().and_then(|entry| entry.split_once(' ')) else {
        return Ok(counts);
    };
    requests.write_all(format!("{blob_id}\n").as_bytes())?;
    // The header is `ID TYPE SIZE`, or `ID missing`.
    let mut header = String::new();
    responses.read_line(&mut header)?;
    let size = header.split_whitespace().nth(2);
    if let Some(size) = size.and_then(|size| size.parse::<u64>().ok()) {
        // A newline follows the content.
        secrets.scan_reader(responses.take(size + 1), &mut io::sink(), |secret| {
            *counts.entry(secret.to_vec()).or_default() += 1;
        })?;
    }
    Ok(counts)
}
