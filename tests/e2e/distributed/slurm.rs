//! Debian's Slurm, started on the two nodes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::Duration,
};

use serde_json::json;

use super::{
    cluster::Cluster,
    torchrun::{STEPS, arguments, assert_ranks, assert_straggler},
    *,
};
use crate::support::*;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
/// No one else can reach these nodes, so they take each other's word.
const SETTINGS: &str = "ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
PropagateResourceLimits=NONE
MailProg=/bin/true
MessageTimeout=60
SlurmdParameters=config_overrides
ReturnToService=2
PluginDir=PLUGINS
StateSaveLocation=HERE/state
SlurmdSpoolDir=HERE/spool-%n
SlurmctldPidFile=HERE/slurmctld.pid
SlurmdPidFile=HERE/slurmd-%n.pid
SlurmctldLogFile=HERE/slurmctld.log
SlurmdLogFile=HERE/slurmd-%n.log
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
";

struct Slurm<'a> {
    _daemons: [Running; 3],
    site: Site<'a>,
}

struct Site<'a> {
    cluster: Cluster<'a>,
    root: PathBuf,
}

impl Site<'_> {
    fn command(&self, node: usize, program: &str) -> Command {
        let mut command = self.cluster.command(node, self.root.join("usr").join(program));
        let libraries = self.root.join(LIBRARIES).display().to_string();
        command.env("LD_LIBRARY_PATH", format!("{libraries}:{libraries}/slurm-wlm"));
        command.env("SLURM_CONF", self.cluster.scene.path("slurm.conf"));
        command
    }
}

impl<'a> Slurm<'a> {
    fn start(scene: &'a Scene) -> Option<Self> {
        let site = Site { root: tool("slurm")?, cluster: Cluster::start(scene) };
        let text = |path: &Path| path.display().to_string();
        let plugins = text(&site.root.join(LIBRARIES).join("slurm-wlm"));
        let settings =
            SETTINGS.replace("HERE/", &text(&scene.path(""))).replace("PLUGINS", &plugins);
        fs::write(scene.path("slurm.conf"), settings).unwrap();

        let controller = Running::start(site.command(0, "sbin/slurmctld-wlm").arg("-D"));
        let step_daemon = site.root.join("usr/sbin/slurmstepd-wlm");
        let [first, second] = [0, 1].map(|node| {
            Running::start(
                site.command(node, "sbin/slurmd-wlm").args(["-D", "-d"]).arg(&step_daemon),
            )
        });
        let slurm = Self { _daemons: [controller, first, second], site };
        for _ in 0..600 {
            if slurm.run("sinfo", &["--noheader", "--format", "%D %t"]).finish().stdout
                == "2 idle\n"
            {
                return Some(slurm);
            }
            sleep(Duration::from_millis(100));
        }
        panic!("the nodes do not come up:\n{}", scene.read("slurmctld.log"));
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Running {
        Running::start(self.site.command(0, &format!("bin/{program}")).args(arguments))
    }

    /// Runs a task on each node.
    fn srun(&self, gpuprof: &[&str], command: &[String]) -> Running {
        let command = Vec::from_iter(command.iter().map(String::as_str));
        self.run(
            "srun",
            &[&["--nodes", "2", "--ntasks", "2", "--input", "none"], gpuprof, &command].concat(),
        )
    }
}

const RECORD: &[&str] = &[GPUPROF, "record", "-o", "prof/%j-%h", "--"];

#[test]
#[ignore = "long: the torchrun tests again, under Slurm"]
fn srun_leaves_a_recording_for_each_node_and_only_a_slow_rank_is_named() {
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let slurm = need!(Slurm::start(&scene));
    let slow = slurm.srun(RECORD, &arguments(&python, STEPS, 1, "slow")).succeed();
    let healthy = slurm.srun(RECORD, &arguments(&python, 3 * STEPS, 1, "none")).succeed();

    let first = report(&scene, &["prof/1-node1.gpuprof", "prof/1-node2.gpuprof"]);
    assert_ranks(&first, &[slow], "1");
    assert_straggler(&first, 1);
    let second = report(&scene, &["prof/2-node1.gpuprof", "prof/2-node2.gpuprof"]);
    assert_ranks(&second, &[healthy], "2");
    assert_names_no_rank(&second);

    let both = report(&scene, &["prof"]);
    assert_eq!(column(&both, "run"), json!([0, 0, 0, 0, 1, 1, 1, 1]));
    assert_eq!(finding(&both, "straggler")["figures"]["job"], "1");
}

#[test]
fn a_job_that_hangs_is_attached_to_by_its_id_and_the_odd_rank_is_named() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let python = need!(tool("pytorch/bin/python3"));
    let slurm = need!(Slurm::start(&scene));
    let mut job = slurm.srun(&["--unbuffered"], &arguments(&python, STEPS, 3, "stuck"));
    (0..4).for_each(|_| job.wait_for_stdout("training"));
    sleep(Duration::from_secs(2));

    let record = |node, id| {
        let mut record = slurm.site.cluster.command(node, GPUPROF);
        Running::start(record.args(["record", "--slurm-job", id, "-d", "3s", "-o", "prof/%j-%h"]))
    };
    record(1, "77").finish().assert_error(&["Slurm job 77", "which runs 1", "squeue --job 77"]);
    for recorder in [record(0, "1"), record(1, "1")] {
        let said = recorder.succeed().stderr;
        assert!(!said.contains("slurmd") && !said.contains("slurmctld"), "{said}");
    }
    slurm.run("scancel", &["--signal", "KILL", "1"]).succeed();

    let report = report(&scene, &["prof/1-node1.gpuprof", "prof/1-node2.gpuprof"]);
    assert_ranks(&report, &[job.finish()], "1");
    let hang = finding(&report, "hang");
    assert_eq!([&hang["rank"], &hang["figures"]["groups"]], [&json!(3), &json!([[0, 1, 2], [3]])]);
    assert_at(&hang["line"], &frame_at("train", "ddp.py", "stuck"));
    assert_at(&hang["evidence"][1]["line"], &frame_at("train", "ddp.py", "backward"));
    assert_eq!(report["verdict"]["kind"], "hung");
}

#[test]
fn tasks_are_ranks_and_a_cancelled_one_has_its_time_to_save() {
    share_cpus(Load::Light);
    let scene = need!(Scene::as_root());
    let slurm = need!(Slurm::start(&scene));
    let command = [Python::system().program, source("tests/workloads/graceful.py")];
    let gpuprof = [GPUPROF, "record", "-o", "%j/%r", "--"];
    let mut job = slurm.srun(&gpuprof, &command.map(|path| path.display().to_string()));
    (0..2).for_each(|_| job.wait_for_stdout("ready"));
    slurm.run("scancel", &["--signal", "TERM", "1"]).succeed();
    assert_eq!(job.finish().status.code(), Some(7));
    assert_eq!(scene.read("saved"), "saved\nsaved\n");

    let report = report(&scene, &["1"]);
    assert_eq!(column(&report, "file"), json!(["1/0.gpuprof", "1/1.gpuprof"]));
    assert_eq!(column(&report, "host"), json!(NODES));
}
