//! Syntax highlighting: splits the lines of a file or diff into tokens that the page colors.

use std::sync::LazyLock;

use flow::artifact::{DiffLine, DiffLineKind};
use flow::text::escape_control_chars;
use schemars::JsonSchema;
use serde::Serialize;
use two_face::re_exports::syntect::easy::ScopeRegionIterator;
use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// Longer lines are not highlighted. They are usually generated, and can take seconds to parse.
const MAX_LINE_BYTES: usize = 400;

/// The maximum number of lines that one request highlights.
pub(super) const MAX_HIGHLIGHTED_LINES: usize = 1000;

/// The token kind of text that is not highlighted.
const PLAIN_TEXT: &str = "";

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// Maps scope prefixes to token kinds, which are CSS classes in review.css. The first match wins.
static TOKEN_KINDS: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let kinds = [
        ("comment", "comment"),
        ("string", "string"),
        ("markup.raw", "string"),
        ("constant", "constant"),
        ("keyword.operator", PLAIN_TEXT),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("markup.heading", "keyword"),
        ("entity", "name"),
        ("support", "name"),
    ];
    kinds
        .into_iter()
        .filter_map(|(prefix, kind)| Some((Scope::new(prefix).ok()?, kind)))
        .collect()
});

/// A `[kind, text]` pair. The kind is empty for plain text.
#[derive(Serialize, JsonSchema)]
pub(super) struct Token(&'static str, String);

/// Returns the tokens of each of `lines`. The file named `report_name` is highlighted as Markdown.
pub(super) fn highlight_diff(lines: &[DiffLine], report_name: &str) -> Vec<Vec<Token>> {
    let mut tokens_by_line = Vec::new();
    // Headers and notes have no line number.
    let is_content = |line: &DiffLine| line.old.is_some() || line.new.is_some();
    for hunk in lines.chunk_by(|_, next| is_content(next)) {
        let path = &*hunk[0].file;
        let file_name = if path == report_name {
            "md"
        } else {
            path.rsplit('/').next().unwrap_or_default()
        };
        let mut new_side = Highlighter::for_file_name(file_name);
        // Consecutive removed lines use a copy of the parser state, so that they do not affect the
        // added lines that replace them.
        let mut old_side = None;
        for line in hunk {
            let highlighter = if line.kind == DiffLineKind::Removed {
                old_side.get_or_insert_with(|| new_side.clone())
            } else {
                old_side = None;
                &mut new_side
            };
            let tokens = if is_content(line) && tokens_by_line.len() < MAX_HIGHLIGHTED_LINES {
                highlight_line(highlighter.as_mut(), &line.text)
            } else {
                highlight_line(None, &line.text)
            };
            tokens_by_line.push(tokens);
        }
    }
    tokens_by_line
}

/// Returns the tokens of each line of `text`, using the syntax that `file_name` implies.
pub(super) fn highlight_file(file_name: &str, text: &str) -> Vec<Vec<Token>> {
    // Avoids loading the syntax definitions.
    if text.is_empty() {
        return Vec::new();
    }
    let mut highlighter = Highlighter::for_file_name(file_name);
    let mut tokens_by_line = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if index == MAX_HIGHLIGHTED_LINES {
            highlighter = None;
        }
        tokens_by_line.push(highlight_line(highlighter.as_mut(), line));
    }
    tokens_by_line
}

/// Returns the tokens of `line`, or one plain token if it cannot be highlighted.
fn highlight_line(highlighter: Option<&mut Highlighter>, line: &str) -> Vec<Token> {
    let text = escape_control_chars(line.strip_suffix('\r').unwrap_or(line));
    if let Some(highlighter) = highlighter
        && text.len() <= MAX_LINE_BYTES
        && let Some(tokens) = highlighter.tokenize_line(&text)
    {
        return tokens;
    }
    vec![Token(PLAIN_TEXT, text)]
}

/// The parser state after some prefix of a file.
#[derive(Clone)]
struct Highlighter {
    parser: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    /// Selects a syntax by the whole `file_name`, such as `Makefile`, or else by its extension.
    fn for_file_name(file_name: &str) -> Option<Self> {
        let extension = file_name.rsplit('.').next()?;
        let syntax = SYNTAXES
            .find_syntax_by_extension(file_name)
            .or_else(|| SYNTAXES.find_syntax_by_extension(extension))?;
        Some(Self {
            parser: ParseState::new(syntax),
            scopes: ScopeStack::new(),
        })
    }

    /// Parses the next line, merging adjacent tokens of the same kind. Returns `None` on an error.
    fn tokenize_line(&mut self, text: &str) -> Option<Vec<Token>> {
        // The syntax definitions expect a trailing newline.
        let line = format!("{text}\n");
        let operations = self.parser.parse_line(&line, &SYNTAXES).ok()?;
        let mut tokens: Vec<Token> = Vec::new();
        for (region, operation) in ScopeRegionIterator::new(&operations, &line) {
            self.scopes.apply(operation).ok()?;
            let region = region.trim_end_matches('\n');
            if region.is_empty() {
                continue;
            }
            let kind = self.find_token_kind();
            match tokens.last_mut() {
                Some(Token(last_kind, last_text)) if *last_kind == kind => {
                    last_text.push_str(region);
                }
                _ => tokens.push(Token(kind, region.to_owned())),
            }
        }
        Some(tokens)
    }

    /// Returns the kind of the innermost current scope that matches [`TOKEN_KINDS`].
    fn find_token_kind(&self) -> &'static str {
        for scope in self.scopes.as_slice().iter().rev() {
            for (prefix, kind) in TOKEN_KINDS.iter() {
                if prefix.is_prefix_of(*scope) {
                    return kind;
                }
            }
        }
        PLAIN_TEXT
    }
}
