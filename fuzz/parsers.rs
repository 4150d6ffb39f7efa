//! Fuzzes the parser that `$GPUPROF_PARSER` names. One program serves all, as each link is slow.

#![no_main]

mod mutations;

use std::{env, sync::LazyLock};

use gpuprof::fuzzing::{PARSERS, Parser};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static PARSER: LazyLock<(&str, Parser)> = LazyLock::new(|| {
    let name = env::var("GPUPROF_PARSER").unwrap_or_default();
    let found = PARSERS.into_iter().find(|parser| parser.0 == name);
    found.unwrap_or_else(|| {
        panic!("set GPUPROF_PARSER to one of {:?}", PARSERS.map(|parser| parser.0))
    })
});

fuzz_target!(|bytes: &[u8]| PARSER.1(bytes));

fuzz_mutator!(|room: &mut [u8], length: usize, longest: usize, seed: u32| {
    let bytes = &room[..length];
    let random = &mut fastrand::Rng::with_seed(seed.into());
    let changed = match PARSER.0 {
        "recording" if random.u8(..16) > 0 => {
            (0..8).find_map(|_| mutations::protobuf(bytes, 0, random))
        }
        _ if random.bool() => None,
        "folded" | "trace" => mutations::decimal(bytes, random),
        "arguments" | "cupti" | "elf" => mutations::word(bytes, random),
        _ => None,
    };
    match changed.filter(|changed| changed.len() <= longest) {
        Some(changed) => {
            room[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(room, length, longest),
    }
});
