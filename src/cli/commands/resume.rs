//! `flow resume`.

use flow::Result;
use flow::project::{AgentSelection, ProjectError, ReloadPolicy, ResumeRequest};

use super::create_witness;
use super::decide::print_sent_to_owner;
use crate::cli::args::{ReloadArgs, RunControlArgs};
use crate::cli::exit::Exit;
use crate::cli::foreground::{print_progress_events, run_in_foreground};
use crate::cli::output::print_stderr;
use crate::frontend::Context;

pub fn resume_run(
    context: &Context,
    agent: Option<String>,
    no_retry: bool,
    reload: ReloadArgs,
    control: &RunControlArgs,
) -> Result<Exit> {
    let reload_policy = if reload.reload {
        ReloadPolicy::Always
    } else if control.watch {
        // A watch must not start with a step of an outdated workflow.
        ReloadPolicy::IfChanged
    } else {
        ReloadPolicy::Never
    };
    let request = ResumeRequest {
        reload: reload_policy,
        confirm_reload: reload.confirm,
        agent: agent.map(|name| AgentSelection::Named {
            name,
            base_directory: context.cwd.clone(),
        }),
        advance: control.to_advance(),
        retries_steps: !no_retry,
        ..ResumeRequest::new(context.run_id, create_witness(context))
    };
    let outcome = match context.project.resume_run(request) {
        Ok(outcome) => outcome,
        Err(error) => {
            let Some(ProjectError::RunCancelled { run }) = error.downcast_ref() else {
                return Err(error);
            };
            print_stderr(&format!(
                "Run {run} was cancelled; `flow run` starts a new one."
            ));
            return Ok(Exit::Cancelled);
        }
    };
    if outcome.is_workflow_unchanged {
        print_stderr("The workflow has not changed.");
    }
    print_progress_events(outcome.reload_events);
    if outcome.was_done && context.run_id.is_none() {
        print_stderr(
            "The last active run is done. `flow runs` lists the others, and --run selects one.",
        );
    }
    match outcome.driver {
        Ok(mut engine) => run_in_foreground(context, &mut engine, control),
        Err(owner) if outcome.has_effect => {
            print_sent_to_owner(outcome.run_id, &owner);
            Ok(Exit::Success)
        }
        Err(owner) => Err(ProjectError::RunAlreadyOwned {
            run: outcome.run_id,
            owner,
        }
        .into()),
    }
}
