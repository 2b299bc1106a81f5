//! The health check of git, the agents, the configuration, the sandbox and the store.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::Project;
use super::agent_probe::{AgentHealth, check_agent};
use super::config::Config;
use crate::agent::{self, AgentSettings, CODING_AGENTS, SandboxMode, run_probe};
use crate::artifact::Artifact;
use crate::config::external::ExternalConfig;
use crate::error::Result;
use crate::process::{Sandbox, find_program};
use crate::secrets::{MASK, Secrets};
use crate::store::{IntegrityReport, Store};
use crate::workspace::Workspace;
use crate::{remote, text};

/// The result of [`Project::check_health`]. The serialized form is the JSON of `flow doctor`.
#[derive(Debug, Default, Serialize)]
pub struct HealthReport {
    /// The version of git.
    pub git: Option<String>,
    /// The sandbox in which agents would run.
    pub sandbox: Option<String>,
    /// Whether that sandbox prevents every step from writing to the store.
    #[serde(rename = "store_is_safe")]
    pub is_store_protected: bool,
    /// The integrity of the store, if it exists and can be opened.
    pub store: Option<IntegrityReport>,
    /// The configured agents, followed by the other coding clients that flow supports.
    pub agents: Vec<AgentHealth>,
    /// The environment variable of each provider whose API key is set.
    pub keys: IndexMap<&'static str, &'static str>,
    /// Findings that do not prevent a run.
    pub notes: Vec<String>,
    /// Findings that would prevent a run.
    pub problems: Vec<String>,
}

impl Project {
    /// Checks everything that a run depends on. It calls no model, and runs an agent's program only
    /// to ask for its version and its login status.
    pub fn check_health(&self) -> Result<HealthReport> {
        let config = self.config()?;
        let settings = config.agent_settings();
        let mut report = HealthReport {
            git: run_probe("git", &["--version"]).map(|output| output.first_line()),
            keys: agent::find_providers_with_keys().into_iter().collect(),
            ..HealthReport::default()
        };
        if report.git.is_none() {
            report.problems.push("git is not on the PATH".to_owned());
        }
        self.check_agents(&config, &mut report);
        self.check_settings(&settings, &mut report);
        check_sandbox(&settings, &mut report);
        check_temporal(&settings, &mut report);
        self.check_store(&mut report);
        Ok(report)
    }

    /// Probes the configured agents and the supported coding clients, in parallel.
    fn check_agents(&self, config: &Config, report: &mut HealthReport) {
        let mut base_directories: IndexMap<&str, &Path> = config
            .bindings()
            .map(|(_, name, base_directory)| (name, base_directory))
            .collect();
        base_directories.extend(config.agent_names().map(|name| (name, self.root())));
        let configured_count = base_directories.len();
        base_directories.extend(CODING_AGENTS.map(|(name, _)| (name, self.root())));
        report.agents = std::thread::scope(|scope| {
            let threads: Vec<_> = base_directories
                .iter()
                .map(|(name, directory)| scope.spawn(|| check_agent(config, name, directory)))
                .collect();
            threads
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .collect()
        });
        let warnings: IndexSet<&String> = report
            .agents
            .iter()
            .flat_map(|agent| &agent.warnings)
            .collect();
        report.notes.extend(warnings.into_iter().cloned());
        for agent in report.agents.iter().take(configured_count) {
            if agent.usable != Some(false) {
                continue;
            }
            let name = &agent.name;
            if agent.roles.is_empty() {
                report
                    .notes
                    .push(format!("{name} is configured but unusable"));
            } else {
                let problem = format!("{name} is selected but unusable: {}", agent.state);
                report.problems.push(problem);
            }
        }
    }

    /// Checks the MCP servers, the writable paths and `.agents/config.toml`.
    fn check_settings(&self, settings: &AgentSettings, report: &mut HealthReport) {
        for (name, server) in &settings.mcp_servers {
            if find_program(&server.command, self.root()).is_none() {
                report.problems.push(format!(
                    "the program of the MCP server {name} was not found: {}",
                    server.command
                ));
            }
        }
        for path in &settings.writable_paths {
            if !path.exists() {
                report.notes.push(format!(
                    "{} is listed in `writable`, and has no effect until it exists",
                    path.display()
                ));
            }
        }
        match ExternalConfig::load(self.root()) {
            Ok(external) if external.ignored_keys.is_empty() => {}
            Ok(external) => report.notes.push(format!(
                "flow ignores these in .agents/config.toml: {}",
                external.ignored_keys.join(", ")
            )),
            Err(error) => report.problems.push(error.to_string()),
        }
    }

    fn check_store(&self, report: &mut HealthReport) {
        let store = match Store::open(&self.layout) {
            Ok(Some(store)) => store,
            Ok(None) => return,
            Err(error) => {
                report.problems.push(error.to_string());
                return;
            }
        };
        let integrity = store.check_integrity(&|artifact| self.check_patch(artifact));
        if !integrity.faults.is_empty() {
            let faults = text::format_list(&integrity.faults, 10);
            report
                .problems
                .push(format!("the store is damaged: {faults}"));
        }
        if !integrity.changed_copies.is_empty() {
            report.notes.push(format!(
                "the Markdown of {} was modified; flow uses the version in its database",
                text::format_list(&integrity.changed_copies, 10)
            ));
        }
        report.store = Some(integrity);
    }

    /// Compares the patch file of `artifact` with one that is regenerated from its recorded trees,
    /// which the version's digest covers. Returns what is wrong with the file, as a predicate.
    fn check_patch(&self, artifact: &Artifact) -> Option<String> {
        let Ok(stored) = std::fs::read(self.layout.patch_file(&artifact.label)) else {
            return Some("is missing".to_owned());
        };
        let changes = artifact.changes.as_ref()?;
        let mut regenerated = Vec::new();
        let workspace = Workspace::new(&self.layout);
        match workspace.write_patch(changes, &mut regenerated, &Secrets::default()) {
            Ok(()) if is_masked_copy(&stored, &regenerated) => None,
            Ok(()) => {
                // An earlier release may have written the file.
                regenerated.clear();
                let secrets = Secrets::default();
                let result =
                    workspace.write_patch_with_attributes(changes, &mut regenerated, &secrets);
                if result.is_ok() && is_masked_copy(&stored, &regenerated) {
                    return None;
                }
                Some("differs from the recorded changes".to_owned())
            }
            Err(_) => Some("has lost its recorded changes".to_owned()),
        }
    }
}

fn check_sandbox(settings: &AgentSettings, report: &mut HealthReport) {
    let sandbox = match settings.resolve_sandbox() {
        Ok(sandbox) => sandbox,
        Err(error) => {
            report.problems.push(error.to_string());
            None
        }
    };
    match &sandbox {
        None if settings.sandbox_mode == SandboxMode::Off => {
            report
                .notes
                .push("the config turns the sandbox off".to_owned());
        }
        None | Some(Sandbox::LandlockWithoutMounts) => {
            let note = "on Linux, installing bubblewrap may provide a complete sandbox";
            report.notes.push(note.to_owned());
        }
        Some(_) => report.is_store_protected = true,
    }
    report.sandbox = sandbox.map(|sandbox| sandbox.to_string());
}

fn check_temporal(settings: &AgentSettings, report: &mut HealthReport) {
    if settings.temporal.is_some()
        && let Err(error) = remote::check_connection(settings)
    {
        // A build without the feature refuses only `runs_on`, and may share its config file with a
        // build that has the feature.
        if cfg!(feature = "temporal") {
            report.problems.push(error.to_string());
        } else {
            report.notes.push(error.to_string());
        }
    }
}

/// Returns whether `copy` equals `original` if each mask in `copy` stands for any text. The masked
/// values themselves may not be in this process's environment.
fn is_masked_copy(copy: &[u8], original: &[u8]) -> bool {
    let copy = String::from_utf8_lossy(copy);
    let original = String::from_utf8_lossy(original);
    let parts: Vec<&str> = copy.split(MASK).collect();
    let [first, middle @ .., last] = &parts[..] else {
        return copy == original;
    };
    let Some(mut rest) = original.strip_prefix(first) else {
        return false;
    };
    for part in middle {
        match rest.split_once(part) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(last)
}
