//! [`Budget`], the limits on a run's tokens, cost and time.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::text;

/// The exclusive upper bound of a limit, in the unit of its metric.
const MAX_AMOUNT: f64 = 1e15;

/// A quantity that a budget can limit.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum BudgetMetric {
    /// The number of input and output tokens.
    Tokens,
    /// The cost in US dollars.
    Usd,
    /// The number of seconds during which any step is running.
    Time,
}

/// The limit for each metric. A null limit removes the limit that an earlier budget set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget(BTreeMap<BudgetMetric, Option<f64>>);

/// The used amount of each metric.
pub type BudgetUsage = BTreeMap<BudgetMetric, f64>;

/// An error from parsing a budget.
#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    /// An entry does not have the form `METRIC=AMOUNT`.
    #[error(
        "invalid budget `{entry}`: expected METRIC=AMOUNT, such as usd=5, tokens=2M or time=3h"
    )]
    MissingAmount {
        /// The malformed entry.
        entry: String,
    },
    /// The metric does not exist.
    #[error(
        "unknown budget metric `{name}`; {}",
        text::format_suggestion(name, BudgetMetric::ALL.map(BudgetMetric::name))
    )]
    UnknownMetric {
        /// The requested metric.
        name: String,
    },
    /// The amount is malformed or out of range.
    #[error(
        "invalid amount `{value}` for `{}`: expected a value such as {}",
        metric.name(),
        metric.example_amounts()
    )]
    InvalidAmount {
        /// The metric that the amount is for.
        metric: BudgetMetric,
        /// The rejected text.
        value: String,
    },
}

impl From<BudgetError> for Error {
    fn from(error: BudgetError) -> Self {
        Self::invalid_input(error)
    }
}

impl BudgetMetric {
    pub(crate) const ALL: [Self; 3] = [Self::Tokens, Self::Usd, Self::Time];

    /// Returns the key that sets this metric in a budget.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Usd => "usd",
            Self::Time => "time",
        }
    }

    /// Formats `amount` with the unit of this metric, as in `1,500 tokens` or `$0.50`.
    pub fn format_amount(self, amount: f64) -> String {
        match self {
            Self::Tokens => format!("{} tokens", text::format_thousands(amount as u64)),
            Self::Usd if amount > 0.0 && amount < 0.0001 => "under $0.0001".to_owned(),
            Self::Usd if amount > 0.0 && amount < 0.1 => format!("${amount:.4}"),
            Self::Usd => format!("${amount:.2}"),
            Self::Time => text::format_duration(Duration::from_secs_f64(amount)),
        }
    }

    fn example_amounts(self) -> &'static str {
        match self {
            Self::Tokens => "500000, 500k or 2M",
            Self::Usd => "5 or 0.50",
            Self::Time => "90m or 2h",
        }
    }

    fn parse_amount(self, value: &str) -> Result<f64, BudgetError> {
        let amount = match self {
            Self::Tokens => parse_token_count(value),
            Self::Usd => parse_number(value.trim_start_matches('$')),
            Self::Time => humantime::parse_duration(value)
                .ok()
                .map(|duration| duration.as_secs_f64()),
        };
        match amount {
            Some(amount) if (0.0..MAX_AMOUNT).contains(&amount) => Ok(amount),
            _ => Err(BudgetError::InvalidAmount {
                metric: self,
                value: value.to_owned(),
            }),
        }
    }
}

fn parse_number(value: &str) -> Option<f64> {
    value.trim().parse().ok()
}

/// Parses a number that may have `_` separators and the suffix `k` or `M`, in either case.
fn parse_token_count(value: &str) -> Option<f64> {
    let normalized = value.replace('_', "").to_lowercase();
    if let Some(thousands) = normalized.strip_suffix('k') {
        Some(parse_number(thousands)? * 1e3)
    } else if let Some(millions) = normalized.strip_suffix('m') {
        Some(parse_number(millions)? * 1e6)
    } else {
        parse_number(&normalized)
    }
}

impl Budget {
    /// Parses `value` as the limit for the metric `name`. The value `none` removes the limit.
    pub(crate) fn set_limit(&mut self, name: &str, value: &str) -> Result<(), BudgetError> {
        let Some(metric) = BudgetMetric::ALL
            .into_iter()
            .find(|metric| metric.name() == name.trim())
        else {
            return Err(BudgetError::UnknownMetric {
                name: name.to_owned(),
            });
        };
        let limit = match value.trim() {
            "none" => None,
            amount => Some(metric.parse_amount(amount)?),
        };
        self.0.insert(metric, limit);
        Ok(())
    }

    /// Returns a copy of this budget in which the entries of `overrides` take precedence.
    #[must_use]
    pub fn with_overrides(&self, overrides: &Self) -> Self {
        let mut limits = self.0.clone();
        limits.extend(&overrides.0);
        Self(limits)
    }

    /// Returns the limit for `metric`.
    pub(crate) fn limit(&self, metric: BudgetMetric) -> Option<f64> {
        *self.0.get(&metric)?
    }

    /// Returns each metric that has a limit, with that limit.
    pub fn limits(&self) -> impl Iterator<Item = (BudgetMetric, f64)> {
        self.0
            .iter()
            .filter_map(|(metric, limit)| Some((*metric, (*limit)?)))
    }

    /// Returns whether the budget neither sets nor removes a limit.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Budget {
    type Err = BudgetError;

    /// Parses comma-separated entries, such as `usd=5,time=3h`.
    fn from_str(entries: &str) -> Result<Self, BudgetError> {
        let mut budget = Self::default();
        for entry in entries.split(',') {
            let Some((name, value)) = entry.split_once('=') else {
                return Err(BudgetError::MissingAmount {
                    entry: entry.to_owned(),
                });
            };
            budget.set_limit(name, value)?;
        }
        Ok(budget)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Do not reword: this text is exported to decisions.md, whose lines are merged by equality.
        let entries = self.0.iter().map(|(metric, limit)| match limit {
            Some(limit) => metric.format_amount(*limit),
            None => format!("no cap on {}", metric.name()),
        });
        formatter.write_str(&text::format_list(entries, BudgetMetric::ALL.len()))
    }
}
