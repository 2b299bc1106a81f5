//! A mock model server on loopback. It implements each provider's protocol, so that real agents can
//! run without an account.
//!
//! The mock is strict. It rejects what the provider's documentation says that the provider rejects
//! (`rules`), and a rejection that the test does not expect fails the test. tests/mock_models tests
//! the mock itself.

mod billing;
mod errors;
mod prompt;
mod provider;
mod render;
mod reply;
mod request;
mod rules;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use serde_json::Value;
use tiny_http::{Header, Method, Response, Server};

use self::billing::PromptCache;
pub use self::billing::{Bill, TOKENS_PER_TURN};
use self::prompt::Prompt;
use self::provider::{Protocol, Provider};
use self::render::HttpResponse;
pub use self::reply::{Failure, Reply};
use self::reply::{Reasoning, Turn};
pub use self::request::Request;
use self::rules::History;

const DEFAULT_CONTEXT_WINDOW: u64 = 1_000_000;

/// An HTTP server that answers model requests from a script. It stops on drop.
pub struct MockModelServer {
    server: Arc<Server>,
    handler: Arc<RequestHandler>,
}

struct RequestHandler {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    state: Mutex<ServerState>,
}

#[derive(Default)]
struct ServerState {
    provider: Option<Provider>,
    context_window: Option<u64>,
    reports_metered_usage: bool,
    requests: Vec<Request>,
    /// The response bodies of rejected requests.
    rejections: Vec<String>,
    /// Requests that got `Reply::Hang`. Retained because tiny_http answers a dropped request with
    /// status 500.
    unanswered_requests: Vec<tiny_http::Request>,
    history: History,
    cache: PromptCache,
    bill: Bill,
}

/// A request, and the settings that determine the response.
struct Exchange<'a> {
    request: &'a Request,
    prompt: Prompt,
    protocol: Protocol,
    provider: Provider,
    context_window: u64,
}

impl Exchange<'_> {
    /// Returns the provider that runs the model. OpenRouter selects it by the model's name.
    fn get_upstream_provider(&self) -> Provider {
        match (self.provider, self.request.model().split_once('/')) {
            (Provider::OpenRouter, Some(("anthropic", _))) => Provider::Anthropic,
            (Provider::OpenRouter, Some(("google", _))) => Provider::Gemini,
            (Provider::OpenRouter, Some(("openai", _))) => Provider::OpenAi,
            (provider, _) => provider,
        }
    }

    /// Returns whether the model signs every turn with tool calls, and requires the signature back.
    fn requires_thought_signatures(&self) -> bool {
        self.request.parse_model_version("gemini-") >= Some((3, 0))
    }
}

impl MockModelServer {
    /// Starts a server that calls `script` for each valid request of a step. An agent's requests to
    /// generate a session title get a fixed reply and do not reach `script`.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").expect("bind a loopback port"));
        let handler = Arc::new(RequestHandler {
            script: Box::new(script),
            state: Mutex::default(),
        });
        let mock = Self {
            server: server.clone(),
            handler: handler.clone(),
        };
        thread::spawn(move || {
            for http_request in server.incoming_requests() {
                // One thread per request, so that a blocking script does not stall other agents.
                let handler = handler.clone();
                thread::spawn(move || handler.handle_request(http_request));
            }
        });
        mock
    }

    /// Starts a server that returns `replies` in order and then repeats the last one.
    pub fn with_replies(replies: Vec<Reply>) -> Self {
        let next_index = AtomicUsize::new(0);
        Self::start(move |_| {
            replies[next_index
                .fetch_add(1, Ordering::Relaxed)
                .min(replies.len() - 1)]
            .clone()
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Selects the provider to imitate. The default is the one that defines the request's protocol.
    pub fn set_provider(&self, name: &str) {
        self.handler.lock_state().provider = Some(Provider::from_name(name));
    }

    /// Limits a prompt to `token_count` tokens of four bytes each.
    pub fn set_context_window(&self, token_count: u64) {
        self.handler.lock_state().context_window = Some(token_count);
    }

    /// Makes responses report the tokens that `get_bill` counts, instead of `TOKENS_PER_TURN`.
    pub fn report_metered_usage(&self) {
        self.handler.lock_state().reports_metered_usage = true;
    }

    /// Returns the metered total of all turns.
    pub fn get_bill(&self) -> Bill {
        self.handler.lock_state().bill
    }

    /// Removes and returns the response bodies of the rejected requests. A test that expects a
    /// rejection must call this, or dropping the server panics.
    pub fn take_rejections(&self) -> Vec<String> {
        std::mem::take(&mut self.handler.lock_state().rejections)
    }

    /// Returns the requests that reached the script, including retries, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.handler.lock_state().requests.clone()
    }

    /// Returns `Request::text` of the latest request.
    #[track_caller]
    pub fn last_request_text(&self) -> String {
        self.requests()
            .last()
            .expect("the model server received no request")
            .text()
    }
}

impl Drop for MockModelServer {
    fn drop(&mut self) {
        self.server.unblock();
        let rejections = self.take_rejections().join("\n");
        if rejections.is_empty() {
            return;
        }
        // A client that retries with another request would otherwise hide the invalid one.
        let message = format!("the mock model server rejected requests:\n{rejections}");
        assert!(thread::panicking(), "{message}");
        eprintln!("{message}");
    }
}

impl RequestHandler {
    fn lock_state(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock().unwrap_or_else(|error| error.into_inner())
    }

    fn handle_request(&self, mut http_request: tiny_http::Request) {
        let request = read_request(&mut http_request);
        let protocol = match (http_request.method(), Protocol::from_path(&request.path)) {
            (Method::Post, Some(protocol)) => protocol,
            (method, _) => {
                let status = if *method == Method::Head { 200 } else { 404 };
                return send_response(http_request, (status, Vec::new(), "{}".to_owned()));
            }
        };
        match self.build_response(&request, protocol) {
            Some(response) => send_response(http_request, response),
            None => self.lock_state().unanswered_requests.push(http_request),
        }
    }

    /// Returns `None` if the script returns `Reply::Hang`.
    fn build_response(&self, request: &Request, protocol: Protocol) -> Option<HttpResponse> {
        let mut state = self.lock_state();
        let exchange = Exchange {
            request,
            prompt: Prompt::from_body(&request.body),
            protocol,
            provider: state.provider.unwrap_or(protocol.get_default_provider()),
            context_window: state.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW),
        };
        if let Err(error) = rules::check_request(&exchange, &state.history) {
            let body = error.build_body(exchange.provider);
            state.rejections.push(body.to_string());
            return Some(render::render_error(&exchange, *error));
        }
        if request.tool_names().is_empty() && request.text().contains("title generator") {
            return Some(state.render_turn(&exchange, Reply::text("A title")));
        }
        state.requests.push(request.clone());
        drop(state);
        Some(match (self.script)(request) {
            Reply::Hang => return None,
            Reply::Raw(status, headers, body) => (status, headers, body),
            Reply::Error(status, code, message) => {
                render::render_generic_error(protocol, status, code, message)
            }
            Reply::Failure(failure) => {
                render::render_error(&exchange, errors::build_failure(&exchange, failure))
            }
            Reply::StreamError => render::render_stream_error(&exchange),
            reply => self.lock_state().render_turn(&exchange, reply),
        })
    }
}

impl ServerState {
    /// Records and bills the turn that `reply` describes, and returns it as a response.
    fn render_turn(&mut self, exchange: &Exchange, reply: Reply) -> HttpResponse {
        let mut turn = Turn::from_reply(reply);
        if exchange.requires_thought_signatures() && !turn.calls.is_empty() {
            turn.reasoning
                .get_or_insert_with(|| Reasoning::new(String::new()));
        }
        self.history.record_turn(exchange, &turn);
        let mut usage = self.cache.bill_request(exchange, &turn);
        self.bill.add_bill(usage);
        if !self.reports_metered_usage {
            usage = Bill::build_constant(&turn);
        }
        render::render_turn(exchange, &turn, usage)
    }
}

fn read_request(http_request: &mut tiny_http::Request) -> Request {
    let text = std::io::read_to_string(http_request.as_reader()).unwrap_or_default();
    let headers = http_request
        .headers()
        .iter()
        .map(|header| format!("{header}\n"))
        .collect();
    Request {
        body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
        path: http_request.url().to_owned(),
        headers,
        at: Instant::now(),
    }
}

fn send_response(http_request: tiny_http::Request, (status, headers, body): HttpResponse) {
    let mut response = Response::from_data(body)
        .with_status_code(status)
        .with_chunked_threshold(usize::MAX);
    for (name, value) in headers {
        response.add_header(Header::from_bytes(name, value).unwrap());
    }
    // Some tests kill the client, so a write error is expected.
    let _ = http_request.respond(response);
}
