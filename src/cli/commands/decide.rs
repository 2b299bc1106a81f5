//! The commands that record a decision and then continue the run: `approve`, `reject`, `answer`,
//! `submit`, `redo`, `skip` and `cancel`.

use std::io::Read;
use std::path::Path;

use flow::project::{
    Acknowledgement, Act, Action, ActionRequest, Advance, DecisionOutcome, RunInfo, RunOwner,
    SkipPreview, Target,
};
use flow::text::format_list;
use flow::{Error, Result, limits};

use super::{check_caller, create_witness};
use crate::cli::args::{ResumeArgs, RunControlArgs};
use crate::cli::exit::Exit;
use crate::cli::foreground::{print_queued_progress, run_in_foreground};
use crate::cli::output::{
    Styler, print_message, print_paragraph, print_stderr, print_warning, wrap_indented,
};
use crate::cli::render::json_lines::print_events_as_json;
use crate::cli::render::run_summary::print_unapproved_files;
use crate::cli::terminal;
use crate::frontend::Context;

/// Performs `action` on the step, artifact or label `name`, and continues the run as `resume` says.
pub fn perform_and_continue(
    context: &Context,
    name: Option<String>,
    action: Action,
    resume: &ResumeArgs,
) -> Result<Exit> {
    let request = build_request(context, name, action, resume.to_advance());
    continue_after_decision(context, context.project.perform_action(request)?, resume)
}

pub fn build_request(
    context: &Context,
    name: Option<String>,
    action: Action,
    advance: Advance,
) -> ActionRequest {
    let target = name.map_or(Target::Unspecified, Target::Name);
    ActionRequest {
        advance,
        acknowledged: get_acknowledgement(context),
        ..ActionRequest::new(context.run_id, target, action, create_witness(context))
    }
}

/// With `--run`, the user decides on that run's version even if another run has made a newer one.
pub fn get_acknowledgement(context: &Context) -> Acknowledgement {
    match context.run_id {
        Some(_) => Acknowledgement::All,
        None => Acknowledgement::None,
    }
}

pub fn answer_question(
    context: &Context,
    step: Option<String>,
    value: String,
    resume: &ResumeArgs,
) -> Result<Exit> {
    // With one positional argument, clap cannot tell a value from a step whose value is missing.
    if step.is_none() {
        check_caller(context, "answer")?;
        let (_, pending) =
            context
                .project
                .find_pending_action(context.run_id, None, Act::Answer)?;
        if pending.step.as_str() == value {
            return Err(Error::invalid_input(format!(
                "`{value}` is the step, and the answer is missing: `flow answer {value} VALUE`"
            )));
        }
    }
    perform_and_continue(context, step, Action::Answer { value }, resume)
}

pub fn submit_report(
    context: &Context,
    step: Option<String>,
    file: &Path,
    resume: &ResumeArgs,
) -> Result<Exit> {
    // Find the step first, so that a wrong name fails before standard input is read, and the report
    // goes to the briefing that was pending then.
    check_caller(context, "submit")?;
    let (run_id, pending) =
        context
            .project
            .find_pending_action(context.run_id, step.as_deref(), Act::Submit)?;
    let action = Action::Submit {
        report: read_report(file)?,
        file: file.canonicalize().ok(),
    };
    let request = ActionRequest {
        run: Some(run_id),
        target: Target::from(&pending),
        ..build_request(context, None, action, resume.to_advance())
    };
    continue_after_decision(context, context.project.perform_action(request)?, resume)
}

/// Reads a report from `file`, or from standard input if `file` is `-`.
pub fn read_report(file: &Path) -> Result<String> {
    let result = if file == Path::new("-") {
        // One byte over the limit is enough for the size check to fail.
        std::io::read_to_string(std::io::stdin().take(limits::MAX_REPORT_BYTES as u64 + 1))
    } else {
        flow::document::read_text(file)
    };
    result.map_err(|error| Error::invalid_input(format!("cannot read {}: {error}", file.display())))
}

pub fn redo_step(
    context: &Context,
    name: String,
    message: String,
    resume: &ResumeArgs,
) -> Result<Exit> {
    check_caller(context, "redo")?;
    let preview =
        context
            .project
            .preview_redo(context.run_id, &name, &message, &create_witness(context))?;
    if !preview.dependents.is_empty() {
        print_paragraph(&format!(
            "After {}, these are redone if their inputs change: {}",
            preview.step,
            format_list(&preview.dependents, 30)
        ));
    }
    perform_and_continue(context, Some(name), Action::Redo { message }, resume)
}

pub fn skip_step(
    context: &Context,
    name: String,
    accepts_risk: bool,
    no_resume: bool,
) -> Result<Exit> {
    check_caller(context, "skip")?;
    let preview = context.project.preview_skip(context.run_id, &name)?;
    if !confirm_skip(&preview, accepts_risk)? {
        return Err(Error::conflict(format!(
            "`{}` was not skipped",
            preview.step
        )));
    }
    // The prompt can take long, so the run is pinned to the one that was previewed.
    let resume = ResumeArgs {
        no_resume,
        ..ResumeArgs::default()
    };
    let request = ActionRequest {
        run: Some(preview.run_id),
        ..build_request(context, Some(name), Action::Skip, resume.to_advance())
    };
    continue_after_decision(context, context.project.perform_action(request)?, &resume)
}

/// Prints the consequences of a skip. If it has risks, asks for confirmation unless `accepts_risk`.
pub fn confirm_skip(preview: &SkipPreview, accepts_risk: bool) -> Result<bool> {
    let step = &preview.step;
    if !preview.changed_files.is_empty() {
        let files = format_list(&preview.changed_files, 12);
        print_paragraph(&format!(
            "Skipping {step} leaves its changes in place: {files}"
        ));
    }
    for risk in &preview.risks {
        print_stderr(&wrap_indented(&Styler::Stderr.warning("Risk: "), risk));
    }
    if preview.risks.is_empty() || accepts_risk {
        return Ok(true);
    }
    if !terminal::is_interactive() {
        return Err(Error::invalid_input(format!(
            "`{step}` was not skipped; add --yes to accept that risk"
        )));
    }
    Ok(terminal::confirm(
        &format!("skip {step} anyway"),
        "do not skip it",
    ))
}

pub fn cancel_run(context: &Context) -> Result<Exit> {
    let request = build_request(context, None, Action::Cancel, Advance::default());
    if let Some(run) = context
        .project
        .cancel_unreadable_run(request.run, &request.by)?
    {
        print_stderr(&format!(
            "Run {} is cancelled. Its changes stay in place, and its `finally` steps may not run, \
             because it cannot be read: {}",
            run.id, run.cause
        ));
        return Ok(Exit::Success);
    }
    let outcome = context.project.perform_action(request)?;
    match outcome.driver {
        Ok(mut engine) => {
            match run_in_foreground(context, &mut engine, &RunControlArgs::default())? {
                // A cancelled run is this command's success.
                Exit::Cancelled => Ok(Exit::Success),
                exit => Ok(exit),
            }
        }
        Err(owner) => {
            print_stderr(&format!(
                "Run {} is cancelled, and its steps have been terminated. Process {owner} runs \
                 any `finally` steps.",
                outcome.run_id
            ));
            print_unapproved_files(context, outcome.run_id);
            Ok(Exit::Success)
        }
    }
}

/// Continues the run after a decision, unless it has ended, another process owns it, or `resume` says not to.
pub fn continue_after_decision(
    context: &Context,
    outcome: DecisionOutcome,
    resume: &ResumeArgs,
) -> Result<Exit> {
    let DecisionOutcome {
        run_id,
        recorded,
        driver,
    } = outcome;
    if !recorded {
        print_warning("Nothing was approved: the files have changed since the gate showed them.");
    }
    let exit = if recorded {
        Exit::Success
    } else {
        Exit::Waiting
    };
    let mut engine = match driver {
        Ok(engine) => engine,
        Err(owner) => {
            if recorded {
                print_sent_to_owner(run_id, &owner);
            }
            return Ok(exit);
        }
    };
    let has_ended = RunInfo::from_engine(&engine).has_ended;
    if !has_ended && !resume.no_resume {
        return run_in_foreground(context, &mut engine, &resume.control);
    }
    if resume.control.json {
        print_events_as_json(&mut engine);
    }
    print_queued_progress(&mut engine);
    if has_ended {
        return Ok(Exit::Success);
    }
    let command = context.format_command("resume", context.run_id_if_ambiguous(run_id));
    print_message(&format!("To continue run {run_id}, use `{command}`."));
    Ok(exit)
}

pub fn print_sent_to_owner(run_id: u32, owner: &RunOwner) {
    print_stderr(&format!(
        "Recorded. Process {owner} owns run {run_id}, and continues it."
    ));
}
