//! Compares a run with the expectations of its test.

use super::file::{Expectations, TestOutcome};
use crate::engine::Run;
use crate::journal::{Event, RunOutcome, StepResult};
use crate::paths::StepFile;
use crate::schedule::RunPhase;
use crate::text;
use crate::workflow::StepPath;

pub(super) fn get_outcome(run: &Run) -> TestOutcome {
    match run.schedule.history().phase() {
        RunPhase::Ended(RunOutcome::Done) => TestOutcome::Done,
        RunPhase::Ended(RunOutcome::Cancelled) => TestOutcome::Cancelled,
        RunPhase::Ended(_) => TestOutcome::Failed,
        RunPhase::Open | RunPhase::Closing(_) => TestOutcome::Waiting,
    }
}

/// Returns the step of each start in `run`, in order.
pub(super) fn list_started_steps(run: &Run) -> Vec<&StepPath> {
    run.journal
        .iter()
        .filter_map(|entry| match &entry.event {
            Event::Started { step, .. } => Some(step),
            _ => None,
        })
        .collect()
}

/// Returns a message for each part of `expectations` that `run` does not meet.
pub(super) fn check_expectations(expectations: &Expectations, run: &Run) -> Vec<String> {
    let mut checker = RunChecker {
        run,
        started_steps: list_started_steps(run),
        failures: Vec::new(),
    };
    checker.check_outcome(expectations);
    if let Some(expected) = &expectations.path {
        checker.check_path(expected);
    }
    for (name, expected) in expectations.starts.iter().flatten() {
        checker.check_start_count(name, *expected);
    }
    for (name, expected) in expectations.briefings.iter().flatten() {
        checker.check_briefing(name, expected);
    }
    for (name, expected) in expectations.commands.iter().flatten() {
        checker.check_command(name, expected);
    }
    for (name, expected) in expectations.outputs.iter().flatten() {
        checker.check_output(name, expected);
    }
    checker.failures
}

/// Collects the failures of one run. In its methods, a step's `name` is a suffix of its path.
struct RunChecker<'a> {
    run: &'a Run,
    started_steps: Vec<&'a StepPath>,
    failures: Vec<String>,
}

impl<'a> RunChecker<'a> {
    /// Checks `outcome`, `reason` and `waits_at`.
    fn check_outcome(&mut self, expectations: &Expectations) {
        let schedule = &self.run.schedule;
        let reason = schedule.history().end_reason();
        let titles =
            text::format_list(schedule.pending_actions().map(|pending| pending.title()), 5);
        let outcome = get_outcome(self.run);
        if outcome != expectations.outcome {
            let message = format!(
                "the outcome is {}, not {}. {reason}{titles}",
                text::format_variant(&outcome),
                text::format_variant(&expectations.outcome)
            );
            self.failures.push(message.trim_end().to_owned());
        }
        if let Some(expected) = &expectations.reason
            && !reason.contains(expected)
        {
            self.failures
                .push(format!("the reason lacks \"{expected}\": {reason}"));
        }
        if let Some(name) = &expectations.waits_at
            && !schedule
                .pending_actions()
                .any(|pending| has_name(&pending.step, name))
        {
            self.failures
                .push(format!("{name} does not wait. {titles}"));
        }
    }

    fn check_path(&mut self, expected: &[String]) {
        let actual = &self.started_steps;
        let is_equal = actual.len() == expected.len()
            && actual
                .iter()
                .zip(expected)
                .all(|(step, name)| has_name(step, name));
        if !is_equal {
            self.failures.push(format!(
                "the path is [{}], not [{}]",
                text::format_list(actual, 200),
                text::format_list(expected, 200)
            ));
        }
    }

    /// Checks the number of starts of the step `name` and the steps inside it.
    fn check_start_count(&mut self, name: &str, expected: usize) {
        // Without this check, a misspelled name would satisfy an expected count of 0.
        let path = StepPath::from(name);
        let step_ids: Vec<&str> = path.segments().iter().map(|(id, _)| *id).collect();
        let name_without_keys = step_ids.join(".");
        let plan = self.run.schedule.plan();
        if !plan
            .steps()
            .any(|(id, _)| has_name(&plan.step_path(id), &name_without_keys))
        {
            self.failures
                .push(format!("the workflow has no step {name}"));
            return;
        }
        let actual = self
            .started_steps
            .iter()
            .filter(|step| step.prefixes().any(|prefix| has_name(&prefix.into(), name)))
            .count();
        if actual != expected {
            let actual = text::format_count(actual, "time");
            self.failures
                .push(format!("{name} started {actual}, not {expected}"));
        }
    }

    fn check_briefing(&mut self, name: &str, expected_texts: &[String]) {
        let Some(briefing) = self.read_last_briefing(name) else {
            self.failures.push(format!("{name} was never briefed"));
            return;
        };
        for expected in expected_texts {
            if !briefing.contains(expected) {
                self.failures
                    .push(format!("the briefing of {name} lacks \"{expected}\""));
            }
        }
    }

    fn check_command(&mut self, name: &str, expected: &str) {
        let history = self.run.schedule.history();
        let result = self
            .find_last_started(name)
            .and_then(|step| history.step(step).result.as_ref());
        let Some(StepResult::Command(actual)) = result else {
            self.failures.push(format!("{name} ran no command"));
            return;
        };
        if actual.command != expected.trim() {
            self.failures.push(format!(
                "the command of {name} is `{}`, not `{expected}`",
                actual.command
            ));
        }
    }

    fn check_output(&mut self, name: &str, expected: &serde_json::Value) {
        let outputs = self.run.schedule.outputs();
        let actual = match outputs.and_then(|outputs| outputs.get(name)) {
            Some(actual) if actual == expected => return,
            Some(actual) => actual.to_string(),
            None => "missing".to_owned(),
        };
        self.failures
            .push(format!("the output `{name}` is {actual}, not {expected}"));
    }

    fn find_last_started(&self, name: &str) -> Option<&'a StepPath> {
        let mut steps = self.started_steps.iter().copied();
        steps.rfind(|step| has_name(step, name))
    }

    fn read_last_briefing(&self, name: &str) -> Option<String> {
        let schedule = &self.run.schedule;
        let history = schedule.history().step(self.find_last_started(name)?);
        let start_number = *history.start_numbers.last()?;
        let paths = &schedule.context().paths;
        let file = paths.step_file(self.run.id(), start_number, StepFile::Briefing);
        std::fs::read_to_string(file).ok()
    }
}

fn has_name(step: &StepPath, name: &str) -> bool {
    step.matches_suffix(&name.into())
}
