//! The tools that read, list, search, write and edit files, for an agent that has no file tools of
//! its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{MAX_PAGE_BYTES, Tool, ToolContext, ToolResult, read_page};
use crate::document::read_text;
use crate::secrets::{MASK, Secrets};
use crate::{limits, text, workspace};

/// The size at which the output of `list_files` and `search_files` is truncated.
const MAX_LISTING_BYTES: usize = MAX_PAGE_BYTES / 2;
const MAX_MATCHES_PER_FILE: usize = MAX_PAGE_BYTES / 4;
const MAX_MATCH_CHARS: usize = 300;
/// The names that are skipped in addition to the files that git ignores.
const SKIPPED_NAMES: [&str; 3] = [".git", ".flow", "node_modules"];

#[derive(Deserialize, JsonSchema)]
struct ReadArguments {
    /// From the project's folder.
    path: String,
    /// The byte to start from, for a long file.
    offset: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct FileSelection {
    /// A folder. The default is the project's.
    path: Option<String>,
    /// Only the files that match this, such as `*.rs` or `src/**`.
    glob: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct SearchArguments {
    /// A regular expression.
    pattern: String,
    #[serde(flatten)]
    selection: FileSelection,
}

#[derive(Deserialize, JsonSchema)]
struct WriteArguments {
    /// From the project's folder. Missing folders are made.
    path: String,
    /// The whole file.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct EditArguments {
    /// From the project's folder.
    path: String,
    /// Text that stands in the file exactly once.
    old: String,
    /// What replaces it.
    new: String,
    /// True to replace it wherever it stands.
    all: Option<bool>,
}

/// Returns the file tools that the role's access level permits.
pub(crate) fn create_tools(context: &Arc<ToolContext>) -> Vec<Tool> {
    let mut tools = vec![
        Tool::new("read_file", "Reads a text file.", context, read_file),
        Tool::new(
            "list_files",
            "Lists the files in a folder and below it, less those that git ignores.",
            context,
            list_files,
        ),
        Tool::new(
            "search_files",
            "Finds the lines that match a pattern, in the files that git does not ignore.",
            context,
            search_files,
        ),
    ];
    if context.role.has_write_access() {
        tools.push(Tool::new(
            "write_file",
            "Makes a file, or replaces it.",
            context,
            write_file,
        ));
        tools.push(Tool::new(
            "edit_file",
            "Replaces some text in a file.",
            context,
            edit_file,
        ));
    }
    tools
}

async fn read_file(context: Arc<ToolContext>, arguments: ReadArguments) -> ToolResult {
    let ReadArguments { path, offset } = arguments;
    let resolved_path = context.authorize_read(&path).await?;
    ensure_regular_file(&resolved_path, &path)?;
    let page = File::open(resolved_path)
        .and_then(|file| read_page(file, offset))
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if page.contains('\0') {
        return Err(format!("{path} is not a text file"));
    }
    Ok(page)
}

async fn list_files(context: Arc<ToolContext>, selection: FileSelection) -> ToolResult {
    collect_lines(context, selection, |_, display_path| {
        vec![display_path.to_owned()]
    })
    .await
}

async fn search_files(context: Arc<ToolContext>, arguments: SearchArguments) -> ToolResult {
    let pattern = Regex::new(&arguments.pattern).map_err(|error| error.to_string())?;
    let secrets = context.secrets.clone();
    let search = move |path: &Path, display_path: &str| {
        find_matching_lines(path, display_path, &pattern, &secrets)
    };
    collect_lines(context, arguments.selection, search).await
}

/// Returns the lines of the file at `path` that match `pattern`, as `PATH:LINE: TEXT`. The search
/// stops at a line with a NUL byte, which indicates a binary file.
fn find_matching_lines(
    path: &Path,
    display_path: &str,
    pattern: &Regex,
    secrets: &Secrets,
) -> Vec<String> {
    let Ok(file) = File::open(path) else {
        return Vec::new();
    };
    let reader = BufReader::new(file.take(limits::MAX_FILE_BYTES as u64));
    let mut matches = Vec::new();
    for (index, line) in reader.split(b'\n').map_while(Result::ok).enumerate() {
        if line.contains(&0) || matches.len() == MAX_MATCHES_PER_FILE {
            break;
        }
        if pattern.is_match(&line) {
            // Mask before truncating, because part of a secret would not be recognized.
            let masked = secrets.mask(&String::from_utf8_lossy(&line));
            let excerpt = text::truncate_line(&masked, MAX_MATCH_CHARS);
            matches.push(format!("{display_path}:{}: {excerpt}", index + 1));
        }
    }
    matches
}

/// Calls `format_file` with the path and the display path of each file in `selection`, and joins
/// the lines that it returns, up to [`MAX_LISTING_BYTES`].
async fn collect_lines(
    context: Arc<ToolContext>,
    selection: FileSelection,
    format_file: impl Fn(&Path, &str) -> Vec<String> + Send + 'static,
) -> ToolResult {
    let directory = context
        .authorize_read(selection.path.as_deref().unwrap_or("."))
        .await?;
    if let Err(error) = directory.metadata() {
        return Err(format!("cannot read {}: {error}", directory.display()));
    }
    let root = context.layout.working_directory.clone();
    let filter =
        build_glob_filter(&root, selection.glob.as_deref()).map_err(|error| error.to_string())?;
    let collect = move || {
        let mut output = String::new();
        for path in walk_files(&directory) {
            if filter.matched(&path, false).is_ignore()
                || context.sandbox_policy.read_policy.is_hidden(&path)
            {
                continue;
            }
            let display_path = path.strip_prefix(&root).unwrap_or(&path);
            for line in format_file(&path, &display_path.to_string_lossy()) {
                if output.len() > MAX_LISTING_BYTES {
                    output.push_str("[There are more. Narrow it down with `path` or `glob`.]");
                    return output;
                }
                output.push_str(&line);
                output.push('\n');
            }
        }
        if output.is_empty() {
            output.push_str("Nothing was found.");
        }
        output
    };
    tokio::task::spawn_blocking(collect)
        .await
        .map_err(|error| error.to_string())
}

fn build_glob_filter(root: &Path, glob: Option<&str>) -> Result<Override, ignore::Error> {
    let mut builder = OverrideBuilder::new(root);
    if let Some(glob) = glob {
        builder.add(glob)?;
    }
    builder.build()
}

/// Returns the regular files under `directory` that git does not ignore, sorted by name. Symbolic
/// links are not followed.
fn walk_files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    WalkBuilder::new(directory)
        .hidden(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| !SKIPPED_NAMES.iter().any(|name| entry.file_name() == *name))
        .build()
        .flatten()
        .filter(|entry| {
            entry
                .file_type()
                .is_some_and(|file_type| file_type.is_file())
        })
        .map(ignore::DirEntry::into_path)
}

async fn write_file(context: Arc<ToolContext>, arguments: WriteArguments) -> ToolResult {
    let WriteArguments { path, content } = arguments;
    let resolved_path = context.authorize_write(&path).await?;
    ensure_regular_file(&resolved_path, &path)?;
    // The model has seen only the masked file, and would overwrite the secret with the mask.
    if content.contains(MASK)
        && let Ok(old_content) = read_text(&resolved_path)
        && context.secrets.mask(&old_content) != old_content
    {
        return Err(format!(
            "{path} holds a secret, which you see as {MASK}; change its other lines with \
             `edit_file`"
        ));
    }
    workspace::write_file(&resolved_path, content)
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    Ok(format!("Wrote {path}."))
}

async fn edit_file(context: Arc<ToolContext>, arguments: EditArguments) -> ToolResult {
    let EditArguments {
        path,
        mut old,
        mut new,
        all,
    } = arguments;
    let resolved_path = context.authorize_write(&path).await?;
    ensure_regular_file(&resolved_path, &path)?;
    let content =
        read_text(&resolved_path).map_err(|error| format!("cannot read {path}: {error}"))?;
    if old.is_empty() {
        return Err("`old` is empty".to_owned());
    }
    // Models write LF regardless of the file's line endings. Convert to CRLF, unless `old` matches
    // a part of the file that uses LF.
    let matches_lf_text = old.contains('\n') && content.contains(&old);
    if content.contains("\r\n") && !old.contains('\r') && !matches_lf_text {
        old = old.replace('\n', "\r\n");
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let match_count = content.matches(&old).count();
    if match_count == 0 {
        return Err(format!(
            "`old` is not in {path}; read the file, and copy the text exactly"
        ));
    }
    if match_count > 1 && all != Some(true) {
        return Err(format!(
            "`old` stands {match_count} times in {path}; give more of it, or set `all`"
        ));
    }
    fs::write(resolved_path, content.replace(&old, &new))
        .map_err(|error| format!("cannot write {path}: {error}"))?;
    Ok(format!(
        "Changed {} in {path}.",
        text::format_count(match_count, "place")
    ))
}

/// Fails with a message for the agent if `resolved_path` exists and is not a regular file. Opening
/// a FIFO or a device could block the whole run.
fn ensure_regular_file(resolved_path: &Path, display_path: &str) -> Result<(), String> {
    if resolved_path.exists() && !resolved_path.is_file() {
        return Err(format!("{display_path} is not a plain file"));
    }
    Ok(())
}
