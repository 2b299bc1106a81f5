//! Diagnostics, completion and symbol lookup for files that are open in an editor.

mod cursor;
mod symbols;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use symbols::Symbol;

use crate::document::{Diagnostic, Source};
use crate::error::Error;
use crate::workflow::{self, Plan, SourceLoader};
use cursor::Cursor;

/// The documents that are open in an editor, by absolute path. They override the files on disk.
#[derive(Debug, Default)]
pub struct OpenDocuments {
    sources: BTreeMap<String, Arc<Source>>,
    /// The most recent plan of each workflow. It remains in use while the text does not parse.
    plans: BTreeMap<String, Plan>,
}

impl OpenDocuments {
    /// Opens the document at `path` with `text`, or replaces its text.
    pub fn set_text(&mut self, path: &str, text: &str) {
        self.sources
            .insert(path.to_owned(), Source::new(path, text));
    }

    /// Removes the document at `path`.
    pub fn close_document(&mut self, path: &str) {
        self.sources.remove(path);
        self.plans.remove(path);
    }

    /// Returns all open documents.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values()
    }

    /// Returns the open document at `path`.
    pub fn source(&self, path: &str) -> Option<&Arc<Source>> {
        self.sources.get(path)
    }

    /// Returns the diagnostics of the workflow or role file at `path` and of the files that it
    /// loads. Returns none for any other document.
    pub fn validate_document(&mut self, path: &str) -> Vec<Diagnostic> {
        let Some(source) = self.sources.get(path) else {
            return Vec::new();
        };
        if is_role_file(path) {
            return match workflow::validate_role_file(path, &mut self.create_loader()) {
                Err(Error::Invalid(diagnostics)) => diagnostics.as_slice().to_vec(),
                _ => Vec::new(),
            };
        }
        if !is_workflow_file(path, &source.text) {
            return Vec::new();
        }
        let Ok((plan, diagnostics)) = workflow::load_partial_plan(path, &mut self.create_loader())
        else {
            return Vec::new();
        };
        if let Some(plan) = plan {
            self.plans.insert(path.to_owned(), plan);
        }
        diagnostics.as_slice().to_vec()
    }

    /// Returns the symbols that are valid at the byte `offset` of the document at `path`.
    pub fn list_completions(&mut self, path: &str, offset: usize) -> Vec<Symbol> {
        self.list_symbols_at(path, offset)
            .map(|(symbols, _)| symbols)
            .unwrap_or_default()
    }

    /// Returns the symbol that is named at the byte `offset` of the document at `path`.
    pub fn find_symbol(&mut self, path: &str, offset: usize) -> Option<Symbol> {
        let (symbols, word) = self.list_symbols_at(path, offset)?;
        symbols.into_iter().find(|symbol| symbol.name == word)
    }

    /// Returns the symbols that are valid at `offset`, and the word at `offset`.
    fn list_symbols_at(&mut self, path: &str, offset: usize) -> Option<(Vec<Symbol>, String)> {
        let source = Arc::clone(self.sources.get(path)?);
        let cursor = Cursor::new(&source.text, offset);
        if !self.plans.contains_key(path) {
            // The document has not parsed since it was opened. The cursor's line is the most
            // likely cause, so retry with that line blanked, which preserves all offsets.
            let mut text = source.text.clone();
            text.replace_range(cursor.line.clone(), &" ".repeat(cursor.line.len()));
            let mut loader = self.create_loader();
            loader.sources.files.insert(path.to_owned(), text);
            let (plan, _) = workflow::load_partial_plan(path, &mut loader).ok()?;
            self.plans.insert(path.to_owned(), plan?);
        }
        let symbols = symbols::list_symbols(&self.plans[path], path, &cursor);
        Some((symbols, cursor.word.to_owned()))
    }

    /// Creates a loader that reads open documents from memory and other files from disk.
    fn create_loader(&self) -> SourceLoader {
        let mut loader = SourceLoader::from_directory("/".into());
        for (path, source) in &self.sources {
            loader
                .sources
                .files
                .insert(path.clone(), source.text.clone());
        }
        loader
    }
}

/// Returns whether `path` is a Markdown file, other than a README, in a directory called `roles`.
fn is_role_file(path: &str) -> bool {
    path.ends_with(".md")
        && !path.to_lowercase().ends_with("readme.md")
        && Path::new(path)
            .parent()
            .is_some_and(|directory| directory.ends_with("roles"))
}

/// Returns whether `text` names flow's workflow schema or has a top-level `steps` map.
fn is_workflow_file(path: &str, text: &str) -> bool {
    if path.ends_with(".md") {
        return false;
    }
    if text.contains("workflow.schema.json") {
        return true;
    }
    let mut lines = text.lines().skip_while(|line| !line.starts_with("steps:"));
    let has_steps = lines.next().is_some();
    // The files of other tools also have `steps`, but as a list.
    let is_list = lines
        .next()
        .is_some_and(|line| line.trim_start().starts_with("- "));
    has_steps && !is_list
}
