//! The summary that is printed after each agent's report: what happened, key outputs, blockers and
//! the next step.

use flow::artifact::Artifact;
use flow::artifact::report::Report;
use flow::schedule::NextAction;
use flow::text::format_list;

use crate::cli::output::{Styler, wrap_indented};

const STYLER: Styler = Styler::Stderr;

/// A report that has just been stored.
pub struct ReportSummary<'a> {
    pub artifact: &'a Artifact,
    pub role_title: &'a str,
    /// The step's elapsed time and usage, formatted to follow the author.
    pub statistics: &'a str,
    /// Whether the report is identical to the previous version.
    pub is_unchanged: bool,
    pub next_action: &'a NextAction,
    pub recommended_role: Option<&'a str>,
}

impl ReportSummary<'_> {
    pub fn render(&self) -> String {
        let report = &self.artifact.report;
        let next = format!(
            "{}. The full report is {}.",
            self.describe_next_action(),
            self.artifact.label
        );
        let mut lines = vec![String::new(), self.render_heading()];
        lines.extend(render_section("What happened", &[self.describe_work()]));
        lines.extend(render_section("Key outputs", &report.key_outputs));
        lines.extend(render_section("Blockers", &list_blockers(report)));
        lines.extend(render_section("Next", &[next]));
        lines.join("\n")
    }

    fn render_heading(&self) -> String {
        let Artifact {
            label,
            report,
            author,
            ..
        } = self.artifact;
        let symbol = if report.needs_user_review() {
            STYLER.warning("!")
        } else {
            STYLER.success("✓")
        };
        let label = STYLER.bold(&label.to_string());
        let unchanged = if self.is_unchanged { ", unchanged" } else { "" };
        let byline = STYLER.dim(&format!(
            "by {} ({author}){}",
            self.role_title, self.statistics
        ));
        format!("{symbol} {label} {}{unchanged} {byline}", report.status)
    }

    fn describe_work(&self) -> String {
        let summary = &self.artifact.report.summary;
        let files = self.artifact.changed_files();
        if files.is_empty() {
            return summary.clone();
        }
        let prefix = if self.is_unchanged {
            "Its earlier changes remain:"
        } else {
            "Changed"
        };
        format!("{summary}\n{prefix} {}", format_list(files, 8))
    }

    fn describe_next_action(&self) -> String {
        let mut description = match self.next_action {
            NextAction::Answer => "your answer, and then a revision".to_owned(),
            NextAction::Rework(step) => format!("back to {step}"),
            NextAction::Step {
                step,
                role,
                is_certain,
            } => {
                let role = role
                    .as_ref()
                    .map(|role| format!(", with {role}"))
                    .unwrap_or_default();
                let condition = if *is_certain { "" } else { ", if it is needed" };
                format!("{step}{role}{condition}")
            }
            NextAction::EndOfRun => "nothing: this is the last step".to_owned(),
        };
        if let Some(role) = self.recommended_role {
            description.push_str(&format!(" (the agent recommends {role})"));
        }
        description
    }
}

/// Lists the blockers, the disagreement and the questions of `report`.
fn list_blockers(report: &Report) -> Vec<String> {
    let mut blockers = report.blockers.clone();
    if let Some(disagreement) = &report.disagrees {
        blockers.push(format!(
            "Disagrees with {}: {}",
            disagreement.with, disagreement.position
        ));
    }
    for question in &report.questions {
        blockers.push(if question.blocking {
            format!("Needs your answer: {}", question.text)
        } else if question.default.is_empty() {
            format!("Open question: {}", question.text)
        } else {
            format!(
                "Open question: {} (default: {})",
                question.text, question.default
            )
        });
    }
    blockers
}

fn render_section(heading: &str, entries: &[String]) -> Vec<String> {
    let render_line = |heading: &str, bullet: &str, entry: &str| {
        wrap_indented(
            &format!("  {}{bullet}", STYLER.dim(&format!("{heading:<15}"))),
            entry,
        )
    };
    match entries {
        [] => vec![render_line(heading, "", "none")],
        [entry] => vec![render_line(heading, "", entry)],
        [first, rest @ ..] => {
            let mut lines = vec![render_line(heading, "- ", first)];
            lines.extend(rest.iter().map(|entry| render_line("", "- ", entry)));
            lines
        }
    }
}
