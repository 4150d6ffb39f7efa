//! Compares the public API with `public-api.txt`, so that no change to it goes unnoticed.
//!
//! rustdoc's JSON needs a nightly compiler. So this reads the source, and relies on rustfmt's layout.
//! It sees items, fields, variants and inherent methods, but not which traits a type has.

use std::{collections::BTreeSet, env, fs, path::Path};

use gpuprof_test_tools::source;

/// Every public name is in a `pub use` of one of these.
const EXPORTS: [&str; 2] = ["lib.rs", "api/records.rs"];

#[test]
fn the_public_api_is_as_listed() {
    let root = source("gpuprof/src");
    let mut found = BTreeSet::new();
    for file in EXPORTS {
        let text = fs::read_to_string(root.join(file)).unwrap();
        for statement in text.split("\npub use ").skip(1) {
            let path = statement.split(';').next().unwrap().trim_start_matches("crate::");
            let (module, names) = path.split_once("::").unwrap();
            let names = Vec::from_iter(words(names));
            found.extend(names.iter().map(|name| format!("{name} is exported by {file}")));
            add_items(&root.join(module), &names, &mut found);
        }
    }

    let path = root.join("api/public-api.txt");
    if env::var_os("UPDATE_PUBLIC_API").is_some() {
        fs::write(&path, String::from_iter(found.iter().map(|line| format!("{line}\n")))).unwrap();
    }
    let listed = BTreeSet::from_iter(fs::read_to_string(path).unwrap().lines().map(String::from));
    let added = Vec::from_iter(found.difference(&listed));
    let removed = Vec::from_iter(listed.difference(&found));
    assert!(
        added.is_empty() && removed.is_empty(),
        "added {added:#?}, removed {removed:#?}; if that is meant, rerun with UPDATE_PUBLIC_API=1"
    );
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// Adds what the files directly in `folder` declare under one of `names`.
fn add_items(folder: &Path, names: &[&str], found: &mut BTreeSet<String>) {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|suffix| suffix == "rs")) {
        let text = fs::read_to_string(&file).unwrap();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some(name) = declared_name(line).filter(|name| names.contains(name)) else {
                continue;
            };
            // Many modules have a `run`, and only that of their root is exported.
            if line.starts_with("pub fn") && !file.ends_with("mod.rs") {
                continue;
            }
            if line.starts_with("pub ") {
                found.insert(format!("{name}: {}", signature(line, &mut lines)));
            }
            if line.ends_with('{') {
                let mut body = lines.by_ref().take_while(|line| *line != "}");
                while let Some(inner) = body.next() {
                    let inner = inner.strip_prefix("    ").unwrap_or_default();
                    let is_variant =
                        line.starts_with("pub enum") && inner.starts_with(char::is_uppercase);
                    if is_variant || inner.starts_with("pub ") {
                        found.insert(format!("{name}: {}", signature(inner, &mut body)));
                    }
                }
            }
        }
    }
}

/// The item that a top-level line declares, or the type whose inherent `impl` it opens.
fn declared_name(line: &str) -> Option<&str> {
    match line.strip_prefix("impl") {
        Some(_) if line.contains(" for ") => None,
        Some(rest) if rest.starts_with('<') => words(rest.split_once("> ")?.1).next(),
        Some(rest) => words(rest).next(),
        None => words(line.strip_prefix("pub ")?).nth(1),
    }
}

/// A declaration on one line, without its body.
fn signature<'a>(first: &str, rest: &mut impl Iterator<Item = &'a str>) -> String {
    let mut text = first.to_owned();
    if first.ends_with('(') {
        while !text.ends_with('{') {
            text += rest.next().unwrap().trim();
        }
    }
    // A tuple struct's fields are private.
    let end = text.find('(').filter(|_| text.starts_with("pub struct")).unwrap_or(text.len());
    text[..end].trim_end_matches([' ', '{', ',', ';']).to_owned()
}
