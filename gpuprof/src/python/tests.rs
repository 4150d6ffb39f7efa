//! Checks the tables against real interpreters, and the readers against arbitrary bytes.

use std::{cell::Cell, collections::BTreeMap, process::Command};

use gpuprof_common::{
    events::{MAX_FRAMES, MAX_STEPS, stack_end},
    python::{ABSENT, Collector, FrameLayout, Interpreter, Memory, collector},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    dictionaries::Dictionaries,
    lines::{LineFormat, Lines},
    objects,
    stack::RawStack,
    versions::{Location, Offset, VERSIONS, Version},
};
use crate::tools;

fn installed() -> impl Iterator<Item = (&'static Version, std::path::PathBuf)> {
    tools::VERSIONS.into_iter().filter_map(|name| {
        let version = VERSIONS.iter().find(|version| version.name == name).unwrap();
        Some((version, tools::tool(&format!("python{name}/bin/python3"))?))
    })
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn offsets_in(version: &Version) -> BTreeMap<&'static str, u64> {
    macro_rules! named {
        ($of:expr, $($field:ident)*) => { [$((stringify!($field), $of.$field)),*] };
    }
    let frames = named!(version.frames, thread_id thread_next thread_frame cframe_frame cframe_previous
        frame_previous frame_code frame_instruction frame_owner frame_is_entry frame_copy object_type
        code_first_line code_file code_line_table code_version code_bytecode code_copies string_hash);
    let present = frames.into_iter().filter(|&(_, offset)| offset != ABSENT);
    let mut offsets: BTreeMap<_, u64> =
        present.map(|(name, offset)| (name, offset.into())).collect();
    let runtime = named!(version, first_interpreter next_interpreter first_thread modules);
    let place = |location, shared, own| match location {
        Location::Runtime(offset) => (shared, Offset::Fixed(offset)),
        Location::Interpreter(offset) => (own, offset),
    };
    let gil = version.gil.map(|location| place(location, "shared_gil", "own_gil"));
    let collector = version.collector.into_iter().flat_map(|layout| {
        [
            place(layout.state, "shared_collector_state", "collector_state"),
            ("collecting", layout.collecting),
            ("gil_holder", Offset::Fixed(collector::GIL_HOLDER)),
            ("gil_switches", Offset::Fixed(collector::GIL_SWITCHES)),
        ]
    });
    if let Some(oldest) = version.collector.and_then(|layout| layout.oldest_objects) {
        offsets.extend([
            ("oldest_objects", oldest),
            ("object_flags", collector::OBJECT_FLAGS),
            ("being_collected", collector::BEING_COLLECTED),
        ]);
    }
    let runtime = runtime.into_iter().chain(gil).chain(collector);
    offsets
        .extend(runtime.map(|(name, Offset::Fixed(at) | Offset::InDebugOffsets(at))| (name, at)));
    offsets.extend([
        ("ascii_header", version.string_headers.0),
        ("string_header", version.string_headers.1),
        ("string_kind_bit", version.string_kind_bit.into()),
        ("class_keys", version.class_keys),
    ]);
    offsets.retain(|&name, offset| {
        *offset != 0 || !["class_keys", "first_interpreter"].contains(&name)
    });
    offsets
}

#[test]
fn the_table_of_offsets_matches_each_interpreters_headers() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("offsets");
    for (version, python) in installed() {
        let script = "import sysconfig; print(sysconfig.get_path('include'))";
        let headers = output_of(Command::new(python).args(["-c", script]));
        let check = |version: &Version, flags: &[&str]| {
            let mut build = Command::new("cc");
            build.args(["-I", headers.trim(), "-o"]).arg(&program).args(flags);
            output_of(build.arg(tools::source("tests/interpreters/offsets.c")));
            let printed = output_of(&mut Command::new(&program));
            let truth = printed.lines().map(|line| line.split_once(' ').unwrap());
            let truth: BTreeMap<_, u64> =
                truth.map(|(name, at)| (name, at.parse().unwrap())).collect();
            assert_eq!(offsets_in(version), truth, "{}", version.name);
        };
        check(version, &[]);
        // conda-forge has no such build, but the headers are the same.
        if version.name == "3.15" {
            check(
                VERSIONS.iter().find(|version| version.name == "3.15t").unwrap(),
                &["-DPy_GIL_DISABLED"],
            );
        }
    }
}

#[test]
fn line_tables_decode_as_each_interpreter_decodes_them() {
    for (version, python) in installed() {
        let listing =
            output_of(Command::new(python).arg(tools::source("tests/interpreters/line_tables.py")));
        let mut checked = 0;
        for code in listing.lines() {
            let mut fields = code.split(' ');
            let first_line = fields.next().unwrap().parse().unwrap();
            let hex = fields.next().unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let table: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            let lines = Lines::decode(version.lines, first_line, &table, true);
            for (offset, line) in fields.map(|pair| pair.split_once(':').unwrap()) {
                let found = lines.line_at(offset.parse().unwrap());
                assert_eq!(found, line.parse().ok(), "{}, at {offset} of {code}", version.name);
                checked += 1;
            }
        }
        assert!(checked > 10_000, "{}: {checked}", version.name);
    }
}

const BASE: u64 = 0x1000;
const WORDS: usize = 256;

/// A small address space, which counts the reads of it.
struct Image {
    words: Vec<u64>,
    reads: Cell<usize>,
}

impl Memory for Image {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.reads.set(self.reads.get() + 1);
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        into.copy_from_slice(bytes.get(address.checked_sub(BASE)? as usize..)?.get(..into.len())?);
        Some(())
    }
}

fn interpreter(layout: FrameLayout) -> Interpreter {
    Interpreter {
        code_type: BASE,
        state_slots: [8, -8],
        thread_list: 0,
        collector: Collector::default(),
        layout,
    }
}

/// Mostly pointers into the image, as other bytes would end every walk at its first step.
fn words() -> impl Strategy<Value = Vec<u64>> {
    let pointer = (0..WORDS as u64).prop_map(|index| BASE + 8 * index);
    let word = prop_oneof![6 => pointer, 6 => Just(BASE), 2 => 0..40u64, 1 => Just(u64::MAX), 1 => any::<u64>()];
    prop::collection::vec(word, WORDS + 32)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_walk_over_arbitrary_memory_ends_within_its_bounds(words in words(), state in 0..WORDS as u64) {
        let image = Image { words, reads: Cell::new(0) };
        for version in &VERSIONS {
            let python = interpreter(version.frames);
            let state = BASE + 8 * state;
            image.reads.set(0);
            let stack = RawStack::read(&python, state, &image);
            let real = stack.frames.iter().filter(|frame| frame.entry_address().is_none());
            prop_assert!(real.clone().count() <= MAX_FRAMES && image.reads.get() <= 6 * MAX_STEPS);
            for frame in real {
                prop_assert_eq!(image.word(frame.code + u64::from(version.frames.object_type)), Some(BASE));
            }
            let found = Interpreter { thread_list: state, ..python }.thread_state(BASE, &image);
            let owner = found.map(|state| image.word(state + u64::from(version.frames.thread_id)));
            prop_assert!(owner.is_none_or(|owner| owner == Some(BASE)));
        }
    }

    #[test]
    fn objects_in_arbitrary_memory_have_bounded_sizes(words in words(), object in 0..WORDS as u64) {
        let memory = &Image { words, reads: Cell::new(0) };
        let object = BASE + 8 * object;
        for version in &VERSIONS {
            let dictionaries = Dictionaries { version, memory };
            prop_assert!(objects::read_string(version, object, memory).is_none_or(|text| text.len() <= 10 * 4096));
            prop_assert!(dictionaries.entries(object).is_none_or(|entries| entries.len() <= WORDS));
            prop_assert_ne!(dictionaries.attribute(object, "_name"), Some(0));
        }
    }

    #[test]
    fn the_start_of_an_arbitrary_line_table_agrees_with_the_whole(
        table in prop::collection::vec(any::<u8>(), 0..200), first_line: u32, cut in 0..200usize, offset in -2..3000,
    ) {
        for format in [LineFormat::Increments, LineFormat::Ranges, LineFormat::Locations] {
            let whole = Lines::decode(format, first_line, &table, true).line_at(offset);
            let start = Lines::decode(format, first_line, &table[..cut.min(table.len())], false).line_at(offset);
            prop_assert!(start.is_none() || start == whole);
        }
    }
}

#[test]
fn a_chain_of_frames_that_loops_is_unreadable_and_shows_none() {
    // Every word points to the start, which so is a state, a frame, a code object and its type.
    let image = Image { words: vec![BASE; WORDS], reads: Cell::new(0) };
    let stack = RawStack::read(&interpreter(VERSIONS[0].frames), BASE, &image);
    assert_eq!((stack.frames.len(), stack.end), (0, stack_end::UNREADABLE));
}
