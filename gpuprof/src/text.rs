//! Decodes, escapes and fits text. The job's text may hold any bytes.

use std::{fmt::Write, ops::RangeInclusive};

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

/// Stands for text that was kept out of a recording.
pub const MASK: &str = "***";

/// Decodes UTF-8, writing bad bytes as `\xNN`.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Decodes a buffer up to its first NUL.
pub fn from_c_buffer(buffer: &[u8]) -> String {
    from_bytes(buffer.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// Its first `max_bytes` bytes, and a mark if there were more.
pub fn cut(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text = format!("{}…", &text[..text.floor_char_boundary(max_bytes)]);
    }
    text
}

/// Cuts it to `width` columns of a terminal, the last of which is then `…`.
pub fn truncated(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    format!("{}…", text.unicode_truncate(width.saturating_sub(1)).0)
}

/// Breaks it at spaces into lines of `width` columns. A longer word is not split.
pub fn wrapped(text: &str, width: usize, first_indent: &str, indent: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < width => line.extend([" ", word]),
            Some(_) => lines.push(format!("{indent}{word}")),
            None => lines.push(format!("{first_indent}{word}")),
        }
    }
    lines
}

/// Escapes what a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = match character {
            // The others turn the direction of writing.
            '\u{fffe}' | '\u{ffff}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(safe, "\\u{:04x}", u32::from(character))
            }
            _ if character.is_control() => write!(safe, "\\x{:02x}", u32::from(character)),
            _ => write!(safe, "{character}"),
        };
    }
    safe
}

/// A word as it must be typed in a shell.
pub fn shell_word(word: &str) -> String {
    let text = printable(word);
    let is_plain = text.chars().all(|each| each.is_alphanumeric() || "/._-+,:@%=".contains(each));
    if is_plain && !text.is_empty() { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// What follows the last `/`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `1, 2, 3`, cut short if there are many.
pub fn short_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const MAX_ITEMS: usize = 8;
    let mut items = items.into_iter().map(|item| item.to_string());
    let shown = Vec::from_iter(items.by_ref().take(MAX_ITEMS)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `0-2, 5` for numbers that are in order, cut short if that is still long.
pub fn short_ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    short_list(runs.map(|run| range(&(run[0]..=run[run.len() - 1]))))
}

pub fn range(range: &RangeInclusive<u32>) -> String {
    match (range.start(), range.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_fitted_by_columns_and_not_by_characters() {
        assert_eq!(truncated("train", 5), "train");
        assert_eq!(truncated("training", 5), "trai…");
        assert_eq!(truncated("训练步骤", 6), "训练…");
        assert_eq!(truncated("train", 0), "…");
        assert_eq!(
            wrapped("a bb 训练 unbreakable", 6, "- ", "  "),
            ["- a bb", "  训练", "  unbreakable"]
        );
    }
}
