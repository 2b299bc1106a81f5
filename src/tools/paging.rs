//! Pagination of long tool output.

use std::io::{self, Read, Seek, SeekFrom};

/// The maximum size of the content that one tool call returns.
pub(super) const MAX_PAGE_BYTES: usize = 40_000;

/// Reads one page of `content`, starting at the byte `offset`. Unless it is the last page, it ends
/// with a note that has the offset of the next page.
pub fn read_page(mut content: impl Read + Seek, offset: Option<u64>) -> io::Result<String> {
    let offset = offset.unwrap_or(0);
    let total_bytes = content.seek(SeekFrom::End(0))?;
    content.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    content
        .take(MAX_PAGE_BYTES as u64)
        .read_to_end(&mut bytes)?;
    if offset.saturating_add(bytes.len() as u64) >= total_bytes {
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }
    let page_end = find_page_end(&bytes);
    let page = String::from_utf8_lossy(&bytes[..page_end]);
    let next_offset = offset + page_end as u64;
    let remaining_bytes = total_bytes - next_offset;
    Ok(format!(
        "{page}\n[There are {remaining_bytes} more bytes. Call again with offset {next_offset}.]"
    ))
}

/// Returns the index after the last newline in `bytes`, or else the start of the last UTF-8
/// character, which may be incomplete.
fn find_page_end(bytes: &[u8]) -> usize {
    if let Some(index) = bytes.iter().rposition(|byte| *byte == b'\n') {
        return index + 1;
    }
    let is_character_start = |byte: &u8| byte & 0xC0 != 0x80;
    match bytes.iter().rposition(is_character_start) {
        Some(index) if index > 0 => index,
        _ => bytes.len(),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn concatenated_pages_equal_content_and_split_no_character() {
        for content in ["设计".repeat(20_000), "a line\n".repeat(20_000)] {
            let mut concatenated = String::new();
            let mut offset = None;
            loop {
                let page = read_page(Cursor::new(&content), offset).unwrap();
                let Some((page_text, note)) = page.split_once("\n[There are ") else {
                    concatenated.push_str(&page);
                    break;
                };
                concatenated.push_str(page_text);
                let (_, next_offset) = note.trim_end_matches(".]").rsplit_once(' ').unwrap();
                offset = Some(next_offset.parse().unwrap());
            }
            assert!(offset.is_some(), "expected more than one page");
            assert!(concatenated == content, "the pages differ from the content");
        }
    }
}
