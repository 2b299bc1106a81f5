//! `flow edit` and `flow keep`.

use std::io::Write;
use std::path::Path;

use flow::artifact::Artifact;
use flow::document::{Source, read_text};
use flow::journal::Witness;
use flow::project::{
    Acknowledgement, Action, ActionRequest, Advance, DecisionOutcome, EditRequest,
};
use flow::text::format_list;
use flow::{Error, IoContext, Result};
use shell_words::quote;
use tempfile::NamedTempFile;

use super::decide::{build_request, continue_after_decision, get_acknowledgement};
use super::{check_caller, create_witness};
use crate::cli::args::ResumeArgs;
use crate::cli::error::print_error;
use crate::cli::exit::Exit;
use crate::cli::foreground::print_queued_progress;
use crate::cli::output::{print_message, print_paragraph};
use crate::cli::terminal::{self, MenuItem};
use crate::frontend::Context;

pub fn edit_artifact(
    context: &Context,
    name: &str,
    source_file: Option<&Path>,
    resume: &ResumeArgs,
) -> Result<Exit> {
    check_caller(context, "edit")?;
    let base = context
        .project
        .find_editable_version(name, context.run_id)?;
    let session = EditSession {
        context,
        base: &base,
        acknowledged: get_acknowledgement(context),
        witness: create_witness(context),
    };
    let outcome = match source_file {
        Some(file) => session.edit_from_file(file)?,
        None => session.edit_in_editor()?,
    };
    let Some(outcome) = outcome else {
        print_message(&format!(
            "Nothing was changed, so {} remains the latest version.",
            base.label
        ));
        return Ok(Exit::Success);
    };
    let run_id = outcome.run_id;
    let stale_versions = context.project.list_stale_dependents(&base.label.name)?;
    if !stale_versions.is_empty() {
        let labels = format_list(stale_versions.iter().map(|stale| &stale.artifact.label), 20);
        print_paragraph(&format!(
            "Made from an older {}: {labels}. Run {run_id} redoes the steps that need the new \
             version; continuing keeps the other artifacts as they are.",
            base.label.name
        ));
    }
    if !resume.control.has_preset_decisions() {
        return continue_after_decision(context, outcome, resume);
    }

    // An edit pauses the run, and an option such as --yes unpauses it. That is a second action, so
    // the engine must be dropped first to release the run's lock.
    if let Ok(mut engine) = outcome.driver {
        print_queued_progress(&mut engine);
    }
    let request = ActionRequest {
        run: Some(run_id),
        ..build_request(context, None, Action::Continue, resume.to_advance())
    };
    continue_after_decision(context, context.project.perform_action(request)?, resume)
}

/// An edit of the version `base`. Its methods return `None` if the user changed nothing.
pub struct EditSession<'a> {
    pub context: &'a Context,
    pub base: &'a Artifact,
    pub acknowledged: Acknowledgement,
    pub witness: Witness,
}

impl EditSession<'_> {
    fn edit_from_file(&self, file: &Path) -> Result<Option<DecisionOutcome>> {
        self.context.project.edit_version(EditRequest {
            base: self.base.label.clone(),
            markdown: Source::load(&file.to_string_lossy(), file)?,
            acknowledged: self.acknowledged.clone(),
            by: self.witness.clone(),
        })
    }

    /// Opens the version in the user's editor until the saved file is valid or the user gives up.
    /// After an error, a modified draft is kept.
    pub fn edit_in_editor(&self) -> Result<Option<DecisionOutcome>> {
        let editor = self.find_editor()?;
        let mut draft = self.create_draft().context("write the draft")?;
        let error = loop {
            if !terminal::open_in_editor(&editor, draft.path()) {
                break Error::conflict(format!(
                    "the editor `{editor}` failed, so nothing was changed"
                ));
            }
            match self.edit_from_file(draft.path()) {
                Ok(outcome) => return Ok(outcome),
                Err(error @ Error::Invalid(_)) if terminal::is_interactive() => {
                    print_error(&error);
                    if !confirm_editing_again() {
                        break Error::invalid_input("nothing was changed");
                    }
                }
                Err(error) => break error,
            }
        };
        if read_text(draft.path()).is_ok_and(|text| text != self.base.to_markdown()) {
            draft.disable_cleanup(true);
            let path = draft.path().to_string_lossy();
            print_message(&format!(
                "Your draft is kept: flow edit {} --from {}",
                self.base.label.name,
                quote(&path)
            ));
        }
        Err(error)
    }

    fn find_editor(&self) -> Result<String> {
        for variable in ["VISUAL", "EDITOR"] {
            if let Ok(editor) = std::env::var(variable)
                && !editor.trim().is_empty()
            {
                return Ok(editor);
            }
        }
        if terminal::is_interactive() {
            return Ok("vi".to_owned());
        }
        let name = &self.base.label.name;
        Err(Error::invalid_input(format!(
            "no terminal, and $EDITOR is not set; use `flow show {name} > FILE`, edit that file, \
             then use `flow edit {name} --from FILE`"
        )))
    }

    fn create_draft(&self) -> std::io::Result<NamedTempFile> {
        let prefix = format!("{}.", self.base.label);
        let mut draft = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".md")
            .tempfile()?;
        draft.write_all(self.base.to_markdown().as_bytes())?;
        Ok(draft)
    }
}

fn confirm_editing_again() -> bool {
    let items = vec![
        MenuItem::new("e", "edit", "edit it again", true),
        MenuItem::new("s", "stop", "stop for now", false),
    ];
    terminal::select_from_menu(items, &mut || true) == Ok(true)
}

pub fn keep_result(context: &Context, name: String, resume: &ResumeArgs) -> Result<Exit> {
    // A run that an edit has paused stays paused, since the user may want to keep more results.
    let keep_paused = resume.no_resume || !resume.control.has_preset_decisions();
    let advance = Advance {
        keep_paused,
        ..resume.to_advance()
    };
    let request = build_request(context, Some(name), Action::Keep, advance);
    continue_after_decision(context, context.project.perform_action(request)?, resume)
}
