//! Masks what looks like a secret in the values that py-spy has formatted.
//!
//! py-spy puts a string in `"`, and writes `'` as `\"` and a newline as `\n`. It escapes nothing
//! else. It cuts a long string short, but leaves out an item of a container that does not fit.

use super::spy::{MAX_VALUE_LENGTH, Variable};
use crate::{
    secrets::{mask_text, names_secret},
    text::MASK,
};

const ELLIPSIS: &str = "...";
/// These hide nothing, and tell whether a secret is set at all.
const CONSTANTS: [&str; 4] = ["None", "True", "False", ELLIPSIS];
/// Turns the start of a key into a whole one, and the start of a URL's password too.
const WORST_CONTINUATION: &str = "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx@";

pub fn mask(variable: Variable) -> Variable {
    let is_secret = names_secret(&variable.name);
    let value = match variable.value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(_) if is_secret => quote(MASK),
        Some(text) => quote(&mask_whole_string(text)),
        None => mask_items(&variable.value, is_secret),
    };
    Variable { value, ..variable }
}

fn unescape(text: &str) -> String {
    text.replace("\\\"", "'").replace("\\n", "\n")
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\n', "\\n"))
}

/// The rules know a secret only if it is whole, so a word that was cut is judged by how it may go
/// on.
fn mask_whole_string(escaped: &str) -> String {
    // With its quotes and the ellipsis, a string that was cut has exactly the greatest length.
    let was_cut = escaped.chars().count() + 2 == MAX_VALUE_LENGTH;
    let Some(start) = escaped.strip_suffix(ELLIPSIS).filter(|_| was_cut) else {
        return mask_text(&unescape(escaped));
    };
    let masked = mask_text(&unescape(start));
    let before = masked.trim_end_matches(|character: char| !character.is_whitespace());
    let last_word = &masked[before.len()..];
    let continued = format!("{last_word}{WORST_CONTINUATION}");
    let is_safe = mask_text(&continued) == continued;
    format!("{before}{}{ELLIPSIS}", if is_safe { last_word } else { MASK })
}

/// Masks a number, an object or a container. Under a secret name, all strings and numbers go.
fn mask_items(mut rest: &str, has_secret_name: bool) -> String {
    let mut masked = String::new();
    // Each open bracket, and whether what it holds is secret.
    let mut brackets: Vec<(char, bool)> = Vec::new();
    let mut follows_secret_name = false;
    while let Some(first) = rest.chars().next() {
        let is_inside_secret = brackets.last().is_some_and(|&(_, is_secret)| is_secret);
        let is_secret = has_secret_name || follows_secret_name || is_inside_secret;
        let (token, after) = rest.split_at(token_length(rest));
        match first {
            '[' | '(' | '{' => {
                brackets.push((first, is_secret));
                follows_secret_name = false;
                masked += token;
            }
            ']' | ')' | '}' => {
                brackets.pop();
                masked += token;
            }
            ',' | ':' | ' ' => masked += token,
            '"' => {
                let text = unescape(token[1..].strip_suffix('"').unwrap_or(&token[1..]));
                masked += &quote(&if is_secret { MASK.into() } else { mask_text(&text) });
                if is_secret && may_go_on(token, after) {
                    return masked + ELLIPSIS;
                }
                // A name comes before its value in a dict, and also in `["--token", "…"]`.
                let is_in_dict = brackets.last().is_some_and(|&(bracket, _)| bracket == '{');
                follows_secret_name =
                    names_secret(&text) && (after.starts_with(':') || !is_in_dict);
            }
            _ => {
                let shows_nothing = first == '<' || CONSTANTS.contains(&token);
                masked += if is_secret && !shows_nothing { MASK } else { token };
                follows_secret_name = false;
            }
        }
        rest = after;
    }
    masked
}

/// Whether a string may have quotes of its own, as JSON has, so that `after` may be its tail.
fn may_go_on(string: &str, after: &str) -> bool {
    let quotes = |text: &str| text.matches('"').count() - text.matches("\\\"").count();
    quotes(string) != 2 || quotes(after) % 2 == 1
}

/// The length of the string, object, number or punctuation mark that `text` starts with.
fn token_length(text: &str) -> usize {
    // A string may hold quotes, so it ends only at one that the next item, or the end, can follow.
    let is_delimited = |end: &usize| {
        let after = text[*end..].trim_start_matches([']', ')', '}']);
        after.is_empty() || after.starts_with(", ") || after.starts_with(": ")
    };
    let end = match text.as_bytes()[0] {
        b'[' | b'(' | b'{' | b']' | b')' | b'}' | b',' | b':' | b' ' => Some(1),
        b'"' => {
            let quotes = text.match_indices('"').skip(1).map(|(at, _)| at);
            quotes.filter(|&at| !text[..at].ends_with('\\')).map(|at| at + 1).find(is_delimited)
        }
        b'<' => text.find('>').map(|at| at + 1),
        _ => text.char_indices().skip(1).map(|(at, _)| at).find(is_delimited),
    };
    end.unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masked(name: &str, value: &str) -> String {
        mask(Variable { name: name.into(), value: value.into(), is_argument: false }).value
    }

    #[test]
    fn masks_by_name_and_by_value_at_any_depth() {
        for (name, value) in [
            ("api_key", r#""SECRET""#),
            ("credentials", r#"("SECRET", ["SECRET"], None)"#),
            ("config", r#"{"lr": 0.1, "db": {"password": "SECRET", "port": 5}, "name": "a"}"#),
            ("config", r#"{"token": ["SECRET", {"SECRET": "SECRET"}], "name": "a", ...}"#),
            ("config", r#"{"password": SECRET, "mode": "key", "size": 3}"#),
            ("argv", r#"["run", "--hf-token", "SECRET", "--lr", "3"]"#),
            ("urls", r#"["a", "redis://SECRET@host/0"]"#),
            ("header", r#""Accept: all\nAuthorization: Bearer SECRET\nHost: a""#),
        ] {
            assert_eq!(
                masked(name, &value.replace("SECRET", "12345")),
                value.replace("SECRET", MASK)
            );
        }
        assert_eq!(masked("items", r#"["hf_abcdefghijklmnopqrstuvwxyz"]"#), r#"["***"]"#);
    }

    #[test]
    fn quotes_inside_strings_let_no_secret_through() {
        for (name, value) in [
            ("password", r#""a", "12345""#),
            ("body", r#""{"user": "me", "api_key": "12345"}""#),
            ("bodies", r#"["{"user": "me", "api_key": "12345"}", "b"]"#),
            ("bodies", r#"["{\"api_key\": \"12345\"}"]"#),
            ("config", r#"{"password": "a"}12345"}"#),
            ("config", r#"{"password": "a", 12345"}"#),
            ("config", r#"{"credentials": "{"user": "me", "value": "12345"}", "lr": 3}"#),
            ("argv", r#"["--token", "["a", "12345"]"]"#),
            ("config", r#"{"folder": "C:\", "token": "12345"}"#),
            ("config", r#"{"note": "5" disk", "token": "a"b\", 12345"}"#),
        ] {
            assert!(!masked(name, value).contains("12345"), "{}", masked(name, value));
        }
    }

    #[test]
    fn masks_a_secret_wherever_its_string_was_cut() {
        for secret in
            ["redis://me:QQQQQQQQ@host", "hf_QQQQQQQQQQQQQQQQQQQQQQQQ", "--token QQQQQQQQ"]
        {
            for kept in 1..=secret.len() {
                let padding = "a".repeat(MAX_VALUE_LENGTH - 6 - kept);
                let shown = masked("text", &format!("\"{padding} {}...\"", &secret[..kept]));
                assert!(shown.contains(&padding) && !shown.contains('Q'), "{shown}");
            }
        }
    }

    #[test]
    fn leaves_ordinary_values() {
        let long_path = format!("\"/{}...\"", "a".repeat(MAX_VALUE_LENGTH - 6));
        for (name, value) in [
            ("key", "<Tensor at 0x7f00>"),
            ("token", "None"),
            ("max_tokens", "-512"),
            ("status", r#""Loading...""#),
            ("path", &long_path),
            (
                "batch",
                r#"{"ids": [1, 2.5, ...], 3: (<Tensor at 0x1>, "é\n", ""), "tokenizer": "a"}"#,
            ),
        ] {
            assert_eq!(masked(name, value), value);
        }
        assert_eq!(masked("text", r#""it\"s""#), r#""it's""#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_under_a_secret_name_is_masked_without_a_panic(value in r#"[\[\](){}",: \\Qé.]{0,30}"#) {
            prop_assert!(!masked("token", &value).contains('Q'));
        }
    }
}
