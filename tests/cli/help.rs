//! The man page, shell completions, and the commands that flow suggests.

use crate::fixtures::SPEC_THEN_PLAN;
use crate::support::TestProject;

#[test]
fn suggested_commands_work_from_original_directory() {
    let project = TestProject::with_steps(SPEC_THEN_PLAN);
    let stderr = project
        .run_flow("run flow.yaml --project '../else where/new'")
        .assert_exit_code(3)
        .stderr;
    let suggested_command = stderr
        .lines()
        .find(|line| line.contains("flow approve"))
        .unwrap();
    project
        .run_shell(suggested_command)
        .assert_exit_code(3)
        .assert_stderr_contains("PLAN_v1");
    assert!(!project.has_file(".flow"));
}

#[test]
fn man_page_lists_every_subcommand() {
    let project = TestProject::empty();
    let help = project.run_flow("--help").stdout;
    let man_page = project.run_flow("man").assert_success().stdout;
    let command_lines = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = command_lines
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .collect();
    assert!(names.contains(&"approve"));
    for name in names
        .into_iter()
        .filter(|name| !["", "help"].contains(name))
    {
        assert!(man_page.contains(&format!(".SS \"flow {name}\"")), "{name}");
    }
}

#[test]
fn bash_completes_subcommands_and_options() {
    let script = r#"eval "$(flow completions bash)"
        COMP_WORDS=(flow run --dry); COMP_CWORD=2
        _flow flow --dry run; echo "$COMPREPLY""#;
    TestProject::empty()
        .run_shell(script)
        .assert_stdout_contains("--dry-run");
}

#[test]
fn flow_log_enables_diagnostics_and_warns_of_a_misspelt_level() {
    let project = TestProject::with_steps("\n  only: { run: ran }");
    project
        .run_shell("FLOW_LOG=flow::engine=info flow run flow.yaml")
        .assert_done()
        .assert_stderr_contains("starting step");
    project
        .run_shell("FLOW_LOG=degub flow runs")
        .assert_stderr_contains("`degub` is neither a level nor a module");
}
