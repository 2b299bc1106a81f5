//! The arguments of `flow skills`.

use clap::Subcommand;

use super::FormatArgs;

#[derive(Debug, Subcommand)]
pub enum SkillsCommand {
    /// List every skill that the project can use
    List {
        /// List the files of .claude/agents instead
        #[arg(long)]
        agents: bool,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Print a skill's SKILL.md, or one of its other files
    Show {
        /// The skill
        name: String,
        /// One of its files, such as references/api.md
        path: Option<String>,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Check skills strictly against the Agent Skills format
    Check {
        /// Skills, by name or by a directory that contains them [default: the project's own]
        #[arg(value_name = "NAME|PATH")]
        skills: Vec<String>,
        #[command(flatten)]
        format: FormatArgs,
    },
}
