//! `flow doctor`.

use flow::Result;
use flow::project::{AgentHealth, HealthReport};
use flow::text::{format_count, format_list};

use crate::cli::args::FormatArgs;
use crate::cli::exit::Exit;
use crate::cli::output::{Styler, format_table, print_json, print_stdout, wrap_indented};
use crate::frontend::Context;

const STYLER: Styler = Styler::Stdout;
const CAPABILITY_HEADINGS: [&str; 7] = [
    "",
    "read-only by",
    "web",
    "shell list",
    "mcp",
    "tokens",
    "cost",
];

pub fn run_doctor(context: &Context, format: FormatArgs) -> Result<Exit> {
    let health = context.project.check_health()?;
    if format.json {
        print_json(&health)?;
    } else {
        print_stdout(&render_health_report(&health))?;
    }
    Ok(if health.problems.is_empty() {
        Exit::Success
    } else {
        Exit::Failed
    })
}

fn render_health_report(health: &HealthReport) -> String {
    let build_row = |name: &str, state: &str| vec![STYLER.bold(name), STYLER.plain(state)];
    let system_rows = [
        build_row("git", health.git.as_deref().unwrap_or("missing")),
        build_row("store", &describe_store(health)),
        build_row("sandbox", &describe_sandbox(health)),
        build_row("API keys", &describe_api_keys(health)),
    ];
    let agent_rows: Vec<_> = health.agents.iter().map(build_agent_row).collect();
    let mut sections = vec![
        format_table(&system_rows),
        format!("{}\n{}", STYLER.bold("Agents"), format_table(&agent_rows)),
    ];

    let mut capability_rows: Vec<_> = health
        .agents
        .iter()
        .filter_map(build_capabilities_row)
        .collect();
    if !capability_rows.is_empty() {
        capability_rows.insert(
            0,
            CAPABILITY_HEADINGS
                .map(|heading| STYLER.dim(heading))
                .into(),
        );
        let heading =
            STYLER.bold("What each agent can enforce and measure, apart from the sandbox");
        sections.push(format!("{heading}\n{}", format_table(&capability_rows)));
    }

    let mut findings = Vec::new();
    for note in &health.notes {
        findings.push(wrap_indented(&STYLER.warning("Note: "), note));
    }
    for problem in &health.problems {
        findings.push(wrap_indented(&STYLER.error("Problem: "), problem));
    }
    if !findings.is_empty() {
        sections.push(findings.join("\n"));
    }
    sections.push("No model was called, so no key has been tested.\n".to_owned());
    sections.join("\n\n")
}

fn describe_store(health: &HealthReport) -> String {
    let Some(store) = &health.store else {
        // A store that exists but cannot be opened is listed among the problems.
        let state = if health.problems.is_empty() {
            "not created yet"
        } else {
            "not created yet, or cannot be opened"
        };
        return state.to_owned();
    };
    format!(
        "format {}, with {} and {}: {}",
        store.format,
        format_count(store.runs, "run"),
        format_count(store.versions, "version"),
        if store.faults.is_empty() {
            "intact"
        } else {
            "damaged"
        }
    )
}

fn describe_sandbox(health: &HealthReport) -> String {
    match &health.sandbox {
        Some(sandbox) if health.is_store_protected => {
            format!(
                "{sandbox}: no agent can write flow's store, and no reader can write the project"
            )
        }
        Some(sandbox) => format!("{sandbox}: a writer or a `command` agent can write flow's store"),
        None => "none: a step that runs commands can write whatever you can".to_owned(),
    }
}

fn describe_api_keys(health: &HealthReport) -> String {
    if health.keys.is_empty() {
        return "none is set".to_owned();
    }
    let providers = health
        .keys
        .iter()
        .map(|(provider, variable)| format!("http:{provider}/MODEL ({variable})"));
    format_list(providers, 10)
}

fn build_agent_row(agent: &AgentHealth) -> Vec<String> {
    let symbol = match agent.usable {
        Some(true) => STYLER.success("✓"),
        Some(false) => STYLER.error("✗"),
        None => STYLER.warning("?"),
    };
    let mut details = String::new();
    if !agent.roles.is_empty() {
        details.push_str(&format!("; used for {}", agent.roles.join(", ")));
    }
    if let Some(fallback) = &agent.fallback {
        details.push_str(&format!("; falls back to {fallback}"));
    }
    vec![
        symbol,
        STYLER.plain(&agent.name),
        format!("{}{}", STYLER.plain(&agent.state), STYLER.dim(&details)),
    ]
}

fn build_capabilities_row(agent: &AgentHealth) -> Option<Vec<String>> {
    let capabilities = agent.capabilities.as_ref()?;
    let mut row = vec![
        STYLER.plain(&agent.name),
        capabilities
            .read_only
            .unwrap_or("nothing of its own")
            .to_owned(),
    ];
    for is_supported in [
        capabilities.web,
        capabilities.shell,
        capabilities.mcp,
        capabilities.tokens,
        capabilities.cost,
    ] {
        row.push(if is_supported { "yes" } else { "no" }.to_owned());
    }
    Some(row)
}
