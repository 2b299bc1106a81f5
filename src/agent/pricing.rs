//! Conversion of token counts to cost. Prices come from the config, because a built-in price table
//! would be outdated within months.

use std::ops::Add;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Player;
use crate::journal::Usage;

/// The price of a cache write as a multiple of the input price, at Anthropic and at OpenAI.
const CACHE_WRITE_MULTIPLIER: f64 = 1.25;
/// The same for an Anthropic cache entry with a lifetime of one hour.
const ONE_HOUR_CACHE_WRITE_MULTIPLIER: f64 = 2.0;

/// Token prices in US dollars per million tokens.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// The price of input tokens.
    pub input: f64,
    /// The price of output tokens, including reasoning tokens.
    pub output: f64,
    /// The price of input tokens that are read from a cache. Defaults to `input`.
    pub(crate) cached: Option<f64>,
    /// The price of input tokens that are written to a cache. Defaults to 1.25 times `input`, and
    /// to twice `input` for a one-hour cache entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cache_write: Option<f64>,
}

impl Price {
    /// Returns the cost of `tokens` in US dollars.
    fn compute_cost(self, tokens: TokenCounts) -> f64 {
        let get_write_price = |multiplier| self.cache_write.unwrap_or(self.input * multiplier);
        let categories = [
            (tokens.input, self.input),
            (tokens.cached, self.cached.unwrap_or(self.input)),
            (tokens.cache_write, get_write_price(CACHE_WRITE_MULTIPLIER)),
            (
                tokens.one_hour_cache_write,
                get_write_price(ONE_HOUR_CACHE_WRITE_MULTIPLIER),
            ),
            (tokens.output, self.output),
        ];
        let costs = categories.map(|(count, price)| count as f64 * price);
        costs.iter().sum::<f64>() / 1e6
    }

    /// Returns the configured prices, with zero for an omitted one.
    fn list_prices(self) -> [f64; 4] {
        [
            self.input,
            self.output,
            self.cached.unwrap_or(0.0),
            self.cache_write.unwrap_or(0.0),
        ]
    }

    fn is_free(self) -> bool {
        self.list_prices().iter().all(|price| *price == 0.0)
    }

    /// Returns whether any of the prices is negative.
    pub(super) fn is_negative(self) -> bool {
        self.list_prices().iter().any(|price| *price < 0.0)
    }
}

/// Token counts by billing category. No token is in two categories.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct TokenCounts {
    /// Input tokens that were neither read from a cache nor written to one.
    pub input: u64,
    /// Input tokens that were read from a cache.
    pub(crate) cached: u64,
    /// Input tokens that were written to a cache with the default lifetime.
    pub(crate) cache_write: u64,
    /// Input tokens that were written to a cache with a lifetime of one hour.
    pub(crate) one_hour_cache_write: u64,
    /// Output tokens, including reasoning tokens.
    pub output: u64,
}

impl TokenCounts {
    /// Creates the counts from a `total_input` that includes `cached`.
    pub(crate) fn with_cached(total_input: u64, cached: u64, output: u64) -> Self {
        Self {
            input: total_input.saturating_sub(cached),
            cached,
            output,
            ..Self::default()
        }
    }

    /// Moves `count` tokens from `input` to `cache_write`, for an API whose input count includes
    /// its cache writes.
    pub(crate) fn with_cache_write(self, count: u64) -> Self {
        let cache_write = count.min(self.input);
        Self {
            input: self.input - cache_write,
            cache_write,
            ..self
        }
    }

    /// Reads a `usage` object of Anthropic's Messages API. A missing count is zero.
    pub(crate) fn from_anthropic_usage(usage: &Value) -> Self {
        let get_count = |value: &Value| value.as_u64().unwrap_or(0);
        let all_writes = get_count(&usage["cache_creation_input_tokens"]);
        let one_hour_writes = get_count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
        Self {
            input: get_count(&usage["input_tokens"]),
            cached: get_count(&usage["cache_read_input_tokens"]),
            cache_write: all_writes.saturating_sub(one_hour_writes),
            one_hour_cache_write: one_hour_writes,
            output: get_count(&usage["output_tokens"]),
        }
    }

    /// Returns the number of input tokens in all categories.
    pub(crate) fn total_input(self) -> u64 {
        self.input
            .saturating_add(self.cached)
            .saturating_add(self.cache_write)
            .saturating_add(self.one_hour_cache_write)
    }

    pub(crate) fn total(self) -> u64 {
        self.total_input().saturating_add(self.output)
    }
}

impl Add for TokenCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            one_hour_cache_write: self
                .one_hour_cache_write
                .saturating_add(other.one_hour_cache_write),
            output: self.output.saturating_add(other.output),
        }
    }
}

impl Player {
    /// Returns the usage for `tokens`. The configured price takes precedence over `reported_usd`,
    /// the cost that the agent reported.
    pub(super) fn compute_usage(&self, tokens: TokenCounts, reported_usd: Option<f64>) -> Usage {
        let usd = match self.price {
            Some(price) if tokens.total() > 0 => Some(price.compute_cost(tokens)),
            _ => reported_usd,
        };
        Usage {
            tokens: tokens.total(),
            usd: usd.unwrap_or(0.0),
            unpriced_tokens: if usd.is_some() { 0 } else { tokens.total() },
            ..Usage::default()
        }
    }

    /// Returns the usage of a request that reported no token counts. Its cost is known only if the
    /// configured price is zero.
    pub(super) fn unknown_usage(&self) -> Usage {
        let is_free = self.price.is_some_and(Price::is_free);
        Usage {
            calls_without_cost: u32::from(!is_free),
            ..Usage::UNKNOWN
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cache_writes_cost_more_than_input_unless_price_is_configured() {
        let tokens = TokenCounts::from_anthropic_usage(&json!({
            "input_tokens": 1_000_000,
            "cache_read_input_tokens": 1_000_000,
            "cache_creation_input_tokens": 3_000_000,
            "cache_creation": { "ephemeral_1h_input_tokens": 1_000_000 },
            "output_tokens": 1_000_000,
        }));
        let mut price = Price {
            input: 4.0,
            output: 20.0,
            cached: Some(0.5),
            cache_write: None,
        };
        assert_eq!(tokens.total(), 6_000_000);
        assert_eq!(price.compute_cost(tokens), 4.0 + 0.5 + 10.0 + 8.0 + 20.0);
        price.cache_write = Some(1.0);
        assert_eq!(price.compute_cost(tokens), 4.0 + 0.5 + 3.0 + 20.0);
    }
}
