//! Terminal input: menus, line editing, the pager and the editor. An empty line, piped input and
//! type-ahead never select anything.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use flow::text::{escape_control_chars, format_list};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{self, FlushArg, SetArg, Termios};
use rustyline::config::{Behavior, Config};

use super::output::{Styler, print_message, print_stderr};

const STYLER: Styler = Styler::Stderr;
const INPUT_POLL_INTERVAL_MS: u8 = 50;
const DISABLE_BRACKETED_PASTE: &str = "\x1b[?2004l";
const DEFAULT_PAGER: [&str; 3] = ["less", "-FX", "-Ps(q to go back)"];

/// The terminal settings to restore. Set while the line editor or another program controls the terminal.
static SAVED_TERMIOS: Mutex<Option<Termios>> = Mutex::new(None);
static IS_EXTERNAL_PROGRAM_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Returns true if flow can prompt the user. A background job cannot: reading would suspend it.
pub fn is_interactive() -> bool {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return false;
    }
    let foreground_group = nix::unistd::tcgetpgrp(io::stdin()).ok();
    foreground_group.is_none_or(|group| group == nix::unistd::getpgrp())
}

/// One entry of a menu. The user selects it by typing its `key` or its `keyword`.
pub struct MenuItem<T> {
    key: String,
    keyword: String,
    label: String,
    value: T,
}

impl<T> MenuItem<T> {
    pub fn new(key: &str, keyword: &str, label: &str, value: T) -> Self {
        Self {
            key: key.to_owned(),
            keyword: keyword.to_owned(),
            label: label.to_owned(),
            value,
        }
    }
}

/// Why a menu returned no selection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputError {
    /// Standard input was closed.
    Closed,
    /// The caller's `is_current` returned false.
    Cancelled,
}

/// Prints `items`, and returns the value of the one that the user selects.
///
/// `is_current` is polled while waiting for input, and cancels the menu by returning false.
pub fn select_from_menu<T>(
    mut items: Vec<MenuItem<T>>,
    is_current: &mut dyn FnMut() -> bool,
) -> Result<T, InputError> {
    // Discard type-ahead, which was not meant for this menu.
    let _ = termios::tcflush(io::stdin(), FlushArg::TCIFLUSH);
    for item in &items {
        let key = STYLER.command(&format!("[{}]", item.key));
        print_stderr(&format!("  {key} {}", STYLER.plain(&item.label)));
    }
    loop {
        let _ = write!(io::stderr(), "{} ", STYLER.bold(">"));
        let line = read_line(is_current).inspect_err(|_| print_stderr(""))?;
        if let Some(index) = find_menu_item(&items, line.trim()) {
            return Ok(items.swap_remove(index).value);
        }
        let keys = format_list(items.iter().map(|item| &item.key), 20);
        print_stderr(&format!("Type {keys}, then Enter."));
    }
}

/// Returns the index of the item that `input` selects. A keyword takes precedence over a key,
/// since a choice's text can be a number.
fn find_menu_item<T>(items: &[MenuItem<T>], input: &str) -> Option<usize> {
    if input.is_empty() {
        return None;
    }
    let keyword_match = items
        .iter()
        .position(|item| item.keyword.eq_ignore_ascii_case(input));
    keyword_match.or_else(|| {
        items
            .iter()
            .position(|item| item.key.eq_ignore_ascii_case(input))
    })
}

/// Asks a yes-or-no question with the given labels. Returns true only for an explicit yes.
pub fn confirm(yes_label: &str, no_label: &str) -> bool {
    let items = vec![
        MenuItem::new("y", "yes", yes_label, true),
        MenuItem::new("n", "no", no_label, false),
    ];
    select_from_menu(items, &mut || true) == Ok(true)
}

fn read_line(is_current: &mut dyn FnMut() -> bool) -> Result<String, InputError> {
    let stdin = io::stdin();
    while is_current() {
        let mut descriptors = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        if !poll(&mut descriptors, INPUT_POLL_INTERVAL_MS).is_ok_and(|ready_count| ready_count > 0)
        {
            continue;
        }
        // The read is unbuffered, so a second line stays in the terminal for the next menu to discard.
        let mut buffer = [0; 4096];
        return match nix::unistd::read(&stdin, &mut buffer) {
            Ok(length) if buffer[..length].ends_with(b"\n") => {
                Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
            }
            _ => Err(InputError::Closed),
        };
    }
    Err(InputError::Cancelled)
}

/// Prints `prompt` and reads text with line editing. Pasted lines are returned together.
///
/// Returns `default` for blank input, and `None` on Ctrl-C or Ctrl-D.
pub fn read_text(prompt: &str, default: &str) -> Option<String> {
    with_saved_termios(|| {
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut editor = rustyline::DefaultEditor::with_config(config).ok()?;
        print_message(prompt);
        let text = editor.readline("> ").ok()?;
        Some(if text.trim().is_empty() {
            default.to_owned()
        } else {
            text
        })
    })
}

/// Shows `text` in `$PAGER` or `less`, or prints it if the pager cannot be started.
pub fn show_in_pager(text: &str) {
    let text = escape_control_chars(text);
    let mut words =
        shell_words::split(&std::env::var("PAGER").unwrap_or_default()).unwrap_or_default();
    if words.is_empty() {
        words = DEFAULT_PAGER.map(str::to_owned).into();
    }
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::piped())
        .stdout(io::stderr());
    with_external_program(|| {
        let Ok(mut pager) = command.spawn() else {
            print_stderr(&text);
            return;
        };
        if let Some(mut stdin) = pager.stdin.take() {
            let _ = stdin.write_all(text.as_bytes());
        }
        let _ = pager.wait();
    });
}

/// Opens `file` with the shell command `editor`. Returns true if the editor exits successfully.
pub fn open_in_editor(editor: &str, file: &Path) -> bool {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file);
    with_external_program(|| command.status()).is_ok_and(|status| status.success())
}

/// Returns true while a pager or an editor runs.
pub fn is_external_program_active() -> bool {
    IS_EXTERNAL_PROGRAM_ACTIVE.load(Ordering::Relaxed)
}

fn with_external_program<T>(run_program: impl FnOnce() -> T) -> T {
    IS_EXTERNAL_PROGRAM_ACTIVE.store(true, Ordering::Relaxed);
    let result = with_saved_termios(run_program);
    IS_EXTERNAL_PROGRAM_ACTIVE.store(false, Ordering::Relaxed);
    result
}

/// Calls `use_terminal` with the terminal settings saved, so that [`restore_termios`] can restore
/// them if flow exits meanwhile.
fn with_saved_termios<T>(use_terminal: impl FnOnce() -> T) -> T {
    *lock_saved_termios() = termios::tcgetattr(io::stdin()).ok();
    let result = use_terminal();
    *lock_saved_termios() = None;
    result
}

fn lock_saved_termios() -> MutexGuard<'static, Option<Termios>> {
    SAVED_TERMIOS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns true while the line editor or another program controls the terminal. Neither can be interrupted.
pub fn has_saved_termios() -> bool {
    lock_saved_termios().is_some()
}

/// Restores the terminal settings if the line editor or another program still controls the terminal.
pub fn restore_termios() {
    let saved_settings = lock_saved_termios().take();
    if let Some(settings) = saved_settings {
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
        print_stderr(DISABLE_BRACKETED_PASTE);
    }
}
