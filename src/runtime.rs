//! Bridges between synchronous and asynchronous code.

use crate::error::{Error, IoContext, Result};

/// Runs `future` to completion on a new single-threaded runtime.
///
/// Blocking tasks that are still running afterwards are detached instead of joined, because a
/// pending read of stdin cannot be cancelled.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("start the async runtime")?;
    let output = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(output)
}

/// Runs `task` on the blocking thread pool, so that a slow operation such as a git command does not
/// stall the event loop that forwards other steps' output.
///
/// Returns [`Error::Internal`] if `task` panics.
pub async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(task)
        .await
        .map_err(|error| Error::Internal(error.to_string()))?
}
