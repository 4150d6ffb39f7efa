//! `flamegraph` and `export`, which need no root.

mod foreign;
mod limits;

use std::{collections::BTreeMap, fs, io::Write};

use crate::support::*;

const FOLDED: &str = "\
python a.py (pid 7);MainThread (tid 7);step (a.py:3) 600
python a.py (pid 7);MainThread (tid 7);step (a.py:4);[cuda] cuStreamSynchronize;[wait] gpu 1400
python a.py (pid 7);pool (tid 8);[native] libgomp.so.1 500
GPU 0: Simulated GPU (estimated);[idle] 2500
";

/// Each frame's tooltip, and its colour. Fails unless the picture is well-formed XML.
pub fn frames_of(picture: &str) -> BTreeMap<String, [i32; 3]> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(picture, options).unwrap();
    let frame = |title: roxmltree::Node| {
        let fill = title.next_sibling_element().unwrap().attribute("fill").unwrap();
        let channels =
            fill.trim_matches(['r', 'g', 'b', '(', ')']).split(',').map(|c| c.parse().unwrap());
        (title.text().unwrap().to_owned(), Vec::from_iter(channels).try_into().unwrap())
    };
    document.descendants().filter(|node| node.has_tag_name("title")).map(frame).collect()
}

fn draw(scene: &Scene, contents: &[u8]) -> BTreeMap<String, [i32; 3]> {
    fs::write(scene.path("in.folded"), contents).unwrap();
    Running::start(&mut scene.gpuprof(&["flamegraph", "in.folded"])).succeed();
    frames_of(&scene.read("in.svg"))
}

#[test]
fn each_kind_of_frame_has_its_own_colour_and_tooltips_have_units() {
    share_cpus(Load::Light);
    let frames = draw(&Scene::new(), FOLDED.as_bytes());
    let colours = [
        "step (a.py:3) (600 µs, 12.00%)",
        "[native] libgomp.so.1 (500 µs, 10.00%)",
        "[cuda] cuStreamSynchronize (1,400 µs, 28.00%)",
        "[wait] gpu (1,400 µs, 28.00%)",
        "GPU 0: Simulated GPU (estimated) (2,500 µs, 50.00%)",
    ]
    .map(|tooltip| frames[tooltip]);

    // Shades of one colour differ equally in every channel.
    let hue = |[red, green, blue]: [i32; 3]| [red - green, green - blue];
    assert_eq!(hue(colours[0]), hue(frames["step (a.py:4) (1,400 µs, 28.00%)"]));
    for (index, one) in colours.into_iter().map(hue).enumerate() {
        for other in colours.into_iter().map(hue).skip(index + 1) {
            assert!((one[0] - other[0]).abs() + (one[1] - other[1]).abs() > 50, "{colours:?}");
        }
    }
}

#[test]
fn counts_and_other_tools_samples_are_not_called_time() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let launches =
        scene.run(&["export", &fixture("format-1.gpuprof"), "--view", "launches"]).stdout;
    assert!(draw(&scene, launches.as_bytes()).contains_key("all (6,000 calls, 100%)"));
    assert!(draw(&scene, b"main;work 2.5\nmain 4.5\n").contains_key("all (7 samples, 100%)"));
}

#[test]
fn folded_files_give_one_picture_however_they_were_saved() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let clean = draw(&scene, FOLDED.as_bytes());
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(FOLDED.as_bytes()).unwrap();

    for variant in [
        format!("\u{feff}# a comment\n\n{FOLDED}").replace('\n', "\r\n").into_bytes(),
        FOLDED.replace(" 600", "\t600.0 ").into_bytes(),
        utf16(&format!("\u{feff}{FOLDED}")),
        gzip.finish().unwrap(),
    ] {
        assert_eq!(draw(&scene, &variant), clean);
    }
    let mut piped = Running::start(&mut scene.gpuprof(&["flamegraph", "-", "-o", "-"]));
    piped.send(FOLDED.as_bytes());
    assert_eq!(frames_of(&piped.succeed().stdout), clean);
}

#[test]
fn an_import_is_drawn_as_one_frame() {
    share_cpus(Load::Light);
    let machinery = "a (<frozen importlib._bootstrap>:1);b (<frozen importlib._bootstrap>:2)";
    let frames = draw(&Scene::new(), format!("main;{machinery};x (x.py:1) 10\n").as_bytes());
    let names = Vec::from_iter(frames.keys().filter_map(|tooltip| tooltip.split(' ').next()));
    assert_eq!(names, ["a", "all", "main", "x"]);
}

#[test]
fn hostile_names_stay_text() {
    share_cpus(Load::Light);
    let frames = draw(&Scene::new(), b"<script>&\"x\"</script>;esc\x1b[2J\0\xff;rank 3 10\n");
    assert!(frames.contains_key("<script>&\"x\"</script> (10 samples, 100.00%)"), "{frames:?}");
    assert!(frames.contains_key("esc\\x1b[2J\\x00\\xff (10 samples, 100.00%)"), "{frames:?}");
    assert!(frames.contains_key("rank_3 (10 samples, 100.00%)"), "{frames:?}");
}

#[test]
fn a_bad_file_gets_a_message_that_names_the_cause() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    draw(&scene, FOLDED.as_bytes());
    fs::write(scene.path("empty"), "").unwrap();
    fs::write(scene.path("prose"), "# notes\nnot a profile\n").unwrap();
    fs::write(scene.path("newer"), b"GPUPROF\0\x63\0\0\0").unwrap();
    fs::write(scene.path("partly"), format!("{FOLDED}oops\n")).unwrap();

    scene.run(&["flamegraph", "absent"]).assert_error(&["absent", "no such file"]);
    scene.run(&["flamegraph", "empty"]).assert_error(&["it is empty"]);
    scene.run(&["flamegraph", "prose"]).assert_error(&["line 2"]);
    scene.run(&["flamegraph", "in.svg"]).assert_error(&["a picture already"]);
    scene.run(&["flamegraph", "newer"]).assert_error(&["format 99", "upgrade"]);
    scene
        .run(&["flamegraph", "in.folded", "--view", "gpu"])
        .assert_error(&["in.gpuprof --view gpu"]);
    scene.run(&["flamegraph", "partly", "-o", "./partly"]).assert_error(&["overwrite"]);
    scene.run(&["flamegraph", "in.folded", "--native"]).assert_error(&["in.gpuprof", "--native"]);
    scene.run(&["flamegraph", "in.folded", "-o", "other.folded"]).assert_error(&["ends in .svg"]);
    fs::write(scene.path("samples"), "main;work 3\n").unwrap();
    scene.run(&["flamegraph", "in.folded", "samples"]).assert_error(&["in samples", "in µs"]);
    scene.run(&["export", "in.folded"]).assert_error(&["not a recording"]);
    assert_eq!(scene.read("in.folded"), FOLDED);

    let partly = scene.run(&["flamegraph", "partly"]);
    assert!(partly.status.success() && partly.stderr.contains("line 5"), "{}", partly.stderr);
}

/// The fixture is `examples/train.py` on the simulated GPU: 50 steps of 40 and 80 launches.
#[test]
fn a_recording_in_format_1_opens_whole() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::copy(fixture("format-1.gpuprof"), scene.path("out.gpuprof")).unwrap();

    let launches = scene.view("launches");
    assert_eq!((launches.weight(&["forward"]), launches.weight(&["backward"])), (2000.0, 4000.0));
    assert_eq!(scene.view("ioctls").weight(&[]), 22.0);
    assert_near("GPU time", scene.view("gpu").weight(&[]), 3.0 * SECOND, 0.3 * SECOND);
    let export = scene.run(&["export", "out.gpuprof"]);
    assert_eq!(export.stdout, fs::read_to_string(fixture("format-1.folded")).unwrap());
    assert_eq!(export.stderr, "");

    let next_day = with_clock_ahead(&fs::read(scene.path("out.gpuprof")).unwrap(), 86_400.0);
    fs::write(scene.path("again.gpuprof"), next_day).unwrap();
    scene.run(&["flamegraph", "out.gpuprof", "again.gpuprof", "--view", "launches"]);
    assert!(frames_of(&scene.read("out.svg")).contains_key("all (12,000 calls, 100%)"));
}

#[test]
fn the_calls_contexts_and_memory_of_format_1_open_whole() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::copy(fixture("format-1-calls.gpuprof"), scene.path("out.gpuprof")).unwrap();

    let export = scene.run(&["export", "out.gpuprof", "--format", "calls"]);
    assert_eq!(export.stdout, fs::read_to_string(fixture("format-1-calls.tsv")).unwrap());
    let memory = scene.view("gpu-memory");
    let mebibytes = |frames: &[&str]| memory.weight(frames) / f64::from(1 << 20);
    assert_eq!(mebibytes(&["[gpu] 0", "[memory] plain"]), 5102.0);
    assert_eq!(mebibytes(&["[gpu] 0", "[memory] virtual"]), 64.0);
    assert_eq!(mebibytes(&["[gpu] 1", "[memory] unexplained"]), 300.0);
}

/// The fixture is `operations.py` with `--kernel-times`: two processes, each on a simulated GPU.
#[test]
fn the_measured_operations_of_format_1_open_whole() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    fs::copy(fixture("format-1-operations.gpuprof"), scene.path("out.gpuprof")).unwrap();

    let export = scene.run(&["export", "out.gpuprof", "--format", "operations"]);
    assert_eq!(export.stdout, fs::read_to_string(fixture("format-1-operations.tsv")).unwrap());
    let graphs =
        scene.view("gpu").weight(&["GPU 1: Simulated GPU (measured)", "[cuda] cuGraphLaunch"]);
    assert_near("200 graphs of 290 µs", graphs, 58_000.0, 1.0);
}

#[test]
fn a_new_recording_follows_the_documented_tags() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let mut record = scene.gpuprof(&["record", "--no-ebpf", "--"]);
    let job = workload_arguments(&["requests_awaited.py", "1"]);
    Running::start(record.arg(Python::system().program).args(job)).succeed();
    let decoded = decode_by_tags(&fs::read(scene.path("out.gpuprof")).unwrap());
    assert!(!decoded.sources.is_empty() && !decoded.notes.is_empty() && !decoded.waits.is_empty());
    assert_eq!(decoded, scene.contents());
}
