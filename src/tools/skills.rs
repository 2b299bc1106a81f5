//! The `load_skill` and `read_skill_resource` tools.

use std::io::Cursor;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Tool, ToolResult, read_page};
use crate::skill::Skill;
use crate::text;

const MAX_LISTED_FILES: usize = 60;

/// Returns the skill with the given name, or an error message for the agent.
pub type SkillResolver = Arc<dyn Fn(&str) -> Result<Skill, String> + Send + Sync>;

#[derive(Deserialize, JsonSchema)]
struct LoadSkillArguments {
    #[serde(alias = "skill", alias = "skill_name")]
    name: String,
    /// The byte to start from, for a long text.
    offset: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadResourceArguments {
    #[serde(alias = "name", alias = "skill_name")]
    skill: String,
    /// From the skill's folder, such as references/api.md.
    path: String,
    /// The byte to start from, for a long text.
    offset: Option<u64>,
}

/// Returns both tools, which look up skills with `resolver`.
pub fn create_tools(resolver: &SkillResolver) -> [Tool; 2] {
    [
        Tool::new(
            "load_skill",
            "Gives a skill's instructions, and names its files.",
            resolver,
            load_skill,
        ),
        Tool::new(
            "read_skill_resource",
            "Reads one of a skill's files.",
            resolver,
            read_skill_resource,
        ),
    ]
}

/// Returns a resolver that finds only `skills`.
pub(crate) fn create_resolver(skills: Vec<Skill>) -> SkillResolver {
    Arc::new(move |name| find_skill(skills.iter(), name).cloned())
}

/// Returns the skill called `name`, ignoring a leading `$`. An exact match takes precedence over
/// an alternative spelling. `Err` is a message for the agent.
pub(super) fn find_skill<'a>(
    skills: impl Iterator<Item = &'a Skill> + Clone,
    name: &str,
) -> Result<&'a Skill, String> {
    let name = name.trim_start_matches('$');
    let exact_match = skills.clone().find(|skill| skill.name == name);
    exact_match
        .or_else(|| skills.clone().find(|skill| skill.matches_name(name)))
        .ok_or_else(|| {
            let suggestion = text::format_suggestion(name, skills.map(|skill| &*skill.name));
            format!("your role has no skill `{name}`; {suggestion}")
        })
}

/// Returns the text that follows the instructions of `skill`: its files and how to read them. It is
/// empty if the skill has no files.
pub fn describe_skill_files(skill: &Skill) -> String {
    let files = skill.list_resources();
    if files.is_empty() {
        return String::new();
    }
    let mut description = format!(
        "The files of the skill `{}`, for `read_skill_resource`: {}.",
        skill.name,
        text::format_list(files, MAX_LISTED_FILES)
    );
    if let Some(directory) = skill.directory_on_disk() {
        description.push_str(&format!(" They are in {}.", directory.display()));
    }
    description
}

async fn load_skill(resolver: SkillResolver, arguments: LoadSkillArguments) -> ToolResult {
    let skill = resolver(&arguments.name)?;
    let content = format!("{}\n\n{}", skill.body, describe_skill_files(&skill));
    read_page(Cursor::new(content.trim_end()), arguments.offset).map_err(|error| error.to_string())
}

async fn read_skill_resource(
    resolver: SkillResolver,
    arguments: ReadResourceArguments,
) -> ToolResult {
    let path = &arguments.path;
    let skill = resolver(&arguments.skill)?;
    let resource = skill
        .open_resource(path)
        .map_err(|error| error.to_string())?;
    let page = read_page(resource, arguments.offset)
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if page.contains('\0') {
        return Err(format!("{path} is not text"));
    }
    Ok(page)
}
