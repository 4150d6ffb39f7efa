//! The steps in shortening a name that mangled and demangled names share.

use crate::frameworks::KERNEL_BOILERPLATE;

/// A longer name keeps only the distinctive words of its template arguments.
pub const MAX_SHORT_LENGTH: usize = 90;
pub const ANONYMOUS: &str = "(anonymous namespace)::";
/// Parts of words that occur in thousands of kernels, and so distinguish none.
const BOILERPLATE: [&str; 5] = ["__nv_", "_GLOBAL__N", "_INTERNAL_", "array", "tuple"];

/// `function<…>`, with as many distinctive words as fit.
pub fn with_distinctive_words<'a>(function: &str, words: impl Iterator<Item = &'a str>) -> String {
    let mut name = format!("{function}<");
    let mut shown = Vec::new();
    let boilerplate = BOILERPLATE.iter().chain(KERNEL_BOILERPLATE.iter());
    for word in words.filter(|word| !boilerplate.clone().any(|part| word.contains(part))) {
        if name.len() + word.len() > MAX_SHORT_LENGTH {
            break;
        } else if !shown.contains(&word) {
            shown.push(word);
            name += &format!("{word}, ");
        }
    }
    name + "…>"
}

pub fn without_scopes(name: &str) -> String {
    // Numba's tags are a hundred letters of hash.
    let untagged = name.split("[abi:").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.split_once(']').map_or("", |(_, rest)| rest),
    });
    let mut plain = String::new();
    for piece in
        String::from_iter(untagged).replace(ANONYMOUS, "").replace(" >", ">").split_inclusive("::")
    {
        let kept = piece.strip_suffix("::").map(|scope| {
            (scope, scope.trim_end_matches(|last: char| last.is_alphanumeric() || last == '_'))
        });
        plain += kept.filter(|(scope, kept)| kept != scope).map_or(piece, |(_, kept)| kept);
    }
    plain
}
