//! Decodes a source file as Python does.

use encoding_rs::Encoding;

use crate::text;

/// Python's names for encodings, and the web's. One may have a suffix, as in `utf-8-unix`.
const ALIASES: [(&str, &str); 7] = [
    ("utf-8", "utf-8"),
    ("latin-1", "latin1"),
    ("iso-latin-1", "latin1"),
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
    let text = match (bytes.strip_prefix(b"\xef\xbb\xbf"), declared_encoding(bytes)?) {
        (None, Some(encoding)) if encoding != encoding_rs::UTF_8 => {
            encoding.decode_without_bom_handling(bytes).0.into_owned()
        }
        (after_mark, _) => text::from_bytes(after_mark.unwrap_or(bytes)),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Fails for one that we lack: read as another, its strings may seem to be code.
fn declared_encoding(bytes: &[u8]) -> Result<Option<&'static Encoding>, String> {
    let Some(name) = declared_name(bytes) else { return Ok(None) };
    let alias =
        ALIASES.iter().find(|alias| format!("{name}-").starts_with(&format!("{}-", alias.0)));
    let encoding = Encoding::for_label(alias.map_or(&*name, |alias| alias.1).as_bytes());
    let encoding = encoding.filter(|encoding| encoding.is_ascii_compatible());
    encoding.map(Some).ok_or("gpuprof cannot decode its encoding".into())
}

/// What a comment on one of the first two lines declares, by PEP 263.
fn declared_name(bytes: &[u8]) -> Option<String> {
    let lines = bytes.split(|&byte| byte == b'\n').take(2).map(<[u8]>::trim_ascii);
    let mut comments = lines.take_while(|line| line.first().is_none_or(|&first| first == b'#'));
    comments.find_map(|line| {
        let line = String::from_utf8_lossy(line);
        let line = line.split('\r').next()?;
        let (_, rest) = line.split_once("coding:").or(line.split_once("coding="))?;
        let mut words = rest
            .trim_start()
            .split(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter));
        Some(words.next().filter(|name| !name.is_empty())?.to_lowercase().replace('_', "-"))
    })
}
