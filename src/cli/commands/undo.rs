//! `flow undo` and `flow restore`.

use flow::Result;
use flow::journal::SkipReason;
use flow::text::{escape_control_chars, format_list};
use shell_words::quote;

use super::create_witness;
use crate::cli::output::{
    format_local_time, format_table, print_message, print_paragraph, print_stdout,
};
use crate::frontend::Context;

const MAX_LISTED_FILES: usize = 12;

pub fn undo_changes(context: &Context, name: &str, includes_unattributed: bool) -> Result<()> {
    let witness = create_witness(context);
    let outcome =
        context
            .project
            .undo_changes(name, context.run_id, includes_unattributed, &witness)?;
    let summary = &outcome.summary;
    let step = quote(outcome.step.as_str());
    let run_argument = context.run_id_if_ambiguous(outcome.run_id);
    let subject = match &outcome.label {
        Some(label) => label.to_string(),
        None => outcome.step.to_string(),
    };

    if summary.reverted_files.is_empty() {
        print_message(&format!("The undo of {subject} modified no file."));
    } else {
        let files = format_list(&summary.reverted_files, MAX_LISTED_FILES);
        print_paragraph(&format!("Reverted the changes of {subject} in {files}."));
    }
    print_restore_command(context, summary.restore_point);
    for (reason, explanation) in [
        (
            SkipReason::ExistedBefore,
            "the file existed before the step",
        ),
        (SkipReason::DeletedSince, "the file has been deleted since"),
        (
            SkipReason::NotRecorded,
            "the earlier content was too large to record, or was pruned from git",
        ),
    ] {
        let skipped = summary.skipped_files.iter().zip(&summary.skip_reasons);
        let files: Vec<_> = skipped
            .filter(|(_, other)| **other == reason)
            .map(|(file, _)| file)
            .collect();
        if !files.is_empty() {
            let files = format_list(files, MAX_LISTED_FILES);
            print_paragraph(&format!("Not reverted, because {explanation}: {files}."));
        }
    }
    if !summary.unattributed_files.is_empty() {
        print_paragraph(&format!(
            "These changes were found after a crash and may be yours, so they remain: {}.",
            format_list(&summary.unattributed_files, MAX_LISTED_FILES)
        ));
        let command = context.format_command(&format!("undo {step} --yes"), run_argument);
        print_message(&format!("`{command}` reverts them too."));
    }
    if let Some(branch) = &outcome.branch {
        print_message(&format!(
            "The revert is on the branch {0}. `git merge {0}` applies it to your checkout. If you \
             squashed or rebased the branch, use `git cherry-pick {0}` instead.",
            branch.name
        ));
    }
    if !outcome.is_run_cancelled {
        let redo = context.format_command(&format!("redo {step}"), run_argument);
        let skip = context.format_command(&format!("skip {step}"), run_argument);
        print_message(&format!(
            "`{redo}` runs the step again, and `{skip}` continues without it."
        ));
    }
    Ok(())
}

/// Restores the files of the restore point `id`, or lists the restore points if `id` is `None`.
pub fn restore_files(context: &Context, id: Option<u32>) -> Result<()> {
    let Some(id) = id else {
        return list_restore_points(context);
    };
    let outcome = context
        .project
        .restore_files(id, &create_witness(context))?;
    if outcome.files.is_empty() {
        print_message("The files already have their saved content.");
        return Ok(());
    }
    let files = format_list(&outcome.files, MAX_LISTED_FILES);
    print_paragraph(&format!("Restored {files}."));
    if outcome.directory != context.project.root() {
        print_message(&format!("They are in {}.", outcome.directory.display()));
    }
    print_restore_command(context, outcome.restore_point);
    Ok(())
}

fn list_restore_points(context: &Context) -> Result<()> {
    let mut rows = Vec::new();
    for point in context.project.list_restore_points() {
        rows.push(vec![
            point.id.to_string(),
            format_local_time(point.created),
            escape_control_chars(&format!("before {}", point.operation)),
            escape_control_chars(&format_list(point.list_files(), 4)),
        ]);
    }
    if rows.is_empty() {
        print_message("This project has no restore points.");
        return Ok(());
    }
    print_stdout(&format!("{}\n", format_table(&rows)))
}

fn print_restore_command(context: &Context, restore_point: Option<u32>) {
    if let Some(id) = restore_point {
        let command = context.format_command(&format!("restore {id}"), None);
        print_message(&format!("`{command}` brings the previous files back."));
    }
}
