//! The part that each of a job's threads plays: which run its loop, and which only help.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Profile, names::Names};
use crate::{
    frameworks::{AUTOGRAD_THREAD, Rest, Role},
    recording::{Activity, FrameKind, Site, Stack, Sum},
};

/// Of each process's threads that launch, only so many are kept once they have ended.
const MOST_LOOPS: usize = 16;
/// A thread with under one part in so many of the busiest one's launches has only set things up.
const LEAST_SHARE: u64 = 100;

/// The threads that launch work from Python code of their own, as the records come.
#[derive(Default)]
pub struct Loops {
    /// By process: each thread with its count of launches, the busiest first.
    threads: FxHashMap<u32, Vec<(u32, u64)>>,
}

impl Names {
    pub(super) fn add_launches(&mut self, sum: &Sum) {
        let Some(thread) = self.threads.get(&sum.site.thread) else { return };
        let line = sum.site.stack.to_python_line().split();
        if line.is_none_or(|(frame, _)| frame.kind == FrameKind::Inferred)
            || thread.name.starts_with(AUTOGRAD_THREAD)
        {
            return;
        }
        let loops = self.loops.threads.entry(thread.process).or_default();
        match loops.iter_mut().find(|(key, _)| *key == thread.key) {
            Some((_, count)) => *count = count.saturating_add(sum.weighted_count()),
            None => {
                if loops.len() >= MOST_LOOPS {
                    loops.retain(|(key, _)| self.threads[key].end.is_none());
                    loops.truncate(MOST_LOOPS);
                }
                loops.push((thread.key, sum.weighted_count()));
            }
        }
        loops.sort_by_key(|&(_, count)| Reverse(count));
    }

    /// The threads of a process that feed a GPU, the busiest first. Autograd's only work for them.
    pub fn loop_threads(&self, process: u32) -> impl Iterator<Item = u32> {
        let threads = self.loops.threads.get(&process).map_or(&[][..], Vec::as_slice);
        let least = threads.first().map_or(0, |&(_, most)| most / LEAST_SHARE);
        threads.iter().take_while(move |&&(_, count)| count > least).map(|&(thread, _)| thread)
    }

    pub fn is_loop_thread(&self, thread: u32) -> bool {
        let process = self.threads.get(&thread).map_or(0, |thread| thread.process);
        self.loop_threads(process).any(|other| other == thread)
    }

    /// Why the thread of `site` is not working on the job there. A result that the loop itself
    /// waits for is part of its work.
    pub fn rest_at(&self, site: &Site) -> Option<Rest> {
        Rest::of(site, self.is_main_thread(site.thread))
            .filter(|&rest| rest != Rest::AwaitingResult || !self.is_loop_thread(site.thread))
    }

    /// As [`Self::rest_at`], for explaining a GPU's idle time. Until there is a loop, a thread that
    /// waits for a result may be the one that will run it.
    pub fn rest_beside_loop(&self, site: &Site) -> Option<Rest> {
        self.rest_at(site)
            .filter(|&rest| rest != Rest::AwaitingResult || self.has_loop_below(site.thread))
    }

    /// Whether a thread other than this one, in its process or one below it, runs a loop.
    pub fn has_loop_below(&self, thread: u32) -> bool {
        let Some((own, _)) = self.owner(thread) else { return false };
        let processes = self.loops.threads.keys().filter_map(|key| self.processes.get(key));
        let mut below = processes.filter(|process| {
            process.key == own.key || self.ancestors(process).any(|above| above.key == own.key)
        });
        below.any(|process| self.loop_threads(process.key).any(|other| other != thread))
    }
}

impl Profile {
    pub fn role_of(&self, thread: u32) -> Option<Role> {
        let of_process = || {
            let main = self.names.main_thread(self.names.threads.get(&thread)?.process)?;
            self.roles.get(&main).copied()
        };
        self.roles.get(&thread).copied().or_else(of_process)
    }

    /// Reads from the stack in which each thread was longest what it is for, and what was started.
    pub(super) fn identify_threads(&mut self) {
        let mut longest = FxHashMap::<u32, (u64, &Stack)>::default();
        for ((site, _), tally) in &self.by_site {
            let time = tally.total.duration;
            if site.activity.is_state()
                && longest.get(&site.thread).is_none_or(|&(most, _)| time > most)
                && site.stack.to_python_line().depth() > 0
            {
                longest.insert(site.thread, (time, &site.stack));
            }
        }
        for (thread, (_, stack)) in longest {
            self.ownership.learn(stack);
            self.roles.extend(Role::of(stack).map(|role| (thread, role)));
        }
    }

    /// Whether this is CPU time or a wait that can hold the job up. The rest is noise: the waits
    /// of other threads, and whatever a helper does to pass the time.
    pub(super) fn holds_up_job(&self, site: &Site) -> bool {
        let thread = site.thread;
        let matters = site.activity == Activity::Running
            || site.activity.is_state()
                && (self.names.is_main_thread(thread) || self.cuda_threads.contains(&thread));
        matters
            && match self.names.rest_at(site) {
                Some(Rest::Idle) => false,
                Some(Rest::Joining | Rest::AwaitingResult) => !self.names.has_loop_below(thread),
                None => true,
            }
    }
}
