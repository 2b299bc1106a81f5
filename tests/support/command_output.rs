//! The exit code and output of a finished command, with chainable assertions.

use super::{TestProject, assert_contains_all};

pub struct CommandOutput<'a> {
    pub(super) project: &'a TestProject,
    /// The exit code, or the negated signal number if a signal terminated the process.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput<'_> {
    #[track_caller]
    pub fn assert_exit_code(self, expected_code: i32) -> Self {
        assert_eq!(
            self.exit_code, expected_code,
            "\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    /// Asserts exit code 0, and that stderr reports the run as done.
    #[track_caller]
    pub fn assert_done(self) -> Self {
        self.assert_exit_code(0).assert_stderr_contains("is done")
    }

    /// Asserts exit code 3, and that the run waits at exactly `expected_steps` (space-separated).
    #[track_caller]
    pub fn assert_waiting_at(self, expected_steps: &str) -> Self {
        let output = self.assert_exit_code(3);
        let status = output.project.run_json("status");
        let waiting_steps: Vec<&str> = status["run"]["waiting"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pending_action| pending_action["step"].as_str().unwrap())
            .collect();
        assert_eq!(status["state"], "waiting", "\n{}", output.stderr);
        assert_eq!(
            waiting_steps.join(" "),
            expected_steps,
            "\n{}",
            output.stderr
        );
        output
    }

    /// Asserts exit code 1, and that stderr contains `message`.
    #[track_caller]
    pub fn assert_failed_with(self, message: &str) -> Self {
        self.assert_exit_code(1).assert_stderr_contains(message)
    }

    /// Asserts exit code 2, and that stderr contains `message`.
    #[track_caller]
    pub fn assert_user_error(self, message: &str) -> Self {
        self.assert_exit_code(2).assert_stderr_contains(message)
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, text: &str) -> Self {
        assert_contains_all(&self.stderr, &[text]);
        self
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, text: &str) -> Self {
        assert_contains_all(&self.stdout, &[text]);
        self
    }
}
