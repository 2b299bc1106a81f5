//! The two programs from the library's documentation compile and run as they were released.
//!
//! They are included with `include!`, so rustfmt does not visit them.

use crate::support::TestProject;

mod approve_gate {
    include!("../fixtures/programs/approve_gate.rs");
    pub const MAIN: super::Main = main;
}

mod skill_in_memory {
    include!("../fixtures/programs/skill_in_memory.rs");
    pub const MAIN: super::Main = main;
}

type Main = fn() -> Result<(), Box<dyn std::error::Error>>;

const CHILD_VARIABLE: &str = "COMPATIBILITY_TEST_CHILD";

/// Runs `main` in a child process with a cleared environment, and asserts that it prints `expected_stdout`.
///
/// The child is this test binary, filtered to `test_name`, which must be the calling test.
fn assert_program_succeeds(test_name: &str, main: Main, expected_stdout: &str) {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        return main().unwrap();
    }
    let project = TestProject::empty();
    let mut command = project.build_command(std::env::current_exe().unwrap());
    command
        .args(["--exact", &format!("programs::{test_name}"), "--nocapture"])
        .env(CHILD_VARIABLE, "1");
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        stdout.contains("ok. 1 passed"),
        "{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(stdout.contains(expected_stdout), "{stdout}");
}

#[test]
fn approve_gate_finishes_its_run() {
    // This program prints nothing and has its own assertions.
    assert_program_succeeds("approve_gate_finishes_its_run", approve_gate::MAIN, "");
}

#[test]
fn skill_in_memory_prints_the_skill() {
    let skill_body = "Lead with what the reader gains.";
    assert_program_succeeds(
        "skill_in_memory_prints_the_skill",
        skill_in_memory::MAIN,
        skill_body,
    );
}
