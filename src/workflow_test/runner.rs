//! Runs the tests of one file: drives the engine, and makes the scripted decisions when it waits.

use std::collections::HashMap;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::assertions::check_expectations;
use super::coverage::BranchCoverage;
use super::error::TestError;
use super::file::{DecisionKeyword, ScriptedDecision, TestCase, TestFile};
use crate::agent::{Agent, Cast, Player, Script};
use crate::document::Source;
use crate::engine::{Drive, Engine, Run, Stop};
use crate::error::{Error, IoContext, Result};
use crate::journal::Witness;
use crate::project::{
    Action, ActionId, ActionRequest, Launch, LoadedWorkflow, Project, ProjectError, Target,
    list_allowed_actions,
};
use crate::schedule::PendingAction;
use crate::workflow::{SourceLoader, StepPath};
use crate::workspace;

/// The result of one test.
#[derive(Debug, Serialize)]
pub struct TestResult {
    /// The name of the test file.
    pub file: String,
    /// The name of the test.
    pub test: String,
    /// A message for each expectation that was not met. Empty if the test passed.
    pub failures: Vec<String>,
}

/// Runs the tests of one file.
pub(super) struct TestRunner<'a> {
    file: &'a TestFile,
    file_name: &'a str,
    base_directory: &'a Path,
    /// The workflows that have been loaded, by name.
    workflows: HashMap<String, LoadedWorkflow>,
}

impl<'a> TestRunner<'a> {
    /// Creates a runner for `file`, whose `file_name` is relative to `base_directory`.
    pub(crate) fn new(file: &'a TestFile, file_name: &'a str, base_directory: &'a Path) -> Self {
        Self {
            file,
            file_name,
            base_directory,
            workflows: HashMap::new(),
        }
    }

    /// Runs each test in its own temporary project, and passes its result to `on_result`.
    pub(crate) fn run_all(
        &mut self,
        coverage: &mut BranchCoverage,
        on_result: &mut dyn FnMut(TestResult),
    ) -> Result<()> {
        let tests = &self.file.tests;
        for (name, test) in tests {
            let directory = tempfile::tempdir().context("create a temporary project")?;
            // The project is new, so the chain of `after` tests runs again, earliest first.
            let chain = std::iter::successors(Some(test), |test| tests.get(test.after.as_ref()?));
            let predecessors: Vec<&TestCase> = chain.skip(1).collect();
            for predecessor in predecessors.into_iter().rev() {
                self.run_test(predecessor, directory.path())?;
            }
            let (run, mut failures) = self.run_test(test, directory.path())?;
            failures.extend(check_expectations(&test.expect, &run));
            coverage.record_run(&run);
            on_result(TestResult {
                file: self.file_name.to_owned(),
                test: name.clone(),
                failures,
            });
        }
        Ok(())
    }

    /// Runs `test` in the project `directory`. Returns the run, and a failure message for each
    /// scripted decision or command that was refused or not used.
    fn run_test(&mut self, test: &TestCase, directory: &Path) -> Result<(Run, Vec<String>)> {
        self.write_project_files(test, directory)?;
        let project = Project::at(directory)?;
        let workflow = self.load_workflow(test.workflow.as_ref().unwrap_or(&self.file.workflow))?;
        let mut engine = project.start(Launch {
            inputs: test.inputs.clone().unwrap_or_default(),
            // The project is temporary, and has only the code that the test gives it.
            allow_existing_code: true,
            ..Launch::new(workflow, self.build_cast(test)?, build_witness())
        })?;
        let mut failures = drive_with_decisions(&project, &mut engine, test)?;

        let run = project.load_run(Some(engine.run().id()))?;
        for (name, _) in test.commands.iter().flatten() {
            let suffix = StepPath::from(name.as_str());
            let mut steps = run.schedule.history().steps();
            if !steps.any(|(step, _)| step.matches_suffix(&suffix)) {
                failures.push(format!("the command of {name} never ran"));
            }
        }
        Ok((run, failures))
    }

    fn write_project_files(&self, test: &TestCase, directory: &Path) -> Result<()> {
        for (name, content) in test.files.iter().flatten() {
            let mut components = Path::new(name).components();
            if !components.all(|component| matches!(component, Component::Normal(_))) {
                return Err(TestError::InvalidPath {
                    file: self.file_name.to_owned(),
                    path: name.clone(),
                }
                .into());
            }
            let path = directory.join(name);
            workspace::write_file(&path, content).with_path("write", &path)?;
        }
        Ok(())
    }

    /// Loads `reference`: a path relative to the test file, or the name of a workflow.
    fn load_workflow(&mut self, reference: &str) -> Result<LoadedWorkflow> {
        let name = if reference.contains(['.', '/']) {
            SourceLoader::resolve_name(self.file_name, reference)
        } else {
            reference.to_owned()
        };
        if let Some(workflow) = self.workflows.get(&name) {
            return Ok(workflow.clone());
        }
        let workflow = LoadedWorkflow::load(&name, self.base_directory)?;
        if workflow.is_builtin_fallback {
            return Err(TestError::WorkflowNotFound {
                file: self.file_name.to_owned(),
                workflow: name,
            }
            .into());
        }
        self.workflows.insert(name, workflow.clone());
        Ok(workflow)
    }

    /// Returns the scripted agent and commands of `test`. Its replies override those of the file's
    /// script.
    fn build_cast(&self, test: &TestCase) -> Result<Cast> {
        let mut script = json!({ "replies": {} });
        if let Some(reference) = &self.file.script {
            let name = SourceLoader::resolve_name(self.file_name, reference);
            let source = Source::load(&name, &self.base_directory.join(&name))?;
            script = json!(Script::parse(&source)?);
        }
        for (key, replies) in test.replies.iter().flatten() {
            script["replies"][key] = json!(replies);
        }
        // The merged script is parsed again, which validates the test's replies.
        let source_name = format!("the replies in {}", self.file_name);
        let source = Source::new(source_name, &format!("{script:#}"));
        let script = Arc::new(Script::parse(&source)?);
        Ok(Cast {
            command_stubs: Some(test.commands.clone().unwrap_or_default()),
            ..Cast::of(Player::new("scripted test", Agent::Script { script }))
        })
    }
}

fn build_witness() -> Witness {
    Witness {
        who: "test".to_owned(),
        via: "flow test".to_owned(),
    }
}

/// Drives `engine` until its run ends, or until `test` has no decision for any pending action.
/// Returns a failure message for each scripted decision that was refused or not used.
fn drive_with_decisions(
    project: &Project,
    engine: &mut Engine,
    test: &TestCase,
) -> Result<Vec<String>> {
    let mut unused_decisions: Vec<(StepPath, &[ScriptedDecision])> = test
        .decisions
        .iter()
        .flatten()
        .map(|(step, decisions)| (step.as_str().into(), &decisions[..]))
        .collect();
    let mut undecided = Vec::new();
    let mut failures = Vec::new();
    while drive_serially(engine)? == Stop::Waiting {
        let next_pending = engine
            .run()
            .schedule
            .pending_actions()
            .find(|pending| !undecided.contains(*pending));
        let Some(pending) = next_pending.cloned() else {
            break;
        };
        let decision = unused_decisions
            .iter_mut()
            .filter(|(suffix, _)| pending.step.matches_suffix(suffix))
            .find_map(|(_, decisions)| decisions.split_off_first());
        let Some(action) = select_action(&pending, decision)? else {
            undecided.push(pending);
            continue;
        };
        let request = ActionRequest::new(None, Target::from(&pending), action, build_witness());
        match project.perform_action_on_engine(engine, request) {
            Ok(()) => {}
            Err(error) if is_refused_decision(&error) => {
                failures.push(format!(
                    "the decision at {} was refused: {error}",
                    pending.step
                ));
                break;
            }
            Err(error) => return Err(error),
        }
    }
    for (step, decisions) in unused_decisions {
        if !decisions.is_empty() {
            failures.push(format!("a decision for {step} was never asked for"));
        }
    }
    Ok(failures)
}

/// Returns whether `error` fails only the test. A `to` that names no step, or several, is instead
/// an error in the test file.
fn is_refused_decision(error: &Error) -> bool {
    let is_invalid_step_name = matches!(
        error.downcast_ref(),
        Some(ProjectError::StepNotFound { .. } | ProjectError::AmbiguousStep { .. })
    );
    matches!(error, Error::User(_)) && !is_invalid_step_name
}

/// Drives the run one step at a time, which makes the order of the starts deterministic.
fn drive_serially(engine: &mut Engine) -> Result<Stop> {
    let options = Drive {
        max_jobs: Some(1),
        ..Drive::default()
    };
    engine.drive(options, &mut drop)
}

/// Returns the action that `decision` describes, or `None` to leave `pending` undecided. Without a
/// `decision`, a gate is approved unless that takes an override.
fn select_action(
    pending: &PendingAction,
    decision: Option<&ScriptedDecision>,
) -> Result<Option<Action>> {
    let Some(decision) = decision else {
        let can_approve_gate = list_allowed_actions(pending)
            .iter()
            .any(|allowed| matches!(allowed.id, ActionId::Approve | ActionId::TakeRoute));
        return Ok(can_approve_gate.then_some(Action::Approve));
    };
    let reject = |message: &str, to: &Option<String>| Action::Reject {
        message: message.to_owned(),
        to: to.clone(),
        comments: Vec::new(),
    };
    let action = match decision {
        ScriptedDecision::Keyword(keyword) => match keyword {
            DecisionKeyword::Approve => Action::Approve,
            DecisionKeyword::Override => Action::Override,
            DecisionKeyword::Reject => reject("", &None),
            DecisionKeyword::Skip => Action::Skip,
            DecisionKeyword::Wait => return Ok(None),
        },
        ScriptedDecision::WithText(text) => match (&text.reject, &text.answer) {
            (Some(message), None) => reject(message, &text.to),
            (None, Some(value)) if text.to.is_none() => Action::Answer {
                value: value.clone(),
            },
            _ => {
                let step = pending.step.clone();
                return Err(TestError::InvalidDecision { step }.into());
            }
        },
    };
    Ok(Some(action))
}
