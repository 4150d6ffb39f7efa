//! `gpuprof top`, in a real terminal and without one.

mod tmux;

use std::{thread::sleep, time::Duration};

use nix::sys::signal::{Signal, kill};
use tmux::Tmux;

use crate::support::*;

fn start_job(scene: &Scene) -> Running {
    scene.start(&Python::system(), &["watched.py"])
}

fn line(function: &str, mark: &str) -> String {
    frame_at(function, "watched.py", mark)
}

#[track_caller]
fn row<'a>(screen: &'a str, words: &str) -> &'a str {
    screen
        .lines()
        .find(|row| row.contains(words))
        .unwrap_or_else(|| panic!("no {words}:\n{screen}"))
}

/// The first percentage after `label`.
#[track_caller]
fn percent(row: &str, label: &str) -> f64 {
    let rest = row.split_once(label).unwrap().1;
    rest.split_whitespace().find_map(|word| word.strip_suffix('%')?.parse().ok()).unwrap()
}

#[test]
fn shows_what_the_job_does_by_view_period_process_and_thread() {
    share_cpus(Load::Timed);
    let mut scene = need!(Scene::with_gpu());
    scene.set("SIMULATED_NVML_UNSUPPORTED", "nvmlDeviceGetPowerUsage");
    scene.set("SIMULATED_NVML_THROTTLE", "4");
    let tmux = need!(Tmux::start(&scene));
    let mut job = start_job(&scene);
    tmux.top("", &job);
    job.go();
    let [early, syncs, idles] = ["early", "syncs", "idles"].map(|mark| line("work", mark));

    // Counting goes on while nothing can be drawn, and while the screen is paused.
    tmux.press(&["Space"]);
    let paused = tmux.wait_for("paused");
    sleep(Duration::from_secs(2));
    assert_eq!(tmux.screen(), paused);
    tmux.set_output(false);
    tmux.press(&["Space"]);
    sleep(Duration::from_secs(2));
    tmux.set_output(true);
    tmux.wait_for("throttled by the power cap");

    tmux.press(&["5"]);
    let is_forgotten = |screen: &str| screen.contains("a second") && !screen.contains(&early);
    tmux.wait_until("an end of the early launches", is_forgotten);
    tmux.press(&["a"]);
    let screen = tmux.wait_for("all time\n");
    assert!(row(&screen, &early).contains(" 700 "), "{screen}");

    tmux.press(&["a", "1"]);
    let recent = tmux.wait_for("■ GPU wait");
    assert!(row(&recent, "memory").contains("400 MiB of 16.0 GiB"), "{recent}");
    assert!(row(&recent, "power ").contains("unknown: "), "{recent}");
    assert!(row(&recent, "NVML gives no power").contains("GPU 0"), "{recent}");
    assert!(row(&recent, "GPU 0: Simulated GPU").contains("(estimated)"), "{recent}");
    assert!(!recent.contains("GPU 1") && !recent.contains("Lost"), "{recent}");
    assert!(row(&recent, "GPU starved").contains("(estimated)"), "{recent}");
    assert!(row(&recent, "The GPU waits for the host").contains(&idles), "{recent}");
    // The child's main thread sleeps throughout, and the other sleeper does not hold the job up.
    assert_near("the child", percent(row(&recent, &line("doze", "dozes")), ""), 50.0, 2.0);

    tmux.press(&["Tab"]);
    let screen = tmux.wait_for("est. GPU");
    assert!(row(&screen, "400 MiB  python").contains('~'), "{screen}");
    tmux.press(&["Tab", "3"]);
    let screen = tmux.wait_for(r"加载\x1b[2J\x1b]2;taken\x07器 (tid");
    assert_eq!(screen.matches("MainThread").count(), 2, "{screen}");
    assert_ne!(tmux.ask("#{pane_title}"), "taken");

    // Only the main thread launches.
    tmux.press(&["5", "Enter", "1"]);
    let only = tmux.wait_until("one thread", |screen| {
        screen.contains("only MainThread") && screen.contains("other wait")
    });
    assert!(!only.contains("doze"), "{only}");
    tmux.press(&["Enter"]);
    let stack = tmux.wait_for("stack 1 of");
    let stack = stack.split_once("stack 1 of").unwrap().1;
    let order =
        ["[wait] lock", "wait (threading.py:", &format!("▶ {idles}"), "<module> (watched.py:"];
    assert!(order.map(|frame| stack.find(frame).expect(stack)).is_sorted(), "{stack}");
    tmux.press(&["i"]);
    let screen = tmux.wait_for("innermost lines");
    // A preemption on that very line gives it a row of its own.
    let is_callers =
        |row: &str| row.contains(&format!("{idles}  →")) && !row.contains("→ [wait] cpu");
    assert!(screen.contains("wait (threading.py:") && !screen.lines().any(is_callers), "{screen}");

    tmux.press(&["i", "Escape"]);
    tmux.wait_until("all threads", |screen| !screen.contains("only"));
    tmux.press(&["g"]);
    tmux.wait_for("your own lines");
    let spent = job.succeed();
    let [waited, idled] =
        [0, 1].map(|field| spent.reports("spent")[0][field].parse::<f64>().unwrap());
    let truth = 100.0 * waited / (waited + idled);
    assert_near("waiting", percent(row(&only, &syncs), ""), truth, 8.0);
    assert_near("idling", percent(row(&only, &format!("{idles}  →")), ""), 100.0 - truth, 8.0);
    assert_near("the job's load", percent(row(&recent, "this job"), "this job"), truth, 10.0);
    assert_near("the load", percent(row(&recent, "│ load"), "load"), truth, 15.0);

    let screen = tmux.wait_for("status=0");
    assert!(screen.contains("The job has ended.") && screen.contains(&idles), "{screen}");
    tmux.assert_restored();
}

#[test]
fn gives_the_terminal_back_however_it_stops() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let tmux = need!(Tmux::start(&scene));
    let mut job = scene.start(&Python::system(), &["split.py"]);
    let stops: [&dyn Fn(); 5] = [
        &|| tmux.press(&["q"]),
        &|| tmux.press(&["C-c"]),
        &|| tmux.signal(Signal::SIGINT),
        &|| tmux.signal(Signal::SIGTERM),
        &|| tmux.signal(Signal::SIGHUP),
    ];
    for stop in stops {
        tmux.top("", &job);
        assert!(!tmux.is_cooked());
        stop();
        assert!(tmux.wait_for("status=0").contains("The job runs on."));
        tmux.assert_restored();
    }

    tmux.top("", &job);
    let top = tmux.foreground();
    let suspensions: [&dyn Fn(); 2] = [&|| tmux.press(&["C-z"]), &|| tmux.signal(Signal::SIGTSTP)];
    for suspend in suspensions {
        suspend();
        tmux.wait_until("the shell", |_| tmux.foreground() != top);
        tmux.assert_restored();
        tmux.enter("clear; bg; echo left=$?");
        tmux.wait_for("left=0");
        tmux.assert_restored();
        tmux.enter("fg");
        tmux.wait_for("q quit ");
    }

    // Neither a key nor the stop waits for a terminal that takes no output.
    tmux.set_output(false);
    tmux.press(&["?"]);
    tmux.press(&["q"]);
    tmux.wait_until("its end", |_| kill(top, None).is_err());
    assert!(tmux.is_cooked() && job.is_alive());
    tmux.set_output(true);
}

#[test]
fn fits_any_size_needs_no_colour_and_ends_with_its_terminal() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let tmux = need!(Tmux::start(&scene));
    let mut job = start_job(&scene);
    tmux.top("NO_COLOR=1", &job);
    job.go();
    let top = tmux.foreground();
    let idles = line("work", "idles");
    tmux.wait_until("figures", |screen| screen.contains(&idles) && screen.contains("GPU 0"));
    let styled = tmux.run(&["capture-pane", "-p", "-e"]);
    let codes = styled
        .split("\x1b[")
        .skip(1)
        .flat_map(|escape| escape.split('m').next().unwrap().split(';'));
    let codes = Vec::from_iter(codes.map(|code| code.parse::<u32>().unwrap()));
    assert!(codes.contains(&7) && !codes.iter().any(|code| (30..39).contains(code)), "{codes:?}");

    for (width, height) in [(1, 1), (2, 40), (200, 2), (20, 5), (70, 16)] {
        tmux.resize(width, height);
        tmux.press(&["Enter", "End", "n", "?", "Escape"]);
        tmux.press(&["Home"]);
    }
    tmux.resize(50, 10);
    let is_whole =
        |screen: &str| [&idles, "GPU 0  ", "q quit"].iter().all(|words| screen.contains(words));
    tmux.wait_until("a small screen", is_whole);

    drop(tmux);
    let is_running = || {
        let process = procfs::process::Process::new(top.as_raw());
        process.and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
    };
    let has_ended = (0..600).any(|_| {
        sleep(Duration::from_millis(100));
        !is_running()
    });
    assert!(has_ended && job.is_alive());
}

#[test]
fn prints_text_without_a_terminal_and_says_what_is_missing() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let job = scene.start(&Python::system(), &["split.py"]);
    let pid = job.pid().to_string();
    let mut top = Running::start(&mut scene.gpuprof(&["top", "-p", &pid, "--no-ebpf"]));
    top.wait_for_stdout("time, last 5 s");
    top.wait_for_stdout("wait_for_test (harness.py:");
    drop(job);
    let text = top.succeed().stdout;
    for words in ["time, all time", "No GPU data: ", "no eBPF (--no-ebpf)", "The job has ended."] {
        assert!(text.contains(words), "no {words}: {text}");
    }
    assert!(!text.contains('\x1b'));

    scene.run(&["top", "-p", &pid, "--view", "gpu"]).assert_error(&["only estimated"]);
    scene.run(&["top", "-p", &pid]).assert_error(&[&pid]);
}

#[test]
fn shows_the_step_time_and_the_tensors_of_pytorch() {
    share_cpus(Load::Timed);
    let (scene, python) = need!(Scene::with_torch());
    let tmux = need!(Tmux::start(&scene));
    let mut job = scene.start(&python, &["pytorch/stepping.py"]);
    tmux.resize(80, 24);
    tmux.top("", &job);
    job.go();
    tmux.press(&["9"]);
    let screen = tmux.wait_until("the steps and the tensors", |screen| {
        screen.contains("192 MiB") && screen.contains("found by the optimizer")
    });
    let keeps = frame_at("train", "pytorch/stepping.py", "keeps").replace("pytorch/", "");
    assert_says(row(&screen, &keeps), &["192 MiB"]);
    assert_says(&screen, &["ioctls  tensors", "at peak", "[made before the recording"]);
    tmux.press(&["q"]);
    assert_says(&tmux.wait_for("status=0"), &["Step: ", " steps, p99 "]);

    let pid = job.pid().to_string();
    let plain = scene.run(&["top", "-p", &pid, "--plain", "-d", "2s"]).stdout;
    job.signal(Signal::SIGKILL);
    let said = job.finish();
    let lengths = said.reports("step").into_iter().map(|step| step[0].parse::<f64>().unwrap());
    let mut lengths = Vec::from_iter(lengths);
    lengths.sort_by(f64::total_cmp);
    for text in [&screen, &plain] {
        let shown = number_before(row(text, "Step: "), " ms. Median");
        assert_near("the step", shown, 1000.0 * lengths[lengths.len() / 2], 20.0);
    }
}
