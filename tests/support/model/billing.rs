//! Meters requests, with each provider's prompt cache. Cache entries never expire, and a prefix
//! matches only in whole blocks.

use std::collections::HashSet;

use super::Exchange;
use super::prompt::{Prefix, count_tokens};
use super::provider::Provider;
use super::reply::Turn;

// Constant per turn, so that tests can compute the expected totals.
const INPUT_TOKENS: u64 = 100;
const OUTPUT_TOKENS: u64 = 10;
/// The part of `OUTPUT_TOKENS` that is reasoning, in a turn that has any.
const REASONING_TOKENS: u64 = 4;
pub const TOKENS_PER_TURN: u64 = INPUT_TOKENS + OUTPUT_TOKENS;

/// The price of a token that is written at a breakpoint, relative to an uncached token.
const WRITE_PRICE: f64 = 1.25;
const ONE_HOUR_WRITE_PRICE: f64 = 2.0;

/// The tokens of one or more requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    pub uncached_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Includes `reasoning_tokens`.
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    /// The cost of the input, in multiples of the price of one uncached token.
    pub input_cost: f64,
}

impl Bill {
    /// Returns the bill that is reported for `turn` unless the test enables metered usage.
    pub(super) fn build_constant(turn: &Turn) -> Self {
        Self {
            uncached_tokens: INPUT_TOKENS,
            output_tokens: OUTPUT_TOKENS,
            reasoning_tokens: turn.reasoning.as_ref().map_or(0, |_| REASONING_TOKENS),
            ..Self::default()
        }
    }

    pub fn prompt_tokens(&self) -> u64 {
        self.uncached_tokens + self.cache_read_tokens + self.cache_write_tokens
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens() + self.output_tokens
    }

    pub(super) fn add_bill(&mut self, other: Self) {
        self.uncached_tokens += other.uncached_tokens;
        self.cache_read_tokens += other.cache_read_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.output_tokens += other.output_tokens;
        self.reasoning_tokens += other.reasoning_tokens;
        self.input_cost += other.input_cost;
    }
}

enum CacheMode {
    /// Every prefix is written free of charge, and is read in multiples of `increment` tokens.
    Automatic { increment: u64 },
    /// A prefix is written only at a breakpoint, and is found from a breakpoint at most `lookback`
    /// blocks after it. `marks_last_block` adds a breakpoint at the end of the prompt.
    Breakpoints {
        lookback: usize,
        marks_last_block: bool,
    },
}

struct CachePolicy {
    mode: CacheMode,
    /// A shorter prefix is not cached, and no error says so.
    min_tokens: u64,
    /// The price of a cached token, relative to an uncached token.
    read_price: f64,
}

fn select_policy(exchange: &Exchange) -> CachePolicy {
    let request = exchange.request;
    let build_automatic = |min_tokens, increment, read_price| CachePolicy {
        mode: CacheMode::Automatic { increment },
        min_tokens,
        read_price,
    };
    match exchange.get_upstream_provider() {
        // platform.claude.com/docs/en/build-with-claude/prompt-caching
        Provider::Anthropic => CachePolicy {
            mode: CacheMode::Breakpoints {
                lookback: 20,
                marks_last_block: request.body["cache_control"].is_object(),
            },
            min_tokens: match request.model() {
                model if model.contains("opus") || model.contains("haiku") => 4096,
                model if model.contains("fable") => 2048,
                _ => 1024,
            },
            read_price: 0.1,
        },
        // developers.openai.com/api/docs/guides/prompt-caching, and `PromptCacheOptions` in
        // openai/openai-python
        Provider::OpenAi | Provider::Azure
            if request.parse_model_version("gpt-") >= Some((5, 6)) =>
        {
            let is_implicit = request.body["prompt_cache_options"]["mode"] != "explicit";
            CachePolicy {
                mode: CacheMode::Breakpoints {
                    lookback: if is_implicit { usize::MAX } else { 0 },
                    marks_last_block: is_implicit,
                },
                min_tokens: 1024,
                read_price: 0.1,
            }
        }
        Provider::OpenAi | Provider::Azure => build_automatic(1024, 128, 0.1),
        // ai.google.dev/gemini-api/docs/caching
        Provider::Gemini if request.parse_model_version("gemini-") == Some((2, 5)) => {
            build_automatic(2048, 1, 0.1)
        }
        Provider::Gemini => build_automatic(4096, 1, 0.1),
        // api-docs.deepseek.com/guides/kv_cache
        Provider::DeepSeek => build_automatic(64, 64, 0.1),
        // console.groq.com/docs/prompt-caching
        Provider::Groq => build_automatic(1024, 1, 0.5),
        // docs.x.ai/developers/models. The price differs between models.
        Provider::Xai => build_automatic(0, 1, 0.25),
        Provider::OpenRouter | Provider::Ollama => build_automatic(u64::MAX, 1, 1.0),
    }
}

/// The cached prefixes, as `(model, hash)`.
#[derive(Default)]
pub struct PromptCache(HashSet<(String, u64)>);

impl PromptCache {
    /// Returns the bill for a request that produced `turn`, and caches the request's prefixes.
    pub fn bill_request(&mut self, exchange: &Exchange, turn: &Turn) -> Bill {
        let policy = select_policy(exchange);
        let prefixes = &exchange.prompt.prefixes;
        let mut bill = Bill::default();
        match policy.mode {
            CacheMode::Automatic { increment } => {
                let cached_tokens = self.find_longest_match(exchange, prefixes);
                if cached_tokens >= policy.min_tokens {
                    bill.cache_read_tokens = cached_tokens / increment * increment;
                }
                for prefix in prefixes {
                    self.0.insert(build_key(exchange, prefix));
                }
            }
            CacheMode::Breakpoints {
                lookback,
                marks_last_block,
            } => {
                let mut breakpoints = Vec::new();
                for (index, prefix) in prefixes.iter().enumerate() {
                    let is_marked = !prefix.breakpoint.is_null()
                        || (marks_last_block && index + 1 == prefixes.len());
                    if is_marked && prefix.token_count >= policy.min_tokens {
                        let candidates = &prefixes[index.saturating_sub(lookback)..=index];
                        let cached_tokens = self.find_longest_match(exchange, candidates);
                        bill.cache_read_tokens = bill.cache_read_tokens.max(cached_tokens);
                        breakpoints.push(prefix);
                    }
                }
                self.write_breakpoints(exchange, &breakpoints, &mut bill);
            }
        }
        // Only Ollama accepts a longer prompt than its context window, and then truncates it.
        let total_tokens = exchange.prompt.get_total().token_count;
        let prompt_tokens = total_tokens.min(exchange.context_window);
        bill.uncached_tokens = prompt_tokens - bill.prompt_tokens();
        bill.input_cost +=
            bill.uncached_tokens as f64 + bill.cache_read_tokens as f64 * policy.read_price;
        add_output_tokens(turn, &mut bill);
        bill
    }

    /// Returns the token count of the longest of `prefixes` that is cached.
    fn find_longest_match(&self, exchange: &Exchange, prefixes: &[Prefix]) -> u64 {
        prefixes
            .iter()
            .rfind(|prefix| self.0.contains(&build_key(exchange, prefix)))
            .map_or(0, |prefix| prefix.token_count)
    }

    /// Caches `breakpoints`, and adds the tokens that were not read from the cache to `bill`.
    fn write_breakpoints(&mut self, exchange: &Exchange, breakpoints: &[&Prefix], bill: &mut Bill) {
        for prefix in breakpoints {
            let marker = match &prefix.breakpoint {
                marker if marker.is_null() => &exchange.request.body["cache_control"],
                marker => marker,
            };
            let price = match marker["ttl"].as_str() {
                Some("1h") => ONE_HOUR_WRITE_PRICE,
                _ => WRITE_PRICE,
            };
            let new_tokens = prefix.token_count.saturating_sub(bill.prompt_tokens());
            bill.cache_write_tokens += new_tokens;
            bill.input_cost += new_tokens as f64 * price;
            self.0.insert(build_key(exchange, prefix));
        }
    }
}

fn build_key(exchange: &Exchange, prefix: &Prefix) -> (String, u64) {
    (exchange.request.model().to_owned(), prefix.hash)
}

fn add_output_tokens(turn: &Turn, bill: &mut Bill) {
    if let Some(reasoning) = &turn.reasoning {
        bill.reasoning_tokens = count_tokens(&reasoning.text);
    }
    bill.output_tokens = bill.reasoning_tokens + turn.text.as_deref().map_or(0, count_tokens);
    for call in &turn.calls {
        bill.output_tokens += count_tokens(&call.name) + count_tokens(&call.arguments);
    }
}
