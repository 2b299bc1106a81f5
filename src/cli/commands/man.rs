//! `flow man` and `flow completions`, both generated from the same definitions as `--help`.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use flow::{IoContext, Result};

use crate::cli::args::Cli;
use crate::cli::output::print_stdout;

/// A method of [`Man`] that renders one section.
type SectionRenderer = fn(&Man, &mut dyn Write) -> io::Result<()>;

pub fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "flow", &mut script);
    print_stdout(&String::from_utf8_lossy(&script))
}

/// Prints one roff page that covers every command.
pub fn print_man_page() -> Result<()> {
    let mut root = Cli::command().disable_help_subcommand(true);
    let man = Man::new(root.clone());
    let header = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ];
    let mut page = render_sections(&man, &header)?;
    page.push_str(".SH COMMANDS\n");
    root.build();
    for command in root.get_subcommands() {
        append_command_section(command, &mut page)?;
    }
    let footer = render_sections(&man, &[Man::render_extra_section])?;
    page.push_str(&footer.replace(".SH EXTRA", ".SH EXIT STATUS"));
    print_stdout(&page)
}

fn append_command_section(command: &Command, page: &mut String) -> Result<()> {
    if command.is_hide_set() {
        return Ok(());
    }
    // The options that every command has are documented once, at the top.
    let without_common_options = command.clone().mut_args(|argument| {
        let is_hidden =
            argument.is_global_set() || argument.get_id() == "help" || argument.is_hide_set();
        argument.hide(is_hidden)
    });
    let sections = [
        Man::render_synopsis_section,
        Man::render_description_section,
        Man::render_options_section,
    ];
    let text = render_sections(&Man::new(without_common_options), &sections)?;
    page.push_str(&format!(
        ".SS \"{}\"\n",
        command.get_bin_name().unwrap_or_default()
    ));
    for line in text.lines() {
        // Inside a subsection, each section heading becomes a paragraph break.
        page.push_str(if line.starts_with(".SH") { ".PP" } else { line });
        page.push('\n');
    }
    for subcommand in command.get_subcommands() {
        append_command_section(subcommand, page)?;
    }
    Ok(())
}

fn render_sections(man: &Man, sections: &[SectionRenderer]) -> Result<String> {
    let mut roff = Vec::new();
    for render_section in sections {
        render_section(man, &mut roff).context("render the manual page")?;
    }
    Ok(String::from_utf8_lossy(&roff).into_owned())
}
