//! An HTTP client for `flow serve`, and a server that records the requests that flow sends.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{FLOW_BINARY, TestProject, wait_until};

/// A `flow serve` process on a free port. The process is killed on drop.
pub struct WebServer {
    server: Child,
    client: Client,
    pub address: String,
    pub token: String,
}

impl WebServer {
    pub fn start(project: &TestProject) -> Self {
        let mut command = project.build_command(FLOW_BINARY);
        let mut server = command
            .args(["serve", "--port", "0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let login_url = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let (address, token) = login_url.split_once("/?token=").unwrap();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(None)
            .build()
            .unwrap();
        Self {
            server,
            client,
            address: address.to_owned(),
            token: token.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.server.id()
    }

    /// Returns a request without the authentication token.
    pub fn build_anonymous_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client
            .request(method.parse().unwrap(), format!("{}{path}", self.address))
    }

    /// Sends an authenticated GET request, asserts status 200, and returns the JSON body.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let response = self
            .build_anonymous_request("GET", path)
            .bearer_auth(&self.token)
            .send()
            .unwrap();
        assert_eq!(
            response.status(),
            200,
            "{path}: {}",
            response.text().unwrap()
        );
        response.json().unwrap()
    }

    /// Sends an authenticated POST request. Returns the JSON body, or its `error` field if the
    /// status is not 2xx.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value, String> {
        self.post_text(path, body.to_string())
    }

    /// Like `post`, for a `body` that is JSON text.
    pub fn post_text(&self, path: &str, body: String) -> Result<Value, String> {
        let response = self
            .build_anonymous_request("POST", path)
            .bearer_auth(&self.token)
            .header("content-type", "application/json")
            .body(body)
            .send()
            .unwrap();
        let is_success = response.status().is_success();
        let reply: Value = response.json().unwrap();
        if is_success {
            Ok(reply)
        } else {
            Err(reply["error"].as_str().unwrap().to_owned())
        }
    }

    /// Waits until `step` of run 1 has a pending action and no process holds the run lock. Returns
    /// the action's review data.
    pub fn wait_for_pending_action(&self, step: &str) -> Value {
        let get_review = || self.get(&format!("/api/runs/1/review?step={step}"));
        wait_until(&format!("{step} has a pending action"), || {
            !get_review().is_null() && self.get("/api/status?run=1")["run"]["driver"].is_null()
        });
        get_review()
    }

    /// Posts the decision `verb` for `review`, a result of `wait_for_pending_action`. `body` has
    /// any other fields of the request.
    pub fn post_decision(
        &self,
        review: &Value,
        verb: &str,
        mut body: Value,
    ) -> Result<Value, String> {
        body["verb"] = json!(verb);
        body["step"] = review["wait"]["step"].clone();
        body["subject"] = review["wait"]["subject"].clone();
        self.post(&format!("/api/runs/{}/decisions", review["run"]), &body)
    }

    pub fn wait_for_run_state(&self, state: &str) {
        wait_until(&format!("the run state is {state}"), || {
            self.get("/api/status")["state"] == state
        });
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// An HTTP server that records each request body and responds with a fixed status.
pub struct WebhookReceiver {
    server: Arc<tiny_http::Server>,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
    pub address: String,
}

impl WebhookReceiver {
    pub fn with_status(status: u16) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let receiver = Self {
            address: format!("http://{}", server.server_addr()),
            server: Arc::clone(&server),
            bodies: Arc::clone(&bodies),
        };
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let mut body = Vec::new();
                request.as_reader().read_to_end(&mut body).unwrap();
                bodies.lock().unwrap().push(body);
                request.respond(tiny_http::Response::empty(status)).unwrap();
            }
        });
        receiver
    }

    pub fn bodies(&self) -> Vec<Vec<u8>> {
        self.bodies.lock().unwrap().clone()
    }

    pub fn json_bodies(&self) -> Vec<Value> {
        self.bodies()
            .iter()
            .map(|body| serde_json::from_slice(body).unwrap())
            .collect()
    }
}

impl Drop for WebhookReceiver {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
