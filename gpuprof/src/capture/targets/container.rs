//! Finds a Docker or Podman container's processes.

use std::{
    io,
    process::{Command, Stdio},
};

use super::{Cgroup, Targets, find_process};
use crate::capture::host::user::{self, invoker_name};
use crate::{problem::Problem, text};

const ENGINES: [&str; 2] = ["docker", "podman"];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin";
/// Programs that only ask a daemon or a scheduler to run a command.
const CLIENTS: [&str; 7] =
    ["docker", "docker-compose", "podman", "podman-remote", "nerdctl", "ctr", "kubectl"];

/// Its first process, and its cgroup, which also holds what `docker exec` starts.
pub fn find_container(name: &str) -> Result<Targets, Problem> {
    let what = format!("cannot attach to the container {}", text::printable(name));
    let mut refusals = Vec::new();
    for engine in ENGINES {
        // The user's own rootless containers are unknown to root's engine, and the other way round.
        let as_user = invoker_name().and_then(|_| first_pid(engine, name, true).ok());
        match as_user.map_or_else(|| first_pid(engine, name, false), Ok) {
            Ok(0) => return Err(Problem::new(what, "it is not running", format!("{engine} ps"))),
            Ok(pid) => {
                let pid = find_process(pid).map_err(|_| {
                    let cause =
                        format!("{engine} gives its pid as {pid}, which is no process here");
                    Problem::new(
                        what,
                        cause,
                        "run gpuprof on the container's host, outside any container",
                    )
                })?;
                return Ok(Targets {
                    pids: vec![pid],
                    cgroup: Cgroup::apart_for(pid),
                    slurm_job: None,
                    gpu_users: None,
                });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                refusals.push(format!("{engine}: {}", text::printable(&error.to_string())))
            }
        }
    }
    Err(match refusals.is_empty() {
        true => Problem::new(
            what,
            "neither docker nor podman is on PATH",
            "--cgroup, or -p with a pid in it",
        ),
        false => {
            Problem::new(what, refusals.join("; "), "a name or id from `docker ps` or `podman ps`")
        }
    })
}

fn first_pid(engine: &str, name: &str, is_as_user: bool) -> io::Result<u32> {
    let mut inspect = Command::new(engine);
    inspect.args(["container", "inspect", "--format", "{{.State.Pid}}", "--", name]);
    if is_as_user {
        user::will_run(&mut inspect);
    } else if invoker_name().is_some() {
        // sudo may have passed on the user's.
        inspect.env("PATH", SYSTEM_PATH);
    }
    let answer = inspect.stdin(Stdio::null()).output()?;
    let complaint =
        || text::from_bytes(&answer.stderr).lines().last().unwrap_or("no answer").to_owned();
    text::from_bytes(&answer.stdout).trim().parse().map_err(|_| io::Error::other(complaint()))
}

/// Whether this command's work is done in a container, by processes that are not its children.
pub fn is_container_client(command: &[String]) -> bool {
    command.first().is_some_and(|program| CLIENTS.contains(&text::file_name(program)))
}
