//! Recognises files that people mistake for folded stacks, and says how to convert them.

const MARKUP: [&[u8]; 4] = [b"<?xml", b"<svg", b"<!DOCTYPE", b"<!doctype"];

#[derive(Clone, Copy, Debug)]
pub enum OtherFormat {
    Picture,
    AustinMojo,
    PerfData,
    PerfScript,
}

impl OtherFormat {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            _ if MARKUP.iter().any(|prefix| head.starts_with(prefix)) => Some(Self::Picture),
            [b'M', b'O', b'J', ..b'\t', ..] => Some(Self::AustinMojo),
            _ if head.starts_with(b"PERFILE2") => Some(Self::PerfData),
            _ => is_perf_script(head).then_some(Self::PerfScript),
        }
    }

    /// `name` is the file's, quoted for a shell.
    pub fn cause_and_fix(self, name: &str) -> (&'static str, String) {
        let draw = "gpuprof flamegraph out.folded";
        match self {
            Self::Picture => ("it is a picture already", "open it in a browser".into()),
            Self::AustinMojo => (
                "it is in Austin's binary format, MOJO",
                format!("pip install austin-python && mojo2austin {name} out.folded && {draw}"),
            ),
            Self::PerfData => (
                "it is perf's own binary file",
                format!("perf script report stackcollapse -i {name} > out.folded && {draw}"),
            ),
            Self::PerfScript => (
                "it is the output of `perf script`, whose stacks are not folded",
                format!("inferno-collapse-perf {name} > out.folded && {draw}"),
            ),
        }
    }
}

/// As `python3 41 12802.499258:   10101010 cpu-clock:ppp: `, with frames on the next lines.
fn is_perf_script(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    text.split_once("\n\t").is_some_and(|(first, _)| first.trim_end().ends_with(':'))
}
