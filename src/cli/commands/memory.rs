//! `flow memory`: calls the same memory tools that agents use.

use std::io::Read;
use std::path::PathBuf;

use flow::memory::{Author, Finding, FindingOrder, Memory};
use flow::text::{escape_control_chars, truncate_line};
use flow::tools::{self, SOCKET_VARIABLE, Toolbox};
use flow::{Error, IoContext, Result, limits};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::create_witness;
use crate::cli::args::{
    FormatArgs, MemoryCommand, MemoryFilterArgs, MemoryKeyArgs, MemoryStoreArgs,
};
use crate::cli::exit::Exit;
use crate::cli::output::{
    Styler, format_local_time, format_table, print_json, print_message, print_stderr, print_stdout,
    wrap_indented,
};
use crate::frontend::Context;

const STYLER: Styler = Styler::Stdout;

pub fn dispatch_memory_command(context: &Context, command: MemoryCommand) -> Result<Exit> {
    let exit = match command {
        MemoryCommand::Store(arguments) => store_entry(context, arguments)?.into(),
        MemoryCommand::Get(arguments) => get_entry(context, &arguments)?,
        MemoryCommand::Delete(arguments) => delete_entry(context, &arguments)?,
        MemoryCommand::List { prefix, filter } => {
            list_entries(context, "memory_list", &filter, [("prefix", json!(prefix))])?.into()
        }
        MemoryCommand::History { key, filter } => {
            let arguments = [("key", json!(key)), ("history", json!(true))];
            list_entries(context, "memory_list", &filter, arguments)?.into()
        }
        MemoryCommand::Search {
            query,
            mode,
            min_relevance,
            prefix,
            filter,
        } => {
            let arguments = [
                ("query", json!(query.join(" "))),
                ("mode", json!(mode)),
                ("min_relevance", json!(min_relevance)),
                ("prefix", json!(prefix)),
            ];
            list_entries(context, "memory_search", &filter, arguments)?.into()
        }
        MemoryCommand::Findings { by, format } => {
            let order = if by == "impact" {
                FindingOrder::Impact
            } else {
                FindingOrder::Severity
            };
            list_findings(context, order, format)?.into()
        }
    };
    Ok(exit)
}

/// Calls the memory tool `tool`, and returns its JSON response.
///
/// Inside an agent's step, the call goes to that step's tool server, which knows the author and can
/// write the store from outside the sandbox.
fn call_memory_tool(context: &Context, tool: &str, arguments: Value) -> Result<String> {
    let response = match std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from) {
        Some(socket) if socket.exists() => tools::call_step_tool(&socket, tool, arguments)?,
        _ => {
            let memory = context.project.open_memory(find_author(context))?;
            let toolbox = Toolbox(tools::memory::create_tools(memory).into());
            flow::runtime::block_on(toolbox.run_tool(tool, arguments))?
        }
    };
    response.map_err(Error::invalid_input)
}

/// Returns the command step that started this process, or else the user.
fn find_author(context: &Context) -> Author {
    let read_variable = |name: &str| std::env::var(name).ok();
    if let Some(project_directory) = read_variable("FLOW_PROJECT")
        && context.project.layout().project_directory == *project_directory
        && let Some(run_id) = read_variable("FLOW_RUN").and_then(|run| run.parse().ok())
        && let Some(step) = read_variable("FLOW_STEP")
    {
        return Author::for_step(&step, run_id, &step, Default::default());
    }
    Author {
        name: create_witness(context).who,
        is_user: true,
        ..Author::default()
    }
}

fn parse_response<'a, T: Deserialize<'a>>(response: &'a str) -> Result<T> {
    serde_json::from_str(response)
        .map_err(|error| Error::Internal(format!("invalid response from a memory tool: {error}")))
}

fn store_entry(context: &Context, mut arguments: MemoryStoreArgs) -> Result<()> {
    if arguments.value == "-" {
        arguments.value = read_value_from_stdin()?;
    }
    let response: Value = parse_response(&call_memory_tool(
        context,
        "memory_store",
        json!(arguments),
    )?)?;
    if arguments.format.json {
        return print_json(&response);
    }
    let [key, namespace, note] =
        ["key", "namespace", "note"].map(|field| response[field].as_str().unwrap_or_default());
    print_message(format!("Stored {key} in {namespace}. {note}").trim_end());
    Ok(())
}

fn read_value_from_stdin() -> Result<String> {
    // The four extra bytes leave a value over the limit even after its byte order mark is removed.
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().take(limits::MAX_MEMORY_VALUE_BYTES as u64 + 4);
    input
        .read_to_end(&mut bytes)
        .context("read the value from standard input")?;
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n'])
            .to_owned()),
        // The input may have been cut inside a character. The tool reports the size limit.
        Err(error) if error.as_bytes().len() > limits::MAX_MEMORY_VALUE_BYTES => {
            Ok(String::from_utf8_lossy(error.as_bytes()).into_owned())
        }
        Err(_) => Err(Error::invalid_input("the value is not UTF-8 text")),
    }
}

/// Calls `action` of the `memory_usage` tool on a key. With `--json`, also prints the response.
fn call_key_action(context: &Context, action: &str, arguments: &MemoryKeyArgs) -> Result<String> {
    let MemoryKeyArgs {
        key,
        namespace,
        format,
    } = arguments;
    let tool_arguments = json!({ "action": action, "key": key, "namespace": namespace });
    let response = call_memory_tool(context, "memory_usage", tool_arguments)?;
    if format.json {
        print_stdout(&format!("{response}\n"))?;
    }
    Ok(response)
}

#[derive(Deserialize)]
struct RetrieveResponse {
    found: bool,
    namespace: String,
    value: Box<RawValue>,
}

fn get_entry(context: &Context, arguments: &MemoryKeyArgs) -> Result<Exit> {
    let response: RetrieveResponse =
        parse_response(&call_key_action(context, "retrieve", arguments)?)?;
    if !response.found {
        print_message(&format!(
            "Key {} not found in {}.",
            arguments.key, response.namespace
        ));
        return Ok(Exit::Failed);
    }
    if !arguments.format.json {
        let mut text = format_value(&response.value);
        // A pipe receives the exact value.
        if console::user_attended() {
            text = escape_control_chars(&text);
        }
        print_stdout(&format!("{text}\n"))?;
    }
    Ok(Exit::Success)
}

fn delete_entry(context: &Context, arguments: &MemoryKeyArgs) -> Result<Exit> {
    let response: Value = parse_response(&call_key_action(context, "delete", arguments)?)?;
    if response["deleted"] != true {
        print_message(&format!("Key {} not found.", arguments.key));
        return Ok(Exit::Failed);
    }
    print_message(&format!("Deleted {}.", arguments.key));
    Ok(Exit::Success)
}

/// Returns a string's contents, and any other value as JSON.
fn format_value(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

#[derive(Deserialize)]
struct ListResponse {
    entries: Vec<ListedEntry>,
    next_offset: Option<usize>,
}

#[derive(Deserialize)]
struct ListedEntry {
    namespace: String,
    key: String,
    value: Box<RawValue>,
    author: String,
    created: Timestamp,
    expires: Option<Timestamp>,
    deleted: Option<bool>,
    relevance: Option<f64>,
}

/// Calls `tool` with `filter` and `extra_arguments`, and prints the entries that it returns.
fn list_entries(
    context: &Context,
    tool: &str,
    filter: &MemoryFilterArgs,
    extra_arguments: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<()> {
    let mut arguments = json!(filter);
    for (name, value) in extra_arguments {
        arguments[name] = value;
    }
    arguments["full"] = true.into();
    let response = call_memory_tool(context, tool, arguments)?;
    if filter.format.json {
        return print_stdout(&format!("{response}\n"));
    }
    let ListResponse {
        entries,
        next_offset,
    } = parse_response(&response)?;
    if entries.is_empty() {
        print_stderr("No entries found.");
        return Ok(());
    }
    let rows: Vec<_> = entries.iter().map(build_entry_row).collect();
    print_stdout(&format!("{}\n", format_table(&rows)))?;
    if let Some(offset) = next_offset {
        print_stderr(&Styler::Stderr.dim(&format!("For more entries, add --offset {offset}.")));
    }
    Ok(())
}

fn build_entry_row(entry: &ListedEntry) -> Vec<String> {
    let mut value = match entry.deleted {
        Some(true) => "(deleted)".to_owned(),
        _ => truncate_line(&format_value(&entry.value), 70),
    };
    if entry
        .expires
        .is_some_and(|expires_at| expires_at <= Timestamp::now())
    {
        value.insert_str(0, "(expired) ");
    }
    vec![
        entry
            .relevance
            .map(|relevance| format!("{relevance:.2}"))
            .unwrap_or_default(),
        STYLER.dim(&entry.namespace),
        STYLER.bold(&entry.key),
        STYLER.dim(&format!(
            "{} {}",
            format_local_time(entry.created),
            entry.author
        )),
        STYLER.plain(&value),
    ]
}

fn list_findings(context: &Context, order: FindingOrder, format: FormatArgs) -> Result<()> {
    let findings = Memory::new(context.project.layout(), None).list_findings(order)?;
    if format.json {
        return print_json(&findings);
    }
    if findings.is_empty() {
        print_stderr("No findings. `flow run scout` starts a survey.");
    }
    for finding in &findings {
        print_stdout(&render_finding(finding, order))?;
    }
    Ok(())
}

fn render_finding(finding: &Finding, order: FindingOrder) -> String {
    let format_rating =
        |rating: &Option<String>| truncate_line(rating.as_deref().unwrap_or("unrated"), 40);
    let rating = match order {
        FindingOrder::Severity if finding.severity.is_some() || finding.impact.is_none() => {
            format_rating(&finding.severity)
        }
        _ => format!(
            "impact {}, effort {}",
            format_rating(&finding.impact),
            format_rating(&finding.effort)
        ),
    };
    let urgency = if finding.urgent { "URGENT " } else { "" };
    let mut heading = format!("{urgency}{} ({rating})", truncate_line(&finding.kind, 40));
    if let Some(location) = &finding.location {
        heading.push_str(&format!(" at {}", truncate_line(location, 200)));
    }
    let byline = format!("{}, {}", finding.author, format_local_time(finding.found));
    let mut lines = vec![
        format!("{}  {}", STYLER.bold(&heading), STYLER.dim(&byline)),
        wrap_indented("  ", &finding.description),
    ];
    if let Some(mitigation) = &finding.mitigation {
        lines.push(wrap_indented("  Mitigation: ", mitigation));
    }
    lines.join("\n") + "\n"
}
