//! Reading the files of several nodes as one job.

use std::{
    collections::BTreeSet,
    fs,
    sync::OnceLock,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{cluster::Cluster, simulated::start_team, *};
use crate::support::*;

/// Each of four ranks launches two kernels in each of forty steps.
const LAUNCHES_EACH: f64 = 80.0;

/// Puts the recordings of one run, which all tests share, into `prof`. Rank 1 is late.
fn add_team_recordings(scene: &Scene) {
    static RECORDINGS: OnceLock<[Vec<u8>; 2]> = OnceLock::new();
    let paths = NODES.map(|node| scene.path(&format!("prof/{node}.gpuprof")));
    let recordings = RECORDINGS.get_or_init(|| {
        drop(start_team(scene, [&[]; 2], "mpi", ["2", "1", "late"]).map(Running::succeed));
        paths.each_ref().map(|path| fs::read(path).unwrap())
    });
    fs::create_dir_all(scene.path("prof")).unwrap();
    for (path, recording) in paths.iter().zip(recordings) {
        fs::write(path, recording).unwrap();
    }
}

fn export(scene: &Scene, arguments: &[&str]) -> (Folded, String) {
    let done = Running::start(scene.gpuprof(&["export"]).args(arguments)).succeed();
    (Folded::parse(&done.stdout), done.stderr)
}

#[test]
fn every_command_takes_a_folder_and_chooses_or_sums_its_ranks() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    add_team_recordings(&scene);
    let launches =
        |flags: &[&str]| export(&scene, &[&["prof", "--view", "launches"], flags].concat()).0;
    let of_rank = |folded: &Folded, rank: usize| {
        let label = format!("team.py, rank {rank}, on {} (pid ", NODES[rank / 2]);
        folded.weight_where(|row| row.frames[0].contains(&label)) / LAUNCHES_EACH
    };
    for (flags, truth) in [(&[][..], [1.0; 4]), (&["--rank", "0,2-3"], [1.0, 0.0, 1.0, 1.0])] {
        let folded = launches(flags);
        assert_eq!([0, 1, 2, 3].map(|rank| of_rank(&folded, rank)), truth);
    }
    let merged = launches(&["--merge"]);
    assert_eq!((merged.0.len(), merged.weight(&[])), (2, 4.0 * LAUNCHES_EACH));
    let gpu_roots = |flags: &[&str]| {
        let text = scene.run(&[&["export", "prof", "--view", "gpu"], flags].concat()).stdout;
        Vec::from_iter(BTreeSet::from_iter(
            text.lines().map(|line| line.split(';').next().unwrap().to_owned()),
        ))
    };
    assert_eq!(
        gpu_roots(&[]),
        [0, 1].map(|gpu| format!("GPU {gpu}: Simulated GPU, on {} (estimated)", NODES[gpu]))
    );
    assert_eq!(gpu_roots(&["--merge"]), ["GPUs: Simulated GPU (estimated)"]);

    let one = report(&scene, &["prof", "--rank", "3"]);
    assert_eq!(
        [column(&one, "rank"), column(&one, "file")],
        [json!([3]), json!(["prof/node2.gpuprof"])]
    );
    assert!(!one["notes"].to_string().contains("Missing"), "{}", one["notes"]);
    scene.run(&["report", "prof", "--rank", "9"]).assert_error(&["--rank 9", "one of 0-3"]);
    let calls = scene.run(&["export", "prof", "--format", "calls", "--rank", "2"]).stdout;
    assert!(
        calls.lines().count() > 2 && calls.lines().skip(1).all(|row| row.ends_with("\tnode2\t2")),
        "{calls}"
    );

    let succeed = |arguments: &[&str]| Running::start(&mut scene.gpuprof(arguments)).succeed();
    succeed(&["flamegraph", "prof"]);
    assert!(NODES.iter().all(|node| scene.read("prof.svg").contains(&format!(", on {node} (pid"))));
    succeed(&["export", "prof", "--format", "perfetto", "-o", "timeline.pftrace"]);
    let timeline =
        String::from_utf8_lossy(&fs::read(scene.path("timeline.pftrace")).unwrap()).into_owned();
    assert!(timeline.contains("rank 0, on node1") && timeline.contains("rank 3, on node2"));
    let table =
        succeed(&["diff", "prof/node1.gpuprof", "prof", "--view", "launches", "--per", "run"])
            .stdout;
    assert!(table.contains("+100%"), "{table}");
    scene.run(&["export", "prof", "-o", "prof/node1.gpuprof"]).assert_error(&["overwrite"]);
}

#[test]
fn a_missing_cut_or_duplicate_file_is_named_and_the_rest_is_used() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    add_team_recordings(&scene);
    let [first, second] =
        NODES.map(|node| fs::read(scene.path(&format!("prof/{node}.gpuprof"))).unwrap());
    fs::write(scene.path("prof/a.gpuprof"), &first[..first.len() - 9]).unwrap();
    fs::write(scene.path("prof/empty.gpuprof"), "").unwrap();
    fs::write(scene.path("prof/settings.json"), r#"{"batch": 4}"#).unwrap();
    let arguments = ["prof", "prof/node2.gpuprof", "node3.gpuprof"];
    let (launches, said) = export(&scene, &[&arguments[..], &["--view", "launches"]].concat());
    assert_eq!(launches.weight(&[]), 4.0 * LAUNCHES_EACH);
    let whole = report(&scene, &arguments);
    assert_eq!(finding(&whole, "straggler")["rank"], 1);
    for words in [
        "prof/a.gpuprof duplicates all or part of prof/node1.gpuprof",
        "prof/node2.gpuprof is named twice",
        "prof/empty.gpuprof (it is empty)",
        "prof/settings.json (it is JSON, but",
        "node3.gpuprof (no such file",
    ] {
        assert!(
            said.contains(words) && whole["notes"].to_string().contains(words),
            "no {words:?} in {said}"
        );
    }

    fs::write(scene.path("prof/node2.gpuprof"), &second[..second.len() - 9]).unwrap();
    let cut = report(&scene, &["prof"]);
    assert!(
        cut["notes"].to_string().contains("prof/node2.gpuprof: it is cut short"),
        "{}",
        cut["notes"]
    );
    assert_eq!(finding(&cut, "straggler")["rank"], 1);

    fs::remove_file(scene.path("prof/node2.gpuprof")).unwrap();
    let text = scene.run(&["report", "prof"]).stdout;
    assert!(
        text.contains("of the 4 ranks, no file has 2-3") && text.contains("Rank 1 holds"),
        "{text}"
    );
    scene
        .run(&["report", "gone.gpuprof", "prof/empty.gpuprof"])
        .assert_error(&["gone.gpuprof", "empty.gpuprof"]);
    scene.run(&["report", "driver"]).assert_error(&["a folder with no .gpuprof"]);
}

#[test]
fn a_node_with_no_file_of_today_is_not_compared_by_yesterdays() {
    share_cpus(Load::Light);
    let scene = need!(Scene::with_gpu());
    add_team_recordings(&scene);
    let first = fs::read(scene.path("prof/node1.gpuprof")).unwrap();
    fs::write(scene.path("prof/today.gpuprof"), with_clock_ahead(&first, 86_400.0)).unwrap();
    let both = report(&scene, &["prof"]);
    assert_eq!(column(&both, "rank"), json!([0, 1, 2, 3, 0, 1]));
    assert!(!both["notes"].to_string().contains("hosts' clocks"), "{}", both["notes"]);

    // With only one file of each node, their lengths tell.
    drop(start_team(&scene, [&["-d", "1.5s"]; 2], "mpi", ["2", "1", "late"]).map(Running::succeed));
    fs::write(scene.path("prof/node1.gpuprof"), with_clock_ahead(&first, 86_400.0)).unwrap();
    assert_eq!(column(&report(&scene, &["prof"]), "rank"), json!([2, 3, 0, 1]));
}

#[test]
fn equally_long_files_of_one_host_and_two_days_are_two_runs() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    fs::create_dir(scene.path("prof")).unwrap();
    for rank in ["0", "1"] {
        let mut record = scene.gpuprof(&["record", "-o", &format!("prof/{rank}"), "--"]);
        record.arg(Python::system().program).args(["-c", "import time; time.sleep(0.3)"]);
        Running::start(record.env("RANK", rank).env("WORLD_SIZE", "2")).succeed();
    }
    let first = fs::read(scene.path("prof/0.gpuprof")).unwrap();
    fs::write(scene.path("prof/0.gpuprof"), with_clock_ahead(&first, 86_400.0)).unwrap();
    let both = report(&scene, &["prof"]);
    assert_eq!(column(&both, "rank"), json!([1, 0]));
    assert!(!both["notes"].to_string().contains("hosts' clocks"), "{}", both["notes"]);
}

#[test]
fn equal_pids_stay_apart_and_files_are_lined_up_by_the_wall_clock() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let cluster = Cluster::start(&scene);
    // Each gets the same PID in a namespace of its own.
    let script = format!(
        "echo 99 > /proc/sys/kernel/ns_last_pid; sleep 100 & \
         until grep -q sleep /proc/$!/comm; do :; done; exec {GPUPROF} record --no-ebpf -d 4s -o %h -p $!"
    );
    let mut starts = Vec::new();
    let recorders = [0, 1].map(|node| {
        sleep(Duration::from_secs(2 * node as u64));
        let mut recorder = Running::start(cluster.command(node, "sh").args(["-c", &script]));
        recorder.wait_for_stderr(UNDER_WAY);
        starts.push(Instant::now());
        recorder
    });
    recorders.into_iter().for_each(|mut recorder| recorder.wait_for_stderr("Wrote "));
    let later = (starts[1] - starts[0]).as_secs_f64();

    for (flags, truth) in [
        (&[][..], [4.0, 4.0]),
        (&["--to", "1"], [1.0, 0.0]),
        (&["--from", "1", "--to", "3.5"], [2.5, 3.5 - later]),
    ] {
        let wall = export(&scene, &[&[".", "--view", "wall"], flags].concat()).0;
        for (node, truth) in NODES.into_iter().zip(truth) {
            let found = wall.weight(&[&format!("sleep, on {node} (pid 100)")]) / SECOND;
            assert_near(&format!("{node} with {flags:?}"), found, truth, 0.4);
        }
    }
    let offset = report(&scene, &["."])["recordings"][1]["offset_seconds"].as_f64().unwrap();
    assert_near("its offset", offset, later, 0.4);
}

#[test]
fn the_page_has_the_ranks_and_draws_some_of_many_files() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::with_gpu());
    let mut browser = need!(Browser::start());
    add_team_recordings(&scene);
    let mut open = || {
        Running::start(&mut scene.gpuprof(&["report", "prof", "--html", "ranks.html"])).succeed();
        browser.open(&scene.path("ranks.html"));
        browser.assert_shows("#ranks", "straggler");
        browser.assert_shows("#ranks tbody tr:first-child", "Rank ");
        browser.act(json!(["point", "#ranks canvas >> nth=0", 0.5, 3 * 22 + 10]));
        browser.assert_shows("#tooltip", "Rank 3 on node2");
        browser.text("#profile")
    };
    assert!(!open().contains("Not all ranks"));

    for day in 1..=8 {
        for node in NODES {
            let file = fs::read(scene.path(&format!("prof/{node}.gpuprof"))).unwrap();
            let later = with_clock_ahead(&file, f64::from(day) * 86_400.0);
            fs::write(scene.path(&format!("prof/{node}.{day}.gpuprof")), later).unwrap();
        }
    }
    assert!(open().contains("16 of the 18 files"));
}
