//! Token and cost accounting for agent calls.

use std::ops::{Add, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Token count and cost. Unknown amounts are counted separately, so that they are not mistaken for
/// zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// The known number of input and output tokens.
    pub tokens: u64,
    /// The known cost, in US dollars.
    pub usd: f64,
    /// The part of `tokens` whose cost is unknown.
    #[serde(rename = "unpriced")]
    pub unpriced_tokens: u64,
    /// The number of calls that did not report all of their tokens.
    #[serde(rename = "uncounted")]
    pub calls_without_tokens: u32,
    /// The number of those calls that did not report a cost either.
    #[serde(rename = "unbilled")]
    pub calls_without_cost: u32,
}

impl Usage {
    /// The usage of one call that reported neither tokens nor cost.
    pub(crate) const UNKNOWN: Self = Self {
        tokens: 0,
        usd: 0.0,
        unpriced_tokens: 0,
        calls_without_tokens: 1,
        calls_without_cost: 1,
    };

    /// Returns the token count, or `None` if part of it is unknown.
    pub(crate) fn exact_tokens(&self) -> Option<u64> {
        (self.calls_without_tokens == 0).then_some(self.tokens)
    }

    /// Returns the cost in US dollars, or `None` if part of it is unknown.
    pub(crate) fn exact_cost(&self) -> Option<f64> {
        (self.unpriced_tokens == 0 && self.calls_without_cost == 0).then_some(self.usd)
    }

    /// Returns [`Self::UNKNOWN`] if the token count is zero, since every model response uses
    /// tokens. Otherwise returns `self`.
    #[must_use]
    pub(crate) fn or_unknown(self) -> Self {
        if self.tokens == 0 {
            Self::UNKNOWN
        } else {
            self
        }
    }

    /// Returns whether no usage, known or unknown, has been recorded.
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            // JSON cannot represent infinity, which would make the journal unreadable.
            usd: (self.usd + other.usd).min(f64::MAX),
            unpriced_tokens: self.unpriced_tokens.saturating_add(other.unpriced_tokens),
            calls_without_tokens: self.calls_without_tokens + other.calls_without_tokens,
            calls_without_cost: self.calls_without_cost + other.calls_without_cost,
        }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            usd: (self.usd - other.usd).max(0.0),
            unpriced_tokens: self.unpriced_tokens.saturating_sub(other.unpriced_tokens),
            calls_without_tokens: self
                .calls_without_tokens
                .saturating_sub(other.calls_without_tokens),
            calls_without_cost: self
                .calls_without_cost
                .saturating_sub(other.calls_without_cost),
        }
    }
}
