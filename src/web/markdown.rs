//! Renders untrusted Markdown as safe HTML.
//!
//! Every tag in the output comes from the renderer: raw HTML is displayed as text, an image becomes
//! a link, and only `http` and `https` links are clickable.

use std::ops::Range;

use flow::text::escape_control_chars;
use pulldown_cmark::{
    Alignment, CodeBlockKind, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd,
};

/// Renders `markdown` as HTML.
///
/// Each block and each line of code starts with an empty `<span data-first data-last>` that holds
/// its line range in `markdown`. The page attaches line comments to these markers.
pub(super) fn render_html(markdown: &str) -> String {
    let source = escape_control_chars(markdown);
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut sanitizer = Sanitizer::new(&source);
    for (event, byte_range) in Parser::new_ext(&source, options).into_offset_iter() {
        sanitizer.process_event(event, byte_range);
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, sanitizer.output.into_iter());
    html
}

/// Rewrites the parser's events into safe ones, and inserts the line markers.
struct Sanitizer<'a> {
    source: &'a str,
    /// The byte offset of each line of `source` after the first.
    line_offsets: Vec<usize>,
    output: Vec<Event<'a>>,
    /// The event that closes each open link or image, innermost last.
    link_end_events: Vec<Event<'a>>,
    /// The byte range of the current table row, until its first cell receives the marker.
    unmarked_row: Option<Range<usize>>,
    is_in_code_block: bool,
}

impl<'a> Sanitizer<'a> {
    fn new(source: &'a str) -> Self {
        let newlines = source.match_indices('\n');
        Self {
            source,
            line_offsets: newlines.map(|(offset, _)| offset + 1).collect(),
            output: Vec::new(),
            link_end_events: Vec::new(),
            unmarked_row: None,
            is_in_code_block: false,
        }
    }

    fn process_event(&mut self, event: Event<'a>, byte_range: Range<usize>) {
        match event {
            Event::Start(tag) => self.process_start_tag(tag, byte_range),
            Event::End(TagEnd::CodeBlock | TagEnd::HtmlBlock) => {
                self.is_in_code_block = false;
                self.output.push(Event::End(TagEnd::CodeBlock));
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                self.output.extend(self.link_end_events.pop());
            }
            // Line offsets can be computed only for text that is a verbatim copy of the source.
            Event::Text(text) | Event::Html(text)
                if self.is_in_code_block && text.len() == byte_range.len() =>
            {
                let mut offset = byte_range.start;
                for line in text.split_inclusive('\n') {
                    self.push_line_marker(offset..offset + line.len());
                    self.output.push(Event::Text(line.to_owned().into()));
                    offset += line.len();
                }
            }
            Event::Html(text) | Event::InlineHtml(text) => self.output.push(Event::Text(text)),
            event => self.output.push(event),
        }
    }

    fn process_start_tag(&mut self, tag: Tag<'a>, byte_range: Range<usize>) {
        match tag {
            Tag::Paragraph | Tag::Heading { .. } | Tag::Item => {
                // If this block is the first child of a list item, its marker replaces the item's.
                self.output
                    .pop_if(|last| matches!(last, Event::InlineHtml(_)));
                self.output.push(Event::Start(tag));
                self.push_line_marker(byte_range);
            }
            Tag::TableHead | Tag::TableRow => {
                self.unmarked_row = Some(byte_range);
                self.output.push(Event::Start(tag));
            }
            Tag::TableCell => {
                self.output.push(Event::Start(tag));
                if let Some(row_range) = self.unmarked_row.take() {
                    self.push_line_marker(row_range);
                }
            }
            Tag::Table(columns) => {
                // Alignment is rendered as a `style` attribute, which the Content Security Policy
                // forbids.
                let unaligned = vec![Alignment::None; columns.len()];
                self.output.push(Event::Start(Tag::Table(unaligned)));
            }
            Tag::CodeBlock(_) | Tag::HtmlBlock => {
                self.is_in_code_block = true;
                // A fenced block's language would become a `class` attribute.
                let code_block = Tag::CodeBlock(CodeBlockKind::Indented);
                self.output.push(Event::Start(code_block));
            }
            Tag::Link {
                link_type,
                dest_url,
                ..
            } => self.open_link(link_type, dest_url),
            Tag::Image {
                link_type,
                dest_url,
                ..
            } => {
                self.open_link(link_type, dest_url);
                self.output.push(Event::Text("Image: ".into()));
            }
            tag => self.output.push(Event::Start(tag)),
        }
    }

    /// Opens a link if `url` is HTTP or HTTPS. Any other `url` follows the link text as plain text.
    fn open_link(&mut self, link_type: LinkType, url: CowStr<'a>) {
        if url.starts_with("http://") || url.starts_with("https://") {
            self.output.push(Event::Start(Tag::Link {
                link_type,
                dest_url: url.clone(),
                title: url,
                id: "".into(),
            }));
            self.link_end_events.push(Event::End(TagEnd::Link));
        } else {
            let suffix = format!(" ({url})");
            self.link_end_events.push(Event::Text(suffix.into()));
        }
    }

    fn push_line_marker(&mut self, byte_range: Range<usize>) {
        let start = byte_range.start;
        let trimmed_length = self.source[byte_range].trim_end().len();
        let first = self.find_line_number(start);
        let last = self.find_line_number(start + trimmed_length.saturating_sub(1));
        let marker = format!(r#"<span data-first="{first}" data-last="{last}"></span>"#);
        self.output.push(Event::InlineHtml(marker.into()));
    }

    /// Returns the 1-based number of the line that contains the byte at `offset`.
    fn find_line_number(&self, offset: usize) -> usize {
        self.line_offsets.partition_point(|start| *start <= offset) + 1
    }
}
