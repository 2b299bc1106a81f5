//! `flow validate`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use flow::text::escape_control_chars;
use flow::workflow::{SourceLoader, SourceWatcher};
use flow::{Error, Result};
use serde_json::{Value, json};

use crate::cli::args::FormatArgs;
use crate::cli::error::print_error;
use crate::cli::exit::Exit;
use crate::cli::output::{Styler, print_json, print_stderr, print_stdout};
use crate::cli::watch::reload_on_change;
use crate::frontend::Context;

/// A file's name, with a description of its contents or with its errors.
type FileResult<'a> = (&'a str, Result<String>);

pub fn validate_files(context: &Context, names: &[String], format: FormatArgs) -> Result<Exit> {
    let (results, _) = collect_results(context, names);
    print_results(&results, format)?;
    let is_valid = results.iter().all(|(_, result)| result.is_ok());
    Ok(if is_valid {
        Exit::Success
    } else {
        Exit::Invalid
    })
}

/// Validates the files, and again each time one of them or a file that they use changes.
pub fn validate_on_change(context: &Context, names: &[String], format: FormatArgs) -> Result<()> {
    reload_on_change(
        SourceWatcher::new()?,
        || collect_results(context, names),
        |results| {
            print_results(&results, format)?;
            print_stderr(&Styler::Stderr.dim("Watching for changes. Ctrl-C stops."));
            Ok(ControlFlow::Continue(()))
        },
    )
}

/// Validates each of `names`. Also returns every path that validation tried to read.
fn collect_results<'a>(
    context: &Context,
    names: &'a [String],
) -> (Vec<FileResult<'a>>, Vec<PathBuf>) {
    let mut results = Vec::new();
    let mut requested_paths = Vec::new();
    for name in names {
        let mut loader = SourceLoader::from_directory(context.cwd.clone());
        results.push((
            name.as_str(),
            flow::validate::validate_file(name, &mut loader),
        ));
        requested_paths.extend(loader.requested_paths);
    }
    (results, requested_paths)
}

fn print_results(results: &[FileResult], format: FormatArgs) -> Result<()> {
    if format.json {
        let mut entries = Vec::new();
        for (file, result) in results {
            let errors = result.as_ref().err().map(error_to_json).unwrap_or_default();
            entries.push(json!({ "file": file, "valid": result.is_ok(), "errors": errors }));
        }
        return print_json(&entries);
    }
    for (file, result) in results {
        match result {
            Ok(description) => print_stdout(&escape_control_chars(&format!(
                "{file} is valid: {description}\n"
            )))?,
            Err(error) => print_error(error),
        }
    }
    Ok(())
}

fn error_to_json(error: &Error) -> Vec<Value> {
    let Error::Invalid(diagnostics) = error else {
        return vec![json!({ "message": error.to_string() })];
    };
    let mut entries = Vec::new();
    for diagnostic in diagnostics.as_slice() {
        let (line, column) = diagnostic.span.line_and_column();
        entries.push(json!({
            "file": diagnostic.span.source.name,
            "line": line,
            "column": column,
            "message": diagnostic.message,
            "help": diagnostic.help,
        }));
    }
    entries
}
