//! Does text from strings, comments and arguments stay out of a recording, and of every output?

use std::{fs, io::Read, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::support::*;

/// As in `marked_source.py`.
const MARKER: &str = "Zq7Marker";
/// What each command writes to the file `output`, or prints.
const READERS: [&str; 11] = [
    "report out.gpuprof",
    "report out.gpuprof --json",
    "report out.gpuprof --html output",
    "flamegraph out.gpuprof --view wall -o output",
    "export out.gpuprof --view wall --native",
    "export out.gpuprof --view wall --format pprof -o output",
    "export out.gpuprof --format perfetto -o output",
    "export out.gpuprof --format calls",
    "export out.gpuprof --format operations",
    "diff out.gpuprof out.gpuprof --view wall",
    "diff out.gpuprof out.gpuprof --view wall -o output",
];

/// The marker in each spelling of an argument, in a random order among those that stay.
fn arguments(seed: u64) -> Vec<String> {
    let mut forms: Vec<_> =
        "--db @|--db=@|-d @|-d@|-d=@|--fast|-- @|--x a=@|--y @=a|+a.b=@|@=|@.py|/no/@|\
        https://host/?sig=@|--lr 1e-4|--in=truth.json|{\"a\":\"@\"}|-m @|-c @|1,@|./@/.."
            .split('|')
            .collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut forms);
    let words = forms.into_iter().flat_map(str::split_whitespace).chain(["@"]);
    words.map(|word| word.replace('@', MARKER)).collect()
}

fn gunzip(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut plain).ok().map(|_| plain)
}

/// A file's text, with what is compressed in it.
fn unpacked(bytes: &[u8]) -> String {
    let mut parts = vec![bytes.to_vec()];
    parts.extend(gunzip(bytes));
    if bytes.starts_with(b"GPUPROF\0") {
        parts.extend(unpacked_frames(bytes));
    }
    let between_tags = bytes.split(|byte| b"<>".contains(byte));
    parts.extend(between_tags.filter_map(|text| gunzip(&BASE64_STANDARD.decode(text).ok()?)));
    String::from_utf8_lossy(&parts.concat()).into()
}

fn recording(scene: &Scene) -> String {
    unpacked(&fs::read(scene.path("out.gpuprof")).unwrap())
}

/// The files and commands in whose bytes the marker is.
fn leaks(scene: &Scene, said: &str) -> Vec<&'static str> {
    let mut outputs = vec![
        ("record", said.to_owned()),
        ("out.gpuprof", recording(scene)),
        ("out.folded", scene.read("out.folded")),
    ];
    for reader in READERS {
        let printed =
            Running::start(&mut scene.gpuprof(&Vec::from_iter(reader.split(' ')))).finish();
        // These jobs use no GPU, so those tables may be refused.
        let is_table = reader.ends_with("calls") || reader.ends_with("operations");
        assert!(printed.status.success() || is_table, "{reader}: {}", printed.stderr);
        outputs.push((reader, printed.stdout + &printed.stderr));
        if reader.ends_with("output") {
            outputs.push((reader, unpacked(&fs::read(scene.path("output")).unwrap())));
            fs::remove_file(scene.path("output")).unwrap();
        }
    }
    outputs.into_iter().filter(|(_, text)| text.contains(MARKER)).map(|(name, _)| name).collect()
}

fn record_marked(scene: &Scene, python: &Python, seed: u64, flags: &[&str]) -> String {
    let writer = workload_arguments(&["marked_source.py", &seed.to_string()]);
    Running::start(python.run(scene).args(writer)).succeed();
    let mut command = scene.gpuprof(&[&["record"], flags, &["--"]].concat());
    command.arg(&python.program).args(workload_arguments(&["runs_marked.py"]));
    command.envs([("RANK", "0"), ("WORLD_SIZE", "2"), ("TORCHELASTIC_RUN_ID", MARKER)]);
    Running::start(command.args(arguments(seed))).succeed().stderr
}

/// Each line that ran is there, and each line has the code that Python finds on it.
fn assert_readable(scene: &Scene) {
    let Contents { sources, notes, .. } = scene.contents();
    let truth: Value = serde_json::from_str(&scene.read("truth.json")).unwrap();
    for (name, truth) in truth.as_object().unwrap() {
        let lines = sources.get(scene.path(name).to_str().unwrap());
        let lines = lines.unwrap_or_else(|| panic!("{name}: {notes:?}"));
        for pause in truth["pauses"].as_array().unwrap() {
            assert!(lines[&(pause.as_u64().unwrap() as usize)].starts_with("pause()  #"));
        }
        for (number, line) in lines {
            let words = truth["code"][number.to_string()].as_array().into_iter().flatten();
            let rest = words
                .map(|word| word.as_str().unwrap())
                .try_fold(&**line, |rest, word| Some(rest.split_once(word)?.1));
            assert!(rest.is_some(), "{name}:{number}: {line}");
        }
    }
}

#[test]
fn a_marker_in_any_string_comment_or_argument_is_in_no_output() {
    share_cpus(Load::Busy);
    // The oldest, the first with nested quotes in f-strings, and the newest.
    let others = ["3.6", "3.12", "3.15"].into_iter().filter_map(Python::conda);
    for (seed, python) in (1..).zip([Python::system()].into_iter().chain(others)) {
        let scene = need!(Scene::as_root());
        let said = record_marked(&scene, &python, seed, &[]);
        assert_eq!(leaks(&scene, &said), [""; 0], "{python:?}");
        assert_readable(&scene);
        let text = recording(&scene);
        for kept in ["runs_marked.py", "--db=***", "--fast", "1e-4", "--in=truth.json"] {
            assert!(text.contains(kept), "{kept}");
        }
    }
}

#[test]
fn arguments_are_masked_without_ebpf_and_without_source_too() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let said = record_marked(&scene, &Python::system(), 5, &["--no-ebpf", "--no-source"]);
    assert_eq!(leaks(&scene, &said), [""; 0]);
    assert!(recording(&scene).contains("worker --name ***"));
}

#[test]
fn source_full_keeps_all_but_what_looks_like_a_secret() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let said = record_marked(&scene, &Python::system(), 6, &["--source", "full"]);
    let leaks = leaks(&scene, &said);
    assert!(leaks.contains(&"out.gpuprof") && leaks.contains(&READERS[2]), "{leaks:?}");
    let sources = scene.contents().sources;
    assert_eq!(sources[scene.path("part_0.py").to_str().unwrap()][&1], format!("#!{MARKER} "));

    let mut command = scene.gpuprof(&["record", "--source", "full", "--"]);
    command.arg(Python::system().program);
    command.args(workload_arguments(&["busy.py", "0.1", "--api-key", "hunter2", "token=sesame"]));
    Running::start(command.arg("plain")).succeed();
    let text = recording(&scene);
    assert!(text.contains("--api-key") && text.contains("plain"));
    assert!(!text.contains("hunter2") && !text.contains("sesame"));
}

#[test]
fn a_running_jobs_values_are_shown_nowhere_and_offered_in_no_hint() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let words = arguments(7);
    let words = words.iter().map(String::as_str);
    let job = ["tenant.py", "0:1:busy", "--"].into_iter().chain(words).collect::<Vec<_>>();
    let job = scene.start(&Python::system(), &job);
    for viewer in
        ["ps", "ps --json", "dump -p @", "dump --json -p @", "doctor -p @", "top -d 1 -p @"]
    {
        let viewer = viewer.replace('@', &job.pid().to_string());
        let shown = scene.run(&Vec::from_iter(viewer.split(' ')));
        let text = shown.stdout + &shown.stderr;
        assert!(text.contains("python") && !text.contains(MARKER), "{viewer}: {text}");
    }

    // Short enough to be offered.
    let job = scene.start(&Python::system(), &["tenant.py", "0:1:busy"]);
    let said = scene.attach(&job, &["-d", "1.5"]).succeed().stderr;
    assert!(said.contains("by line: gpuprof record --kernel-times -- COMMAND\n"), "{said}");
}

/// The command line that `dump` gives, as `invoker` through sudo, for a job with these steps.
fn dumped_steps(scene: &Scene, invoker: u32, steps: &[&str]) -> Value {
    let job = scene.start(&Python::system(), &[&["names_files.py"], steps].concat());
    let mut dump = scene.gpuprof(&["dump", "--json", "-p", &job.pid().to_string()]);
    let dump = Running::start(dump.env("SUDO_UID", invoker.to_string())).succeed().stdout;
    let dump: Value = serde_json::from_str(&dump).unwrap();
    dump["processes"][0]["command"].as_array().unwrap()[2..].into()
}

#[test]
fn a_path_stays_only_if_both_the_job_and_the_user_can_find_it() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    for name in ["closed/a", "jail/app/inner", "hung/a"] {
        fs::create_dir_all(scene.path(name)).unwrap();
    }
    fs::set_permissions(scene.path("closed"), fs::Permissions::from_mode(0o700)).unwrap();
    let user = format!("@user={NOBODY}");
    for (invoker, step, shown) in [
        (0, "@sleep", ["closed/a", "jail", "***"]),
        (NOBODY, "@sleep", ["***", "jail", "***"]),
        (0, &user, ["***", "jail", "***"]),
        (0, "@root=jail", ["***", "***", "inner"]),
    ] {
        let steps = dumped_steps(&scene, invoker, &[step, "@wait", "closed/a", "jail", "inner"]);
        assert_eq!(steps, json!(["***", "***", shown[0], shown[1], shown[2]]), "{invoker} {step}");
    }
    let steps = dumped_steps(&scene, 0, &["@hang=hung", "@wait", "hung/a"]);
    assert_eq!(steps, json!(["***", "***", "***"]));
}
