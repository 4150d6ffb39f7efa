//! Whatever happens to gpuprof, the job does not notice, and nothing stays behind.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    thread::sleep,
    time::Duration,
};

use nix::sys::signal::Signal;
use procfs::process::{MMPermissions, MMapPath, Process};

use crate::support::*;

/// The simulated driver, without its log, which would grow by millions of lines.
fn unlogged_scene() -> Option<Scene> {
    let mut scene = Scene::as_root()?;
    scene.set("LD_LIBRARY_PATH", scene.build_gpu("driver", &[]));
    scene.set("SIMULATED_GPU_DIR", scene.path(""));
    Some(scene)
}

/// The code of libcuda, as a process has it now.
fn driver_code(pid: u32) -> Vec<u8> {
    let maps = Process::new(pid as i32).unwrap().maps().unwrap();
    let code = maps.iter().find(|mapping| {
        mapping.perms.contains(MMPermissions::EXECUTE)
            && matches!(&mapping.pathname, MMapPath::Path(path) if path.ends_with("libcuda.so.1"))
    });
    let (start, end) = code.unwrap().address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut bytes, start).unwrap();
    bytes
}

/// The programs, maps and links that a process holds, each as the `bpf()` command that opens it.
fn bpf_objects(pid: u32) -> Vec<(i32, u32)> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let text = String::from_iter(files.filter_map(|file| fs::read_to_string(file.path()).ok()));
    let object = |line: &str| {
        let (kind, id) = line.split_once(":\t")?;
        let commands = [("prog_id", 13), ("map_id", 14), ("link_id", 30)];
        Some((commands.iter().find(|command| command.0 == kind)?.1, id.parse().ok()?))
    };
    text.lines().filter_map(object).collect()
}

fn exists(&(command, id): &(i32, u32)) -> bool {
    let attributes = [id, 0, 0];
    // SAFETY: it only reads `attributes`, and what it opens is closed at once.
    unsafe {
        let descriptor =
            libc::syscall(libc::SYS_bpf, command, &attributes, size_of_val(&attributes));
        descriptor >= 0 && libc::close(descriptor as i32) == 0
    }
}

fn files_in(scene: &Scene, folder: &str) -> Vec<String> {
    let names = fs::read_dir(scene.path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn nothing_remains_however_gpuprof_ends() {
    share_cpus(Load::Light);
    let mut scene = need!(unlogged_scene());
    fs::create_dir(scene.path("tmp")).unwrap();
    scene.set("TMPDIR", scene.path("tmp"));
    let job = scene.start(&Python::system(), &["load.py", "0", "1", "1000"]);
    let before = driver_code(job.pid());
    for signal in [Signal::SIGINT, Signal::SIGKILL, Signal::SIGABRT] {
        let recorder = scene.attach(&job, &["-o", "tmp/out"]);
        let objects = bpf_objects(recorder.pid());
        assert!(objects.len() > 20 && objects.iter().all(exists), "{objects:?}");
        assert!(driver_code(job.pid()) != before, "there were no probes");

        recorder.signal(signal);
        recorder.finish();
        wait_until("the code as it was", || driver_code(job.pid()) == before);
        wait_until("an end of its programs, maps and links", || !objects.iter().any(exists));
    }
    let names = |file| ["", ".old", ".old.1"].map(|suffix| format!("out.{file}{suffix}"));
    assert_eq!(files_in(&scene, "tmp"), ["folded", "gpuprof"].map(names).concat());
    job.succeed();
}

#[test]
fn two_gpuprofs_watch_one_job_and_one_can_leave() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let job = scene.start(&Python::system(), &["load.py", "0", "0.5", "1000"]);
    let [first, leaver, second] = [(); 3].map(|()| scene.attach(&job, &[]));
    leaver.signal(Signal::SIGKILL);
    leaver.finish();
    // As Slurm warns of a time limit.
    first.signal(Signal::SIGUSR1);
    job.succeed();
    let spare = format!("out.{}.gpuprof", second.pid());
    for (recorder, file) in [(first, "out.gpuprof"), (second, &spare)] {
        assert!(recorder.succeed().stderr.contains(&format!("Wrote {file}")));
        fs::rename(scene.path(file), scene.path("out.gpuprof")).unwrap();
        assert_eq!(scene.view("launches").counts(), scene.truth().counts("launch"));
        assert!(
            scene.view("wall").weight(&[&frame_at("<module>", "load.py", "waits"), "[wait] gpu"])
                > 0.0
        );
    }
}

#[test]
fn a_job_with_timers_a_long_poll_and_a_seccomp_filter_behaves_as_it_does_alone() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    let alone = scene.start(&Python::system(), &["touchy.py"]).succeed();
    assert_eq!(alone.reports("heard"), [["SIGPROF", "SIGALRM"]]);
    for (flags, launches) in [(&[][..], 100.0), (&["--no-ebpf"], 0.0)] {
        let watched = scene.record(&Python::system(), &["touchy.py"], flags).job;
        assert_eq!(watched.stdout, alone.stdout);
        assert_eq!(scene.view("launches").weight(&[]), launches);
    }
}

/// Each round signals a recorder at a random moment: as it loads, attaches, records or is stopping.
fn attach_and_kill(rounds: usize) {
    let mut scene = need!(unlogged_scene());
    let alone = scene.start(&Python::system(), &["checksums.py"]).succeed();
    let mut job = scene.start(&Python::system(), &["checksums.py"]);
    let workers =
        Process::new(job.pid() as i32).unwrap().task_main_thread().unwrap().children().unwrap();
    let code = || Vec::from_iter(workers.iter().map(|&pid| driver_code(pid)));
    let before = code();
    let mut random = fastrand::Rng::with_seed(8);
    let mut opened = 0;

    for round in 0..rounds {
        scene.is_exact = random.bool();
        let stem = format!("round{round}");
        let mut recorder = Running::start(&mut scene.gpuprof(&[
            "record",
            "-o",
            &stem,
            "-p",
            &job.pid().to_string(),
        ]));
        // How long a start takes depends on the machine.
        let is_under_way = round % 2 == 0;
        if is_under_way {
            recorder.wait_for_stderr(UNDER_WAY);
        }
        sleep(Duration::from_millis(random.u64(..1200)));
        let signal =
            [Signal::SIGKILL, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP][round / 2 % 4];
        recorder.signal(signal);
        let is_killed = signal == Signal::SIGKILL || random.u8(..4) == 0;
        if is_killed {
            sleep(Duration::from_millis(random.u64(..60)));
            recorder.signal(Signal::SIGKILL);
        }
        let finished = recorder.finish();
        let what = format!("round {round}, {signal}: {}", finished.stderr);
        assert!(job.is_alive(), "{what}");
        assert!(is_killed || !is_under_way || finished.status.success(), "{what}");

        let file = format!("{stem}.gpuprof");
        let is_begun = scene.path(&file).metadata().is_ok_and(|metadata| metadata.len() > 0);
        assert!(is_begun || !finished.stderr.contains(UNDER_WAY), "{what}");
        if is_begun {
            let export = scene.run(&["export", &file]);
            assert!(export.status.success(), "{what}{}", export.stderr);
            assert!(is_killed || !export.stderr.contains("cut short"), "{what}{}", export.stderr);
            opened += 1;
        }
    }
    wait_until("the code as it was", || code() == before);
    let watched = job.succeed();
    assert_eq!(watched.reports("results"), alone.reports("results"));
    assert!(
        watched.reports("rounds").iter().all(|fields| fields[0].parse::<usize>().unwrap() > rounds)
    );
    assert!(opened >= rounds / 2);
}

#[test]
fn a_busy_job_outlives_a_few_recorders_that_are_killed() {
    share_cpus(Load::Busy);
    attach_and_kill(8);
}

#[test]
#[ignore = "long"]
fn a_busy_job_outlives_200_recorders_that_are_killed() {
    attach_and_kill(200);
}

#[test]
fn a_torrent_of_launches_from_new_code_is_thinned_openly_in_bounded_memory() {
    share_cpus(Load::Busy);
    let mut scene = need!(unlogged_scene());
    scene.is_exact = false;
    let mut job = scene.start(&Python::system(), &["torrent.py"]);
    let recorder = scene.attach(&job, &[]);
    job.go();
    sleep(Duration::from_secs(4));
    let peak = Process::new(recorder.pid() as i32).unwrap().status().unwrap().vmhwm.unwrap();
    recorder.signal(Signal::SIGINT);
    let summary = recorder.succeed().stderr;
    assert!(job.is_alive());
    assert!(peak < 300 << 10, "{peak} kB");
    assert!(summary.contains("without their stacks") || summary.contains("Lost: "), "{summary}");
    assert!(scene.view("launches").weight(&["new_"]) > 0.0);
}

#[test]
fn totals_are_whole_after_more_threads_than_the_recorder_keeps() {
    share_cpus(Load::Busy);
    let scene = need!(unlogged_scene());
    let summary = scene.record(&Python::system(), &["torrent.py", "threads"], &["-r", "9"]).summary;
    assert!(summary.contains("Reading it back") && summary.contains("5,000 launches"), "{summary}");
    assert_eq!(scene.run(&["export", "out.gpuprof"]).stdout, scene.read("out.folded"));
}
