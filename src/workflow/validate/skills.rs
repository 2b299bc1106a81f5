//! Loads the skills that roles and tasks refer to.

use std::path::Path;
use std::sync::Arc;

use serde_json::Map;

use super::Validator;
use super::node_ref::NodeRef;
use super::role_base::list_agent_field;
use crate::document::Source;
use crate::skill::{self, ParsedSkill, Skill, SkillBinding, SkillDisclosure};
use crate::text;
use crate::workflow::role_file::SkillEntry;
use crate::workflow::{CatalogKind, RoleFile, RoleSpec, WorkflowFile};

/// The reason why a lookup by name has no result.
enum LookupError {
    /// Nothing has the name. The caller decides whether that is an error.
    NotFound,
    /// The file exists but cannot be loaded, which is already reported.
    Reported,
}

impl Validator<'_> {
    /// Registers the skills that the workflow `file` defines inline.
    pub(super) fn register_inline_skills(&mut self, file: &WorkflowFile, node: NodeRef) {
        for (name, definition) in file.skills.iter().flatten() {
            let skill = Skill {
                resources: definition.resources.clone().unwrap_or_default(),
                ..Skill::new(name, definition.description.trim(), definition.body.trim())
            };
            if self
                .skills
                .get(name)
                .is_some_and(|existing| *existing != skill)
            {
                self.diagnostics.add(
                    node.get("skills").key_span(name),
                    format!("skill `{name}` is defined differently in a calling workflow"),
                    "rename one of the skills",
                );
            }
            self.skills.insert(name.clone(), skill);
        }
    }

    /// Loads the skills among `names`, so that a task can mention them as `$name`.
    pub(super) fn load_mentioned_skills<'name>(&mut self, names: impl Iterator<Item = &'name str>) {
        for name in names {
            // An unknown name is not an error, since `$name` may be a shell variable.
            let _ = self.load_skill(name, None);
        }
    }

    /// Adds the skills that the role `file` lists under `skills` to `spec`.
    pub(super) fn bind_role_skills(&mut self, spec: &mut RoleSpec, file: &RoleFile, node: NodeRef) {
        for (entry, entry_node) in node.iter_values("skills", &file.skills) {
            let (name, preload) = match entry {
                SkillEntry::Name(name) => (name, false),
                SkillEntry::Detailed(detailed) => (&detailed.name, detailed.preload == Some(true)),
            };
            let disclosure = if preload {
                SkillDisclosure::Body
            } else {
                SkillDisclosure::Name
            };
            match self.load_skill(name, Some(entry_node)) {
                Ok(skill) => spec.add_skill(SkillBinding { skill, disclosure }),
                Err(LookupError::NotFound) => self.report_unknown_skill(name, entry_node),
                Err(LookupError::Reported) => {}
            }
        }
    }

    /// Adds a role's `base` to `spec`, followed by the skills that `base` lists if it is an agent
    /// file. Listed skills that are not installed are ignored.
    pub(super) fn bind_base_skills(
        &mut self,
        spec: &mut RoleSpec,
        base: ParsedSkill,
        node: NodeRef,
    ) {
        let mut listed_skills = Vec::new();
        for name in list_agent_field(&base, "skills") {
            listed_skills.extend(self.load_skill(name, Some(node)));
        }
        spec.add_skill(SkillBinding {
            skill: base.skill,
            disclosure: SkillDisclosure::Prompt,
        });
        for skill in listed_skills {
            spec.add_skill(SkillBinding {
                skill,
                disclosure: SkillDisclosure::Body,
            });
        }
    }

    /// Loads the skill or agent file that a role names under `skill`. For a name, a skill takes
    /// precedence over an agent file.
    pub(super) fn load_role_base(
        &mut self,
        name_or_path: &str,
        node: NodeRef,
    ) -> Option<ParsedSkill> {
        if name_or_path.contains('/') {
            let is_file = Path::new(name_or_path)
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
            let path = if is_file {
                name_or_path.to_owned()
            } else {
                format!("{name_or_path}/SKILL.md")
            };
            let source = self.read_file(&path, node)?;
            return self.parse_skill_file(&source);
        }
        let result = match self.load_skill(name_or_path, Some(node)) {
            Ok(skill) => Ok(ParsedSkill {
                skill,
                front_matter: Map::new(),
            }),
            Err(LookupError::NotFound) => {
                self.load_from_catalog(CatalogKind::Agents, name_or_path, Some(node))
            }
            Err(LookupError::Reported) => return None,
        };
        if matches!(result, Err(LookupError::NotFound)) {
            self.report_unknown_skill(name_or_path, node);
        }
        result.ok()
    }

    /// Parses `source` as a `SKILL.md` or an agent file, and reports its errors.
    pub(super) fn parse_skill_file(&mut self, source: &Arc<Source>) -> Option<ParsedSkill> {
        let path = self.loader.sources.resolve_path(&source.name);
        match skill::parse_skill(source, &path) {
            Ok(parsed) => Some(parsed),
            Err(diagnostics) => {
                self.diagnostics.extend(diagnostics);
                None
            }
        }
    }

    /// Returns the skill `name`, and adds it to the plan. Inline skills take precedence, then
    /// in-memory skills, then the catalog. `node` is the location of the reference, if it has one.
    fn load_skill(&mut self, name: &str, node: Option<NodeRef>) -> Result<Skill, LookupError> {
        if let Some(skill) = self.skills.get(name) {
            return Ok(skill.clone());
        }
        let in_memory_skills = &self.loader.sources.in_memory_skills;
        let skill = match in_memory_skills.iter().find(|skill| skill.name == name) {
            Some(skill) => skill.clone(),
            None => {
                self.load_from_catalog(CatalogKind::Skills, name, node)?
                    .skill
            }
        };
        self.skills.insert(name.to_owned(), skill.clone());
        Ok(skill)
    }

    /// Loads `name` from the catalog of `kind`. Reports an unreadable file at `node`.
    fn load_from_catalog(
        &mut self,
        kind: CatalogKind,
        name: &str,
        node: Option<NodeRef>,
    ) -> Result<ParsedSkill, LookupError> {
        match self.loader.find_in_catalog(kind, name) {
            None => Err(LookupError::NotFound),
            Some(Ok(source)) => self.parse_skill_file(&source).ok_or(LookupError::Reported),
            Some(Err(error)) => {
                let span = match node {
                    Some(node) => node.span(),
                    // A mention has no node, so the diagnostic shows `$name` as its file name.
                    None => Source::new(format!("${name}"), "").span(0..0),
                };
                self.diagnostics.add(
                    span,
                    format!("cannot load skill `{name}`"),
                    error.to_string(),
                );
                Err(LookupError::Reported)
            }
        }
    }

    fn report_unknown_skill(&mut self, name: &str, node: NodeRef) {
        let help = match text::find_closest_match(name, self.skills.keys().map(String::as_str)) {
            Some(closest) => format!("did you mean `{closest}`?"),
            None => {
                let catalog = self.loader.load_catalog(CatalogKind::Skills);
                let mut help = catalog.suggest_name(name);
                // A diagnostic has no hints, and only this command shows the load errors.
                if !catalog.load_errors.is_empty() {
                    help.push_str("; see `flow skills list`");
                }
                help
            }
        };
        self.diagnostics
            .add(node.span(), format!("unknown skill `{name}`"), help);
    }
}
