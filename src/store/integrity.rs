//! The integrity check of a whole store.

use std::collections::HashSet;
use std::fs;

use serde::Serialize;

use super::Store;
use super::columns::decode_json_column;
use super::database::FORMAT_VERSION;
use super::runs::RunRow;
use crate::artifact::Artifact;
use crate::digest::Digest;
use crate::error::Result;

/// The result of `Store::check_integrity`. Its field names are keys in JSON output.
#[derive(Debug, Default, Serialize)]
pub struct IntegrityReport {
    /// The store's format version.
    pub format: usize,
    /// The number of runs that were checked.
    pub runs: usize,
    /// The number of artifact versions that were checked.
    pub versions: usize,
    /// A description of each corruption.
    pub faults: Vec<String>,
    /// The labels of the versions whose Markdown file differs from the database. flow rewrites such
    /// a file before it uses it.
    pub changed_copies: Vec<String>,
}

impl Store {
    /// Checks SQLite's pages, the stored workflows and agents, every journal and every version.
    ///
    /// `check_patch` is called for each version that changed files. If the version's patch is
    /// invalid, it returns a phrase such as "is missing".
    pub(crate) fn check_integrity(
        &self,
        check_patch: &dyn Fn(&Artifact) -> Option<String>,
    ) -> IntegrityReport {
        let mut report = IntegrityReport {
            format: FORMAT_VERSION,
            ..IntegrityReport::default()
        };
        let results = [
            self.check_database_pages(&mut report),
            self.check_blobs_and_journals(&mut report),
            self.check_versions(&mut report, check_patch),
        ];
        for error in results.into_iter().filter_map(Result::err) {
            report.faults.push(error.to_string());
        }
        report
    }

    fn check_database_pages(&self, report: &mut IntegrityReport) -> Result<()> {
        self.connection
            .pragma_query(None, "integrity_check", |row| {
                let message: String = row.get(0)?;
                if message != "ok" {
                    report.faults.push(message);
                }
                Ok(())
            })?;
        Ok(())
    }

    fn check_blobs_and_journals(&self, report: &mut IntegrityReport) -> Result<()> {
        let mut select = self.connection.prepare("SELECT hash, content FROM blobs")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let hash: String = row.get(0)?;
            let content: String = row.get(1)?;
            if Digest::from_bytes(content.as_bytes()).to_string() != hash {
                report.faults.push(format!(
                    "a run's copy of its workflow or agents does not match its hash {hash:.12}"
                ));
            }
        }
        for run in self.list_runs()? {
            report.runs += 1;
            self.check_journal(report, &run)?;
        }
        Ok(())
    }

    /// Checks that the journal of `run` is readable and consistent with the index tables.
    fn check_journal(&self, report: &mut IntegrityReport, run: &RunRow) -> Result<()> {
        let run_id = run.id;
        // Read these before the journal, because an active run may append to it meanwhile.
        let expected_length = self.count_journal_entries(run_id)?;
        let mut unmatched_labels = self.list_run_labels(run_id)?;
        let journal = match self.load_journal(run_id) {
            Ok(journal) => journal,
            Err(error) => {
                let fault = format!("the journal of run {run_id} cannot be read: {error}");
                report.faults.push(fault);
                return Ok(());
            }
        };
        for artifact in journal.iter().filter_map(|entry| entry.event.artifact()) {
            let label = &artifact.label;
            unmatched_labels.remove(&label.to_string());
            if let Ok(None) = self.find_version(label) {
                report.faults.push(format!(
                    "{label} is in the journal of run {run_id}, but is missing from the stored \
                     versions"
                ));
            }
        }
        let lacks_end_event =
            run.outcome.is_some() && !journal.iter().any(|entry| entry.event.ends_run());
        if journal.len() < expected_length || !unmatched_labels.is_empty() || lacks_end_event {
            let fault = format!("the journal of run {run_id} is missing events");
            report.faults.push(fault);
        }
        Ok(())
    }

    fn list_run_labels(&self, run_id: u32) -> Result<HashSet<String>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT name || '_v' || version FROM artifacts WHERE run = ?1")?;
        let labels = select.query_map([run_id], |row| row.get(0))?;
        Ok(labels.collect::<Result<_, _>>()?)
    }

    fn check_versions(
        &self,
        report: &mut IntegrityReport,
        check_patch: &dyn Fn(&Artifact) -> Option<String>,
    ) -> Result<()> {
        let mut select = self
            .connection
            .prepare("SELECT name || '_v' || version, hash, artifact FROM artifacts")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let label: String = row.get(0)?;
            let hash: String = row.get(1)?;
            report.versions += 1;
            let artifact = match decode_json_column::<Artifact>(row, 2) {
                Ok(artifact) if artifact.content_digest().to_string() == hash => artifact,
                _ => {
                    let fault = format!("{label} does not match its hash");
                    report.faults.push(fault);
                    continue;
                }
            };
            if let Ok(content) = fs::read(self.layout.artifact_file(&artifact.label))
                && content != artifact.to_markdown().as_bytes()
            {
                report.changed_copies.push(label.clone());
            }
            if !artifact.changed_files().is_empty()
                && let Some(problem) = check_patch(&artifact)
            {
                let fault = format!("the patch of {label} {problem}");
                report.faults.push(fault);
            }
        }
        Ok(())
    }
}
