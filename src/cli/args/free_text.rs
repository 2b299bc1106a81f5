//! Lets a positional argument start with a dash, as the Markdown item `- add a limit` does.
//!
//! clap's `allow_hyphen_values` would also accept a misspelt option as text, and would consume the
//! options that follow a multi-word argument. So such an argument is given a prefix that clap does
//! not read as an option, and [`parse_free_text`] removes it.

use std::convert::Infallible;
use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};

use super::Cli;

/// No real argument contains a NUL.
const ESCAPE_PREFIX: &str = "\0";

/// The commands whose positional arguments all use [`parse_free_text`].
const FREE_TEXT_COMMANDS: [&str; 4] = ["answer", "call", "do", "memory"];

/// Parses the process's arguments, or prints the error or the help and exits.
pub fn parse_arguments() -> Cli {
    match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.kind() == ErrorKind::UnknownArgument => {
            Cli::parse_from(escape_free_text(std::env::args_os()))
        }
        Err(error) => error.exit(),
    }
}

pub(super) fn parse_free_text(text: &str) -> Result<String, Infallible> {
    Ok(text.strip_prefix(ESCAPE_PREFIX).unwrap_or(text).to_owned())
}

fn escape_free_text(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let root = Cli::command();
    let mut escaped: Vec<OsString> = Vec::new();
    let mut command = None;
    for argument in arguments {
        let previous = escaped.last().and_then(|previous| previous.to_str());
        let is_option_value = previous.is_some_and(|previous| takes_value(&root, previous));
        match (argument.to_str(), command) {
            (Some(text), None) if !is_option_value && !escaped.is_empty() => {
                command = root.find_subcommand(text).map(Command::get_name);
            }
            (Some(text), Some(name))
                if !is_option_value && FREE_TEXT_COMMANDS.contains(&name) && is_list_item(text) =>
            {
                escaped.push(format!("{ESCAPE_PREFIX}{text}").into());
                continue;
            }
            _ => {}
        }
        escaped.push(argument);
    }
    escaped
}

/// Returns true if `text` starts with dashes followed by white space, as no option does.
fn is_list_item(text: &str) -> bool {
    text.starts_with('-')
        && text
            .trim_start_matches('-')
            .starts_with(char::is_whitespace)
}

/// Returns true if `flag` is an option of `command` or of a subcommand that takes a value.
fn takes_value(command: &Command, flag: &str) -> bool {
    let is_own_option = command.get_opts().any(|option| {
        option
            .get_long()
            .is_some_and(|long| flag == format!("--{long}"))
            || option
                .get_short()
                .is_some_and(|short| flag == format!("-{short}"))
    });
    is_own_option
        || command
            .get_subcommands()
            .any(|subcommand| takes_value(subcommand, flag))
}
