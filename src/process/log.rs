//! A step's log file, to which its output is streamed with secrets masked.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::output::{OutputHandler, OutputStream};
use crate::secrets::{Secrets, StreamState};

const MAX_TAIL_BYTES: usize = 3000;
const MAX_TAIL_LINES: usize = 30;

/// The log of one start of a step, covering all of its attempts. The file is created on the first
/// write. Clones write to the same log.
#[derive(Debug, Clone)]
pub(crate) struct StepLog(Arc<Mutex<LogWriter>>);

/// A summary of the output of one attempt.
#[derive(Debug)]
pub(crate) struct OutputSummary {
    /// The size of the masked stdout.
    pub stdout_bytes: u64,
    /// Whether stdout was written to a separate file. Otherwise it is the start of the log.
    pub has_stdout_file: bool,
    /// The last lines of the attempt's output.
    pub tail: String,
}

impl StepLog {
    /// Creates a log at `path` that masks `secrets`. If `stdout_path` is given and the log contains
    /// more than stdout, stdout is also written there.
    pub(crate) fn new(path: PathBuf, stdout_path: Option<PathBuf>, secrets: Secrets) -> Self {
        Self(Arc::new(Mutex::new(LogWriter {
            path,
            file: None,
            stdout_path,
            stdout_file: None,
            stdout_bytes: 0,
            has_stderr: false,
            secrets,
            stream_states: Default::default(),
            tail: Tail::default(),
        })))
    }

    /// Appends `line`, a message from flow itself, as if the step had written it to stderr.
    pub(crate) fn write_line(&self, line: &str) -> io::Result<()> {
        let mut writer = self.lock_writer();
        let line = format!("{}\n", writer.secrets.mask(line));
        writer.write_masked(OutputStream::Stderr, line.as_bytes())
    }

    /// Returns the last non-blank line of the current attempt's output.
    pub(crate) fn last_line(&self) -> String {
        self.lock_writer().tail.last_line()
    }

    /// Flushes and summarizes the current attempt's output. Later output belongs to the next
    /// attempt.
    pub(crate) fn finish_attempt(&self) -> io::Result<OutputSummary> {
        let mut writer = self.lock_writer();
        for stream in [OutputStream::Stdout, OutputStream::Stderr] {
            writer.mask_and_write(stream, &[], true)?;
        }
        Ok(OutputSummary {
            stdout_bytes: std::mem::take(&mut writer.stdout_bytes),
            has_stdout_file: writer.stdout_file.take().is_some(),
            tail: std::mem::take(&mut writer.tail).to_text(),
        })
    }

    fn lock_writer(&self) -> MutexGuard<'_, LogWriter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OutputHandler for StepLog {
    fn handle_output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        self.lock_writer().mask_and_write(stream, bytes, false)
    }
}

#[derive(Debug)]
struct LogWriter {
    path: PathBuf,
    file: Option<File>,
    /// The path of the separate stdout file, or `None` if nothing reads stdout.
    stdout_path: Option<PathBuf>,
    /// Created only once the log has both stdout and stderr, so most output is written only once.
    stdout_file: Option<File>,
    /// The size of the current attempt's stdout.
    stdout_bytes: u64,
    has_stderr: bool,
    secrets: Secrets,
    /// For each [`OutputStream`], the state of its masking.
    stream_states: [StreamState; 2],
    tail: Tail,
}

impl LogWriter {
    /// Masks and writes the next `bytes` of `stream`. `is_last` flushes the stream's pending bytes.
    fn mask_and_write(
        &mut self,
        stream: OutputStream,
        bytes: &[u8],
        is_last: bool,
    ) -> io::Result<()> {
        let state = &mut self.stream_states[stream as usize];
        let masked = self.secrets.mask_stream(state, bytes, is_last);
        self.write_masked(stream, &masked)
    }

    /// Writes `bytes`, which must already be masked.
    fn write_masked(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.has_stderr |= stream == OutputStream::Stderr;
        let has_stdout = stream == OutputStream::Stdout || self.stdout_bytes > 0;
        if self.has_stderr && has_stdout && self.stdout_file.is_none() {
            self.create_stdout_file()?;
        }
        if stream == OutputStream::Stdout {
            self.stdout_bytes += bytes.len() as u64;
            if let Some(stdout_file) = &mut self.stdout_file {
                stdout_file.write_all(bytes)?;
            }
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create(&self.path)?),
        };
        file.write_all(bytes)?;
        self.tail.append(bytes);
        Ok(())
    }

    /// Creates the separate stdout file, if one is requested, with the stdout logged so far.
    fn create_stdout_file(&mut self) -> io::Result<()> {
        let Some(stdout_path) = &self.stdout_path else {
            return Ok(());
        };
        let mut stdout_file = File::create(stdout_path)?;
        if self.stdout_bytes > 0 {
            io::copy(
                &mut File::open(&self.path)?.take(self.stdout_bytes),
                &mut stdout_file,
            )?;
        }
        self.stdout_file = Some(stdout_file);
        Ok(())
    }
}

/// The last [`MAX_TAIL_BYTES`] of an attempt's output.
#[derive(Debug, Default)]
struct Tail {
    bytes: Vec<u8>,
    is_truncated: bool,
}

impl Tail {
    fn append(&mut self, bytes: &[u8]) {
        self.is_truncated |= self.bytes.len() + bytes.len() > MAX_TAIL_BYTES;
        self.bytes
            .extend_from_slice(&bytes[bytes.len().saturating_sub(MAX_TAIL_BYTES)..]);
        self.bytes
            .drain(..self.bytes.len().saturating_sub(MAX_TAIL_BYTES));
    }

    fn last_line(&self) -> String {
        let mut lines = self
            .bytes
            .trim_ascii_end()
            .rsplit(|byte| matches!(byte, b'\n' | b'\r'));
        String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned()
    }

    /// Returns the last [`MAX_TAIL_LINES`] lines.
    fn to_text(&self) -> String {
        // Truncation may have split a UTF-8 character, so skip leading continuation bytes.
        let start = self
            .bytes
            .iter()
            .position(|byte| byte & 0xC0 != 0x80)
            .unwrap_or(0);
        let text = String::from_utf8_lossy(&self.bytes[start..]);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        // It may also have split the first line, which is omitted unless it is the only one.
        let partial_line_count = usize::from(self.is_truncated && lines.len() > 1);
        let first_index = lines
            .len()
            .saturating_sub(MAX_TAIL_LINES)
            .max(partial_line_count);
        lines[first_index..].join("\n")
    }
}
