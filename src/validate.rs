//! Validates each kind of file that users write for flow, and generates their JSON Schemas.

use std::path::PathBuf;

use crate::agent::{Script, ScriptFile};
use crate::artifact::report::Report;
use crate::document::{self, Source};
use crate::error::Result;
use crate::project::{ConfigFile, LoadedWorkflow};
use crate::text::format_count;
use crate::workflow::{self, RoleFile, SourceLoader, WorkflowFile};
use crate::workflow_test::{self, TEST_FILE_SUFFIX, TestFile};

/// The kinds of file that have a JSON Schema.
pub const SCHEMA_KINDS: [&str; 6] = ["workflow", "role", "config", "script", "report", "test"];

/// Generates the JSON Schema for `kind` from the types that parse such a file. Returns `None` if
/// `kind` is not in [`SCHEMA_KINDS`].
pub fn generate_schema(kind: &str) -> Option<String> {
    Some(match kind {
        "workflow" => document::generate_schema::<WorkflowFile>(),
        "role" => document::generate_schema::<RoleFile>(),
        "config" => document::generate_schema::<ConfigFile>(),
        "script" => document::generate_schema::<ScriptFile>(),
        "test" => document::generate_schema::<TestFile>(),
        "report" => format!("{:#}\n", Report::schema()),
        _ => return None,
    })
}

/// Returns every JSON Schema as `(path relative to a project's root, content)`.
pub fn generate_schema_files() -> Vec<(PathBuf, String)> {
    SCHEMA_KINDS
        .iter()
        .filter_map(|kind| {
            let path = PathBuf::from(format!("schemas/{kind}.schema.json"));
            Some((path, generate_schema(kind)?))
        })
        .collect()
}

/// Validates the workflow, role file, config file, script or test file `name`, without running
/// anything. Returns a short description of the file, such as "a role".
///
/// The kind of file is inferred from its name and its top-level keys. `loader` records every path
/// that is read.
pub fn validate_file(name: &str, loader: &mut SourceLoader) -> Result<String> {
    let path = loader.track_path(name);
    if name.to_lowercase().ends_with(".md") {
        workflow::validate_role_file(name, loader)?;
        return Ok("a role".to_owned());
    }
    if name.ends_with(TEST_FILE_SUFFIX) {
        let file = workflow_test::load_test_file(name, &loader.sources.base_directory)?;
        return Ok(format_count(file.tests.len(), "test"));
    }
    if path.is_file() {
        let source = Source::load(name, &path)?;
        let has_key = |key: &str| source.text.lines().any(|line| line.starts_with(key));
        if has_key("replies:") && !has_key("steps:") {
            Script::parse(&source)?;
            return Ok("a script".to_owned());
        }
        if path.ends_with("config.yaml") && !has_key("steps:") {
            ConfigFile::parse(&source)?;
            return Ok("a config file".to_owned());
        }
    }
    let workflow = LoadedWorkflow::load_from(name, loader)?;
    let kind = if workflow.is_builtin_fallback {
        "no such file, so the built-in workflow"
    } else {
        "the workflow"
    };
    let step_count = format_count(workflow.plan.steps().count(), "step");
    Ok(format!(
        "{kind} `{}`, with {step_count}",
        workflow.plan.root.name
    ))
}
