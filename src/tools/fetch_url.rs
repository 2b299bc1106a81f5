//! The `fetch_url` tool, for an agent that has no web access of its own.

use std::io::Cursor;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Response, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{PolicyDecision, Tool, ToolContext, ToolResult, read_page};
use crate::http_client::create_client_builder;
use crate::{limits, text};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// An http or https address.
    url: String,
    /// The byte to start from, for a long page.
    offset: Option<u64>,
}

/// Returns the tool, or `None` if the role has no web access.
pub(crate) fn create_tool(context: &Arc<ToolContext>) -> Option<Tool> {
    if !context.role.tools.web {
        return None;
    }
    Some(Tool::new(
        "fetch_url",
        "Fetches a page from the web.",
        context,
        fetch_url,
    ))
}

async fn fetch_url(context: Arc<ToolContext>, arguments: Arguments) -> ToolResult {
    let raw_url = &arguments.url;
    let url = Url::parse(raw_url).map_err(|error| format!("`{raw_url}` is no address: {error}"))?;
    let host = match url.host_str() {
        Some(host) if url.scheme().starts_with("http") => host,
        _ => return Err("give an http or https address".to_owned()),
    };
    let addresses = resolve_host(host, url.port_or_known_default().unwrap_or_default()).await;
    if addresses
        .iter()
        .any(|address| is_private_address(address.ip()))
    {
        // Do not reword: requests are stored, and later requests are compared with them.
        let request = format!("fetch {raw_url}, which is on this machine or its own network");
        context.authorize(PolicyDecision::AskUser(request)).await?;
    }

    let describe_error = |error: reqwest::Error| {
        format!(
            "cannot fetch {raw_url}: {}",
            text::format_error_chain(&error)
        )
    };
    // Pinning the checked addresses prevents DNS rebinding.
    let client = create_client_builder(&url)
        .resolve_to_addrs(host, &addresses)
        .timeout(REQUEST_TIMEOUT)
        .user_agent(concat!("flow/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(describe_error)?;
    let mut response = client
        .get(url.clone())
        .send()
        .await
        .map_err(describe_error)?;
    // The agent follows a redirect with another call, so that its target is checked too.
    if let Some(target) = find_redirect_target(&response, &url) {
        return Ok(format!("It has moved to {target}"));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe_error)? {
        body.extend_from_slice(&chunk);
        if body.len() > limits::MAX_FILE_BYTES {
            return Err(format!(
                "{raw_url} is over the limit of {}",
                limits::format_size(limits::MAX_FILE_BYTES)
            ));
        }
    }
    let page = read_page(Cursor::new(body), arguments.offset).map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("HTTP {}\n{page}", response.status()));
    }
    Ok(page)
}

/// Returns the addresses of `host`, or an empty list if the lookup fails.
async fn resolve_host(host: &str, port: u16) -> Vec<SocketAddr> {
    match tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await {
        Ok(addresses) => addresses.collect(),
        Err(_) => Vec::new(),
    }
}

fn find_redirect_target(response: &Response, request_url: &Url) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get("location")?.to_str().ok()?;
    request_url.join(location).ok()
}

/// Returns whether `address` belongs to this machine or to a private network.
fn is_private_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // 100.64.0.0/10, the shared address space of RFC 6598.
            let is_shared = matches!(address.octets(), [100, 64..128, ..]);
            address.is_loopback()
                || address.is_private()
                || address.is_link_local()
                || address.is_unspecified()
                || is_shared
        }
        IpAddr::V6(address) => {
            address.is_loopback()
                || address.is_unique_local()
                || address.is_unicast_link_local()
                || address.is_unspecified()
        }
    }
}
