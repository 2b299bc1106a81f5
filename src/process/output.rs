//! Reads a child process's stdout and stderr, and passes the data to a handler.

use std::io;
use std::time::Duration;

use futures::channel::mpsc::UnboundedReceiver;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

/// How long to keep reading after the process has exited while a descendant holds its pipes open.
/// This lets a background `tee` finish.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// The maximum number of reads that complete after [`PIPE_DRAIN_TIMEOUT`].
const MAX_READS_AFTER_DRAIN_TIMEOUT: usize = 8;
/// Exceeds the capacity of a pipe. After a read that fills the buffer, tokio would read the same
/// pipe again without polling the other one.
const READ_BUFFER_BYTES: usize = 68 * 1024;

/// One of the two output streams of a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Receives the output of a process that [`run_process`](super::run_process) runs.
pub(crate) trait OutputHandler {
    /// Handles the next `bytes` of `stream`. Returning an error terminates the process.
    fn handle_output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()>;

    /// Returns whether the process has output its complete result. It is called when the process
    /// has been idle or reaches its deadline. If it returns true, the process is terminated and
    /// counts as successful.
    fn has_result(&mut self) -> bool {
        false
    }

    /// Returns whether the process is waiting for a response from flow, in which case the idle
    /// timeout does not apply.
    fn is_awaiting_response(&self) -> bool {
        false
    }

    /// Returns a channel of lines to write to the process's stdin, for an interactive protocol.
    /// When the channel closes, the process is terminated and counts as successful.
    fn take_stdin_lines(&mut self) -> Option<UnboundedReceiver<String>> {
        None
    }
}

/// The read ends of a child's stdout and stderr.
///
/// The system does not record the order of writes to different pipes, but it reports pipes in the
/// order in which they became readable. They are read in that order.
pub(super) struct OutputPipes {
    /// One read for each open pipe. They complete in the order in which they are woken.
    reads: FuturesUnordered<BoxFuture<'static, io::Result<Pipe>>>,
}

impl OutputPipes {
    /// Creates the pipes and redirects the output of `command` to them. They are monitored from
    /// now on, so that the order of the child's first writes is known.
    pub(crate) fn attach_to(command: &mut Command) -> io::Result<Self> {
        let (stdout_reader, stdout_writer) = io::pipe()?;
        let (stderr_reader, stderr_writer) = io::pipe()?;
        command.stdout(stdout_writer).stderr(stderr_writer);
        let reads = FuturesUnordered::new();
        reads.push(
            Pipe::new(OutputStream::Stdout, stdout_reader)?
                .read_chunk()
                .boxed(),
        );
        reads.push(
            Pipe::new(OutputStream::Stderr, stderr_reader)?
                .read_chunk()
                .boxed(),
        );
        Ok(Self { reads })
    }

    /// Returns whether either pipe has not reached end of file.
    pub(crate) fn is_open(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Waits for data on either pipe, and passes it to `handler`. This is cancellation safe.
    pub(crate) async fn forward_output(
        &mut self,
        handler: &mut impl OutputHandler,
    ) -> io::Result<()> {
        let Some(pipe) = self.reads.next().await.transpose()? else {
            return Ok(());
        };
        if pipe.buffer.is_empty() {
            return Ok(());
        }
        let result = handler.handle_output(pipe.stream, &pipe.buffer);
        self.reads.push(pipe.read_chunk().boxed());
        result
    }

    /// Forwards the remaining output, until both pipes close or [`PIPE_DRAIN_TIMEOUT`] elapses.
    pub(crate) async fn drain(&mut self, handler: &mut impl OutputHandler) -> io::Result<()> {
        let timeout = sleep(PIPE_DRAIN_TIMEOUT);
        tokio::pin!(timeout);
        // Reads have priority, so buffered output is not lost if flow itself was delayed past the
        // timeout. The count keeps a descendant that writes continuously from blocking flow.
        let mut late_read_count = 0;
        while self.is_open() && late_read_count < MAX_READS_AFTER_DRAIN_TIMEOUT {
            tokio::select! {
                biased;
                result = self.forward_output(handler) => result?,
                () = &mut timeout => break,
            }
            if Instant::now() >= timeout.deadline() {
                late_read_count += 1;
            }
        }
        Ok(())
    }
}

struct Pipe {
    stream: OutputStream,
    reader: Receiver,
    buffer: Vec<u8>,
}

impl Pipe {
    fn new(stream: OutputStream, reader: io::PipeReader) -> io::Result<Self> {
        Ok(Self {
            stream,
            reader: Receiver::from_owned_fd(reader.into())?,
            buffer: Vec::with_capacity(READ_BUFFER_BYTES),
        })
    }

    /// Replaces the content of `buffer` with the next chunk, which is empty at end of file.
    async fn read_chunk(mut self) -> io::Result<Self> {
        self.buffer.clear();
        self.reader.read_buf(&mut self.buffer).await?;
        Ok(self)
    }
}
