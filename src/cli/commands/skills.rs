//! `flow skills`.

use std::path::{Path, PathBuf};

use flow::skill::{self, Catalog, CatalogEntry, SkillOrigin};
use flow::text::{escape_control_chars, format_count, format_variant, truncate_line};
use flow::{Error, Result, tools};
use serde_json::{Value, json};

use crate::cli::args::{FormatArgs, SkillsCommand};
use crate::cli::error::print_error;
use crate::cli::exit::Exit;
use crate::cli::output::{Styler, format_table, print_json, print_stderr, print_stdout};
use crate::frontend::Context;

/// A skill file, with the error from loading or validating it.
type FileError = (PathBuf, Error);

pub fn dispatch_skills_command(context: &Context, command: SkillsCommand) -> Result<Exit> {
    let exit = match command {
        SkillsCommand::List {
            agents: true,
            format,
        } => list_skills(&context.project.load_agent_files(), format)?.into(),
        SkillsCommand::List { format, .. } => {
            list_skills(&context.project.load_skills(), format)?.into()
        }
        SkillsCommand::Show { name, path, format } => {
            let entry = context.project.load_skills().get_entry(&name)?;
            match path {
                Some(path) => show_resource(&entry, &path)?.into(),
                None => show_skill(&entry, format)?.into(),
            }
        }
        SkillsCommand::Check { skills, format } => check_skills(context, &skills, format)?,
    };
    Ok(exit)
}

fn list_skills(catalog: &Catalog, format: FormatArgs) -> Result<()> {
    if format.json {
        return print_json(&json!({
            "skills": Vec::from_iter(catalog.entries.iter().map(skill_to_json)),
            "hidden": Vec::from_iter(catalog.shadowed.iter().map(skill_to_json)),
            "errors": errors_to_json(&catalog.load_errors),
        }));
    }
    if !catalog.entries.is_empty() {
        let rows: Vec<_> = catalog.entries.iter().map(build_skill_row).collect();
        print_stdout(&format!("{}\n", format_table(&rows)))?;
    }
    for shadowed in &catalog.shadowed {
        if shadowed.origin != SkillOrigin::Builtin {
            let message = format!(
                "{} is shadowed by another skill named {}",
                shadowed.source.name, shadowed.skill.name
            );
            print_stderr(&Styler::Stderr.dim(&message));
        }
    }
    for (_, error) in &catalog.load_errors {
        print_error(error);
    }
    Ok(())
}

fn build_skill_row(entry: &CatalogEntry) -> Vec<String> {
    vec![
        Styler::Stdout.bold(&truncate_line(&entry.skill.name, 64)),
        format_variant(&entry.origin),
        Styler::Stdout.plain(&truncate_line(&entry.skill.description, 80)),
    ]
}

fn show_resource(entry: &CatalogEntry, path: &str) -> Result<()> {
    let text = std::io::read_to_string(entry.skill.open_resource(path)?)
        .map_err(|error| Error::invalid_input(format!("cannot print {path}: {error}")))?;
    print_stdout(&escape_control_chars(&text))
}

fn show_skill(entry: &CatalogEntry, format: FormatArgs) -> Result<()> {
    if format.json {
        let mut object = skill_to_json(entry);
        let parsed = skill::parse_skill(&entry.source, entry.source.name.as_ref())?;
        object["fields"] = parsed.front_matter.into();
        object["body"] = json!(entry.skill.body);
        object["files"] = json!(entry.skill.list_resources());
        return print_json(&object);
    }
    print_stdout(&escape_control_chars(&entry.source.text))?;
    let file_list = tools::skills::describe_skill_files(&entry.skill);
    if !file_list.is_empty() {
        print_stderr(&Styler::Stderr.dim(&file_list));
    }
    Ok(())
}

fn check_skills(context: &Context, names: &[String], format: FormatArgs) -> Result<Exit> {
    let SkillSelection {
        entries,
        mut errors,
    } = select_skills(context, names)?;
    let checked_count = entries.len() + errors.len();
    for CatalogEntry { source, .. } in &entries {
        if let Err(diagnostics) = skill::validate_skill(source, source.name.as_ref()) {
            errors.push((source.name.clone().into(), diagnostics.into()));
        }
    }
    let valid_count = checked_count - errors.len();
    if format.json {
        print_json(&json!({
            "checked": checked_count,
            "valid": valid_count,
            "errors": errors_to_json(&errors),
        }))?;
    } else {
        for (_, error) in &errors {
            print_error(error);
        }
        print_stderr(&format!(
            "Valid: {valid_count} of {}.",
            format_count(checked_count, "skill")
        ));
    }
    Ok(if errors.is_empty() {
        Exit::Success
    } else {
        Exit::Invalid
    })
}

/// The skills to check, and the files among them that could not be loaded.
#[derive(Default)]
struct SkillSelection {
    entries: Vec<CatalogEntry>,
    errors: Vec<FileError>,
}

impl SkillSelection {
    /// Adds the project's skills in `catalog`, including shadowed ones.
    fn add_catalog(&mut self, catalog: Catalog) {
        let entries = catalog.entries.into_iter().chain(catalog.shadowed);
        self.entries
            .extend(entries.filter(|entry| entry.origin == SkillOrigin::Project));
        self.errors.extend(catalog.load_errors);
    }
}

/// Resolves each of `names` as a path, or else as a skill's name. With none, selects the project's skills.
fn select_skills(context: &Context, names: &[String]) -> Result<SkillSelection> {
    let mut project_catalog = context.project.load_skills();
    let mut selection = SkillSelection::default();
    if names.is_empty() {
        project_catalog
            .load_errors
            .retain(|(file, _)| file.starts_with(context.project.root()));
        selection.add_catalog(project_catalog);
        return Ok(selection);
    }
    for name in names {
        let Ok(path) = context.cwd.join(name).canonicalize() else {
            selection.entries.push(project_catalog.get_entry(name)?);
            continue;
        };
        let catalog = Catalog::from_path(&path);
        if catalog.entries.is_empty() && catalog.load_errors.is_empty() {
            return Err(Error::not_found(format!(
                "no SKILL.md found at {}",
                path.display()
            )));
        }
        selection.add_catalog(catalog);
    }
    Ok(selection)
}

fn skill_to_json(entry: &CatalogEntry) -> Value {
    json!({
        "name": entry.skill.name,
        "description": entry.skill.description,
        "origin": entry.origin,
        "file": entry.source.name,
    })
}

fn errors_to_json(errors: &[FileError]) -> Vec<Value> {
    errors
        .iter()
        .flat_map(|(file, error)| error_to_json(file, error))
        .collect()
}

/// Returns one object for each diagnostic of `error`.
fn error_to_json(file: &Path, error: &Error) -> Vec<Value> {
    let Error::Invalid(diagnostics) = error else {
        return vec![json!({ "file": file, "message": error.to_string() })];
    };
    let mut objects = Vec::new();
    for diagnostic in diagnostics.as_slice() {
        let (line, _) = diagnostic.span.line_and_column();
        objects.push(json!({
            "file": file,
            "line": line,
            "message": diagnostic.message,
            "help": diagnostic.help,
        }));
    }
    objects
}
