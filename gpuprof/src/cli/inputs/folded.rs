//! Reads a folded file, and says what is wrong with one.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use super::{cannot_read, unreadable};
use crate::{
    analysis::{Profile, View},
    cli::quoted,
    output::{folded::Folded, memory},
    problem::Problem,
    recording,
    units::counted,
};

const FIX: &str = "a .folded or .gpuprof file that `gpuprof record` wrote";

pub fn read(path: &Path, start: &[u8], file: impl BufRead) -> Result<Folded, Problem> {
    if let Some((cause, fix)) = other_kind(&quoted(path), start) {
        return Err(cannot_read(path, cause, fix));
    }
    let (folded, reading) = Folded::parse(file).map_err(|error| unreadable(path, &error))?;
    let good = reading.good_lines;
    let bad = reading.bad_lines;
    if good == 0 && reading.is_cut {
        return Err(unreadable(path, &std::io::ErrorKind::UnexpectedEof.into()));
    }
    if good == 0 && bad == 0 {
        return Err(cannot_read(path, "it has only blank lines and comments", FIX));
    }
    let fault = format!("line {} is not of the form `frame;frame weight`", reading.first_bad);
    if good <= bad / 10 {
        let is_binary = start.iter().filter(|&&byte| byte < b'\t').count() > start.len() / 20;
        let cause = if is_binary { "it is binary, and not a recording" } else { &fault };
        return Err(cannot_read(path, cause, FIX));
    }
    let samples = counted(reading.releases as u64, "sample", "samples");
    let warnings = [
        (bad > 0, format!("{fault}; skipped {bad} in all")),
        (reading.is_cut, "it is cut short; using its whole lines".into()),
        (
            reading.releases > 0,
            format!("widths are growth; left out {samples} of memory given back"),
        ),
    ];
    for (_, warning) in warnings.iter().filter(|(applies, _)| *applies) {
        say!("warning: {}: {warning}", quoted(path));
    }
    Ok(folded)
}

/// What a file is that people take for a folded one, and how to make one from it.
fn other_kind(name: &str, start: &[u8]) -> Option<(&'static str, String)> {
    let draw = "gpuprof flamegraph out.folded";
    // As `python3 41 12802.499258:   10101010 cpu-clock:ppp: `, with frames on the next lines.
    let is_perf_script = || {
        let text = String::from_utf8_lossy(start);
        text.split_once("\n\t").is_some_and(|(first, _)| first.trim_end().ends_with(':'))
    };
    Some(match start {
        _ if [&b"<?xml"[..], b"<svg", b"<!DOCTYPE", b"<!doctype"]
            .iter()
            .any(|it| start.starts_with(it)) =>
        {
            ("it is a picture already", "open it in a browser".into())
        }
        [b'M', b'O', b'J', ..b'\t', ..] => (
            "it is in Austin's binary format, MOJO",
            format!("pip install austin-python && mojo2austin {name} out.folded && {draw}"),
        ),
        _ if start.starts_with(b"PERFILE2") => (
            "it is perf's own binary file",
            format!("perf script report stackcollapse -i {name} > out.folded && {draw}"),
        ),
        _ if is_perf_script() => (
            "it is the output of `perf script`, whose stacks are not folded",
            format!("inferno-collapse-perf {name} > out.folded && {draw}"),
        ),
        _ => return None,
    })
}

/// A folded file cannot hold memory, so that comes from the recording beside it, if they are twins.
pub fn caption_beside(path: &Path, folded: &Folded) -> Option<Vec<String>> {
    let beside = path.with_extension("gpuprof");
    if !beside.is_file() || !folded.lines().any(|(stack, _)| stack.starts_with("GPU ")) {
        return None;
    }
    let mut profile = Profile::new(false);
    let mut twin = Folded::default();
    recording::read(BufReader::new(File::open(beside).ok()?), |record| profile.add(&record))
        .ok()?;
    profile.finish();
    twin.add_view(&profile, View::Time);
    twin.has_roots_of(folded).then(|| memory::caption(&profile))
}
