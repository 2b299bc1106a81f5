//! The settings that all of flow's HTTP clients share.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns a builder for a client that sends requests to `url`.
///
/// The client follows no redirects, because a redirect could send an API key or a request body to
/// another host. It bypasses the proxy if `url` is a loopback address.
pub(crate) fn create_client_builder(url: &Url) -> ClientBuilder {
    let mut builder = Client::builder()
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if url.scheme() == "http" {
        // Loading the system's root certificates takes longer than a complete local request.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    builder
}

/// Returns whether the host of `url` is `localhost` or a loopback IP address.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}
