//! Runs flow on a pseudo-terminal, sends keystrokes and matches its output.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::pty::{Winsize, openpty};

use super::{FLOW_BINARY, TestProject, wait_until};

const OUTPUT_TIMEOUT: Duration = Duration::from_secs(90);

/// A flow process with a controlling terminal. The process is killed on drop.
pub struct PseudoTerminal {
    child: Child,
    master: File,
    output: Arc<Mutex<Vec<u8>>>,
    /// The offset in the ANSI-stripped output at which the last match ended.
    match_offset: usize,
}

impl PseudoTerminal {
    pub fn spawn(project: &TestProject, arguments: &str) -> Self {
        let pty = openpty(
            &Winsize {
                ws_row: 50,
                ws_col: 400,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        // `try_clone` sets close-on-exec, so other tests' child processes do not inherit the
        // terminal.
        let [master, slave] =
            [pty.master, pty.slave].map(|end| File::from(end.try_clone().unwrap()));
        let mut command = project.build_command(FLOW_BINARY);
        command
            .args(shell_words::split(arguments).unwrap())
            .env("TERM", "xterm")
            .env("PAGER", "cat");
        command
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave);
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                nix::libc::ioctl(0, nix::libc::TIOCSCTTY as _, 0);
                Ok(())
            });
        }
        let output = Arc::new(Mutex::new(Vec::new()));
        let shared_output = Arc::clone(&output);
        let mut reader = master.try_clone().unwrap();
        let child = command.spawn().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                shared_output
                    .lock()
                    .unwrap()
                    .extend_from_slice(&buffer[..length]);
            }
        });
        Self {
            child,
            master,
            output,
            match_offset: 0,
        }
    }

    /// Returns all output so far, including escape sequences.
    pub fn raw_output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    /// Waits until `text` occurs after the previous match. Panics after `OUTPUT_TIMEOUT`.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) -> &mut Self {
        let start_time = Instant::now();
        loop {
            let output = console::strip_ansi_codes(&self.raw_output()).into_owned();
            if let Some(index) = output
                .get(self.match_offset..)
                .and_then(|rest| rest.find(text))
            {
                self.match_offset += index + text.len();
                return self;
            }
            assert!(
                start_time.elapsed() < OUTPUT_TIMEOUT,
                "expected {text:?} after byte {} of:\n{output}",
                self.match_offset
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn send_keys(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the next prompt, and sends `line` followed by Enter.
    #[track_caller]
    pub fn send_line(&mut self, line: &str) -> &mut Self {
        self.wait_for_output("> ").send_keys(line).send_keys("\r")
    }

    #[track_caller]
    pub fn assert_exit_code(&mut self, expected_code: i32) {
        wait_until("flow exits", || self.child.try_wait().unwrap().is_some());
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(expected_code),
            "{}",
            self.raw_output()
        );
    }
}

impl Drop for PseudoTerminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
