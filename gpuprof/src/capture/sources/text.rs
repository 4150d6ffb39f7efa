//! Decodes a source file as Python does.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use encoding_rs::Encoding;

use crate::text;

/// Python's names for encodings that the web knows by others.
const ALIASES: [(&str, &str); 5] = [
    ("latin-1", "latin1"),
    ("cp932", "shift_jis"),
    ("cp936", "gbk"),
    ("cp949", "euc-kr"),
    ("cp950", "big5"),
];

/// Its text, with each line ending in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.contains(&0) {
        return Err("it is not text".into());
    }
    let text = match (bytes.strip_prefix(b"\xef\xbb\xbf"), declared_encoding(bytes)) {
        (None, Some(encoding)) if encoding != encoding_rs::UTF_8 => {
            encoding.decode_without_bom_handling(bytes).0.into_owned()
        }
        (after_mark, _) => text::from_bytes(after_mark.unwrap_or(bytes)),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// What a comment on one of the first two lines declares, by PEP 263.
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let lines = bytes.split(|&byte| byte == b'\n').take(2).map(<[u8]>::trim_ascii);
    let mut comments = lines.take_while(|line| line.first().is_none_or(|&first| first == b'#'));
    let name = comments.find_map(|line| {
        let line = String::from_utf8_lossy(line);
        let (_, rest) = line.split_once("coding:").or(line.split_once("coding="))?;
        let mut words =
            rest.trim_start().split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it));
        Some(words.next()?.to_lowercase().replace('_', "-"))
    })?;
    let name = ALIASES.iter().find(|alias| alias.0 == name).map_or(&*name, |alias| alias.1);
    Encoding::for_label(name.as_bytes()).filter(|encoding| encoding.is_ascii_compatible())
}

/// The path that a frame's file stands for, in which a byte that is not UTF-8 is written `\xNN`.
pub fn to_path(name: &str) -> PathBuf {
    let mut pieces = name.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece[2..].bytes())),
            None => bytes.extend("\\x".bytes().chain(piece.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}
