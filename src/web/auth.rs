//! The middleware that every request passes through: host, origin and token checks, and the
//! security headers.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use flow::digest::Digest;
use flow::events::parse_http_url;
use flow::http_client::is_loopback;
use flow::{Error, Result};
use subtle::ConstantTimeEq;
use url::Url;

use super::error::ApiError;
use super::state::ServerState;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The credential that a request was accepted with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Credential {
    /// The token from the login URL. It authorizes every method.
    Token,
    /// The session cookie. It authorizes only safe methods, because a browser sends a cookie to
    /// every port of a host, and so to other local servers.
    Cookie,
}

/// Holds the server's secrets, which exist only in this process's memory.
pub(super) struct Authenticator {
    base_url: String,
    local_address: SocketAddr,
    /// The `public_url` setting: the URL of a proxy or tunnel in front of the server.
    public_url: Option<Url>,
    token: String,
    /// The session cookie, as `name=value`.
    cookie: String,
}

impl Authenticator {
    /// Generates new secrets for a server that is bound to `local_address`.
    pub(super) fn new(local_address: SocketAddr, public_url: Option<&str>) -> Result<Self> {
        let port = local_address.port();
        let base_url = match public_url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None if local_address.ip().is_unspecified() => {
                format!("http://{}:{port}", Ipv4Addr::LOCALHOST)
            }
            None => format!("http://{local_address}"),
        };
        Ok(Self {
            base_url,
            local_address,
            public_url: public_url.and_then(|url| parse_http_url(url).ok()),
            token: generate_secret()?,
            cookie: format!("flow-{port}={}", generate_secret()?),
        })
    }

    /// Returns the server's URL without the token.
    pub(super) fn base_url(&self) -> &str {
        &self.base_url
    }

    pub(super) fn format_login_url(&self) -> String {
        format!("{}/?token={}", self.base_url, self.token)
    }

    fn authenticate_request(&self, request: &Request) -> Result<Credential, ApiError> {
        let host_url = self.check_host(request)?;
        self.check_origin(request, &host_url)?;
        if self.has_valid_token(request) {
            return Ok(Credential::Token);
        }
        if request.method().is_safe() && self.has_valid_cookie(request) {
            return Ok(Credential::Cookie);
        }
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "missing or invalid token; open the link that `flow serve` printed, which changes \
             each time the server starts",
        ))
    }

    /// Returns the `Host` header as a URL if it names this server. This prevents DNS rebinding.
    fn check_host(&self, request: &Request) -> Result<Url, ApiError> {
        if let Some(host) = get_header_values(request, HOST).next()
            && !host.contains(['@', '/'])
            && let Ok(host_url) = Url::parse(&format!("http://{host}"))
            && self.is_allowed_host(&host_url)
        {
            return Ok(host_url);
        }
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "the `Host` header does not name this server; to allow another host name, set \
             `public_url` in the config",
        ))
    }

    fn is_allowed_host(&self, host_url: &Url) -> bool {
        let is_ip_address = host_url
            .host_str()
            .is_some_and(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok());
        let accepts_remote_clients = !self.local_address.ip().is_loopback();
        let is_public_host = self
            .public_url
            .as_ref()
            .is_some_and(|public_url| public_url.host() == host_url.host());
        is_loopback(host_url) || (is_ip_address && accepts_remote_clients) || is_public_host
    }

    /// Requires each `Origin` header to equal the origin of `host_url` or of the public URL.
    fn check_origin(&self, request: &Request, host_url: &Url) -> Result<(), ApiError> {
        for origin in get_header_values(request, ORIGIN) {
            let mut allowed_urls = std::iter::once(host_url).chain(&self.public_url);
            if !allowed_urls.any(|url| url.origin().ascii_serialization() == origin) {
                let message = "cross-origin requests are not allowed";
                return Err(ApiError::new(StatusCode::FORBIDDEN, message));
            }
        }
        Ok(())
    }

    /// Looks for the token in the `Authorization` header and in the `token` query parameter.
    fn has_valid_token(&self, request: &Request) -> bool {
        let query =
            Query::<HashMap<String, String>>::try_from_uri(request.uri()).unwrap_or_default();
        get_header_values(request, AUTHORIZATION)
            .filter_map(|value| value.strip_prefix("Bearer "))
            .chain(query.get("token").map(String::as_str))
            .any(|token| equals_in_constant_time(token, &self.token))
    }

    fn has_valid_cookie(&self, request: &Request) -> bool {
        get_header_values(request, COOKIE)
            .flat_map(|cookies| cookies.split(';'))
            .any(|cookie| equals_in_constant_time(cookie.trim(), &self.cookie))
    }

    fn set_session_cookie(&self, response: &mut Response) {
        let cookie = format!("{}; Path=/; HttpOnly; SameSite=Lax", self.cookie);
        if let Ok(value) = HeaderValue::try_from(cookie) {
            response.headers_mut().insert(SET_COOKIE, value);
        }
    }
}

/// Returns 48 random hexadecimal digits.
fn generate_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Internal(format!("cannot generate a random token: {error}")))?;
    Ok(format!("{:.48}", Digest::from_bytes(&bytes)))
}

/// Returns each value of the header `name`. A value that is not visible ASCII becomes `""`.
fn get_header_values(request: &Request, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = request.headers().get_all(name).into_iter();
    values.map(|value| value.to_str().unwrap_or_default())
}

fn equals_in_constant_time(actual: &str, expected: &str) -> bool {
    actual.as_bytes().ct_eq(expected.as_bytes()).into()
}

/// Passes `request` on if it is authorized, and adds the security headers to every response.
pub(super) async fn require_authentication(
    State((authenticator, state)): State<(Arc<Authenticator>, Arc<ServerState>)>,
    ConnectInfo(client_address): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let method = request.method().clone();
    // The query is not logged, because it can contain the token.
    let path = request.uri().path().to_owned();

    let mut authorization = authenticator.authenticate_request(&request);
    if authorization.is_ok() && !method.is_safe() {
        // A step's process must not change a run, even if it has obtained the token.
        let ports = (client_address.port(), authenticator.local_address.port());
        let check_caller = move || {
            state
                .project()
                .check_tcp_caller(ports, "serve", state.witness())
        };
        if let Err(error) = flow::runtime::run_blocking(check_caller).await {
            authorization = Err(error.into());
        }
    }

    let mut response = match authorization {
        Ok(credential) => {
            let mut response = next.run(request).await;
            if credential == Credential::Token {
                authenticator.set_session_cookie(&mut response);
            }
            response
        }
        Err(error) if path.starts_with("/api") => error.into_response(),
        Err(error) => error.into_text_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    tracing::debug!(%method, path, status = response.status().as_u16(), "handled HTTP request");
    response
}
