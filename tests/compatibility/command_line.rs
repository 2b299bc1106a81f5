//! `--help` of every command: its full text, and separately the interface without descriptions.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::TestProject;
use crate::{assert_golden, assert_snapshot_in};

/// The `--help` output of each command, by its path, such as `flow memory store`.
static HELP_BY_COMMAND: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let project = TestProject::empty();
    let mut help_by_command = BTreeMap::new();
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let help = project
            .run_flow(&format!("{command} --help"))
            .assert_success()
            .stdout;
        for subcommand in list_subcommands(&help) {
            pending.push(format!("{command} {subcommand}"));
        }
        help_by_command.insert(format!("flow{command}"), help);
    }
    help_by_command
});

fn list_subcommands(help: &str) -> Vec<&str> {
    let section = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = section.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !name.is_empty() && *name != "help")
        .collect()
}

/// Returns the sorted options and positional arguments in `help`, each with its value name and possible values.
fn list_arguments(help: &str) -> Vec<String> {
    static ARGUMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^(?: {2}| {6})([-<\[]\S*(?: \S+)*)").unwrap());
    let matches: Vec<_> = ARGUMENT.find_iter(help).collect();
    let mut arguments = Vec::new();
    for (index, argument) in matches.iter().enumerate() {
        let end = matches
            .get(index + 1)
            .map_or(help.len(), regex::Match::start);
        let description = help[argument.end()..end]
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let mut line = argument.as_str().trim().to_owned();
        if let Some((_, rest)) = description.split_once("[possible values: ") {
            line += &format!(" {{{}}}", rest.split_once(']').unwrap().0);
        }
        arguments.push(line);
    }
    arguments.sort();
    arguments
}

#[test]
fn commands_and_arguments_are_unchanged() {
    let mut interface = String::new();
    for help in HELP_BY_COMMAND.values() {
        interface += help
            .lines()
            .find_map(|line| line.strip_prefix("Usage: "))
            .unwrap();
        for argument in list_arguments(help) {
            interface += &format!("\n    {argument}");
        }
        interface += "\n";
    }
    assert_golden("command_line", &interface);
}

#[test]
fn help_text_matches_snapshot() {
    let pages: Vec<_> = HELP_BY_COMMAND
        .iter()
        .map(|(command, help)| format!("$ {command} --help\n{help}"))
        .collect();
    assert_snapshot_in("snapshots", "help", &pages.join("\n"));
}
