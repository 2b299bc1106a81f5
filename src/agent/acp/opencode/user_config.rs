//! Reads the permission rules from the user's and the project's opencode config, in the formats of
//! versions 1 and 2.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value;

use crate::agent::client_settings::{
    ClientSettingsError, find_settings_directory, read_json_file, read_json_variable,
    read_path_variable,
};
use crate::agent::json::as_elements;

/// The variable that holds a config document, which overrides the files.
pub(super) const CONTENT_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const FILE_NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const MANAGED_DIRECTORIES: [&str; 2] = ["/etc/opencode", "/Library/Application Support/opencode"];

/// The parts of the config that flow's own opencode agent would otherwise override or lack.
#[derive(Default)]
pub(super) struct UserConfig {
    /// The effect for each `(tool_pattern, resource_pattern)`. The last matching rule applies.
    pub rules: IndexMap<(String, String), String>,
    /// The model of the user's default agent.
    pub agent_model: Option<String>,
}

impl UserConfig {
    /// Reads the config that opencode would load in `working_directory`.
    pub(super) fn load(working_directory: &Path) -> Result<Self, ClientSettingsError> {
        let mut documents = Vec::new();
        for path in list_config_files(working_directory) {
            documents.push(read_json_file(&path)?);
        }
        documents.push(read_json_variable(CONTENT_VARIABLE)?);
        for directory in MANAGED_DIRECTORIES {
            for name in FILE_NAMES {
                documents.push(read_json_file(&Path::new(directory).join(name))?);
            }
        }
        let variable_rules = read_json_variable("OPENCODE_PERMISSION")?;
        Ok(Self::from_documents(&documents, &variable_rules))
    }

    /// Merges `documents`, of which later ones take precedence, and the `variable_rules`.
    pub(super) fn from_documents(documents: &[Value], variable_rules: &Value) -> Self {
        let mut config = Self::default();
        for document in documents {
            config.add_rules(document);
        }
        config.add_permission_map(variable_rules);
        let default_agent = documents
            .iter()
            .rev()
            .find_map(|document| document["default_agent"].as_str())
            .unwrap_or("build");
        // An agent's rules follow the global ones, even if they have the same patterns.
        let mut agent_config = Self::default();
        for document in documents {
            for key in ["agent", "agents"] {
                let agent = &document[key][default_agent];
                agent_config.add_rules(agent);
                if let Some(model) = agent["model"].as_str() {
                    config.agent_model = Some(model.to_owned());
                }
            }
        }
        config
            .rules
            .retain(|key, _| !agent_config.rules.contains_key(key));
        config.rules.extend(agent_config.rules);
        config
    }

    /// Adds the rules of `section`, which is a whole document or one agent.
    fn add_rules(&mut self, section: &Value) {
        for (tool, is_enabled) in section["tools"].as_object().into_iter().flatten() {
            let effect = if is_enabled == false { "deny" } else { "allow" };
            self.add_rule(tool, "*", effect);
        }
        self.add_permission_map(&section["permission"]);
        for rule in as_elements(&section["permissions"]) {
            if let [Some(tool), Some(resource), Some(effect)] =
                ["action", "resource", "effect"].map(|key| rule[key].as_str())
            {
                self.add_rule(tool, resource, effect);
            }
        }
    }

    /// Adds rules in the format of version 1, where a string stands for `{"*": STRING}`.
    fn add_permission_map(&mut self, permission: &Value) {
        for (tool, resources) in list_entries(permission) {
            for (resource, effect) in list_entries(resources) {
                self.add_rule(tool, resource, effect.as_str().unwrap_or("deny"));
            }
        }
    }

    fn add_rule(&mut self, tool: &str, resource: &str, effect: &str) {
        let tool = match tool {
            "write" | "patch" => "edit",
            "shell" => "bash",
            other => other,
        };
        // As in opencode's merge, a repeated key keeps its first position.
        self.rules
            .insert((tool.to_owned(), resource.to_owned()), effect.to_owned());
    }
}

fn list_entries(value: &Value) -> Vec<(&str, &Value)> {
    match value {
        Value::String(_) => vec![("*", value)],
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.as_str(), field))
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns the paths that may hold a config file, in order of increasing precedence.
fn list_config_files(working_directory: &Path) -> Vec<PathBuf> {
    let list_files = |directory: &Path| FILE_NAMES.map(|name| directory.join(name));
    let mut paths = Vec::new();
    if let Some(config_home) = find_settings_directory("XDG_CONFIG_HOME", ".config") {
        paths.push(config_home.join("opencode/config.json"));
        paths.extend(list_files(&config_home.join("opencode")));
    }
    paths.extend(read_path_variable("OPENCODE_CONFIG"));
    let mut ancestors: Vec<&Path> = working_directory.ancestors().collect();
    ancestors.reverse();
    for directory in &ancestors {
        paths.extend(list_files(directory));
    }
    for directory in &ancestors {
        paths.extend(list_files(&directory.join(".opencode")));
    }
    if let Some(directory) = read_path_variable("OPENCODE_CONFIG_DIR") {
        paths.extend(list_files(&directory));
    }
    paths
}
