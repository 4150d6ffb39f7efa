//! Where one rank's own time goes, in a form that can be compared with the other ranks'.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Place, report::hotspot::Hotspot},
    frameworks::{Ownership, is_loading},
    recording::{Frame, Site, Stack},
    text::file_name,
};

/// Only so many of the heaviest are kept. The rest count as zero.
const MAX_LINES: usize = 64;
const MAX_PLACES: usize = 64;

/// A file's name, a function and a line. Hosts may keep the file in different folders.
type Line = (Arc<str>, Arc<str>, u32);

#[derive(Clone, Default)]
struct LineTime {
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
    lines: FxHashMap<Line, LineTime>,
    places: FxHashMap<(Line, Line), LineTime>,
}

/// The line at which a rank spent most beyond what the others did.
pub struct ExcessTime {
    pub hotspot: Option<Hotspot>,
    pub time: u64,
    /// The median of the others.
    pub usual: u64,
    pub blocked: u64,
    pub is_loading: bool,
}

impl RankTimeBreakdown {
    pub fn new(sites: &[(&Site, u64)], ownership: &Ownership) -> Self {
        let mut by_place = FxHashMap::<Place<'_>, (LineTime, Option<&Site>)>::default();
        for &(site, time) in sites {
            let Some(place) = Place::of(&site.stack, ownership) else { continue };
            let (spent, heaviest) = by_place.entry(place).or_default();
            *heaviest = if time >= spent.example.1 { Some(site) } else { *heaviest };
            let blocked = if site.activity.is_blocked() { time } else { 0 };
            spent.add(&LineTime {
                time,
                blocked,
                example: (site.stack.clone(), time),
                is_loading: false,
            });
        }
        let mut by_line = FxHashMap::<&Frame, LineTime>::default();
        let mut heaviest = Vec::from_iter(by_place);
        heaviest.sort_unstable_by_key(|(_, (spent, _))| Reverse(spent.time));
        let mut breakdown = Self { ownership: ownership.clone(), ..Self::default() };
        for (index, (place, (mut spent, site))) in heaviest.into_iter().enumerate() {
            if index < MAX_PLACES {
                spent.is_loading = site.is_some_and(|site| is_loading(&site.stack));
                let inner = line_of(place.frame);
                let key = (line_of(place.own()), (inner.0, inner.1, 0));
                breakdown.places.entry(key).or_default().add(&spent);
            }
            by_line.entry(place.own()).or_default().add(&spent);
        }
        let mut lines = Vec::from_iter(by_line);
        lines.sort_unstable_by_key(|(_, spent)| Reverse(spent.time));
        for (line, spent) in lines.into_iter().take(MAX_LINES) {
            breakdown.lines.entry(line_of(line)).or_default().add(&spent);
        }
        breakdown
    }

    /// Each of `others` comes with the factor that makes its times comparable with these.
    pub fn excess(&self, others: &[(&Self, f64)]) -> Option<ExcessTime> {
        let usual = |time_in: &dyn Fn(&Self) -> Option<u64>| {
            let times = others
                .iter()
                .map(|(other, scale)| (time_in(other).unwrap_or(0) as f64 * scale) as u64);
            let mut times = Vec::from_iter(times);
            times.sort_unstable();
            times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(0)
        };
        let lines = self
            .lines
            .iter()
            .map(|(line, spent)| (line, spent, usual(&|other| Some(other.lines.get(line)?.time))));
        let (line, spent, line_usual) =
            lines.max_by_key(|&(line, spent, usual)| (spent.time.saturating_sub(usual), line))?;

        // Under a framework, one line of the user's stands for the whole job.
        let places = self.places.iter().filter(|(key, _)| key.0 == *line);
        let places =
            places.map(|(key, spent)| (spent, usual(&|other| Some(other.places.get(key)?.time))));
        let inner = places.max_by_key(|(spent, usual)| spent.time.saturating_sub(*usual));
        let inner = inner.filter(|(inner, usual)| {
            inner.time.saturating_sub(*usual) > spent.time.saturating_sub(line_usual) / 2
        });
        let (spent, usual) = inner.unwrap_or((spent, line_usual));
        let hotspot = Place::of(&spent.example.0, &self.ownership).map(|place| Hotspot {
            line: place.own().clone(),
            inside: place.caller.filter(|_| inner.is_some()).map(|_| place.frame.clone()),
            is_inferred: place.is_inferred,
        });
        let LineTime { time, blocked, is_loading, .. } = *spent;
        (time > usual).then_some(ExcessTime { hotspot, time, usual, blocked, is_loading })
    }
}

impl LineTime {
    fn add(&mut self, other: &Self) {
        self.time = self.time.saturating_add(other.time);
        self.blocked = self.blocked.saturating_add(other.blocked);
        if other.example.1 >= self.example.1 {
            self.example = other.example.clone();
            self.is_loading = other.is_loading;
        }
    }
}

fn line_of(frame: &Frame) -> Line {
    (file_name(&frame.file).into(), frame.name.clone(), frame.line)
}
