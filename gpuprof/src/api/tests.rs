use std::{fs, io::Write, path::PathBuf};

use flate2::{Compression, write::GzEncoder};
use tempfile::NamedTempFile;

use super::{Error, ErrorKind, Recording, records::Record};
use crate::{analysis::View, recording::Origin, tools};

const RECORDING: &str = "format-1.gpuprof";
const TRACE: &str = "fuzz/trace/functions";

fn fixture(name: &str) -> PathBuf {
    tools::source("tests/fixtures").join(name)
}

fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn all_records(recording: &Recording) -> Vec<Record> {
    recording.records().collect::<Result<_, _>>().unwrap()
}

#[test]
fn a_recording_or_a_trace_reads_the_same_when_gzipped() {
    for (name, origin) in [(RECORDING, Origin::Ebpf), (TRACE, Origin::Trace)] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&fs::read(fixture(name)).unwrap()).unwrap();
        let file = file_with(&gzip.finish().unwrap());
        let zipped = Recording::open(&file).unwrap();
        let plain = Recording::open(fixture(name)).unwrap();
        assert_eq!(all_records(&zipped), all_records(&plain));
        let profile = zipped.profile().unwrap();
        assert_eq!(profile.origin(), origin);
        assert!(!profile.stacks(View::Launches).is_empty());
    }
}

#[test]
fn a_pipe_can_be_read_by_two_iterators_at_once() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&fs::read(fixture(TRACE)).unwrap()).unwrap();
    drop(writer);
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    let piped = Recording::open(path).unwrap();
    let unread = piped.records();
    let expected = all_records(&Recording::open(fixture(TRACE)).unwrap());
    assert_eq!(all_records(&piped), expected);
    assert_eq!(Vec::from_iter(unread.map(Result::unwrap)), expected);
}

#[test]
fn a_cut_recording_gives_its_start_and_says_so() {
    let bytes = fs::read(fixture(RECORDING)).unwrap();
    let file = file_with(&bytes[..bytes.len() / 2]);
    let recording = Recording::open(&file).unwrap();
    let mut records = recording.records();
    let start = Vec::from_iter(records.by_ref().map(Result::unwrap));
    let whole = all_records(&Recording::open(fixture(RECORDING)).unwrap());
    assert!(!start.is_empty() && start.len() < whole.len() && whole.starts_with(&start));
    assert!(records.damage().unwrap().contains("cut short"));
    assert!(recording.profile().unwrap().warnings()[0].contains("cut short"));
}

#[test]
fn errors_have_kinds_whichever_way_a_file_is_read() {
    let cases: [(&[u8], _); 5] = [
        (b"", ErrorKind::Truncated),
        (b"{\"traceEvents\": [", ErrorKind::Truncated),
        (b"main;step 3\n", ErrorKind::UnknownFormat),
        (b"{\"a\": 1}", ErrorKind::UnknownFormat),
        (b"GPUPROF\0\x09\0\0\0", ErrorKind::NewerFormat(9)),
    ];
    for (bytes, kind) in cases {
        let file = file_with(bytes);
        let of_profile = || Recording::open(&file)?.profile().map(drop);
        let of_records = || Recording::open(&file)?.records().try_for_each(|item| item.map(drop));
        let results: [Result<(), Error>; 2] = [of_profile(), of_records()];
        for error in results.map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.path()), (kind, file.path()), "{error}");
        }
    }
    let missing = Recording::open(fixture("missing")).unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::Io(std::io::ErrorKind::NotFound));
}

#[test]
fn the_report_has_the_same_findings_as_values_and_as_json() {
    let recording = Recording::open(fixture("format-1-calls.gpuprof")).unwrap();
    let report = recording.profile().unwrap().report();
    let json: serde_json::Value = serde_json::from_str(&report.json).unwrap();
    assert_eq!(json["verdict"]["kind"], report.verdict.kind);
    let [finding] = &report.findings[..] else { panic!("{}", report.text) };
    assert_eq!(finding.kind, "out-of-memory");
    assert_eq!(json["findings"][0]["line"]["line"], finding.line.as_ref().unwrap().line);
    assert!(report.text.contains(&finding.title));
}
