//! Finds a Docker or Podman container's processes.

use std::{
    io,
    process::{Command, Stdio},
};

use super::{Cgroup, Targets, find_process, user::Invoker};
use crate::{problem::Problem, text};

const ENGINES: [&str; 2] = ["docker", "podman"];
/// Programs that only ask a daemon or a scheduler to run a command.
const CLIENTS: [&str; 7] =
    ["docker", "docker-compose", "podman", "podman-remote", "nerdctl", "ctr", "kubectl"];

/// Its first process, and its cgroup, which also holds what `docker exec` starts.
pub fn find_container(name: &str) -> Result<Targets, Problem> {
    let what = format!("cannot attach to the container {}", text::printable(name));
    let mut refusals = Vec::new();
    for engine in ENGINES {
        // The user's own rootless containers are unknown to root's engine, and the other way round.
        let as_user =
            Invoker::behind_sudo().and_then(|user| first_pid(engine, name, Some(user)).ok());
        match as_user.map_or_else(|| first_pid(engine, name, None), Ok) {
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
                return Ok(Targets { pids: vec![pid], cgroup: Cgroup::apart_for(pid) });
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

fn first_pid(engine: &str, name: &str, user: Option<Invoker>) -> io::Result<u32> {
    let mut inspect = Command::new(engine);
    inspect.args(["container", "inspect", "--format", "{{.State.Pid}}", "--", name]);
    if let Some(user) = user {
        user.will_run(&mut inspect);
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
