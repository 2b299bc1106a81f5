//! Printing and text layout. Results go to stdout, and progress goes to stderr. A closed pipe
//! causes no panic on either, and secrets are masked on both.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use console::{Alignment, Style, measure_text_width, pad_str};
use flow::secrets::Secrets;
use flow::text::escape_control_chars;
use flow::{IoContext, Result};

const MAX_WRAP_WIDTH: usize = 120;
const MIN_WRAP_WIDTH: usize = 20;
/// A longer line is copied to a terminal in parts.
const MAX_COPIED_LINE_BYTES: u64 = 1 << 20;

/// Prints `line` to stderr as it is. The caller must have escaped any untrusted text in it.
pub fn print_stderr(line: &str) {
    let line = Secrets::for_terminal().mask(line);
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints `message` to stderr, with control characters escaped.
pub fn print_message(message: &str) {
    print_stderr(&escape_control_chars(message));
}

/// Prints `message` to stderr, escaped and wrapped to the terminal's width.
pub fn print_paragraph(message: &str) {
    print_stderr(&wrap_indented("", message));
}

/// Prints `message` to stderr, escaped and highlighted.
pub fn print_warning(message: &str) {
    print_stderr(&Styler::Stderr.warning(message));
}

/// Prints `text` to stdout as it is, adding no newline.
pub fn print_stdout(text: &str) -> Result<()> {
    let text = Secrets::for_terminal().mask(text);
    flush_stdout(io::stdout().write_all(text.as_bytes()))
}

/// Prints `value` to stdout as indented JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut json = serde_json::to_value(value)
        .map_err(|error| flow::Error::invalid_input(format!("cannot print JSON: {error}")))?;
    // Masking a number in the text would make the JSON invalid.
    Secrets::for_terminal().mask_json(&mut json);
    print_stdout(&format!("{json:#}\n"))
}

/// Flushes stdout after a write that gave `write_result`. A broken pipe, as from `| head`, is not
/// an error.
pub fn flush_stdout(write_result: io::Result<()>) -> Result<()> {
    match write_result.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("write to stdout"),
    }
}

/// Copies the rest of `reader` to stdout: byte for byte to a pipe, and with control sequences
/// removed or escaped to a terminal.
pub fn copy_to_stdout(reader: &mut impl BufRead) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let secrets = Secrets::for_terminal();
    if !stdout.is_terminal() {
        secrets.copy_masked(reader, &mut stdout)?;
        return stdout.flush();
    }
    let mut line = Vec::new();
    while reader
        .by_ref()
        .take(MAX_COPIED_LINE_BYTES)
        .read_until(b'\n', &mut line)?
        > 0
    {
        let text = String::from_utf8_lossy(&line);
        let text = secrets.mask(&console::strip_ansi_codes(&text));
        stdout.write_all(escape_control_chars(&text).as_bytes())?;
        line.clear();
    }
    stdout.flush()
}

/// Styles text for one output stream, which decides whether colours are enabled. Every method
/// escapes control characters, so untrusted text cannot inject terminal sequences.
#[derive(Debug, Clone, Copy)]
pub enum Styler {
    Stdout,
    Stderr,
}

impl Styler {
    fn apply_style(self, style: Style, text: &str) -> String {
        let style = match self {
            Self::Stdout => style,
            Self::Stderr => style.for_stderr(),
        };
        style.apply_to(escape_control_chars(text)).to_string()
    }

    pub fn plain(self, text: &str) -> String {
        self.apply_style(Style::new(), text)
    }

    pub fn bold(self, text: &str) -> String {
        self.apply_style(Style::new().bold(), text)
    }

    pub fn dim(self, text: &str) -> String {
        self.apply_style(Style::new().dim(), text)
    }

    pub fn success(self, text: &str) -> String {
        self.apply_style(Style::new().green(), text)
    }

    pub fn error(self, text: &str) -> String {
        self.apply_style(Style::new().red(), text)
    }

    pub fn error_label(self, text: &str) -> String {
        self.apply_style(Style::new().red().bold(), text)
    }

    pub fn warning(self, text: &str) -> String {
        self.apply_style(Style::new().yellow().bold(), text)
    }

    pub fn command(self, text: &str) -> String {
        self.apply_style(Style::new().cyan(), text)
    }

    /// Returns a table row with a suggested `command`, and its `effect` as a shell comment.
    pub fn command_row(self, command: &str, effect: &str) -> Vec<String> {
        vec![self.command(command), self.dim(&format!("# {effect}"))]
    }
}

/// Returns `prefix` followed by `text`, which is escaped and wrapped to the terminal's width.
///
/// Continuation lines are indented to the width of `prefix`, so that untrusted text cannot imitate
/// one of flow's own lines.
pub fn wrap_indented(prefix: &str, text: &str) -> String {
    let indent = " ".repeat(measure_text_width(prefix));
    let max_width = match console::Term::stderr().size_checked() {
        Some((_, columns)) => {
            let columns = usize::from(columns).min(MAX_WRAP_WIDTH);
            columns.saturating_sub(indent.len() + 1).max(MIN_WRAP_WIDTH)
        }
        None => usize::MAX,
    };
    let text = escape_control_chars(text.trim_end());
    // Wrapping could split a secret.
    let text = Secrets::for_terminal().mask(&text);
    let lines: Vec<String> = text
        .lines()
        .flat_map(|line| wrap_line(line, max_width))
        .collect();
    format!("{prefix}{}", lines.join(&format!("\n{indent}")))
}

/// Splits `line` at spaces into lines of at most `max_width` columns. A longer word is not split.
fn wrap_line(line: &str, max_width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut current_line = String::new();
    let mut width = 0;
    for word in line.split_inclusive(' ') {
        if width > 0 && width + measure_text_width(word.trim_end()) > max_width {
            lines.push(std::mem::take(&mut current_line));
            width = 0;
        }
        width += measure_text_width(word);
        current_line.push_str(word);
    }
    lines.push(current_line);
    lines
}

/// Aligns `rows` in columns, omitting empty columns. Cells may be styled.
pub fn format_table(rows: &[Vec<String>]) -> String {
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; column_count];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let mut lines = Vec::new();
    for row in rows {
        let mut cells = Vec::new();
        for (cell, &width) in row.iter().zip(&widths) {
            if width > 0 {
                cells.push(pad_str(cell, width, Alignment::Left, None));
            }
        }
        lines.push(format!("  {}", cells.join("  ").trim_end()));
    }
    lines.join("\n")
}

/// Formats `time` in the system's time zone, to the minute.
pub fn format_local_time(time: jiff::Timestamp) -> String {
    let local_time = time.to_zoned_datetime(jiff::tz::TimeZone::system());
    local_time.strftime("%Y-%m-%d %H:%M").to_string()
}
