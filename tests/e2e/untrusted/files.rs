//! Files that are damaged, or made to take all memory or time.

use std::{fs, io::Write};

use prost::encoding::{bytes, uint32};

use super::{GIB, capped};
use crate::support::*;

fn run(scene: &Scene, contents: &[u8], arguments: &[&str]) -> Finished {
    fs::write(scene.path("in"), contents).unwrap();
    Running::start(&mut capped(scene.gpuprof(arguments), 2 * GIB)).finish()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(plain).unwrap();
    gzip.finish().unwrap()
}

fn frame(plain: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(plain, 1).unwrap();
    [&(packed.len() as u32).to_le_bytes(), &*packed].concat()
}

fn field(tag: u32, contents: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    bytes::encode(tag, &contents.to_vec(), &mut field);
    field
}

fn entry(tag: u32, contents: &[u8]) -> Vec<u8> {
    field(1, &field(tag, contents))
}

fn numbers(fields: &[(u32, u32)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields.iter().for_each(|(tag, value)| uint32::encode(*tag, value, &mut message));
    message
}

fn kernel(name: &str) -> String {
    format!(r#"{{"ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "ts": 1, "dur": 5}}"#)
}

#[test]
fn a_flipped_byte_costs_the_rest_of_a_recording_and_is_told() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let whole = fs::read(fixture("format-1.gpuprof")).unwrap();
    let export = ["export", "in", "--view", "launches"];
    let mut start = 12;
    while let Some(length) = whole[start..].first_chunk() {
        let end = start + 4 + u32::from_le_bytes(*length) as usize;
        let mut damaged = whole.clone();
        damaged[start.midpoint(end)] ^= 0x10;
        let damaged = run(&scene, &damaged, &export);
        let cut = run(&scene, &whole[..start], &export);
        assert_eq!(damaged.stdout, cut.stdout);
        assert_says(&damaged.stderr, &[&format!("damaged after byte {start}; using its first")]);
        start = end;
    }
}

#[test]
fn a_recording_is_used_up_to_a_frame_that_is_past_a_limit() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let whole = fs::read(fixture("format-1.gpuprof")).unwrap();
    let empty_lines = |count| entry(20, &field(3, b"").repeat(count));
    for (frames, limit) in [
        (frame(&field(2, &vec![0; 17 << 20])), "a frame unpacks to over 16 MiB"),
        (frame(&field(1, b"").repeat(8_000_000)).repeat(4), "a frame has over 262,144 entries"),
        (frame(&entry(2, &vec![b'a'; 2 << 20])), "an entry is over 1 MiB"),
        (frame(&empty_lines(500_000)).repeat(1000), "it unpacks to over 100 times its size"),
    ] {
        let read =
            run(&scene, &[&whole[..], &frames].concat(), &["export", "in", "--view", "launches"]);
        assert_says(&read.stderr, &[limit, "using its first"]);
        assert_eq!(Folded::parse(&read.stdout).weight(&[]), 6000.0);
    }
}

#[test]
fn gzip_bombs_and_endless_lines_are_refused() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let comment = format!("{}\n", "#".repeat(1 << 20));
    let utf16 = Vec::from_iter(comment.encode_utf16().flat_map(u16::to_le_bytes));
    let event = format!(r#"{{"ph": "i", "a": "{}"}},"#, "a".repeat(1 << 20));
    for (start, repeated) in [("", comment.as_bytes()), ("", &utf16), ("[", event.as_bytes())] {
        let bomb = [gzip(start.as_bytes()), gzip(repeated).repeat(10_000)].concat();
        run(&scene, &bomb, &["flamegraph", "in"]).assert_error(&["over 400 times its size"]);
    }
    run(&scene, b"", &["flamegraph", "/dev/zero"]).assert_error(&["a line of over 16 MiB"]);
}

#[test]
fn a_trace_is_used_up_to_objects_that_nest_for_ever() {
    share_cpus(Load::Busy);
    let trace = format!("[{},{}", kernel("add"), r#"{"a":["#.repeat(1 << 20));
    let read = run(&Scene::new(), trace.as_bytes(), &["export", "in", "--view", "gpu"]);
    assert_says(&read.stderr, &["cut short or damaged"]);
    assert_eq!(Folded::parse(&read.stdout).weight(&["[kernel] add"]), 5.0);
}

#[test]
fn a_symbol_that_would_take_for_ever_to_demangle_costs_only_its_own_name() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    // Each level doubles the tries to parse the first, and the length of the second.
    let slow = format!("_Z4slowI{}", "St1aI".repeat(40));
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().skip(1);
    let long = String::from_iter(digits.map(|digit| format!("S0_IS{digit}_S{digit}_E")));
    let long = format!("_Z4longI1aIiE{long}Evv");
    for (symbol, shown) in [(slow, "[kernel] slow<…>"), (long, "[kernel] long<…>")] {
        let trace = format!("[{},{}]", kernel(&symbol), kernel("_Z3addIiEvv"));
        let read = run(&scene, trace.as_bytes(), &["export", "in", "--view", "kernels"]);
        assert_says(&read.stdout, &[shown, "[kernel] add<int>"]);
    }
}

#[test]
#[ignore = "long"]
fn stacks_that_would_take_endless_text_are_lumped_together() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let whole = fs::read(fixture("format-1.gpuprof")).unwrap();
    // Each is one frame deeper than the last, so their text would come to 250 GB.
    let mut entries = [entry(1, b""), entry(2, &[b'a'; 32_000])].concat();
    for depth in 1..=4000 {
        entries.extend(entry(3, &numbers(&[(1, depth - 1), (2, 1), (3, 1)])));
        let site = field(1, &numbers(&[(1, 2), (2, depth), (3, 16)]));
        entries.extend(entry(8, &[site, numbers(&[(4, 1)])].concat()));
    }
    fs::write(scene.path("in"), [whole, frame(&entries)].concat()).unwrap();
    let export = scene.gpuprof(&["export", "in", "--view", "launches", "-o", "out"]);
    Running::start(&mut capped(export, 6 * GIB)).succeed();

    let mut ends = scene.command("grep");
    let ends = Running::start(ends.args(["-a", r"^\[stacks beyond the first 1 GiB\] ", "out"]));
    assert!(Folded::parse(&ends.succeed().stdout).weight(&[]) > 1000.0);
}
