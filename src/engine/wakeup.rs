//! The receiving end of the named pipe through which other processes wake a run's lock owner.

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::error::{IoContext, Result};
use crate::paths::Layout;
use crate::store::RunLock;

/// Receives the lines that [`RunLock::wake_owner`] and [`RunLock::report_unauthorized_attempt`]
/// write.
pub(super) struct WakeupListener {
    receiver: pipe::Receiver,
    /// Keeps the pipe from reading as closed while no other process has it open.
    _sender: pipe::Sender,
}

/// A signal that the inbox may contain new requests.
pub(super) struct Wakeup {
    /// The name of a command, such as `approve`, that a sandboxed step attempted to run.
    pub unauthorized_attempt: Option<String>,
}

impl WakeupListener {
    /// Opens the pipe of the run that `run_lock` locks. Must be called inside a tokio runtime.
    pub(crate) fn open(run_lock: &RunLock, layout: &Layout) -> Result<Self> {
        let path = run_lock.create_wakeup_fifo(layout)?;
        let options = pipe::OpenOptions::new();
        Ok(Self {
            receiver: options.open_receiver(&path).with_path("open", &path)?,
            _sender: options.open_sender(&path).with_path("open", &path)?,
        })
    }

    /// Waits until another process writes to the pipe. Cancel safe.
    pub(crate) async fn receive(&mut self) -> std::io::Result<Wakeup> {
        let mut buffer = [0; 256];
        let length = self.receiver.read(&mut buffer).await?;
        // Steps can write arbitrary bytes to the pipe, so only a lower-case word is accepted.
        let unauthorized_attempt = String::from_utf8_lossy(&buffer[..length])
            .lines()
            .find(|line| !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_lowercase()))
            .map(str::to_owned);
        Ok(Wakeup {
            unauthorized_attempt,
        })
    }
}
