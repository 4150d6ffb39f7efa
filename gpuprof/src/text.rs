//! Text from the target, which may hold any bytes.

use std::fmt::Write;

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

/// Escapes what a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = match character {
            '\u{fffe}' | '\u{ffff}' => write!(safe, "\\u{:04x}", u32::from(character)),
            _ if character.is_control() => write!(safe, "\\x{:02x}", u32::from(character)),
            _ => write!(safe, "{character}"),
        };
    }
    safe
}

/// What follows the last `/`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
