//! `report --html`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::{messages::quoted, outputs};
use crate::{
    analysis::Report,
    output::page::{Options, Page},
    problem::Problem,
    text::{printable, short_list},
    units::{bytes, counted},
};

pub const DEFAULT_NAME: &str = "report.html";
/// How many files' stacks and timelines a page holds. Its findings and tables cover all files.
pub const MAX_DRAWN: usize = 16;

/// The files of the ranks that a finding names, and then the first of the others.
pub fn files_to_draw(report: &Report, count: usize) -> Vec<usize> {
    let named = report.runs.iter().flat_map(|run| &run.ranks).filter(|row| row.is_named);
    let named = IndexSet::<_>::from_iter(named.map(|row| row.file)).into_iter().take(MAX_DRAWN / 2);
    let mut files =
        Vec::from_iter(IndexSet::<_>::from_iter(named.chain(0..count)).into_iter().take(MAX_DRAWN));
    files.sort_unstable();
    files
}

/// `count` is the number of files that were read.
pub fn write(
    path: &Path,
    files: &[PathBuf],
    page: &Page,
    options: Options,
    count: usize,
) -> Result<()> {
    // In `report --html a.json b.json`, the first trace is taken for the page.
    let is_page = path.extension().is_some_and(|suffix| suffix == "html" || suffix == "htm");
    ensure!(
        is_page || !path.is_file() || path.metadata()?.len() == 0,
        Problem::new(
            format!("cannot write {}", quoted(path)),
            "that would overwrite a file that is not a page",
            "a name that ends in .html, or --html after the files to read"
        )
    );
    if path == DEFAULT_NAME {
        outputs::spare_foreign_file(path, files, "<title>gpuprof</title>")?;
    }
    outputs::write_derived(path, files, |file| file.write_all(page.html.as_bytes())).map_err(
        |mut problem| {
            problem.fix = problem.fix.replace(" -o", " --html PATH");
            problem
        },
    )?;

    if path != "-" {
        say!("Wrote {} ({}). Open it in a browser.", quoted(path), bytes(page.html.len() as u64));
    }
    if count > MAX_DRAWN {
        say!(
            "Note: its timeline and flame graphs are of {MAX_DRAWN} of the files; --rank chooses others."
        );
    }
    if !page.pruned.is_empty() {
        say!("Note: the lightest stacks are lumped together in {}.", short_list(&page.pruned));
    }
    match (options.has_source, page.sources.is_empty()) {
        (false, _) => say!("It holds no source."),
        (true, true) => say!("It holds no source, as none was recorded."),
        (true, false) => say!("It holds source from these files; --no-source leaves it out:"),
    }
    for (file, lines) in &page.sources {
        say!("  {} ({})", printable(file), counted(*lines as u64, "line", "lines"));
    }
    Ok(())
}
