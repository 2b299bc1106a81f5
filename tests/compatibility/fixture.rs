//! Restores the project that `tests/fixtures/generate-store` saved, and reads a project's database.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde_json::Value;

use crate::support::{REPOSITORY_ROOT, TestProject};

/// Returns the path of `relative_path` in the fixture that flow 0.1.0 generated.
pub fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(REPOSITORY_ROOT)
        .join("tests/fixtures/store-0.1.0")
        .join(relative_path)
}

/// Returns a copy of the fixture's project, with the stored paths rewritten to its new location.
pub fn restore_project() -> TestProject {
    let project = TestProject::empty();
    project.write_user_config("default: command:agent\n");
    copy_directory(&get_fixture_path("project"), &project.root);
    copy_directory(
        &get_fixture_path("state"),
        &project.outside.join("home/.local/state"),
    );

    let dump = fs::read_to_string(get_fixture_path("flow.sql")).unwrap();
    let dump = dump
        .replace("/tmp/flow-fixture/project", project.root.to_str().unwrap())
        .replace(
            "/tmp/flow-fixture/outside",
            project.outside.to_str().unwrap(),
        );
    let database = open_database(&project);
    database.execute_batch("PRAGMA synchronous = OFF").unwrap();
    database.execute_batch(&dump).unwrap();

    // Blobs are addressed by the hash of their content, which includes the rewritten paths.
    for row in query_rows(&database, "SELECT json_array(hash, content) FROM blobs") {
        let new_hash = blake3::hash(row[1].as_str().unwrap().as_bytes()).to_string();
        for (table, column) in [
            ("blobs", "hash"),
            ("runs", "definition"),
            ("runs", "agents"),
        ] {
            let update = format!("UPDATE {table} SET {column} = ?1 WHERE {column} = ?2");
            database
                .execute(&update, [&new_hash, row[0].as_str().unwrap()])
                .unwrap();
        }
    }
    project
}

/// Copies `source` recursively, restoring the names `.git` and `.gitignore`.
pub fn copy_directory(source: &Path, destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for entry in fs::read_dir(source).unwrap() {
        let entry = entry.unwrap();
        let target = destination.join(entry.file_name().to_str().unwrap().replace("_git", ".git"));
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &target);
        } else {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

pub fn open_database(project: &TestProject) -> Connection {
    Connection::open(project.root.join(".flow/store/flow.db")).unwrap()
}

/// Runs `query`, whose only column must be JSON text.
pub fn query_rows(database: &Connection, query: &str) -> Vec<Value> {
    let mut statement = database.prepare(query).unwrap();
    let rows = statement
        .query_map([], |row| row.get::<_, String>(0))
        .unwrap();
    rows.map(|row| serde_json::from_str(&row.unwrap()).unwrap())
        .collect()
}

/// Returns the ID of the latest run of `workflow`.
pub fn find_run_id(project: &TestProject, workflow: &str) -> u32 {
    let query = "SELECT max(id) FROM runs WHERE workflow = ?1";
    open_database(project)
        .query_row(query, [workflow], |row| row.get(0))
        .unwrap()
}

pub fn read_journal(project: &TestProject, run_id: u32) -> Vec<Value> {
    query_rows(
        &open_database(project),
        &format!("SELECT event FROM events WHERE run = {run_id} ORDER BY sequence"),
    )
}

/// Returns the steps that `events` start, in order and separated by spaces.
pub fn list_started_steps(events: &[Value]) -> String {
    events
        .iter()
        .filter_map(|event| event["started"]["step"].as_str())
        .collect::<Vec<_>>()
        .join(" ")
}
