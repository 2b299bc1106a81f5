//! The stored values that refer to objects of the internal git repository, for garbage collection.

use super::Store;
use crate::error::Result;

/// Defines `retained`, the runs in the JSON array `?1`, and `starts`, the earliest position in each
/// directory's change log that one of them depends on.
const RETAINED_RUNS_SQL: &str = "
    WITH retained AS (SELECT value FROM json_each(?1)),
    starts AS (
        SELECT directory, min(position) AS position FROM (
            SELECT directory, first_position AS position FROM bases WHERE run IN retained
            UNION ALL SELECT directory, position FROM change_sets WHERE run IN retained
        ) GROUP BY directory
    )";

/// Only a `Changes` value has a tree under the keys `before` and `after`.
const REQUIRED_REFERENCES_SQL: &str = r#"
    SELECT event FROM events WHERE run IN retained
    UNION ALL
    SELECT node.atom FROM events, json_tree(iif(json_valid(event), event, '{}')) AS node
    WHERE event LIKE '%"before":%' AND node.key IN ('before', 'after') AND node.type = 'text'
    UNION ALL
    SELECT changes FROM change_sets LEFT JOIN starts USING (directory)
    WHERE run IS NOT NULL OR change_sets.position >= starts.position
    UNION ALL
    SELECT tree FROM observations JOIN starts USING (directory)"#;

impl Store {
    /// Calls `visit` with each stored text whose git objects must be kept: the changes of every
    /// version and step, and the snapshots and external changes that `retained_runs` depend on.
    pub(crate) fn visit_required_references(
        &self,
        retained_runs: &[u32],
        mut visit: impl FnMut(&str),
    ) -> Result<()> {
        let sql = format!("{RETAINED_RUNS_SQL} {REQUIRED_REFERENCES_SQL}");
        let retained_runs = serde_json::json!(retained_runs).to_string();
        let mut select = self.connection.prepare(&sql)?;
        for text in select.query_map([retained_runs], |row| row.get::<_, String>(0))? {
            visit(&text?);
        }
        Ok(())
    }

    /// Returns the JSON of the changes that belong to no run.
    pub(crate) fn list_external_changes(&self) -> Result<Vec<String>> {
        let sql = "SELECT changes FROM change_sets WHERE run IS NULL";
        let mut select = self.connection.prepare(sql)?;
        let texts = select.query_map([], |row| row.get(0))?;
        Ok(texts.collect::<Result<_, _>>()?)
    }
}
