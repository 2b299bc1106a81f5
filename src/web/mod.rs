//! `flow serve`: the web pages and their JSON API, on top of [`flow::project::Project`].
//!
//! A request passes through [`auth`], and then goes to [`router`] if it is for the API, or else to
//! [`assets`]. Runs execute in separate processes, so they continue after the server exits.

mod assets;
mod auth;
mod deadline_timer;
mod error;
mod handlers;
mod highlight;
mod markdown;
mod openapi;
mod router;
mod state;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use flow::events::ServerAddressFile;
use flow::{Error, IoContext, Result};

use crate::frontend::Context;
use auth::Authenticator;
use state::ServerState;

/// A server that is bound to its address, but does not handle requests until [`Self::run`].
pub struct WebServer {
    listener: TcpListener,
    authenticator: Arc<Authenticator>,
    state: Arc<ServerState>,
    /// Lets notifications link to this server. The file is removed on drop.
    _address_file: Option<ServerAddressFile>,
}

impl WebServer {
    /// Binds to `address` and generates the access token.
    ///
    /// Fails if this process belongs to a step, which must not be able to submit decisions.
    pub fn bind(context: Context, address: SocketAddr) -> Result<Self> {
        let witness = context.create_witness("flow serve");
        context.project.check_caller("serve", &witness)?;
        let public_url = context.project.config()?.public_url;
        let listener = TcpListener::bind(address).map_err(|error| {
            Error::conflict(format!(
                "cannot listen on {address}: {error}; `--port 0` selects a free port"
            ))
        })?;
        let local_address = listener.local_addr().context("get the server's address")?;
        let authenticator = Authenticator::new(local_address, public_url.as_deref())?;
        let address_file =
            ServerAddressFile::create(context.project.layout(), authenticator.base_url());
        Ok(Self {
            listener,
            authenticator: Arc::new(authenticator),
            state: Arc::new(ServerState::new(context, witness)),
            _address_file: address_file,
        })
    }

    /// Returns the URL of the first page, including the access token.
    pub fn format_login_url(&self) -> String {
        self.authenticator.format_login_url()
    }

    /// Handles requests until the process exits.
    ///
    /// `on_background_error` receives the errors that do not belong to a request.
    pub fn run(self, on_background_error: fn(&Error)) -> Result<()> {
        deadline_timer::spawn_deadline_timer(Arc::clone(&self.state), on_background_error);
        let auth_layer = axum::middleware::from_fn_with_state(
            (self.authenticator, Arc::clone(&self.state)),
            auth::require_authentication,
        );
        let service = router::build_router()
            .fallback(assets::serve_asset)
            .with_state(self.state)
            .layer(auth_layer)
            .into_make_service_with_connect_info::<SocketAddr>();
        let listener = self.listener;
        let result = flow::runtime::block_on(async {
            listener.set_nonblocking(true)?;
            axum::serve(tokio::net::TcpListener::from_std(listener)?, service).await
        })?;
        result.context("serve HTTP requests")
    }
}
