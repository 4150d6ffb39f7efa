//! Where one rank's own time goes, in a form that can be held against the other ranks'.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Place, report::Hotspot},
    frameworks::{Ownership, is_loading},
    recording::{Frame, Site, Stack},
    text::file_name,
};

/// What is lighter than so many others counts as nothing.
const MOST_LINES: usize = 64;
const MOST_PLACES: usize = 64;

/// A file's name, a function and a line. Hosts may keep the file in different folders.
type Line = (Arc<str>, Arc<str>, u32);

#[derive(Clone, Default)]
struct Habit {
    time: u64,
    blocked: u64,
    /// The heaviest of its stacks, with its time.
    example: (Stack, u64),
    is_loading: bool,
}

#[derive(Default)]
pub struct RankTimeBreakdown {
    ownership: Ownership,
    /// By the user's own line, and by that with the library's innermost function.
    lines: FxHashMap<Line, Habit>,
    places: FxHashMap<(Line, Line), Habit>,
}

/// The line at which a rank spent most beyond what the others did.
pub struct Excess {
    pub spot: Option<Hotspot>,
    pub time: u64,
    /// The median of the others.
    pub usual: u64,
    pub blocked: u64,
    pub is_loading: bool,
}

impl RankTimeBreakdown {
    pub fn new(sites: &[(&Site, u64)], ownership: &Ownership) -> Self {
        let mut by_place = FxHashMap::<Place<'_>, (Habit, Option<&Site>)>::default();
        for &(site, time) in sites {
            let Some(place) = Place::of(&site.stack, ownership) else { continue };
            let (habit, heaviest) = by_place.entry(place).or_default();
            *heaviest = if time >= habit.example.1 { Some(site) } else { *heaviest };
            let blocked = if site.activity.is_blocked() { time } else { 0 };
            habit.add(&Habit {
                time,
                blocked,
                example: (site.stack.clone(), time),
                is_loading: false,
            });
        }
        let mut by_line = FxHashMap::<&Frame, Habit>::default();
        let mut heaviest = Vec::from_iter(by_place);
        heaviest.sort_unstable_by_key(|(_, (habit, _))| Reverse(habit.time));
        let mut habits = Self { ownership: ownership.clone(), ..Self::default() };
        for (index, (place, (mut habit, site))) in heaviest.into_iter().enumerate() {
            if index < MOST_PLACES {
                habit.is_loading = site.is_some_and(|site| is_loading(&site.stack));
                let inner = line_of(place.frame);
                let key = (line_of(place.own()), (inner.0, inner.1, 0));
                habits.places.entry(key).or_default().add(&habit);
            }
            by_line.entry(place.own()).or_default().add(&habit);
        }
        let mut lines = Vec::from_iter(by_line);
        lines.sort_unstable_by_key(|(_, habit)| Reverse(habit.time));
        for (line, habit) in lines.into_iter().take(MOST_LINES) {
            habits.lines.entry(line_of(line)).or_default().add(&habit);
        }
        habits
    }

    /// Each of `others` comes with what its times must be multiplied by to compare with these.
    pub fn excess(&self, others: &[(&Self, f64)]) -> Option<Excess> {
        let usual = |time_in: &dyn Fn(&Self) -> Option<u64>| {
            let times =
                others.iter().map(|(it, scale)| (time_in(it).unwrap_or(0) as f64 * scale) as u64);
            let mut times = Vec::from_iter(times);
            times.sort_unstable();
            times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(0)
        };
        let lines = self
            .lines
            .iter()
            .map(|(line, habit)| (line, habit, usual(&|it| Some(it.lines.get(line)?.time))));
        let (line, habit, usually) =
            lines.max_by_key(|&(line, habit, usual)| (habit.time.saturating_sub(usual), line))?;

        // Under a framework, one line of the user's stands for the whole job.
        let places = self.places.iter().filter(|(key, _)| key.0 == *line);
        let places =
            places.map(|(key, habit)| (habit, usual(&|it| Some(it.places.get(key)?.time))));
        let inner = places.max_by_key(|(habit, usual)| habit.time.saturating_sub(*usual));
        let inner = inner.filter(|(inner, usual)| {
            inner.time.saturating_sub(*usual) > habit.time.saturating_sub(usually) / 2
        });
        let (habit, usual) = inner.unwrap_or((habit, usually));
        let spot = Place::of(&habit.example.0, &self.ownership).map(|place| Hotspot {
            line: place.own().clone(),
            inside: place.caller.filter(|_| inner.is_some()).map(|_| place.frame.clone()),
            is_inferred: place.is_inferred,
        });
        let Habit { time, blocked, is_loading, .. } = *habit;
        (time > usual).then_some(Excess { spot, time, usual, blocked, is_loading })
    }
}

impl Habit {
    fn add(&mut self, other: &Self) {
        self.time = self.time.saturating_add(other.time);
        self.blocked = self.blocked.saturating_add(other.blocked);
        if other.example.1 >= self.example.1 {
            (self.example, self.is_loading) = (other.example.clone(), other.is_loading);
        }
    }
}

fn line_of(frame: &Frame) -> Line {
    (file_name(&frame.file).into(), frame.name.clone(), frame.line)
}
