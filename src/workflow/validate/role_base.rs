//! Derives a role's defaults from the skill or `.claude/agents` file that it is based on.

use indexmap::IndexSet;
use serde_json::Value;

use crate::document::OneOrMany;
use crate::skill::{self, ParsedSkill};
use crate::workflow::role_file::{Access, RoleFile, ShellFile, ToolsFile};

/// The tools of an agent file that imply `access: write`.
const WRITE_TOOLS: [&str; 4] = ["Write", "Edit", "MultiEdit", "NotebookEdit"];
/// The tools of an agent file that imply `web: true`.
const WEB_TOOLS: [&str; 2] = ["WebFetch", "WebSearch"];

/// Returns whether the file `name` is a skill or an agent file. Its front matter then follows
/// another tool's format instead of that of a role.
pub(super) fn is_skill_or_agent_file(name: &str) -> bool {
    skill::is_skill_file(name.as_ref()) || name.contains(".claude/agents/")
}

/// Returns the list under `key` in the front matter of an agent file. Returns nothing for a skill.
pub(super) fn list_agent_field<'a>(parsed: &'a ParsedSkill, key: &str) -> Vec<&'a str> {
    let is_skill = parsed.skill.directory.is_some();
    if is_skill {
        return Vec::new();
    }
    let entries: Vec<&str> = match parsed.front_matter.get(key) {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        // A comma-separated string, or a list in front matter that is not valid YAML.
        Some(Value::String(list)) => list
            .split([',', '[', ']'])
            .flat_map(|part| part.split("- "))
            .collect(),
        _ => Vec::new(),
    };
    entries
        .into_iter()
        .map(|entry| entry.trim_matches([' ', '"', '\'']))
        .filter(|entry| !entry.is_empty())
        .collect()
}

/// Prepends the body of `base` to the prompt of `file`, and sets the keys that `file` omits.
///
/// An agent file grants the permissions of the tools that it lists. A skill grants none, because
/// anyone may have published it.
pub(super) fn apply_role_base(file: &mut RoleFile, base: &ParsedSkill) {
    // Do not change how the prompt is assembled: it is hashed into step fingerprints.
    let role_prompt = file.prompt.as_deref().unwrap_or("");
    file.prompt = Some(format!("{}\n\n{role_prompt}", base.skill.body));
    file.description
        .get_or_insert_with(|| base.skill.description.clone());

    let mut tools = list_agent_field(base, "tools");
    if tools.is_empty() {
        return;
    }
    // flow cannot deny only a part of a tool, so a partial denial removes the whole tool.
    let denied_tools: Vec<String> = list_agent_field(base, "disallowedTools")
        .into_iter()
        .map(get_base_tool_name)
        .collect();
    tools.retain(|tool| !denied_tools.contains(&get_base_tool_name(tool)));
    if WRITE_TOOLS.iter().any(|tool| tools.contains(tool)) {
        file.access.get_or_insert(Access::Write);
    }
    file.tools
        .get_or_insert_with(|| convert_agent_tools(&tools));
}

/// Reduces `Bash(git:*)` to `Bash`, and `mcp__server__tool` to `mcp__server`.
fn get_base_tool_name(tool: &str) -> String {
    let name = tool.split('(').next().unwrap_or(tool);
    name.split("__").take(2).collect::<Vec<_>>().join("__")
}

/// Converts the `tools` of an agent file to a role's `tools`.
fn convert_agent_tools(tools: &[&str]) -> ToolsFile {
    let shell = if tools.contains(&"Bash") {
        ShellFile::Any(true)
    } else {
        let prefixes = tools
            .iter()
            .filter_map(|tool| tool.strip_prefix("Bash(")?.strip_suffix(')'))
            .map(|pattern| pattern.trim_end_matches(['*', ':', ' ']).to_owned())
            .filter(|prefix| !prefix.is_empty() && !prefix.contains('*'));
        ShellFile::Allowlist(OneOrMany::Many(prefixes.collect()))
    };
    // The servers are optional, since the user's config may not define them.
    let servers: IndexSet<String> = tools
        .iter()
        .filter_map(|tool| tool.strip_prefix("mcp__")?.split("__").next())
        .map(|server| format!("{server}?"))
        .collect();
    ToolsFile {
        web: Some(WEB_TOOLS.iter().any(|tool| tools.contains(tool))),
        shell: Some(shell),
        mcp: Some(OneOrMany::Many(servers.into_iter().collect())),
    }
}
