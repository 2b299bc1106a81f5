//! Each provider's error responses. Statuses and shapes follow the page that a function names. Where
//! that page has no wording, the wording is from responses that users have published.

use serde_json::{Value, json};

use super::Exchange;
use super::provider::{Protocol, Provider};
use super::render::HttpResponse;
use super::reply::{Failure, generate_id};

/// An error before it is serialized for a provider.
#[derive(Clone, Debug, Default)]
pub struct ErrorResponse {
    pub status: u16,
    pub message: String,
    /// OpenAI's and Anthropic's `type`, Gemini's `status`, or xAI's `code`. `None` is the
    /// provider's type for an invalid request.
    error_type: Option<&'static str>,
    code: Option<&'static str>,
    parameter: Option<String>,
    /// Gemini's `details`, or OpenRouter's `metadata`.
    details: Value,
    headers: Vec<(&'static str, String)>,
}

impl ErrorResponse {
    pub fn new(status: u16, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
            ..Self::default()
        }
    }

    pub fn with_type(mut self, error_type: &'static str) -> Self {
        self.error_type = Some(error_type);
        self
    }

    pub fn with_code(mut self, code: &'static str) -> Self {
        self.code = Some(code);
        self
    }

    pub fn with_parameter(mut self, parameter: impl ToString) -> Self {
        self.parameter = Some(parameter.to_string());
        self
    }

    fn with_details(mut self, details: Value) -> Self {
        self.details = details;
        self
    }

    fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Returns the error with which OpenRouter forwards this error of `upstream`.
    pub fn wrap_for_openrouter(self, upstream: Provider) -> Self {
        let metadata = json!({
            "raw": self.build_body(upstream).to_string(),
            "provider_name": format!("{upstream:?}"),
        });
        Self::new(self.status, "Provider returned error").with_details(metadata)
    }

    pub fn build_body(&self, provider: Provider) -> Value {
        let message = &self.message;
        let error_type = self.error_type.unwrap_or(match provider {
            Provider::Gemini => "INVALID_ARGUMENT",
            Provider::Xai => "Client specified an invalid argument",
            _ => "invalid_request_error",
        });
        let (mut error, details_key) = match provider {
            Provider::Anthropic => {
                let error = json!({ "type": error_type, "message": message });
                return json!({ "type": "error", "error": error, "request_id": generate_id("req") });
            }
            Provider::Xai => return json!({ "code": error_type, "error": message }),
            Provider::Gemini => (
                json!({ "code": self.status, "message": message, "status": error_type }),
                "details",
            ),
            Provider::OpenRouter => (
                json!({ "code": self.status, "message": message }),
                "metadata",
            ),
            // Azure's gateway sends these errors, and forwards the others from the model's server.
            Provider::Azure if matches!(self.status, 401 | 429) => {
                return json!({ "error": { "code": self.status.to_string(), "message": message } });
            }
            _ => {
                return json!({ "error": {
                    "message": message,
                    "type": error_type,
                    "param": self.parameter,
                    "code": self.code,
                } });
            }
        };
        if !self.details.is_null() {
            error[details_key] = self.details.clone();
        }
        json!({ "error": error })
    }

    pub fn render_response(self, provider: Provider) -> HttpResponse {
        let body = self.build_body(provider).to_string();
        let mut headers = self.headers;
        headers.push(("content-type", "application/json".to_owned()));
        (self.status, headers, body)
    }
}

/// Returns the error with which the provider of `exchange` reports `failure`.
pub fn build_failure(exchange: &Exchange, failure: Failure) -> ErrorResponse {
    // A scripted `ContextTooLong` also states a limit that is less than the prompt's length.
    let tokens = exchange.prompt.get_total().token_count;
    let lengths = (
        tokens,
        exchange.context_window.min(tokens.saturating_sub(1)),
    );
    match exchange.provider {
        Provider::Anthropic => build_anthropic_failure(failure, lengths),
        Provider::OpenAi => build_openai_failure(failure, lengths, exchange.protocol),
        Provider::Azure => build_azure_failure(failure)
            .unwrap_or_else(|| build_openai_failure(failure, lengths, exchange.protocol)),
        Provider::Gemini => build_gemini_failure(failure, lengths),
        Provider::OpenRouter => build_openrouter_failure(failure, lengths),
        Provider::Groq => build_groq_failure(failure),
        Provider::DeepSeek => build_deepseek_failure(failure, lengths),
        Provider::Xai => build_xai_failure(failure, lengths),
        Provider::Ollama => build_ollama_failure(failure),
    }
}

/// The prompt's length and the context window, in tokens.
type Lengths = (u64, u64);

/// platform.claude.com/docs/en/api/errors and platform.claude.com/docs/en/api/rate-limits
#[rustfmt::skip]
fn build_anthropic_failure(failure: Failure, (tokens, limit): Lengths) -> ErrorResponse {
    match failure {
        Failure::Authentication => ErrorResponse::new(401, "invalid x-api-key")
            .with_type("authentication_error")
            .with_header("x-should-retry", false),
        Failure::RateLimit => ErrorResponse::new(429, "This request would exceed the rate limit for your organization of 30,000 input tokens per minute.")
            .with_type("rate_limit_error")
            .with_header("retry-after", 1)
            .with_header("anthropic-ratelimit-input-tokens-remaining", 0),
        Failure::Quota => ErrorResponse::new(400, "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade or purchase credits."),
        Failure::Overloaded => ErrorResponse::new(529, "Overloaded").with_type("overloaded_error"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("prompt is too long: {tokens} tokens > {limit} maximum")),
    }
}

/// developers.openai.com/api/docs/guides/error-codes and /rate-limits
#[rustfmt::skip]
fn build_openai_failure(failure: Failure, (tokens, limit): Lengths, protocol: Protocol) -> ErrorResponse {
    match failure {
        Failure::Authentication => ErrorResponse::new(401, "Incorrect API key provided: dummy***.")
            .with_code("invalid_api_key"),
        Failure::RateLimit => ErrorResponse::new(429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29500, Requested 1000. Please try again in 1s.")
            .with_type("tokens")
            .with_code("rate_limit_exceeded")
            .with_header("retry-after", 1)
            .with_header("x-ratelimit-remaining-tokens", 500)
            .with_header("x-ratelimit-reset-tokens", "59s"),
        Failure::Quota => ErrorResponse::new(429, "You exceeded your current quota, please check your plan and billing details.")
            .with_type("insufficient_quota")
            .with_code("insufficient_quota"),
        Failure::Overloaded => ErrorResponse::new(503, "The engine is currently overloaded, please try again later.")
            .with_type("server_error"),
        Failure::ContextTooLong if protocol == Protocol::Responses => ErrorResponse::new(400, "Your input exceeds the context window of this model. Please adjust your input and try again.")
            .with_code("context_length_exceeded")
            .with_parameter("input"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("This model's maximum context length is {limit} tokens. However, your messages resulted in {tokens} tokens. Please reduce the length of the messages."))
            .with_code("context_length_exceeded")
            .with_parameter("messages"),
    }
}

/// learn.microsoft.com/azure/ai-foundry/openai/quotas-limits. Returns `None` for an error that is
/// the same as OpenAI's.
#[rustfmt::skip]
fn build_azure_failure(failure: Failure) -> Option<ErrorResponse> {
    let (seconds, delay) = match failure {
        Failure::Authentication => return Some(ErrorResponse::new(401, "Access denied due to invalid subscription key or wrong API endpoint.")),
        Failure::RateLimit => (1, "1 second"),
        Failure::Quota => (86_400, "86400 seconds"),
        Failure::Overloaded | Failure::ContextTooLong => return None,
    };
    let message = format!("Requests to the ChatCompletions_Create Operation have exceeded call rate limit of your current OpenAI S0 pricing tier. Please retry after {delay}. Please go here: https://aka.ms/oai/quotaincrease if you would like to further increase the default rate limit.");
    Some(ErrorResponse::new(429, message).with_header("retry-after", seconds))
}

/// ai.google.dev/gemini-api/docs/troubleshooting. Gemini sends no `retry-after` header.
#[rustfmt::skip]
fn build_gemini_failure(failure: Failure, (tokens, limit): Lengths) -> ErrorResponse {
    let build_quota_error = |period: &str| {
        let quota_id = format!("GenerateRequestsPer{period}PerProjectPerModel");
        ErrorResponse::new(429, "You exceeded your current quota, please check your plan and billing details.\nPlease retry in 1s.")
            .with_type("RESOURCE_EXHAUSTED")
            .with_details(json!([
                { "@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{ "quotaId": quota_id }] },
                { "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s" },
            ]))
    };
    match failure {
        Failure::Authentication => ErrorResponse::new(400, "API key not valid. Please pass a valid API key.")
            .with_details(json!([{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID" }])),
        Failure::RateLimit => build_quota_error("Minute"),
        Failure::Quota => build_quota_error("Day"),
        Failure::Overloaded => ErrorResponse::new(503, "The model is overloaded. Please try again later.")
            .with_type("UNAVAILABLE"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit}).")),
    }
}

/// openrouter.ai/docs/api/reference/errors-and-debugging
#[rustfmt::skip]
fn build_openrouter_failure(failure: Failure, (tokens, limit): Lengths) -> ErrorResponse {
    match failure {
        Failure::Authentication => ErrorResponse::new(401, "No auth credentials found"),
        Failure::RateLimit => ErrorResponse::new(429, "Provider returned error")
            .with_details(json!({ "raw": "The model is temporarily rate-limited upstream.", "provider_name": "Chutes" }))
            .with_header("retry-after", 1),
        Failure::Quota => ErrorResponse::new(402, "Insufficient credits. Add more using https://openrouter.ai/settings/credits"),
        Failure::Overloaded => ErrorResponse::new(502, "Provider returned error"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("This endpoint's maximum context length is {limit} tokens. However, you requested about {tokens} tokens.")),
    }
}

/// console.groq.com/docs/errors and console.groq.com/docs/rate-limits
#[rustfmt::skip]
fn build_groq_failure(failure: Failure) -> ErrorResponse {
    let build_limit_error = |period: &str, delay: &str, seconds: u64| {
        ErrorResponse::new(429, format!("Rate limit reached for model on tokens per {period}: Limit 100000, Used 99000, Requested 3000. Please try again in {delay}."))
            .with_type("tokens")
            .with_code("rate_limit_exceeded")
            .with_header("retry-after", seconds)
    };
    match failure {
        Failure::Authentication => ErrorResponse::new(401, "Invalid API Key").with_code("invalid_api_key"),
        Failure::RateLimit => build_limit_error("minute (TPM)", "1s", 1),
        Failure::Quota => build_limit_error("day (TPD)", "28m48s", 1728),
        Failure::Overloaded => ErrorResponse::new(503, "Service Unavailable").with_type("internal_server_error"),
        Failure::ContextTooLong => ErrorResponse::new(400, "Please reduce the length of the messages or completion.")
            .with_parameter("messages"),
    }
}

/// api-docs.deepseek.com/quick_start/error_codes
#[rustfmt::skip]
fn build_deepseek_failure(failure: Failure, (tokens, limit): Lengths) -> ErrorResponse {
    let error = match failure {
        Failure::Authentication => ErrorResponse::new(401, "Authentication Fails, Your api key: ****gent is invalid").with_type("authentication_error"),
        Failure::RateLimit => ErrorResponse::new(429, "Rate Limit Reached").with_type("rate_limit_error"),
        Failure::Quota => ErrorResponse::new(402, "Insufficient Balance").with_type("unknown_error"),
        Failure::Overloaded => ErrorResponse::new(503, "Server Overloaded").with_type("service_unavailable_error"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("This model's maximum context length is {limit} tokens. However, you requested {tokens} tokens. Please reduce the length of the messages or completion.")),
    };
    error.with_code("invalid_request_error")
}

/// docs.x.ai/developers/debugging
#[rustfmt::skip]
fn build_xai_failure(failure: Failure, (tokens, limit): Lengths) -> ErrorResponse {
    match failure {
        Failure::Authentication => ErrorResponse::new(400, "Incorrect API key provided: du***nt. You can obtain an API key from https://console.x.ai."),
        Failure::RateLimit => ErrorResponse::new(429, "Too many requests").with_type("Some resource has been exhausted"),
        Failure::Quota => ErrorResponse::new(403, "Your team has either used all available credits or reached its monthly spending limit.")
            .with_type("permission-denied"),
        Failure::Overloaded => ErrorResponse::new(503, "The model is at capacity.").with_type("The service is currently unavailable"),
        Failure::ContextTooLong => ErrorResponse::new(400, format!("This model's maximum prompt length is {limit} but the request contains {tokens} tokens.")),
    }
}

/// docs.ollama.com/api/errors. A local server has no key or quota; its cloud models do.
#[rustfmt::skip]
fn build_ollama_failure(failure: Failure) -> ErrorResponse {
    let (status, message) = match failure {
        Failure::Authentication => (401, "unauthorized"),
        Failure::Quota => (429, "you have reached your weekly usage limit"),
        Failure::RateLimit | Failure::Overloaded => (503, "server busy, please try again.  maximum pending requests exceeded"),
        Failure::ContextTooLong => (400, "the input length exceeds the context length"),
    };
    ErrorResponse::new(status, message).with_type("api_error")
}
