//! The state that all request handlers share.

use flow::journal::Witness;
use flow::project::Project;

use crate::frontend::Context;

/// The project that is served, and the identity under which requests act on it.
pub(super) struct ServerState {
    context: Context,
    witness: Witness,
}

impl ServerState {
    pub(super) fn new(context: Context, witness: Witness) -> Self {
        Self { context, witness }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn project(&self) -> &Project {
        &self.context.project
    }

    /// Returns the user who started the server. Anyone who has the token acts as that user.
    pub(super) fn witness(&self) -> &Witness {
        &self.witness
    }
}
