//! Finds the files that have moved or been renamed between two profiles.
//!
//! A renamed script is matched if the two files have half of their functions in common.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::file_name;

/// The functions seen in each file.
pub type Files<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

fn folder(path: &str) -> &str {
    &path[..path.len() - file_name(path).len()]
}

/// The later name of each file that has another.
pub fn renamed<'a>(
    sides: &[Files<'a>; 2],
    is_own: impl Fn(&str) -> bool,
) -> BTreeMap<&'a str, &'a str> {
    let [gone, new] = [0, 1].map(|side| {
        Vec::from_iter(
            sides[side].keys().copied().filter(|file| !sides[1 - side].contains_key(file)),
        )
    });
    let similarity = |old: &str, new: &str| {
        let before = &sides[0][old];
        let after = &sides[1][new];
        let shared = before.intersection(after).count() as f64 / before.union(after).count() as f64;
        let is_inside = |long: &str, short: &str| {
            long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with('/'))
        };
        // Every package has an `__init__.py`, and every file a `<module>`.
        let shares_function = before.intersection(after).any(|name| !name.starts_with('<'));
        let are_own = is_own(old) && is_own(new) && folder(old) == folder(new);
        match file_name(old) == file_name(new) {
            true if is_inside(old, new) || is_inside(new, old) || shares_function => 1.0 + shared,
            false if are_own && shared >= 0.5 => shared,
            _ => 0.0,
        }
    };
    let best = |others: &[&'a str], similarity: &dyn Fn(&str) -> f64| {
        let scores = Vec::from_iter(others.iter().map(|&other| (similarity(other), other)));
        let most = scores.iter().map(|(score, _)| *score).fold(0.0, f64::max);
        let mut firsts = scores.into_iter().filter(|&(score, _)| score > 0.0 && score == most);
        firsts.next().filter(|_| firsts.next().is_none()).map(|(_, file)| file)
    };
    let counterpart = |&old: &&'a str| {
        let counterpart = best(&new, &|new| similarity(old, new))?;
        (best(&gone, &|old| similarity(old, counterpart)) == Some(old))
            .then_some((old, counterpart))
    };
    gone.iter().filter_map(counterpart).collect()
}
