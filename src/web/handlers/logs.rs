//! The handler that returns a bounded byte range of a step's log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use flow::text::{escape_control_chars, format_count};
use flow::{Error, IoContext, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::web::state::ServerState;

const WINDOW_BYTES: u64 = 48 * 1024;
/// The maximum number of bytes that follow the first byte of a UTF-8 character.
const MAX_CONTINUATION_BYTES: usize = 3;

#[derive(Deserialize, JsonSchema)]
pub(in crate::web) struct LogParams {
    run: u32,
    step: String,
    /// The start number of the step, counted from 1. Defaults to the last start.
    start: Option<usize>,
    /// The offset of the first byte to return. By default, the end of the log is returned.
    offset: Option<u64>,
}

/// A byte range of a log.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Window")]
pub(in crate::web) struct LogWindow {
    /// The size of the whole log, in bytes.
    size: u64,
    /// The offset of the first byte of the range.
    offset: u64,
    /// The offset after the last byte of the range.
    end: u64,
    /// The content of the range, without ANSI escape sequences.
    text: String,
}

pub(in crate::web) fn get_log_window(state: &ServerState, params: LogParams) -> Result<LogWindow> {
    let logs = state
        .project()
        .list_logs(Some(params.run), Some(&params.step))?;
    let start = params.start.unwrap_or(logs.files.len());
    let Some(path) = start.checked_sub(1).and_then(|index| logs.files.get(index)) else {
        return Err(Error::not_found(format!(
            "invalid `start` {start}: step `{}` has {}",
            logs.step,
            format_count(logs.files.len(), "start")
        )));
    };
    match read_window(path, params.offset) {
        // The log file is not created until the step writes output.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(LogWindow::default()),
        result => result.context(&format!("read the log of {}", logs.step)),
    }
}

/// Reads about [`WINDOW_BYTES`] of `path`, starting at `offset` or else ending at the end.
///
/// A UTF-8 character belongs to the window that contains its first byte.
fn read_window(path: &Path, offset: Option<u64>) -> io::Result<LogWindow> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let offset = offset
        .unwrap_or(size.saturating_sub(WINDOW_BYTES))
        .min(size);
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(WINDOW_BYTES + MAX_CONTINUATION_BYTES as u64)
        .read_to_end(&mut bytes)?;

    let start = find_char_boundary(&bytes, 0);
    let end = find_char_boundary(&bytes, bytes.len().min(WINDOW_BYTES as usize));
    let text = console::strip_ansi_codes(&String::from_utf8_lossy(&bytes[start..end]))
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    Ok(LogWindow {
        size,
        offset: offset + start as u64,
        end: offset + end as u64,
        text: escape_control_chars(&text),
    })
}

/// Returns `index`, advanced past the UTF-8 continuation bytes at that index in `bytes`.
fn find_char_boundary(bytes: &[u8], index: usize) -> usize {
    let continuation_count = bytes[index..]
        .iter()
        .take(MAX_CONTINUATION_BYTES)
        .take_while(|byte| *byte & 0xC0 == 0x80)
        .count();
    index + continuation_count
}
