//! Reads folded stacks, as gpuprof, other profilers and people write them.

mod foreign;

use std::io::{self, BufRead};

pub use foreign::{FoldedFrame, is_interpreter};

use super::{
    error::{Fault, describe_bad_line},
    open::OpenFile,
    other_formats::OtherFormat,
};
use crate::{text, units::counted};

/// Four thousand frames with names of 4 KiB.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Another profiler, as told by the way that it writes frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// Its weights are microseconds.
    Austin,
    /// Its weights are bytes.
    AustinMemory,
    /// Their weights are samples.
    PySpyOrPerf,
}

pub struct FoldedSummary {
    /// `None` if all frames were [`FoldedFrame::Label`]s.
    pub producer: Option<Producer>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Parser {
    good_lines: usize,
    bad_lines: usize,
    first_bad_line: Option<usize>,
    /// Austin's samples of freed memory, which a flame graph cannot show.
    negative_samples: u64,
    /// Whether it was compressed, and ends too soon.
    is_cut: bool,
    has_memory_mode: bool,
    producer: Option<Producer>,
}

/// Hands each stack, outermost frame first, and its weight to `deliver`.
pub fn read(
    file: OpenFile,
    deliver: impl FnMut(&[FoldedFrame<'_>], f64),
) -> Result<FoldedSummary, Fault> {
    if let Some(format) = OtherFormat::of(&file.head) {
        return Err(Fault::OtherFormat(format));
    }
    let mut parser = Parser::default();
    parser.parse(file.reader, deliver)?;
    match parser.first_bad_line {
        _ if parser.good_lines == 0 && parser.is_cut => Err(Fault::CutShort),
        None if parser.good_lines == 0 => Err(Fault::NoStacks),
        Some(first_bad_line) if parser.good_lines <= parser.bad_lines / 10 => {
            let control_bytes = file.head.iter().filter(|&&byte| byte < b'\t').count();
            let is_binary = control_bytes > file.head.len() / 20;
            Err(if is_binary { Fault::Binary } else { Fault::NotFolded { first_bad_line } })
        }
        _ => Ok(FoldedSummary { producer: parser.producer, warnings: parser.warnings() }),
    }
}

impl Parser {
    fn parse(
        &mut self,
        mut file: impl BufRead,
        mut deliver: impl FnMut(&[FoldedFrame<'_>], f64),
    ) -> io::Result<()> {
        for number in 1.. {
            let bytes = match read_line(&mut file) {
                Ok(bytes) if bytes.is_empty() => break,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_cut = true;
                    break;
                }
                other => other?,
            };
            // A lone CR also ends a line.
            for line in text::from_bytes(&bytes).split('\r') {
                let line = line.trim_start_matches('\u{feff}').trim_end();
                if let Some(comment) = line.trim_start().strip_prefix('#') {
                    self.has_memory_mode |= comment.trim() == "mode: memory";
                } else if let Some((frames, weight)) = self.parse_line(line) {
                    self.good_lines += 1;
                    deliver(&frames, weight);
                } else if !line.is_empty() {
                    self.first_bad_line.get_or_insert(number);
                    self.bad_lines += 1;
                }
            }
        }
        Ok(())
    }

    fn parse_line<'a>(&mut self, line: &'a str) -> Option<(Vec<FoldedFrame<'a>>, f64)> {
        let (stack, mut weight) = line.rsplit_once([' ', '\t'])?;
        let stack = stack.trim();
        let frames = if let Some(mut frames) = foreign::parse_austin(stack) {
            self.producer =
                Some(if self.has_memory_mode { Producer::AustinMemory } else { Producer::Austin });
            match Vec::from_iter(weight.split(','))[..] {
                [time, is_idle, _memory] => {
                    frames.extend((is_idle == "1").then_some(FoldedFrame::Blocked));
                    weight = time;
                }
                [bytes] if self.has_memory_mode && bytes.starts_with('-') => {
                    self.negative_samples += 1;
                    weight = "0";
                }
                _ => {}
            }
            frames
        } else if stack.is_empty() {
            // py-spy writes a sample with no frames as a bare weight.
            vec![FoldedFrame::NoPythonStack]
        } else {
            let frames = foreign::parse_stack(stack);
            if frames.iter().any(|frame| !matches!(frame, FoldedFrame::Label(_))) {
                self.producer.get_or_insert(Producer::PySpyOrPerf);
            }
            frames
        };
        let weight =
            weight.parse().ok().filter(|weight| (0.0..=u64::MAX as f64).contains(weight))?;
        Some((frames, weight))
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(line) = self.first_bad_line {
            warnings.push(format!(
                "{}; skipped {} in all",
                describe_bad_line(line),
                self.bad_lines
            ));
        }
        if self.is_cut {
            warnings.push("it is cut short; using its whole lines".into());
        }
        if self.negative_samples > 0 {
            let samples = counted(self.negative_samples, "sample", "samples");
            warnings.push(format!("widths are growth; left out {samples} of memory given back"));
        }
        warnings
    }
}

/// Empty at the end of the file.
fn read_line(file: impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    if file.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? > MAX_LINE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it has a line of over 16 MiB"));
    }
    Ok(line)
}
