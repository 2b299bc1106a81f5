//! [`BudgetGuard`], which compares a run's usage with its budget.

use std::time::Duration;

use super::run_state::Run;
use crate::agent::Player;
use crate::schedule::{Job, RunPhase};
use crate::workflow::{BudgetMetric, BudgetUsage, StepPath};

/// Whether the budget allows a step to start.
pub(super) enum Admission {
    Allowed,
    /// Undecided until the running agents have reported their usage.
    Deferred,
    /// Not allowed within the current budget, for this reason.
    Denied(String),
}

impl Run {
    /// Returns the amounts that count against the budget: the usage of this run, and of the earlier
    /// runs of its trigger series.
    pub(crate) fn get_series_usage(&self) -> BudgetUsage {
        let guard = BudgetGuard::new(self);
        BudgetMetric::ALL
            .map(|metric| (metric, guard.used_amount(metric)))
            .into()
    }
}

/// A read-only view of a run's budget and usage.
pub(super) struct BudgetGuard<'a> {
    run: &'a Run,
}

impl<'a> BudgetGuard<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        Self { run }
    }

    fn used_amount(&self, metric: BudgetMetric) -> f64 {
        let earlier_amount = self.run.parameters.earlier_usage.get(&metric);
        self.run.usage_tracker.used_amount(metric) + earlier_amount.unwrap_or(&0.0)
    }

    /// Returns a description of the first limit that the run has reached, if any.
    pub(crate) fn describe_reached_limit(&self) -> Option<String> {
        for (metric, limit) in self.run.schedule.budget().limits() {
            let used_amount = self.used_amount(metric);
            if used_amount >= limit {
                let subject = if self.run.parameters.earlier_usage.is_empty() {
                    "The run"
                } else {
                    "This series of triggered runs"
                };
                return Some(format!(
                    "{subject} has used {}, and its budget is {}.",
                    metric.format_amount(used_amount),
                    metric.format_amount(limit)
                ));
            }
        }
        None
    }

    /// Returns the unused amount of `metric`, or `None` if the budget does not limit it.
    pub(crate) fn remaining_amount(&self, metric: BudgetMetric) -> Option<f64> {
        let limit = self.run.schedule.budget().limit(metric)?;
        Some((limit - self.used_amount(metric)).max(0.0))
    }

    /// Returns the unused running time, or `None` if the budget does not limit it.
    pub(crate) fn remaining_time(&self) -> Option<Duration> {
        self.remaining_amount(BudgetMetric::Time)
            .map(Duration::from_secs_f64)
    }

    /// Decides whether `job` may start while the steps in `running_agents` are running.
    ///
    /// Many agents report usage only when they finish. Another agent may therefore start only if
    /// the budget would last even if each running agent used as much as the most expensive start
    /// so far.
    pub(crate) fn admit_job(&self, job: &Job, running_agents: &[&StepPath]) -> Admission {
        let player = self.run.find_player(job);
        if player.is_none() && self.run.schedule.history().phase() != RunPhase::Open {
            // The commands in `finally` clean up, so they run regardless of the budget.
            return Admission::Allowed;
        }
        let external_player = player.filter(|player| player.agent.is_external());
        let denial_reason = self
            .describe_reached_limit()
            .or_else(|| self.describe_unknown_cost(job, external_player?));
        if let Some(reason) = denial_reason {
            // The denial waits for the running agents, so that the user sees final figures.
            return if running_agents.is_empty() {
                Admission::Denied(reason)
            } else {
                Admission::Deferred
            };
        }
        if external_player.is_none()
            || running_agents.is_empty()
            || (self.has_headroom(BudgetMetric::Tokens, running_agents)
                && self.has_headroom(BudgetMetric::Usd, running_agents))
        {
            Admission::Allowed
        } else {
            Admission::Deferred
        }
    }

    /// Returns why a cost limit cannot be enforced if `player` runs `job`. Returns `None` if it can
    /// be, or if the budget has no cost limit.
    fn describe_unknown_cost(&self, job: &Job, player: &Player) -> Option<String> {
        self.remaining_amount(BudgetMetric::Usd)?;
        if let Some(reason) = player.describe_unknown_cost() {
            return Some(format!("For {}, {reason}.", job.step));
        }
        let step = self.run.usage_tracker.unpriced_step()?;
        Some(format!(
            "The agent of {step} did not report its cost, so the cost limit cannot be enforced. \
             If the agent has no `price` in the configuration, set one."
        ))
    }

    /// Returns whether some of `metric` is estimated to remain after `running_agents` finish.
    fn has_headroom(&self, metric: BudgetMetric, running_agents: &[&StepPath]) -> bool {
        let Some(remaining_amount) = self.remaining_amount(metric) else {
            return true;
        };
        self.run
            .usage_tracker
            .estimate_outstanding_amount(metric, running_agents)
            .is_some_and(|outstanding_amount| outstanding_amount < remaining_amount)
    }
}
