//! The fuzz targets. They are public only for the `fuzz` crate, and are not part of the API.
//!
//! Each takes any bytes, and panics only on a bug in gpuprof.

mod files;
mod target;

/// Takes one input.
pub type Parser = fn(&[u8]);

/// Each has its inputs in the folder of its name in `tests/fixtures/fuzz`.
pub const PARSERS: [(&str, Parser); 10] = [
    ("arguments", target::arguments),
    ("cupti", target::cupti),
    ("elf", target::elf),
    ("folded", files::folded),
    ("ioctl", target::ioctl),
    ("lines", target::lines),
    ("probe-site", target::probe_site),
    ("recording", files::recording),
    ("symbol", target::symbol),
    ("trace", files::trace),
];

#[cfg(test)]
mod tests {
    use std::{fs, panic::catch_unwind};

    use crate::tools;

    #[test]
    fn each_parser_survives_its_seeds_and_past_crashes() {
        let mut broken = Vec::new();
        for (name, parse) in super::PARSERS {
            for file in fs::read_dir(tools::source("tests/fixtures/fuzz").join(name)).unwrap() {
                let path = file.unwrap().path();
                let bytes = fs::read(&path).unwrap();
                broken.extend(catch_unwind(|| parse(&bytes)).is_err().then_some(path));
            }
        }
        assert!(broken.is_empty(), "{broken:#?}");
    }
}
