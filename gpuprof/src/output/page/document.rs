//! Puts the page's parts into one file. Data from a recording appears only as Base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use sha2::{Digest, Sha256};

macro_rules! texts {
    ($folder:literal: $($file:literal),*) => { &[$(include_str!(concat!($folder, "/", $file))),*] };
}

/// Each comes after those whose constants it uses.
const MODULES: &[&str] = texts!("script":
    "data.js", "dom.js", "format.js", "store.js", "theme.js", "canvas.js", "tooltip.js",
    "weights.js", "boxes.js", "flame-picture.js", "flame-canvas.js", "flame.js",
    "lanes.js", "lane-picture.js", "brush.js", "step-lane.js", "timeline.js",
    "columns.js", "table.js", "code.js", "source.js", "step-card.js", "summary.js", "findings.js",
    "tables.js", "ranks.js", "curves.js", "main.js"
);
const STYLES: &[&str] = texts!("style": "theme.css", "base.css", "summary.css", "profile.css", "tables.css", "ranks.css");
const LIBRARIES: &[&str] = texts!("vendor": "prism-core.min.js", "prism-python.min.js");
const LICENCES: &[&str] = texts!("vendor": "LICENSE.prism", "LICENSE.inter");
const FONT: &[u8] = include_bytes!("vendor/inter-latin-wght-normal.woff2");

pub fn assemble(packed: &[u8]) -> String {
    let style = STYLES.concat().replace("{{font}}", &STANDARD.encode(FONT));
    let libraries = LIBRARIES.join("\n");
    let script = bundle(MODULES);
    let policy = format!(
        "default-src 'none'; script-src {} {}; style-src {}; font-src data:; img-src data:; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        csp_hash(&libraries),
        csp_hash(&script),
        csp_hash(&style),
    );
    include_str!("page.html")
        .replace("{{policy}}", &policy)
        .replace("{{licences}}", &LICENCES.join("\n"))
        .replace("{{style}}", &style)
        .replace("{{libraries}}", &libraries)
        .replace("{{script}}", &script)
        .replace("{{data}}", &STANDARD.encode(packed))
}

/// Joins modules into one, which needs no imports. So their top-level names must all differ.
fn bundle(modules: &[&str]) -> String {
    let mut is_in_import = false;
    let is_kept = |line: &&str| {
        let is_import = is_in_import || line.starts_with("import ");
        is_in_import = is_import && !line.trim_end().ends_with(';');
        !is_import
    };
    modules.iter().flat_map(|module| module.split_inclusive('\n')).filter(is_kept).collect()
}

/// The hash by which a content security policy allows this script or style.
fn csp_hash(text: &str) -> String {
    // A browser reads CRLF, which a checkout may have, as LF.
    format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text.replace("\r\n", "\n"))))
}
