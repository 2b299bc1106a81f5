//! Usage accounting for an ACP session, in which agents report tokens and cost incompletely and in
//! different ways.

use agent_client_protocol::v1::schema::{PromptResponse, UsageUpdate};

use super::AcpQuirks;
use crate::agent::Player;
use crate::agent::pricing::TokenCounts;
use crate::journal::Usage;

/// The usage of one session, and whether it is complete.
#[derive(Default)]
pub(super) struct SessionUsage<'a> {
    quirks: AcpQuirks<'a>,
    completed_turn_tokens: TokenCounts,
    /// The sum of the incremental usage updates in the current turn.
    current_turn_tokens: u64,
    /// Whether some tokens of the session will never be reported.
    has_unreported_tokens: bool,
    /// Whether the current turn has used tokens that only its response will report.
    has_pending_tokens: bool,
    /// Whether the current turn has a tool call.
    has_called_tool: bool,
    /// The session's total cost according to the agent.
    reported_usd: Option<f64>,
}

impl<'a> SessionUsage<'a> {
    pub(crate) fn new(quirks: AcpQuirks<'a>) -> Self {
        Self {
            quirks,
            ..Self::default()
        }
    }

    /// Records that the model has produced output in the current turn.
    pub(crate) fn record_model_output(&mut self) {
        self.has_pending_tokens = !self.quirks.has_incremental_usage_updates;
    }

    /// Records a tool call, which means that the turn has more than one model request.
    pub(crate) fn record_tool_call(&mut self) {
        self.has_called_tool = true;
        self.has_unreported_tokens |= self.quirks.reports_only_last_request;
    }

    pub(crate) fn record_update(&mut self, update: &UsageUpdate) {
        // An agent reports a cost of zero for a model whose price it does not know.
        if let Some(cost) = &update.cost
            && cost.currency == "USD"
            && cost.amount > 0.0
        {
            self.reported_usd = Some(cost.amount);
        }
        if self.quirks.has_incremental_usage_updates {
            self.current_turn_tokens += update.used;
        }
    }

    /// Ends the current turn, and returns whether it is known to have made a model request.
    /// `response` is `None` if the prompt request failed.
    pub(crate) fn finish_turn(&mut self, response: Option<&PromptResponse>) -> bool {
        let turn_tokens = match response.and_then(|response| response.usage.as_ref()) {
            Some(usage) => {
                // Agents differ on whether `input_tokens` includes cached tokens, so the input is
                // derived from the total.
                let input = usage.total_tokens.saturating_sub(usage.output_tokens);
                let mut output = usage.output_tokens;
                // Gemini, the agent with incremental updates, omits thought tokens from its total.
                if self.quirks.has_incremental_usage_updates {
                    output += usage.thought_tokens.unwrap_or(0);
                }
                TokenCounts::with_cached(input, usage.cached_read_tokens.unwrap_or(0), output)
            }
            None => {
                self.has_unreported_tokens |= self.has_pending_tokens;
                self.estimate_current_turn()
            }
        };
        self.completed_turn_tokens = self.completed_turn_tokens + turn_tokens;
        self.current_turn_tokens = 0;
        self.has_pending_tokens = false;
        std::mem::take(&mut self.has_called_tool) || turn_tokens.total() > 0
    }

    /// Returns the current turn's tokens as input tokens, since updates have no categories.
    fn estimate_current_turn(&self) -> TokenCounts {
        TokenCounts {
            input: self.current_turn_tokens,
            ..TokenCounts::default()
        }
    }

    /// Returns the session's usage so far, with the price of `player`.
    pub(crate) fn compute_total(&self, player: &Player) -> Usage {
        let tokens = self.completed_turn_tokens + self.estimate_current_turn();
        let usage = player.compute_usage(tokens, self.reported_usd);
        if !self.has_unreported_tokens && !self.has_pending_tokens {
            return usage;
        }
        match self.reported_usd {
            // The agent's total is more accurate than the configured price of part of the tokens.
            Some(usd) => Usage {
                usd,
                unpriced_tokens: 0,
                calls_without_tokens: 1,
                ..usage
            },
            None => usage + player.unknown_usage(),
        }
    }
}
