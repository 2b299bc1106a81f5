//! One request to a model API. Adds the idle timeout, the usage and the error classification to
//! what genai provides.

use futures::StreamExt;
use futures::future::Either;
use genai::chat::ChatStreamEvent;
use genai::{ModelIden, ServiceTarget};
use reqwest::header::HeaderMap;
use tokio::sync::mpsc;

use super::conversation::Reply;
use super::endpoint::{ClientError, Endpoint};
use super::protocol::{EncodedRequest, Protocol, RawResponse, RequestInputs, StopReason};
use crate::agent::api_error::ApiError;
use crate::agent::pricing::TokenCounts;
use crate::agent::{Invocation, InvocationOutcome};
use crate::{limits, text};

/// The size limit of a stream. Its framing is many times larger than its text.
const MAX_STREAM_BYTES: usize = 4 * limits::MAX_REPORT_BYTES;
/// The codes with which Groq reports, as an error, that it cannot parse the model's output.
const MALFORMED_OUTPUT_CODES: [&str; 3] = [
    "tool_use_failed",
    "output_parse_failed",
    "json_validate_failed",
];

/// The model's complete response to one request.
pub(super) struct ModelResponse {
    pub reply: Reply,
    pub stop_reason: StopReason,
    /// All zero if the server reported no counts.
    pub tokens: TokenCounts,
}

/// A request that has no usable response.
pub(super) enum RequestError {
    /// The server returned an error.
    Api(ApiError),
    /// The server could not parse the model's output, and returned none of it.
    MalformedOutput,
    /// The connection failed or the response is incomplete, for this reason.
    Transport(String),
    /// A steering message aborted the request.
    Steered,
    /// The invocation cannot continue.
    Fatal(InvocationOutcome),
}

/// Sends the requests of one invocation and records their usage.
pub(super) struct ModelClient<'a> {
    invocation: &'a Invocation<'a>,
    client: genai::Client,
    target: ServiceTarget,
}

impl<'a> ModelClient<'a> {
    pub(crate) fn new(
        endpoint: &Endpoint,
        invocation: &'a Invocation<'a>,
    ) -> Result<Self, ClientError> {
        let (client, target) = endpoint.build_client()?;
        Ok(Self {
            invocation,
            client,
            target,
        })
    }

    /// Sends one request. Adds the reported tokens to the invocation's usage, even if it fails or a
    /// steering message aborts it.
    pub(crate) async fn send_request(
        &self,
        inputs: &RequestInputs<'_>,
    ) -> Result<ModelResponse, RequestError> {
        let protocol = inputs.dialect.protocol;
        let turn_count = inputs.conversation.turns.len();
        tracing::debug!(?protocol, turn_count, "sending model request");
        let encoded = protocol.encode_request(inputs);
        let target = ServiceTarget {
            model: ModelIden::new(protocol.adapter_kind(), encoded.model_name.clone()),
            ..self.target.clone()
        };
        let mut raw = RawResponse::default();
        let uses_streaming = inputs.endpoint.supports_streaming;
        let pending = async {
            if uses_streaming {
                self.stream_response(target, encoded, &mut raw).await
            } else {
                self.fetch_response(target, encoded, &mut raw).await
            }
        };
        let transfer = self.invocation.run_until_steered(pending).await;
        let mut decoded = protocol.decode_response(&raw);
        tracing::debug!(tokens = ?decoded.tokens, "received model response");
        let player = self.invocation.player;
        if decoded.tokens.total() > 0 {
            self.invocation
                .add_usage(player.compute_usage(decoded.tokens, decoded.usd));
        } else if decoded.stop_reason.is_some() {
            // The counts follow the finish reason, and a budget cannot do without them.
            let has_lost_counts =
                protocol == Protocol::Chat && uses_streaming && !raw.has_done_frame();
            if has_lost_counts && self.invocation.has_usage_limit {
                decoded.stop_reason = None;
            } else {
                self.invocation.add_usage(player.unknown_usage());
            }
        }
        let Some(transfer) = transfer else {
            return Err(RequestError::Steered);
        };
        // A complete reply is used even if the transfer failed after it.
        if let Some(stop_reason) = decoded.stop_reason {
            return Ok(ModelResponse {
                reply: decoded.reply,
                stop_reason,
                tokens: decoded.tokens,
            });
        }
        if let Some(body) = raw.find_error_body() {
            return Err(parse_error_response(None, &HeaderMap::new(), &body));
        }
        transfer?;
        let mut reason = "the response ended before the reply was complete".to_owned();
        if uses_streaming && raw.frames.is_empty() {
            reason.push_str("; set `stream: false` if the server cannot stream");
        }
        Err(RequestError::Transport(reason))
    }

    async fn fetch_response(
        &self,
        target: ServiceTarget,
        encoded: EncodedRequest,
        raw: &mut RawResponse,
    ) -> Result<(), RequestError> {
        let options = encoded.options.with_capture_raw_body(true);
        let pending = self
            .client
            .exec_chat(target, encoded.request, Some(&options));
        match self.run_with_idle_timeout(pending).await? {
            Ok(response) => {
                raw.frames
                    .extend(response.captured_raw_body.map(|body| body.to_string()));
                raw.content = Some(response.content);
                Ok(())
            }
            // genai rejects a whole response for one malformed tool call. The `Display` form of
            // this variant contains the request.
            Err(genai::Error::ChatResponseGeneration {
                response_body,
                cause,
                ..
            }) => {
                raw.frames.push(response_body.to_string());
                Err(RequestError::Transport(format!(
                    "the response is not valid: {cause}"
                )))
            }
            Err(error) => Err(convert_error(&error)),
        }
    }

    async fn stream_response(
        &self,
        target: ServiceTarget,
        encoded: EncodedRequest,
        raw: &mut RawResponse,
    ) -> Result<(), RequestError> {
        let (frame_sender, mut frame_receiver) = mpsc::unbounded_channel();
        let options = encoded.options.with_raw_frame_fn(move |_, frame| {
            // The receiver outlives the stream.
            let _ = frame_sender.send(frame.data.to_owned());
        });
        let pending = self
            .client
            .exec_chat_stream(target, encoded.request, Some(&options));
        let response = self.run_with_idle_timeout(pending).await?;
        let mut events = response.map_err(|error| convert_error(&error))?.stream;
        let mut byte_count = 0;
        let result = loop {
            // genai yields no event for some frames, and those also show that the model is working.
            let next = async {
                tokio::select! {
                    biased;
                    Some(frame) = frame_receiver.recv() => Either::Left(frame),
                    event = events.next() => Either::Right(event),
                }
            };
            match self.run_with_idle_timeout(next).await? {
                Either::Left(frame) => {
                    // An empty frame is counted so that an endless stream of them reaches the limit.
                    byte_count += frame.len() + size_of::<String>();
                    raw.frames.push(frame);
                }
                Either::Right(Some(Ok(ChatStreamEvent::End(end)))) => {
                    raw.content = Some(end.captured_content.unwrap_or_default());
                    break Ok(());
                }
                Either::Right(Some(Ok(_))) => {}
                Either::Right(Some(Err(error))) => break Err(convert_error(&error)),
                Either::Right(None) => break Ok(()),
            }
            if byte_count > MAX_STREAM_BYTES {
                return Err(RequestError::Fatal(InvocationOutcome::reply_too_large()));
            }
        };
        while let Ok(frame) = frame_receiver.try_recv() {
            raw.frames.push(frame);
        }
        result
    }

    async fn run_with_idle_timeout<T>(
        &self,
        future: impl Future<Output = T>,
    ) -> Result<T, RequestError> {
        tokio::time::timeout(self.invocation.idle_timeout, future)
            .await
            .map_err(|_| RequestError::Fatal(self.invocation.build_idle_timeout_outcome()))
    }
}

fn convert_error(error: &genai::Error) -> RequestError {
    use genai::Error::{ChatResponse, HttpError, StreamParse, WebModelCall, WebStream};
    use genai::webc::Error::{Reqwest, ResponseFailedInvalidJson, ResponseFailedStatus};
    let to_connection_error = |cause| {
        let cause = text::format_error_chain(cause);
        RequestError::Transport(format!("the connection failed: {cause}"))
    };
    match error {
        // A stream error can wrap the error that has the HTTP status and the headers.
        WebStream { error: cause, .. } => match cause.downcast_ref() {
            Some(wrapped) => convert_error(wrapped),
            None => to_connection_error(&**cause),
        },
        WebModelCall {
            webc_error: Reqwest(cause),
            ..
        } => to_connection_error(cause),
        HttpError { body, .. }
        | WebModelCall {
            webc_error: ResponseFailedStatus { body, .. },
            ..
        } => {
            let http_status = error.status().map(|status| status.as_u16());
            parse_error_response(
                http_status,
                error.headers().unwrap_or(&HeaderMap::new()),
                body,
            )
        }
        WebModelCall {
            webc_error: ResponseFailedInvalidJson { cause, .. },
            ..
        } => RequestError::Transport(format!("the response is not valid JSON: {cause}")),
        StreamParse { serde_error, .. } => RequestError::Transport(format!(
            "an event of the stream is not valid JSON: {serde_error}"
        )),
        ChatResponse { .. } | genai::Error::JsonValueExt(_) => {
            RequestError::Transport("an event of the stream has an unexpected form".to_owned())
        }
        other => RequestError::Api(ApiError::from_message(None, &other.to_string())),
    }
}

fn parse_error_response(http_status: Option<u16>, headers: &HeaderMap, body: &str) -> RequestError {
    let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    if MALFORMED_OUTPUT_CODES.contains(&json["error"]["code"].as_str().unwrap_or_default()) {
        return RequestError::MalformedOutput;
    }
    RequestError::Api(ApiError::from_response(http_status, headers, body))
}
