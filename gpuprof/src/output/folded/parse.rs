//! Reads folded files as tools and people write them.

use std::io::{self, BufRead, Read};

use super::{Folded, Measure, foreign};
use crate::{output::labels, text};

/// Four thousand frames with names of 4 KiB.
const LONGEST_LINE: usize = 16 << 20;

/// What a file held.
#[derive(Default)]
pub struct Reading {
    pub good_lines: usize,
    /// Those that are not folded stacks, and the number of the first.
    pub bad_lines: usize,
    pub first_bad: usize,
    /// Austin's samples of memory that was given back, which no width can show.
    pub releases: usize,
    /// Whether it was compressed, and ends too soon.
    pub is_cut: bool,
    /// Set once another tool's way of writing is seen.
    foreign_measure: Option<Measure>,
    counts_memory: bool,
}

impl Folded {
    pub fn parse(file: impl BufRead) -> io::Result<(Self, Reading)> {
        let mut folded = Self::default();
        let mut reading = Reading::default();
        for (index, line) in lines(file).enumerate() {
            reading.is_cut =
                line.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::UnexpectedEof);
            if reading.is_cut {
                break;
            }
            // A lone CR also ends a line.
            for line in text::from_bytes(&line?).split('\r') {
                let line = line.trim_start_matches('\u{feff}').trim_end();
                if let Some(comment) = line.trim_start().strip_prefix('#') {
                    reading.counts_memory |= comment.trim() == "mode: memory";
                } else if !line.is_empty() && folded.add_line(line, &mut reading).is_none() {
                    reading.first_bad =
                        if reading.bad_lines == 0 { index + 1 } else { reading.first_bad };
                    reading.bad_lines += 1;
                }
            }
        }
        let stacks = folded.weights.keys().map(String::as_str);
        let own = || Measure::of_own(stacks.clone());
        let own = if reading.foreign_measure.is_none() { own() } else { None };
        // gpuprof tags its native frames, so after `--merge` the bare ones are its workers.
        let is_worker = |frame: &&str| match own {
            Some(_) => !frame.starts_with('[') && labels::python_parts(frame).is_none(),
            None => foreign::is_interpreter(frame),
        };
        let outer =
            stacks.flat_map(|stack| stack.split(';').take(if own.is_some() { 4 } else { 1 }));
        for frame in outer.filter(is_worker) {
            if !folded.workers.contains(frame) && !labels::is_gpu(frame) {
                folded.workers.insert(frame.into());
            }
        }
        folded.measure = own.or(reading.foreign_measure).unwrap_or_default();
        Ok((folded, reading))
    }

    fn add_line(&mut self, line: &str, reading: &mut Reading) -> Option<()> {
        let (stack, weight) = line.rsplit_once([' ', '\t'])?;
        let stack = stack.trim();
        let (frames, weight) = if let Some(mut frames) = foreign::from_austin(stack) {
            let measure =
                if reading.counts_memory { Measure::Bytes } else { Measure::Microseconds };
            reading.foreign_measure = Some(measure);
            match Vec::from_iter(weight.split(','))[..] {
                [time, is_idle, _memory] => {
                    frames.extend((is_idle == "1").then(|| "[wait] blocked".into()));
                    (frames, time)
                }
                [bytes] if reading.counts_memory && bytes.starts_with('-') => {
                    reading.releases += 1;
                    (frames, "0")
                }
                _ => (frames, weight),
            }
        } else {
            let (frames, is_foreign) = foreign::from_others(stack);
            if is_foreign {
                reading.foreign_measure.get_or_insert(Measure::Samples);
            }
            (frames, weight)
        };
        let weight = weight.parse().ok().filter(|it| (0.0..=u64::MAX as f64).contains(it))?;
        reading.good_lines += 1;
        self.add(Vec::from_iter(frames.iter().map(|it| labels::foldable(it))).join(";"), weight);
        Some(())
    }
}

fn lines(mut file: impl BufRead) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match file.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(..=LONGEST_LINE) => Some(Ok(line)),
            Ok(_) => Some(Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "it has a line of over 16 MiB",
            ))),
            Err(error) => Some(Err(error)),
        }
    })
}
