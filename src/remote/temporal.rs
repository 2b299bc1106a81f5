//! The connection to a Temporal server.

use std::time::Duration;

use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, RetryOptions};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

use super::RemoteConfigError;
use crate::config::TemporalConfig;
use crate::error::{Error, Result};
use crate::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The connection options and namespace of a Temporal server.
pub(crate) struct TemporalEndpoint {
    options: ConnectionOptions,
    namespace: String,
}

impl TemporalEndpoint {
    /// Combines `config` with Temporal's standard client settings, which supply TLS options and the
    /// API key. The address and namespace in `config` take precedence.
    pub(crate) fn from_settings(config: &TemporalConfig) -> Result<Self> {
        let to_config_error = |error| RemoteConfigError::InvalidClientSettings {
            reason: format!("{error}"),
        };
        let mut profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None)
                .map_err(to_config_error)?;
        profile.address = config.address.clone().or(profile.address);
        let namespace = config.namespace.clone().or(profile.namespace.take());
        let mut options = ConnectionOptions::try_from(profile).map_err(to_config_error)?;
        options.connect_timeout = Some(CONNECT_TIMEOUT);
        options.identity = get_process_identity();
        // Few retries, so that the user soon learns of an outage. Long polls have their own policy.
        options.retry_options = RetryOptions::builder().max_retries(3).build();
        Ok(Self {
            options,
            namespace: namespace.unwrap_or_else(|| "default".to_owned()),
        })
    }

    /// Connects to the server. Fails with [`Error::Unavailable`].
    pub(crate) async fn connect(&self) -> Result<Client> {
        let server = self.options.target.authority();
        tracing::debug!(
            // The authority may contain a password, so only the host is logged.
            host = server.rsplit('@').next(),
            namespace = self.namespace,
            "connecting to Temporal"
        );
        let connection = Connection::connect(self.options.clone())
            .await
            .map_err(|error| self.to_unavailable_error(&error))?;
        Client::new(connection, ClientOptions::new(&self.namespace).build())
            .map_err(|error| self.to_unavailable_error(&error))
    }

    /// Checks that the namespace exists on the server that `client` is connected to.
    pub(crate) async fn check_namespace(&self, client: &Client) -> Result<()> {
        let request = DescribeNamespaceRequest {
            namespace: self.namespace.clone(),
            ..Default::default()
        };
        match client
            .clone()
            .describe_namespace(request.into_request())
            .await
        {
            Ok(_) => Ok(()),
            Err(status) if status.code() == Code::NotFound => {
                Err(RemoteConfigError::UnknownNamespace {
                    namespace: self.namespace.clone(),
                }
                .into())
            }
            Err(status) => Err(self.to_unavailable_error(&status)),
        }
    }

    /// Converts the client's `error` to an [`Error::Unavailable`] that names the server and the
    /// root cause.
    pub(crate) fn to_unavailable_error(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let error = match error.downcast_ref() {
            Some(ClientConnectError::SystemInfoCallError(status)) => status,
            _ => error,
        };
        let root_cause = text::find_root_cause(error);
        let reason = match root_cause.downcast_ref::<Status>() {
            Some(status) => status.message().to_owned(),
            None => root_cause.to_string(),
        };
        Error::Unavailable(format!(
            "Temporal at {} cannot be reached ({})",
            self.options.target.authority(),
            text::truncate_line(&reason, 200)
        ))
    }
}

/// Returns `PID@HOST`, which identifies this process to Temporal and in messages.
pub(crate) fn get_process_identity() -> String {
    let hostname = nix::unistd::gethostname().unwrap_or_default();
    format!("{}@{}", std::process::id(), hostname.to_string_lossy())
}
