//! The settings that flow passes to Claude Code with `--settings`.
//!
//! A restricted role does not load the project's settings, and a worktree lacks the git-ignored
//! local file. The parts that protect the user or select the provider are copied from both.

use std::path::Path;

use serde_json::{Value, json};

use crate::agent::Invocation;
use crate::agent::client_settings::{
    ClientSettingsError, find_settings_directory, matches_wildcard, read_json_file,
};
use crate::agent::json::as_elements;
use crate::agent::probe::run_probe;
use crate::step_channel::StepMessage;

const SHARED_FILE: &str = ".claude/settings.json";
const LOCAL_FILE: &str = ".claude/settings.local.json";

/// The variables that select a provider or a model. They name no server and no credentials, so they
/// are also taken from a file that the project's authors wrote.
const SELECTION_VARIABLES: [&str; 5] = [
    "CLAUDE_CODE_USE_*",
    "ANTHROPIC_*MODEL",
    "AWS_REGION",
    "CLOUD_ML_REGION",
    "ANTHROPIC_VERTEX_PROJECT_ID",
];
/// The variables that are taken only from the user's own local file.
const CONNECTION_VARIABLES: [&str; 12] = [
    "ANTHROPIC_*",
    "CLAUDE_CODE_SKIP_*_AUTH",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_CLIENT_*",
    "AWS_*",
    "AZURE_*",
    "GOOGLE_*",
    "GCLOUD_PROJECT",
    "VERTEX_REGION_*",
    "*_PROXY",
    "*_proxy",
    "NODE_EXTRA_CA_CERTS",
];
/// The settings that name a command which provides credentials.
const CREDENTIAL_HELPERS: [&str; 4] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
];
/// The tools whose permission rules contain a path.
const PATH_TOOLS: [&str; 6] = ["Read", "Edit", "Write", "Glob", "Grep", "NotebookEdit"];

/// Returns the settings for `invocation`. They may contain an API key.
pub(super) fn build_settings(invocation: &Invocation) -> Result<Value, ClientSettingsError> {
    let context = &invocation.context;
    let mut settings = json!({ "permissions": { "deny": [], "ask": [] }, "env": {} });
    let mut has_own_sandbox = is_user_sandbox_enabled();
    let mut directories = vec![
        &context.layout.project_directory,
        &context.layout.working_directory,
    ];
    directories.dedup();
    for file_name in [SHARED_FILE, LOCAL_FILE] {
        for directory in &directories {
            let source = read_json_file(&directory.join(file_name))?;
            if !source.is_object() {
                continue;
            }
            let is_users_own = file_name == LOCAL_FILE && !is_tracked(directory, file_name);
            copy_permission_rules(&source, &mut settings);
            copy_provider_settings(&source, is_users_own, &mut settings);
            has_own_sandbox = source["sandbox"]["enabled"]
                .as_bool()
                .unwrap_or(has_own_sandbox);
        }
    }

    if !super::is_unrestricted(&invocation.task.role) {
        settings["disableAllHooks"] = true.into();
        // Otherwise Claude Code allows every command that runs in its own sandbox.
        settings["sandbox"]["autoAllowBashIfSandboxed"] = false.into();
    }
    if context.sandbox.is_some() {
        settings["sandbox"]["enabled"] = false.into();
        if has_own_sandbox && !invocation.task.role.shell_policy().is_disabled() {
            context.sender.send(StepMessage::Info(format!(
                "{}: Claude Code's own sandbox and its rules are off, because it cannot start \
                 inside flow's sandbox; with `sandbox: off` in the config it applies instead",
                context.sender.step
            )));
        }
    }
    Ok(settings)
}

fn is_user_sandbox_enabled() -> bool {
    find_settings_directory("CLAUDE_CONFIG_DIR", ".claude")
        .and_then(|directory| read_json_file(&directory.join("settings.json")).ok())
        .is_some_and(|settings| settings["sandbox"]["enabled"] == true)
}

/// Returns whether git tracks `file_name` in `directory`.
fn is_tracked(directory: &Path, file_name: &str) -> bool {
    let directory = directory.to_string_lossy();
    let arguments = [
        "-C",
        &directory,
        "-c",
        "core.fsmonitor=false",
        "ls-files",
        file_name,
    ];
    run_probe("git", &arguments).is_none_or(|output| !output.stdout.is_empty())
}

/// Appends the `deny` and `ask` rules of `source` to those of `settings`.
fn copy_permission_rules(source: &Value, settings: &mut Value) {
    for decision in ["deny", "ask"] {
        let mut rules = as_elements(&settings["permissions"][decision]).to_vec();
        for rule in as_elements(&source["permissions"][decision]) {
            rules.extend(rule.as_str().map(|rule| anchor_rule(rule).into()));
        }
        settings["permissions"][decision] = rules.into();
    }
}

/// Rewrites a path that starts with one slash, which is relative to the origin of its settings
/// file, to be relative to the working directory.
fn anchor_rule(rule: &str) -> String {
    match rule.split_once("(/") {
        Some((tool, path)) if PATH_TOOLS.contains(&tool) && !path.starts_with('/') => {
            format!("{tool}(./{path}")
        }
        _ => rule.to_owned(),
    }
}

/// Copies the settings of `source` that select the provider. Servers, credentials and commands are
/// copied only if the file `is_users_own`, so that reading a repository cannot leak the user's key.
fn copy_provider_settings(source: &Value, is_users_own: bool, settings: &mut Value) {
    let mut variables = SELECTION_VARIABLES.to_vec();
    let mut keys = vec!["model"];
    if is_users_own {
        variables.extend(CONNECTION_VARIABLES);
        keys.extend(CREDENTIAL_HELPERS);
    }
    for (name, value) in source["env"].as_object().into_iter().flatten() {
        if variables
            .iter()
            .any(|pattern| matches_wildcard(pattern, name))
        {
            settings["env"][name] = value.clone();
        }
    }
    for key in keys {
        if source[key].is_string() {
            settings[key] = source[key].clone();
        }
    }
}
