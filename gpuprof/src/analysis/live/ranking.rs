//! The rows of `top`'s table, and the stacks behind each.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::totals::{Key, Totals};
use crate::{
    analysis::{Place, View},
    frameworks::Ownership,
    recording::{Activity, Frame, FrameKind, Stack},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    #[default]
    Line,
    Process,
    Thread,
}

/// By key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Process(u32),
    Thread(u32),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Query {
    pub view: View,
    pub grouping: Grouping,
    pub is_all_time: bool,
    /// Whether a library's line stands for itself, and not the user's line that led there.
    pub is_innermost: bool,
    pub only: Option<Owner>,
}

/// What a row is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RowSubject {
    /// `None` for stacks with no Python frames.
    Line(Option<Frame>),
    Owner(Owner),
}

/// The kinds of a thread's time that have a column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Cpu,
    GpuWait,
    GilWait,
    OtherWait,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::GpuWait, Self::GilWait, Self::OtherWait];

    fn of(activity: Activity) -> Option<Self> {
        match activity {
            Activity::Running => Some(Self::Cpu),
            Activity::WaitingForGpu => Some(Self::GpuWait),
            Activity::WaitingForGil => Some(Self::GilWait),
            other => other.is_state().then_some(Self::OtherWait),
        }
    }
}

pub struct Row {
    pub subject: RowSubject,
    /// In the view's unit.
    pub amount: u64,
    pub launches: u64,
    by_state: [u64; State::ALL.len()],
    stacks: FxHashMap<(Stack, Activity), u64>,
}

impl Row {
    pub fn time(&self, state: State) -> u64 {
        self.by_state[state as usize]
    }

    /// Heaviest first.
    pub fn stacks(&self) -> Vec<(&Stack, Activity, u64)> {
        let stacks =
            self.stacks.iter().map(|((stack, activity), &amount)| (stack, *activity, amount));
        let mut stacks = Vec::from_iter(stacks);
        stacks.sort_by_key(|&(stack, _, amount)| (Reverse(amount), stack.depth()));
        stacks
    }
}

/// Heaviest first.
pub fn rank<'a>(
    totals: impl Iterator<Item = &'a Totals>,
    query: &Query,
    ownership: &Ownership,
) -> Vec<Row> {
    let mut rows = FxHashMap::<RowSubject, Row>::default();
    let entries = totals.flat_map(|totals| &totals.entries);
    for (key, weight) in entries.filter(|(key, _)| query.is_about(key)) {
        let is_shown = key.is_in(query.view);
        let is_launch = key.is_in(View::Launches);
        if !is_shown && !is_launch {
            continue;
        }
        let row = rows.entry(query.subject_of(key, ownership)).or_insert_with_key(|subject| Row {
            subject: subject.clone(),
            amount: 0,
            launches: 0,
            by_state: Default::default(),
            stacks: FxHashMap::default(),
        });
        row.launches += if is_launch { weight.amount } else { 0 };
        if is_shown {
            let stack = key.site.stack.clone();
            let activity = key.site.activity;
            row.amount = row.amount.saturating_add(weight.amount);
            let of_stack = row.stacks.entry((stack, activity)).or_default();
            *of_stack = of_stack.saturating_add(weight.amount);
            if let Some(state) = State::of(activity) {
                row.by_state[state as usize] += weight.amount;
            }
        }
    }
    let mut rows = Vec::from_iter(rows.into_values().filter(|row| row.amount > 0));
    // Sleeping threads weigh exactly the same, and must not trade places every second.
    rows.sort_by_cached_key(|row| {
        let order = match &row.subject {
            RowSubject::Line(frame) => {
                frame.as_ref().map(|frame| (Some(frame.file.clone()), frame.line))
            }
            RowSubject::Owner(Owner::Process(key) | Owner::Thread(key)) => Some((None, *key)),
        };
        (Reverse(row.amount), order)
    });
    rows
}

impl Query {
    fn is_about(&self, key: &Key) -> bool {
        self.only.is_none_or(|only| {
            only == Owner::Process(key.process) || only == Owner::Thread(key.site.thread)
        })
    }

    fn subject_of(&self, key: &Key, ownership: &Ownership) -> RowSubject {
        match self.grouping {
            Grouping::Line => RowSubject::Line(self.line_of(&key.site.stack, ownership).cloned()),
            Grouping::Thread if key.site.thread != 0 => {
                RowSubject::Owner(Owner::Thread(key.site.thread))
            }
            // Memory belongs to no thread.
            Grouping::Process | Grouping::Thread => RowSubject::Owner(Owner::Process(key.process)),
        }
    }

    fn line_of<'a>(&self, stack: &'a Stack, ownership: &Ownership) -> Option<&'a Frame> {
        let innermost =
            |kinds: &[FrameKind]| stack.frames().find(|frame| kinds.contains(&frame.kind));
        let line = match self.is_innermost {
            true => innermost(&[FrameKind::Python, FrameKind::Native]),
            false => Place::own_line(stack, ownership),
        };
        line.or_else(|| innermost(&[FrameKind::Gap]))
    }
}
