//! Prompts for the directory, the agent and the inputs of a new run.

use std::path::PathBuf;

use flow::project::{Config, LoadedWorkflow, Project};
use flow::workflow::Input;
use flow::{Error, Result, agent};
use serde_json::Value;

use crate::cli::error::print_error;
use crate::cli::output::print_stderr;
use crate::cli::terminal::{self, MenuItem};

/// Ends the name of a model API in the agent menu, until the user names the model.
const MODEL_PLACEHOLDER: &str = "MODEL";

/// Returns a sibling directory of `project` that does not exist yet.
pub fn suggest_project_directory(project: &Project) -> PathBuf {
    let parent = project.root().parent().unwrap_or(project.root());
    let mut directory = parent.join("new-project");
    let mut number = 1;
    while directory.exists() {
        number += 1;
        directory = parent.join(format!("new-project-{number}"));
    }
    directory
}

/// Prompts until the user names a directory that has no code, as `current_project` has.
pub fn prompt_for_directory(current_project: &Project) -> Result<Project> {
    let default = suggest_project_directory(current_project)
        .to_string_lossy()
        .into_owned();
    let mut occupied_project = current_project.clone();
    loop {
        let prompt = format!(
            "This workflow starts a new project, and {} already has code.\n\
             Which directory should it use? Enter selects {default}",
            occupied_project.root().display()
        );
        let path = terminal::read_text(&prompt, &default).ok_or_else(build_abort_error)?;
        match Project::at(&flow::paths::expand_tilde(path.trim().as_ref())) {
            Ok(project) if project.has_code() => occupied_project = project,
            Ok(project) => return Ok(project),
            Err(error) => print_error(&error),
        }
    }
}

/// Prompts for an agent, and returns its name as `--agent` takes it.
pub fn prompt_for_agent(config: &Config, workflow: &LoadedWorkflow) -> Result<String> {
    let mut items = Vec::new();
    for (index, (name, description)) in list_available_agents(config, workflow)
        .into_iter()
        .enumerate()
    {
        let label = format!("{name}: {description}");
        items.push(MenuItem::new(
            &(index + 1).to_string(),
            &name,
            &label,
            name.clone(),
        ));
    }
    print_stderr(
        "\nWhich agent should the roles use? (`flow doctor` shows what each can enforce.)",
    );
    let name = terminal::select_from_menu(items, &mut || true).map_err(|_| build_abort_error())?;
    match name.strip_suffix(MODEL_PLACEHOLDER) {
        Some(prefix) if prefix.ends_with('/') => {
            let model = terminal::read_text("Which model?", "").ok_or_else(build_abort_error)?;
            Ok(format!("{prefix}{}", model.trim()))
        }
        _ => Ok(name),
    }
}

/// Returns the name and a description of each agent that can run `workflow` on this machine.
fn list_available_agents(config: &Config, workflow: &LoadedWorkflow) -> Vec<(String, String)> {
    let mut agents = Vec::new();
    for name in config.agent_names() {
        agents.push((name.to_owned(), "from your config".to_owned()));
    }
    for (name, product) in agent::find_installed_agents() {
        agents.push((name.to_owned(), format!("{product}, on your own account")));
    }
    for (provider, variable) in agent::find_providers_with_keys() {
        let description = format!("a model of your choice, with the key in {variable}");
        agents.push((format!("http:{provider}/{MODEL_PLACEHOLDER}"), description));
    }
    if workflow.plan.root.starts_project {
        let description = "scripted answers that build a small Rust program; no account, no cost";
        agents.push((agent::DEMO_AGENT_NAME.to_owned(), description.to_owned()));
    }
    let description = "you, or an agent that you chat with, through `flow brief` and `flow submit`";
    agents.push(("manual".to_owned(), description.to_owned()));
    agents
}

/// Prompts until the user enters a valid value for the input `name`.
pub fn prompt_for_input(workflow: &LoadedWorkflow, name: &str, input: &Input) -> Result<Value> {
    let constraint = &input.constraint;
    let expected = if constraint.choices.is_empty() {
        constraint.r#type.description().to_owned()
    } else {
        constraint.choices.join(" | ")
    };
    let prompt = match &input.description {
        Some(description) => format!("\n{description} ({name}: {expected})"),
        None => format!("\n{name} ({expected})"),
    };
    loop {
        let text = terminal::read_text(&prompt, "").ok_or_else(build_abort_error)?;
        match workflow.parse_input(name, &text) {
            Ok(_) if text.is_empty() => print_stderr("This input is required."),
            Ok(value) => return Ok(value),
            Err(error) => print_error(&error),
        }
    }
}

fn build_abort_error() -> Error {
    Error::invalid_input("no run was started")
}
