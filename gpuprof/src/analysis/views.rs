//! The views: each is a set of weighted paths, root first.

use super::{
    Profile,
    gpu::{Certainty, Gpu, Share},
};
use crate::recording::{Activity, Device, Frame, Process, Site, Stack, Thread};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// CPU time, waits of main threads and of threads that use CUDA, and a tower for each GPU
    #[default]
    Time,
    /// CPU time only
    Cpu,
    /// All the time of all threads
    Wall,
    /// Time spent waiting for the GIL
    Gil,
    /// Estimated GPU busy time, under the lines that launched work
    Gpu,
    /// Launches of kernels and graphs
    Launches,
    /// Requests to NVIDIA's kernel driver
    Ioctls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Calls,
}

/// One step of a path.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Gpu(&'a Device),
    Process(&'a Process),
    Thread(&'a Process, &'a Thread),
    Frame(&'a Frame),
    Wait(Activity),
    /// A few words that qualify, or stand in for, what follows.
    Mark(&'static str),
}

impl View {
    pub fn unit(self) -> Unit {
        match self {
            Self::Time | Self::Cpu | Self::Wall | Self::Gil | Self::Gpu => Unit::Nanoseconds,
            Self::Launches | Self::Ioctls => Unit::Calls,
        }
    }

    /// Calls `visit` with each path and its weight. A path may come more than once.
    pub fn visit<'a>(self, profile: &'a Profile, mut visit: impl FnMut(&[Node<'a>], u64)) {
        for (site, total) in &profile.by_site {
            let weight = match (self, site.activity) {
                (Self::Time, _) if profile.holds_up_job(site) => total.duration,
                (Self::Cpu, Activity::Running) | (Self::Gil, Activity::WaitingForGil) => {
                    total.duration
                }
                (Self::Wall, activity) if activity.is_state() => total.duration,
                (Self::Launches, Activity::Launch) | (Self::Ioctls, Activity::Ioctl) => total.count,
                _ => continue,
            };
            let mut path = match profile.names.owner(site.thread) {
                Some((process, thread)) => {
                    vec![Node::Process(process), Node::Thread(process, thread)]
                }
                None => vec![Node::Mark("unknown thread")],
            };
            push_site(&mut path, site);
            visit(&path, weight);
        }

        for gpu in profile.gpus().filter(|_| matches!(self, Self::Time | Self::Gpu)) {
            for (share, &time) in &gpu.shares {
                if self == Self::Time || !matches!(share, Share::Idle(_)) {
                    visit(&gpu_path(profile, gpu, share), time);
                }
            }
        }
    }

    /// Why this view of the profile would have nothing in it.
    pub fn why_empty(self, profile: &Profile) -> &str {
        let has_driver = profile.names.processes.values().any(|process| process.has_driver);
        match self {
            _ if profile.names.processes.is_empty() => "no process was recorded",
            Self::Time | Self::Cpu | Self::Wall => {
                "the job was never found running; it was asleep, or too brief"
            }
            Self::Gil => "no thread waited for the GIL",
            Self::Gpu => profile.why_no_gpu().unwrap_or("NVML never showed the job's GPUs busy"),
            _ if profile.lacks_ebpf() => "it was recorded without eBPF, which alone sees calls",
            _ if !has_driver => "the job has not loaded libcuda.so, so it has not used CUDA",
            Self::Launches => "the job launched nothing while it was recorded",
            Self::Ioctls => {
                "the job made no NVIDIA ioctl; most come when it starts or takes memory"
            }
        }
    }
}

fn gpu_path<'a>(profile: &'a Profile, gpu: &'a Gpu, share: &'a Share) -> Vec<Node<'a>> {
    let mut path = vec![Node::Gpu(&gpu.device)];
    match share {
        Share::Job { process, line, certainty } => {
            if *certainty == Certainty::MayIncludeOthers {
                path.push(Node::Mark("may include other processes"));
            }
            path.extend(profile.names.processes.get(process).map(Node::Process));
            if profile.gpus().filter(|gpu| gpu.worked_for(*process)).count() > 1 {
                path.push(Node::Mark("launches to any of its GPUs"));
            }
            match line {
                None if profile.lacks_ebpf() => path.push(Node::Mark("lines unknown without eBPF")),
                None => path.push(Node::Mark("no launch seen")),
                Some(line) if line.depth() == 0 => path.push(Node::Mark("no Python stack")),
                Some(line) => push_stack(&mut path, line),
            }
        }
        Share::Others => path.push(Node::Mark("other processes")),
        Share::Unknown => path.push(Node::Mark("owner unknown")),
        Share::Idle(site) => {
            path.push(Node::Mark("idle"));
            if let Some(site) = site {
                path.extend(profile.names.owner(site.thread).map(|owner| Node::Process(owner.0)));
                push_site(&mut path, site);
            }
        }
    }
    path
}

fn push_site<'a>(path: &mut Vec<Node<'a>>, site: &'a Site) {
    push_stack(path, &site.stack);
    if site.activity.is_state() && site.activity != Activity::Running {
        path.push(Node::Wait(site.activity));
    }
}

fn push_stack<'a>(path: &mut Vec<Node<'a>>, stack: &'a Stack) {
    let root = path.len();
    path.extend(stack.frames().map(Node::Frame));
    path[root..].reverse();
}
