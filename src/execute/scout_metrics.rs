//! The status, environment and metrics that flow records for a scout under that scout's private
//! memory keys.

use std::time::Instant;

use serde_json::{Map, Value, json};

use super::{ExecutionRequest, ExecutionResult};
use crate::error::Result;
use crate::journal::{InterruptReason, Usage};
use crate::memory::{
    Author, EntryFilter, EntryKind, Memory, NewEntry, Page, QualifiedKey, SHARED_KEY_PREFIX,
};
use crate::schedule::RenderedStep;
use crate::text;
use crate::workflow::RoleSpec;

const MAX_MISSION_CHARS: usize = 300;

/// One start of a scout's step.
pub(super) struct ScoutSession {
    memory: Memory,
    author: Author,
    /// The ID of the newest memory entry before the step started.
    last_entry_id: i64,
    started_at: Instant,
}

impl ScoutSession {
    /// Records the scout's initial status and its environment. Returns `None` if the step of
    /// `request` is not a scout's.
    pub(crate) fn start(request: &ExecutionRequest) -> Result<Option<Self>> {
        let task = match &*request.job.rendered {
            RenderedStep::Agent(task) if task.role.scout => task,
            _ => return Ok(None),
        };
        let memory = Memory::new(&request.context.layout, None);
        let session = Self {
            last_entry_id: memory.get_last_entry_id()?,
            memory,
            author: request.memory_author(&task.role),
            started_at: Instant::now(),
        };
        let status = json!({
            "agent": session.author.name,
            "status": "exploring",
            "mission": text::truncate_line(&task.task, MAX_MISSION_CHARS),
            "target_area": request.job.step,
            "start_time": jiff::Timestamp::now().as_millisecond(),
        });
        session.merge_entry("status", status)?;
        session.merge_entry("environment", describe_environment(request, &task.role))?;
        Ok(Some(session))
    }

    /// Records the scout's metrics and its final status.
    pub(crate) fn finish(
        self,
        result: &Result<ExecutionResult, InterruptReason>,
        usage: Usage,
    ) -> Result<()> {
        let filter = EntryFilter {
            author: Some(self.author.name.clone()),
            prefix: Some(SHARED_KEY_PREFIX.to_owned()),
            include_history: true,
            ..EntryFilter::default()
        };
        let mut new_entries = self.memory.list(&filter, Page::ALL)?;
        new_entries.retain(|entry| entry.id > self.last_entry_id && !entry.deleted);
        let count_entries = |prefix: &str| {
            new_entries
                .iter()
                .filter(|entry| entry.key[SHARED_KEY_PREFIX.len()..].starts_with(prefix))
                .count()
        };
        let (status, data) = match result {
            Ok(ExecutionResult::Report(report, _)) => ("complete", &report.data),
            Ok(_) => ("failed", &Value::Null),
            Err(_) => ("stopped", &Value::Null),
        };
        let metrics = json!({
            "discoveries_made": count_entries("discovery"),
            "threats_identified": count_entries("threat"),
            // Matches both "opportunity" and "opportunities".
            "opportunities_found": count_entries("opportunit"),
            "areas_flagged": data["areas"].as_array().map(Vec::len),
            "coverage": data["coverage"],
            "seconds": self.started_at.elapsed().as_secs(),
            "tokens": usage.exact_tokens(),
        });
        self.merge_entry("metrics", metrics)?;
        self.merge_entry("status", json!({ "status": status }))
    }

    /// Stores the non-null fields of the object `measurements` under the scout's key `name`.
    ///
    /// Other fields are preserved if they were written since the step started, possibly by the
    /// scout itself.
    fn merge_entry(&self, name: &str, measurements: Value) -> Result<()> {
        let key = QualifiedKey::new(None, &format!("swarm/{}/{name}", self.author.name));
        let mut fields = Map::new();
        if let Some(entry) = self.memory.get(&key)?
            && entry.id > self.last_entry_id
            && let Value::Object(existing_fields) = entry.parse_value()
        {
            fields = existing_fields;
        }
        if let Value::Object(measurements) = measurements {
            fields.extend(
                measurements
                    .into_iter()
                    .filter(|(_, value)| !value.is_null()),
            );
        }
        let entry = NewEntry {
            value: fields.into(),
            kind: EntryKind::Working,
            ..NewEntry::default()
        };
        self.memory.store(&key, entry, &self.author)?;
        Ok(())
    }
}

fn describe_environment(request: &ExecutionRequest, role: &RoleSpec) -> Value {
    let processor_count = std::thread::available_parallelism().map(usize::from).ok();
    let filesystem = nix::sys::statvfs::statvfs(&request.context.layout.working_directory).ok();
    let free_gigabytes = filesystem.map(|stats| {
        (stats.blocks_available() as f64 * stats.fragment_size() as f64 / 1e9).floor()
    });
    json!({
        "os": std::env::consts::OS,
        "processors": processor_count,
        "disk_free_gb": free_gigabytes,
        "mcp_servers": role.tools.mcp,
    })
}
