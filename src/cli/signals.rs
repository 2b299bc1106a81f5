//! Handles the signals that ask flow to stop.

use flow::{IoContext, Result};
use nix::libc;
use signal_hook::iterator::{Handle, Signals};

use super::terminal;

/// Stops the signal handler's thread when dropped.
pub struct SignalGuard(Handle);

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Calls `on_signal`, on another thread, for each SIGINT, SIGTERM, SIGQUIT and SIGHUP.
pub fn install_signal_handler(on_signal: impl Fn(i32) + Send + 'static) -> Result<SignalGuard> {
    let mut signal_numbers = vec![libc::SIGINT, libc::SIGTERM, libc::SIGQUIT];
    if !is_sighup_ignored() {
        signal_numbers.push(libc::SIGHUP);
    }
    let mut signals = Signals::new(signal_numbers).context("install the signal handler")?;
    let guard = SignalGuard(signals.handle());
    std::thread::spawn(move || {
        for signal in signals.forever() {
            // In a pager or an editor, Ctrl-C is an ordinary key.
            if signal != libc::SIGINT || !terminal::is_external_program_active() {
                on_signal(signal);
            }
        }
    });
    Ok(guard)
}

/// Returns true if flow was started with SIGHUP ignored, as under `nohup`.
fn is_sighup_ignored() -> bool {
    // SAFETY: with a null new action, sigaction only writes the current action into a plain struct.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
