//! Masks only what looks like a secret in Python's strings and comments, for `--source full`.

use super::arguments::{self, names_secret};
use crate::text::MASK;

/// These may stand between a name and its value: `token: str = b"…"`.
const FILLERS: [&str; 10] = ["str", "bytes", "Final", "Optional", "None", "b", "f", "r", "u", "rb"];

/// How near the text has come to the value of a secret.
#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    Nothing,
    /// Its name has passed. A quoted one may be followed by a comma: `getenv("TOKEN", "…")`.
    Sign {
        is_quoted: bool,
    },
    Value {
        is_bracketed: bool,
    },
}

pub fn mask(mut rest: &str) -> String {
    use Expecting::*;
    let mut masked = String::with_capacity(rest.len());
    let mut expecting = Nothing;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => {
                let (quote, inside, end) = literal(rest);
                let is_value = matches!(expecting, Value { .. });
                masked += quote;
                masked += &if is_value { blank(inside) } else { mask_prose(inside) };
                masked += end;
                if !is_value {
                    let is_name = names_secret(inside) && !inside.contains(char::is_whitespace);
                    expecting = if is_name { Sign { is_quoted: true } } else { Nothing };
                }
                quote.len() + inside.len() + end.len()
            }
            '#' => {
                let comment = rest.split('\n').next().unwrap_or_default();
                // Code that was commented out has its secrets still.
                masked += "#";
                let pieces = comment[1..].split('#').map(mask_text);
                masked += &Vec::from_iter(pieces).join("#");
                comment.len()
            }
            _ if is_in_name(first) => {
                let name =
                    rest.split(|character| !is_in_name(character)).next().unwrap_or_default();
                masked += name;
                if names_secret(name) {
                    expecting = Sign { is_quoted: false };
                } else if !FILLERS.contains(&name) {
                    expecting = Nothing;
                }
                name.len()
            }
            _ => {
                masked.push(first);
                expecting = expecting.after(first);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    masked
}

/// Masks text that may be code, data or prose.
pub fn mask_text(text: &str) -> String {
    mask_prose(&mask(text))
}

impl Expecting {
    fn after(self, sign: char) -> Self {
        use Expecting::*;
        match (self, sign) {
            (_, ' ' | '\t' | ']') | (Value { is_bracketed: true }, '\n') => self,
            (Sign { .. }, '=' | ':') | (Sign { is_quoted: true }, ',') => {
                Value { is_bracketed: false }
            }
            (Value { .. }, '(' | '\\') => Value { is_bracketed: true },
            (Value { .. }, '=' | '[' | '|') => self,
            _ => Nothing,
        }
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The opening quote, the contents and the closing quote, if any, of the string that starts `text`.
fn literal(text: &str) -> (&str, &str, &str) {
    let is_long = text.starts_with("\"\"\"") || text.starts_with("'''");
    let (quote, rest) = text.split_at(if is_long { 3 } else { 1 });
    let mut characters = rest.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '\n' if !is_long => return (quote, &rest[..at], ""),
            _ if rest[at..].starts_with(quote) => return (quote, &rest[..at], quote),
            _ => {}
        }
    }
    (quote, rest, "")
}

fn blank(text: &str) -> String {
    let lines = text.split('\n').map(|line| if line.is_empty() { "" } else { MASK });
    Vec::from_iter(lines).join("\n")
}

/// Such text may hold a command line, a URL or a key.
fn mask_prose(text: &str) -> String {
    if text.contains("PRIVATE KEY-----") {
        return blank(text);
    }
    let lines = text.split('\n').map(|line| arguments::mask(vec![line.into()]).concat());
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn masks_values_in_each_spelling() {
        for code in [
            r#"API_KEY = "SECRET""#,
            r#"login(user="me", password='SECRET', retry="no")"#,
            r#"token: Optional[str] = b"SECRET""#,
            r#"os.environ["HF_TOKEN"] = "SECRET""#,
            r#"os.getenv("HF_TOKEN", "SECRET"), {"api_key": "SECRET", "a": "b"}"#,
            r#"run("tool --token SECRET"), "redis://SECRET@host""#,
            r#"headers = {"Authorization": "Bearer SECRET"}"#,
            "secret = (\n  'SECRET'\n  'SECRET'\n)\nname = 'x'",
            "key = '''SECRET\nSECRET\n'''\n'''About it.'''",
            r#"x = 1  # token = "SECRET""#,
        ] {
            assert_eq!(mask(code), code.replace("SECRET", "***"));
        }
        assert_eq!(mask("login('hf_abcdefghijklmnopqrstuvwxyz')"), "login('***')");
    }

    #[test]
    fn leaves_ordinary_code() {
        let code = "def f(key: str, token):\n    '''It's a doc.'''\n    # don't\n    \
                    print(key, 'é', sorted(x, key=lambda y: y['a']), tokenizer='gpt2')\n    \
                    if key:\n        'text'\n    key = row['id']\n    broken = 'a\\";
        assert_eq!(mask(code), code);
    }
}
