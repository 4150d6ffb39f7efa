//! Shortens a name that is demangled already, as a trace's are, to what its symbol would give.

use super::shorten::{ANONYMOUS, MAX_SHORT_LENGTH, with_distinctive_words, without_scopes};

/// Words that a symbol has as codes, and not as identifiers.
const KEYWORDS: [&str; 16] = [
    "bool", "char", "const", "double", "false", "float", "int", "lambda", "long", "operator",
    "short", "signed", "std", "true", "unsigned", "void",
];

pub fn shorten(full: &str) -> String {
    let full = full.replace(ANONYMOUS, "");
    let Some(name) = without_signature(&full) else { return full };
    let bare = without_scopes(&without_literal_types(name));
    // The parameters have distinctive words too.
    match name.split_once('<').zip(full.split_once('<')).filter(|_| bare.len() > MAX_SHORT_LENGTH) {
        Some(((function, _), (_, rest))) => {
            with_distinctive_words(&without_scopes(function), words(rest))
        }
        None => bare,
    }
}

/// The name between the return type and the parameters. `None` if it is not a C++ function's.
fn without_signature(full: &str) -> Option<&str> {
    let mut start = 0;
    let mut depth = 0;
    for (at, mark) in full.char_indices() {
        match mark {
            '<' => depth += 1,
            '>' => depth -= 1,
            ' ' if depth == 0 => start = at + 1,
            '(' if depth == 0 => return Some(&full[start..at]).filter(|name| !name.is_empty()),
            _ => {}
        }
    }
    // Very long names come cut off.
    (depth > 0).then(|| &full[start..])
}

/// `3` for `3ul`, and for `(Kind)3`.
fn without_literal_types(name: &str) -> String {
    let mut plain = String::new();
    for piece in name.split_inclusive(|mark| !is_in_word(mark)) {
        if !piece.starts_with(|first: char| first.is_ascii_digit()) {
            plain += piece;
            continue;
        }
        if plain.ends_with(')')
            && let Some(cast) = plain.rfind('(')
        {
            plain.truncate(cast);
        }
        plain.extend(piece.chars().filter(|letter| !matches!(letter, 'u' | 'l')));
    }
    plain
}

/// The identifiers, other than scopes.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split(|mark| !is_in_word(mark) && mark != ':');
    names.filter_map(|name| name.rsplit(':').next()).filter(|word| {
        let is_number = word.starts_with(|first: char| first.is_ascii_digit());
        word.len() > 2 && !is_number && !KEYWORDS.contains(word)
    })
}

fn is_in_word(mark: char) -> bool {
    mark.is_alphanumeric() || mark == '_'
}
