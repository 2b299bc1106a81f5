//! Stubs for a build without the `temporal` feature. Each fails with
//! [`RemoteConfigError::FeatureDisabled`].

use super::{RemoteConfigError, WorkerConfig};
use crate::agent::AgentSettings;
use crate::error::Result;
use crate::execute::{ExecutionRequest, ExecutionResponse, ExecutionResult};
use crate::process::ProcessScope;
use crate::step_channel::StepSender;

/// A dispatcher that fails every step, because flow was built without the `temporal` feature.
#[derive(Default)]
pub(crate) struct Dispatcher {}

impl Dispatcher {
    /// Returns a step failure that explains how to enable workers.
    pub(crate) async fn dispatch_step(
        &self,
        _run_nonce: &str,
        _request: &ExecutionRequest,
        _scope: &ProcessScope,
        _sender: &StepSender,
    ) -> Result<Option<ExecutionResponse>> {
        let failure = ExecutionResult::Failure(RemoteConfigError::FeatureDisabled.to_string());
        Ok(Some(ExecutionResponse::from_result(failure)))
    }
}

/// Returns an error that explains how to enable workers.
pub(crate) fn check_connection(_settings: &AgentSettings) -> Result<()> {
    Err(RemoteConfigError::FeatureDisabled.into())
}

/// Returns an error that explains how to enable workers.
pub fn run_worker(_config: WorkerConfig) -> Result<()> {
    Err(RemoteConfigError::FeatureDisabled.into())
}
