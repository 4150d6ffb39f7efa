//! Two nodes, each with its own name, PIDs, shared memory and network. One cable joins them, and none
//! leads out.

use std::{ffi::OsStr, fs, process::Command};

use super::NODES;
use crate::support::*;

/// As the first process of its node it reaps the orphans, and its end ends all the others.
const INIT: &str = "import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print('up', flush=True)
sys.stdin.read()";

pub struct Cluster<'a> {
    pub scene: &'a Scene,
    nodes: [Running; 2],
}

impl<'a> Cluster<'a> {
    pub fn start(scene: &'a Scene) -> Self {
        let hosts = "127.0.0.1 localhost\n10.77.0.1 node1\n10.77.0.2 node2\n";
        fs::write(scene.path("hosts"), hosts).unwrap();
        // A name server cannot be reached, and asking one would only take time.
        fs::write(scene.path("names"), "passwd: files\ngroup: files\nhosts: files\n").unwrap();
        let nodes = NODES.map(|name| {
            // OpenMP names a file in /dev/shm by its PID, and aborts if the other node's twin has it.
            let script = format!(
                "hostname {name} && mount --bind hosts /etc/hosts && mount --bind names /etc/nsswitch.conf \
                 && mount -t tmpfs tmpfs /dev/shm && ip link set lo up && exec python3 -c \"$0\""
            );
            let mut unshare = scene.command("unshare");
            unshare.args(["--net", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c", &script, INIT]);
            let mut node = Running::start(&mut unshare);
            node.wait_for_stdout("up");
            node
        });
        let [first, second] = nodes.each_ref().map(Running::pid);
        let cable = format!(
            "--net --target {first} ip link add cable type veth peer name cable netns {second}"
        );
        Running::start(scene.command("nsenter").args(cable.split(' '))).succeed();

        let cluster = Self { scene, nodes };
        for node in 0..2 {
            let script = format!(
                "ip address add 10.77.0.{}/24 dev cable && ip link set cable up && ip route",
                node + 1
            );
            let routes =
                Running::start(cluster.command(node, "sh").args(["-c", &script])).succeed().stdout;
            assert!(routes.lines().all(|route| route.starts_with("10.77.0.0/24 ")), "{routes}");
        }
        cluster
    }

    pub fn command(&self, node: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.scene.command("nsenter");
        let pid = self.nodes[node].pid();
        command.args(["--net", "--uts", "--mount", "--target", &pid.to_string()]);
        command.arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        command.arg(format!("--wd={}", self.scene.path("").display())).arg(program);
        command
    }
}
