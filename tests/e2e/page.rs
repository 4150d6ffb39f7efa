//! `report --html`, in headless Chromium. Every test also fails on a console message or a request.

use std::{fmt::Write, fs};

use serde_json::{Value, json};

use crate::support::*;

const PAGE: &str = "report.html";
const ROW_HEIGHT: u32 = 21;

fn recording_fixture(name: &str) -> String {
    fixture(&format!("{name}.gpuprof"))
}

/// Makes a page and opens it. Returns what the command said.
fn open(scene: &Scene, browser: &mut Browser, arguments: &[&str]) -> String {
    let made = Running::start(scene.gpuprof(&["report"]).args(arguments).arg("--html")).succeed();
    browser.open(&scene.path(PAGE));
    made.stderr
}

fn export(scene: &Scene, arguments: &[&str], view: &str) -> Folded {
    let mut command = scene.gpuprof(&["export", "--view", view]);
    Folded::parse(&Running::start(command.args(arguments)).succeed().stdout)
}

/// The flame graph's exact total in a view, which is zero if it says why it has none.
fn total(browser: &mut Browser, view: &str) -> f64 {
    browser.click(&format!("[name=view][value={view}]"));
    if browser.text("#flame-empty").starts_with("Nothing to show: ") {
        return 0.0;
    }
    let title = browser.act(json!(["attribute", "#total", "title"]));
    title.as_str().unwrap().split(' ').next().unwrap().replace(',', "").parse().unwrap()
}

/// The flame graph's frame at the left end of a row.
fn first_in_row(browser: &mut Browser, row: u32) -> String {
    browser.act(json!(["point", "#flame", 0.002, row * ROW_HEIGHT + 10]));
    browser.text("#tooltip:visible .name")
}

/// A trace of Python calls, each with its thread, its name, its start and its length.
fn write_trace(scene: &Scene, calls: impl IntoIterator<Item = (u32, String, u32, u32)>) {
    let mut events = String::new();
    for (tid, name, start, length) in calls {
        let name = json!(name);
        let fixed = r#""ph":"X","cat":"python_function","pid":1"#;
        write!(events, r#"{{{fixed},"tid":{tid},"name":{name},"ts":{start},"dur":{length}}},"#)
            .unwrap();
    }
    fs::write(scene.path("trace.json"), format!("[{}]", events.trim_end_matches(','))).unwrap();
}

#[test]
fn every_view_has_the_total_that_export_has() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let files = ["format-1", "format-1-calls", "format-1-operations"].map(recording_fixture);
    let files = files.each_ref().map(String::as_str);
    for arguments in [&files[..], &[files[0], "--from", "1", "--to", "3", "--native"]] {
        open(&scene, &mut browser, arguments);
        let views =
            browser.evaluate("[...document.getElementsByName('view')].map(input => input.value)");
        assert_eq!(views.as_array().unwrap().len(), 12);
        for view in views.as_array().unwrap().iter().filter_map(Value::as_str) {
            let exported = export(&scene, arguments, view).weight(&[]);
            assert_eq!(total(&mut browser, view), exported, "{view} of {arguments:?}");
        }
    }
    // What is estimated, or missing, says so.
    browser.click("[value=gpu]");
    browser.assert_shows(".caption .estimate", "estimated");
    browser.click("[value=kernels]");
    browser.assert_shows("#flame-empty", "--kernel-times");
    browser.assert_shows("#lines th:not(:has(button))", "GPU time (est.)");
}

#[test]
fn the_flame_graph_follows_a_dragged_range_and_a_chosen_process() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let file = recording_fixture("format-1");
    open(&scene, &mut browser, &[&file]);
    let whole = total(&mut browser, "wall");
    browser.drag("#brush", [0.55, 0.25], 40);
    let flags = browser.text("#range code");
    let arguments = Vec::from_iter([&*file].into_iter().chain(flags.split(' ')));
    assert_near("the range's share", total(&mut browser, "wall") / whole, 0.3, 0.03);
    for view in ["time", "cpu", "gpu", "gpu-idle", "launches", "copies"] {
        let exported = export(&scene, &arguments, view).weight(&[]);
        assert_near(view, total(&mut browser, view), exported, exported / 200.0);
    }
    let mut figure = |lane: &str| -> f64 {
        let text = browser.text(&format!(".lane:has-text('{lane}') strong"));
        text.replace(['≈', ' ', '%', ','], "").parse().unwrap()
    };
    let [busy, idle, launches] =
        ["gpu", "gpu-idle", "launches"].map(|view| export(&scene, &arguments, view).weight(&[]));
    assert_near("the lane of load", figure("GPU 0 busy"), 100.0 * busy / (busy + idle), 0.5);
    assert_near("the lane of launches", figure("Launches"), launches, launches / 200.0);

    browser.act(json!(["focus", "#range-to"]));
    browser.press(&["ArrowRight"]);
    let wider = browser.text("#range code");
    assert!(wider > flags && wider.starts_with(&arguments[1..3].join(" ")), "{flags}, {wider}");
    browser.press(&["Escape"]);
    assert_eq!(total(&mut browser, "wall"), whole);

    let time = export(&scene, &[&file], "time");
    let process = &time.heaviest(|row| row.has("augment")).frames[0];
    browser.act(json!(["select", "#process", process]));
    assert_eq!(total(&mut browser, "time"), time.weight(&[process]));
    assert_eq!(browser.text(".lane:has(canvas) small").lines().last(), Some(&**process));
    assert_eq!(total(&mut browser, "launches"), 0.0);
    browser.assert_shows("#flame-empty", "for this process");
}

#[test]
fn memory_in_a_range_is_what_was_held_then() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let file = recording_fixture("format-1-calls");
    open(&scene, &mut browser, &[&file]);
    let [late, early] = [[0.45, 0.55], [0.1, 0.2]].map(|range| {
        browser.drag("#brush", range, 40);
        let flags = browser.text("#range code");
        let held = export(
            &scene,
            &Vec::from_iter([&*file].into_iter().chain(flags.split(' '))),
            "gpu-memory",
        );
        let traced = held.weight_where(|row| !row.has("[memory] unexplained"));
        assert_eq!(total(&mut browser, "gpu-memory"), traced, "{flags}");
        traced
    });
    assert!(late > 0.0 && early > 10.0 * late);
}

#[test]
fn it_zooms_searches_and_inverts_by_mouse_and_by_keys() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let calls = [
        ("job.py(1): main", 0, 1000),
        ("job.py(2): heavy", 0, 600),
        ("/x/site-packages/a.py(1): outer", 0, 400),
        ("/x/site-packages/a.py(2): leaf", 0, 400),
        ("job.py(3): light", 600, 400),
        ("/x/site-packages/a.py(2): leaf", 600, 300),
    ];
    write_trace(&scene, calls.map(|(name, start, length)| (1, name.into(), start, length)));
    open(&scene, &mut browser, &["trace.json"]);
    assert_eq!(first_in_row(&mut browser, 4), "heavy (job.py:2)");
    browser.drag("#flame", [0.8, 0.8], 4 * ROW_HEIGHT + 10);
    assert_eq!(first_in_row(&mut browser, 4), "light (job.py:3)");
    browser.assert_shows("#selected", "40.0% of all");
    browser.press(&["Escape"]);
    assert_eq!(first_in_row(&mut browser, 5), "outer (a.py:1)");
    browser.press(&["ArrowDown"; 4]);
    browser.press(&["ArrowRight", "Enter"]);
    assert_eq!(first_in_row(&mut browser, 5), "leaf (a.py:2)");
    browser.click("#zoom-out");

    let picture = "document.querySelector('#flame canvas').toDataURL()";
    let plain = browser.evaluate(picture);
    browser.press(&["/", "L", "E", "A", "F"]);
    assert_eq!(browser.text("#found"), "700 µs · 70.0%");
    assert!(browser.evaluate(picture) != plain, "matches are not marked");
    // A stack counts once, however many of its frames match.
    browser.act(json!(["fill", "#search", "/heavy|outer/"]));
    assert_eq!(browser.text("#found"), "600 µs · 60.0%");
    browser.act(json!(["fill", "#search", "/(/"]));
    assert_eq!(browser.text("#found"), "No match");

    browser.click("#invert");
    assert_eq!(first_in_row(&mut browser, 1), "leaf (a.py:2)");
    browser.assert_shows("#tooltip", "700 µs");
    browser.click("#fold");
    assert_eq!(first_in_row(&mut browser, 1), "outer (a.py:1)");
    assert_eq!(first_in_row(&mut browser, 2), "heavy (job.py:2)");
}

#[test]
fn a_switch_shows_the_stacks_in_a_models_terms() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let calls = [
        "train.py(1): step",
        "nn.Module: Linear_0",
        "torch/nn/modules/module.py(2): _call_impl",
        "timm/layers.py(3): forward",
    ];
    write_trace(&scene, (0..).zip(calls).map(|(depth, name)| (1, name.into(), 0, 1000 - depth)));
    let rows = |browser: &mut Browser| [4, 5].map(|row| first_in_row(browser, row));
    let plain = ["[op] nn.Module: Linear", "_call_impl (torch/nn/modules/module.py:2)"];
    let model = ["[module] Linear", "forward (timm/layers.py:3)"];

    open(&scene, &mut browser, &["trace.json"]);
    assert_eq!(rows(&mut browser), plain);
    browser.click("#model");
    assert_eq!(rows(&mut browser), model);
    // The library's frame is now the first that the user's line has called.
    browser.click("#fold");
    assert_eq!(rows(&mut browser), model);

    open(&scene, &mut browser, &["trace.json", "--model"]);
    assert_eq!(rows(&mut browser), model);
    browser.click("#model");
    assert_eq!(rows(&mut browser), plain);

    open(&scene, &mut browser, &[&recording_fixture("format-1")]);
    assert_eq!(browser.evaluate("document.getElementById('model')"), Value::Null);
}

#[test]
fn it_is_light_or_dark_and_fits_a_narrow_window() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    open(&scene, &mut browser, &[&recording_fixture("format-1")]);
    let looks = "[getComputedStyle(document.body).backgroundColor,
        document.querySelector('#flame canvas').toDataURL()]";
    let light = browser.evaluate(looks);
    browser.act(json!(["preferScheme", "dark"]));
    let dark = browser.evaluate(looks);
    assert!(dark[0] != light[0] && dark[1] != light[1]);
    browser.click("#theme");
    assert_eq!(browser.evaluate(looks)[0], light[0]);
    browser.act(json!(["resize", 760, 600]));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
}

#[test]
fn findings_rows_and_frames_lead_to_the_source_unless_it_is_left_out() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let mut browser = need!(Browser::start());
    let job = source("examples/train.py");
    Running::start(scene.gpuprof(&["record", "--", "python3"]).arg(&job)).succeed();
    let said = open(&scene, &mut browser, &["out.gpuprof"]);
    assert!(said.contains(&format!("\n  {} (", job.display())), "{said}");

    const MARKED: &str = "#source [aria-current]";
    const STARVED: &str = ".finding:has-text('gpu-starved')";
    browser
        .evaluate("document.querySelectorAll('.finding').forEach(finding => finding.open = true)");
    browser.click(&format!("{STARVED} .where a"));
    browser.assert_shows(MARKED, "return pipe.recv_bytes()");
    browser.assert_shows(MARKED, "gpu-starved");
    browser.click("#lines tr:has-text('% 251') a");
    browser.assert_shows(MARKED, "% 251 for pixel");
    browser.click(&format!("{STARVED} button"));
    browser.assert_shows("#found", "%");
    browser.click("[value=launches]");
    browser.act(json!(["focus", "#flame"]));
    browser.press(&["ArrowDown"; 4]);
    browser.press(&["s"]);
    browser.assert_shows(MARKED, "step(gpu, memory, load_batch(pipe, index))");
    browser.act(json!(["select", "#file", source("examples/tiny_cuda.py")]));
    browser.assert_shows("#source tr:has-text('cuLaunchKernel')", "6,000");

    let said = open(&scene, &mut browser, &["out.gpuprof", "--no-source"]);
    assert!(!said.contains("train.py"), "{said}");
    browser.assert_shows("#source", "--no-source");
    let unpacked =
        "new Response(new Blob([Uint8Array.from(atob(data.textContent), letter => letter.charCodeAt())])
        .stream().pipeThrough(new DecompressionStream('gzip'))).text()";
    let data = browser.evaluate(unpacked).to_string();
    assert!(data.contains("load_batch") && !data.contains("pipe.recv_bytes()"));
    assert!(
        open(&scene, &mut browser, &[&recording_fixture("format-1")]).contains("none was recorded")
    );
}

#[test]
fn hostile_names_stay_text() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let name = "</script><img src=x onerror=alert(1)>&amp;\"'{{data}}";
    write_trace(&scene, [(1, format!("<b>.py(1): {name}\x1b[2J\0\u{202e}"), 0, 1000)]);
    fs::rename(scene.path("trace.json"), scene.path("<img src=x>.json")).unwrap();
    open(&scene, &mut browser, &["<img src=x>.json"]);
    let shown = format!("{name}\\x1b[2J\\x00\\u202e");
    assert_eq!(first_in_row(&mut browser, 3), format!("{shown} (<b>.py:1)"));
    browser.assert_shows("#lines", &shown);
    assert_eq!(browser.text("#subject"), "<img src=x>.json");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
}

#[test]
fn too_many_stacks_are_pruned_openly_and_keep_their_total() {
    share_cpus(Load::Busy);
    const SIDE: u32 = 350;
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    let calls = (0..SIDE).flat_map(|outer| {
        let start = outer * SIDE * 3;
        let inner =
            move |line| (1, format!("b.py({line}): inner"), start + (line - 1) * 3, 1 + line % 3);
        [(1, format!("a.py({outer}): outer"), start, SIDE * 3)]
            .into_iter()
            .chain((1..=SIDE).map(inner))
    });
    write_trace(&scene, calls);
    let said = open(&scene, &mut browser, &["trace.json"]);
    assert!(said.contains("lumped together in time, wall"), "{said}");
    assert_eq!(total(&mut browser, "time"), f64::from(SIDE * SIDE * 3));
    browser.assert_shows(".caveat", "Pruned");
    browser.click("#invert");
    browser.act(json!(["fill", "#search", "[lighter stacks]"]));
    // The lightest are those of 1 µs, and 100,000 frames are kept.
    browser.assert_shows("#found", "22.9 ms");
}

#[test]
fn it_does_not_write_over_a_trace() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    write_trace(&scene, [(1, "a.py(1): main".into(), 0, 1000)]);
    let before = scene.read("trace.json");
    scene
        .run(&["report", "--html", "trace.json", &recording_fixture("format-1")])
        .assert_error(&[".html"]);
    scene.run(&["report", "trace.json", "--html", "no/a.html"]).assert_error(&["--html PATH"]);
    assert_eq!(scene.read("trace.json"), before);
}

/// Opens 10 s of steps. They take 100 ms, but for the 21st and the 66th, from 3 s and from 8 s.
fn open_training(scene: &Scene, browser: &mut Browser, processes: u32) {
    let mut training = Training { processes, start_up: 1000, ..Training::of_steps(80) };
    training.lengths[20] = 600;
    training.lengths[65] = 600;
    training.write(&scene.path("job.gpuprof"));
    open(scene, browser, &["job.gpuprof"]);
}

/// The chosen range, in seconds.
fn chosen_range(browser: &mut Browser) -> Vec<f64> {
    browser.text("#range code").split(' ').filter_map(|word| word.parse().ok()).collect()
}

/// The colour of a lane at shares of its width and height, with its opacity last.
fn pixel(browser: &mut Browser, lane: &str, across: f64, down: f64) -> Value {
    browser.evaluate(&format!(
        "(canvas => {{
            const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
            copy.drawImage(canvas, 0, 0);
            return [...copy.getImageData({across} * canvas.width, {down} * canvas.height, 1, 1).data];
        }})(document.querySelector('.lane canvas[aria-label^=\"{lane}\"]'))"
    ))
}

#[test]
fn steps_are_summed_up_and_each_can_be_chosen_as_the_range() {
    share_cpus(Load::Busy);
    const LANE: &str = ".lane:has-text('Steps')";
    const SLICE: f64 = 0.034;
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    open_training(&scene, &mut browser, 2);
    assert_eq!(browser.text("#steps .big"), "100 ms\n600 ms");
    browser.assert_shows("#steps", "80 steps, found by the optimizer");
    browser.assert_shows("#steps", "slowest of 2");
    let [start_up, usual, slow] =
        [0.05, 0.205, 0.33].map(|across| pixel(&mut browser, "Steps", across, 0.9));
    assert!(start_up[3] == 0 && usual[3] == 255 && slow[3] == 255 && slow != usual);

    let assert_chosen = |browser: &mut Browser, number: u32, start: f64, end: f64| {
        browser.assert_shows(LANE, &format!("no. {number} "));
        let range = chosen_range(browser);
        assert_near("its start", range[0], start - SLICE / 2.0, SLICE / 2.0);
        assert_near("its end", range[1], end + SLICE / 2.0, SLICE / 2.0);
    };
    browser.act(json!(["point", "#brush", 0.33, 40]));
    assert_says(&browser.text("#tooltip"), &["Step 21", "Slow", "600 ms"]);
    browser.drag("#brush", [0.33, 0.33], 40);
    assert_chosen(&mut browser, 21, 3.0, 3.6);
    // Both processes wait 40 ms, and the last slice reaches into the next step.
    assert_near("its waits", total(&mut browser, "wall"), 114e3, 34e3);

    browser.act(json!(["focus", format!("{LANE} canvas")]));
    browser.press(&["ArrowRight"]);
    assert_chosen(&mut browser, 22, 3.6, 3.7);
    browser.press(&["Shift+ArrowRight"]);
    assert_chosen(&mut browser, 66, 8.0, 8.6);
    browser.press(&["Home"]);
    assert_chosen(&mut browser, 1, 1.0, 1.1);
    browser.press(&["Escape"]);
    assert!(chosen_range(&mut browser).is_empty());

    // On this lane too a drag makes a range, and a click beside the steps clears it.
    browser.drag("#brush", [0.2, 0.5], 40);
    assert_near("a drag's end", chosen_range(&mut browser)[1], 5.0, SLICE);
    browser.assert_shows(LANE, "up to 600 ms");
    browser.drag("#brush", [0.05, 0.05], 40);
    assert!(chosen_range(&mut browser).is_empty());
    browser.act(json!(["resize", 420, 600]));
    assert_eq!(browser.evaluate("steps.scrollWidth <= steps.clientWidth"), true);

    open(&scene, &mut browser, &[&recording_fixture("format-1")]);
    assert_eq!(browser.text(&format!("#steps, {LANE}")), "");
}

#[test]
fn tensors_are_shown_over_time_by_line_and_in_a_range_without_nvml() {
    share_cpus(Load::Busy);
    let scene = Scene::new();
    let mut browser = need!(Browser::start());
    open_training(&scene, &mut browser, 1);
    browser.assert_shows("#summary", "500 MiB");
    browser.assert_shows("#lines th", "Tensors");
    browser.assert_shows("#lines tr:has-text('keep')", "80 MiB");
    assert_eq!(total(&mut browser, "tensors"), (180 * MIB) as f64);

    let mut figures_at = |across: f64| {
        browser.act(json!(["point", ".lane:has-text('GPU memory') canvas", across, 20]));
        Vec::from_iter(browser.text("#tooltip").split_whitespace()).join(" ")
    };
    assert_says(&figures_at(0.205), &["Reserved by PyTorch 500 MiB", "tensors 111 MiB"]);
    assert_says(&figures_at(0.05), &["No data"]);
    let [allocated, reserved, before_any] = [(0.2, 0.9), (0.2, 0.5), (0.05, 0.9)]
        .map(|(across, down)| pixel(&mut browser, "GPU memory", across, down));
    assert!(allocated != reserved && reserved[3] == 255 && before_any[3] == 0);

    // That ends in the 21st step.
    browser.drag("#brush", [0.15, 0.33], 40);
    assert_eq!(total(&mut browser, "tensors"), (121 * MIB) as f64);
}
