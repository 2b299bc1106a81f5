//! Adapts a coordinator's execution request to a worker's paths, programs and settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::protocol::get_skill_directory;
use crate::agent::{Agent, AgentSettings, Player, SandboxMode};
use crate::execute::{ExecutionContext, ExecutionRequest};
use crate::paths::Layout;
use crate::process::find_program;
use crate::schedule::RenderedStep;

/// Returns `request` changed to execute in the worker's project at `layout`, with temporary files
/// in `scratch_directory`, and under `worker_settings`.
pub(crate) fn localize_request(
    mut request: ExecutionRequest,
    layout: Layout,
    scratch_directory: PathBuf,
    worker_settings: &AgentSettings,
) -> ExecutionRequest {
    let mapper = PathMapper::new(&request.context.layout, &layout);
    request.job.rendered = localize_step(&request.job.rendered, &mapper, &layout).into();
    request.player = request
        .player
        .map(|player| resolve_local_programs(player, &mapper, &layout.working_directory));
    let settings = merge_settings(&request.context.settings, worker_settings, &mapper);
    let key_variables = request.context.key_variables.with_settings(&settings);
    request.context = Arc::new(ExecutionContext {
        layout,
        scratch_directory,
        settings,
        key_variables,
        ..(*request.context).clone()
    });
    request
}

fn localize_step(original: &RenderedStep, mapper: &PathMapper, layout: &Layout) -> RenderedStep {
    let mut step = mapper.remap_paths(original);
    if let (RenderedStep::Agent(task), RenderedStep::Agent(original_task)) = (&mut step, original) {
        // A skill may be anywhere on the coordinator. The worker installs it under `.flow/`.
        for (index, binding) in original_task.role.skills.iter().enumerate() {
            if let Some(directory) = binding.skill.directory_on_disk() {
                let installed = layout
                    .flow_directory()
                    .join(get_skill_directory(index, directory));
                task.role.skills[index].skill.directory = Some(installed);
            }
        }
    }
    step
}

/// Returns the worker's settings, with those that the coordinator controls for the run.
fn merge_settings(
    coordinator: &AgentSettings,
    worker: &AgentSettings,
    mapper: &PathMapper,
) -> AgentSettings {
    // The coordinator can require a sandbox, but cannot disable the worker's.
    let sandbox_mode = match coordinator.sandbox_mode {
        SandboxMode::Auto | SandboxMode::Off => worker.sandbox_mode,
        required_mode => required_mode,
    };
    let coordinator_servers = mapper.remap_paths(&coordinator.mcp_servers);
    AgentSettings {
        sandbox_mode,
        mcp_servers: coordinator_servers
            .into_iter()
            .chain(worker.mcp_servers.clone())
            .collect(),
        denies_permission_requests: coordinator.denies_permission_requests,
        mcp_server_name: coordinator.mcp_server_name.clone(),
        ..worker.clone()
    }
}

/// Resolves the program of `player`'s agent and of each fallback on this machine.
///
/// A path inside the project is remapped. A program that does not exist at its path is looked up by
/// its file name on `PATH`.
fn resolve_local_programs(
    mut player: Player,
    mapper: &PathMapper,
    working_directory: &Path,
) -> Player {
    if !matches!(player.agent, Agent::Script { .. }) {
        player.agent = mapper.remap_paths(&player.agent);
    }
    if let Some(program) = player.agent.program_mut() {
        let local_path = find_program(program, working_directory)
            .or_else(|| find_program(program.rsplit('/').next()?, working_directory));
        if let Some(local_path) = local_path {
            *program = local_path.to_string_lossy().into_owned();
        }
    }
    player.fallback = player
        .fallback
        .map(|fallback| resolve_local_programs(*fallback, mapper, working_directory).into());
    player
}

/// Replaces the coordinator's `.flow/` and working directories with the worker's.
struct PathMapper {
    /// Matches the coordinator's directories. `None` if the automaton could not be built.
    matcher: Option<AhoCorasick>,
    /// The worker's directories, indexed by pattern ID.
    replacements: [String; 2],
}

impl PathMapper {
    fn new(coordinator: &Layout, worker: &Layout) -> Self {
        // The trailing separator keeps `/project` from matching `/project2`.
        let list_prefixes = |layout: &Layout| {
            [layout.flow_directory(), layout.working_directory.clone()]
                .map(|directory| directory.join("").to_string_lossy().into_owned())
        };
        let matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(list_prefixes(coordinator));
        Self {
            matcher: matcher.ok(),
            replacements: list_prefixes(worker),
        }
    }

    /// Returns a copy of `value` with the paths remapped in all of its strings.
    fn remap_paths<T: Serialize + DeserializeOwned + Clone>(&self, value: &T) -> T {
        let mut json = serde_json::json!(value);
        self.remap_json(&mut json);
        serde_json::from_value(json).unwrap_or_else(|_| value.clone())
    }

    fn remap_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Some(matcher) = &self.matcher {
                    *text = matcher.replace_all(text, &self.replacements);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.remap_json(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.remap_json(field);
                }
            }
            _ => {}
        }
    }
}
