//! A view in Google's pprof format.

mod tables;
mod wire;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use tables::Tables;
use wire::{Label, Sample, ValueType};

use super::{labels, summary};
use crate::{
    analysis::{GpuTimeSource, Node, Period, Profile, Unit, View},
    recording::SECOND,
};

const ESTIMATE: &str = "GPU time marked (estimated) is NVML's load. Where launches cannot be told \
                        apart, it stays on their common caller; --kernel-times separates them.";

pub struct Pprof {
    view: View,
    merges_workers: bool,
    tables: Tables,
    /// By locations and labels.
    weights: BTreeMap<(Vec<u64>, Vec<Label>), u64>,
    /// Of each file, on the wall clock.
    periods: Vec<Period>,
    sample_rate: u32,
    has_estimate: bool,
}

impl Pprof {
    pub fn new(view: View, merges_workers: bool) -> Self {
        Self {
            view,
            merges_workers,
            tables: Tables::new(),
            weights: BTreeMap::new(),
            periods: Vec::new(),
            sample_rate: 0,
            has_estimate: false,
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        self.view.visit(profile, |path, weight| {
            if weight > 0 {
                let locations = path.iter().rev().map(|&node| self.location(node)).collect();
                let labels = path.iter().flat_map(|&node| self.labels(node)).collect();
                let total = self.weights.entry((locations, labels)).or_default();
                *total = total.saturating_add(weight);
            }
        });
        if let Some(segment) = &profile.first_segment {
            let Period { start, end } = profile.period();
            let [start, end] = [start, end].map(|time| time.saturating_add(segment.unix_origin));
            self.periods.push(Period { start, end });
            self.sample_rate = self.sample_rate.max(segment.sample_rate);
        }
        for caveat in summary::caveats(profile, profile.shows_native()) {
            self.comment(&caveat);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn write(mut self, file: impl Write) -> io::Result<()> {
        let mut name = labels::view(self.view).replace('-', "_");
        if self.has_estimate {
            self.comment(ESTIMATE);
            name += if self.view == View::Time { "" } else { "_estimated" };
        }
        let unit = match self.view.unit() {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Calls => "count",
            Unit::Bytes => "bytes",
        };
        let kind = ValueType { name: self.tables.text(&name), unit: self.tables.text(unit) };
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);

        let mut profile = self.tables.file;
        (profile.sample_types, profile.period_type) = (vec![kind], Some(kind));
        let period = SECOND.checked_div(self.sample_rate.into()).filter(|_| self.view == View::Cpu);
        profile.period = signed(period.unwrap_or(1));
        self.periods.sort();
        profile.unix_time = signed(self.periods.first().map_or(0, |first| first.start));
        // Memory is a level. Readers would divide it by a duration.
        if !self.view.is_level() {
            profile.duration = signed(time_covered(&self.periods));
        }
        for ((locations, labels), weight) in self.weights {
            profile.samples.push(Sample { locations, values: vec![signed(weight)], labels });
        }
        let mut file = GzEncoder::new(file, Compression::default());
        file.write_all(&profile.encode_to_vec())?;
        file.finish()?.flush()
    }

    fn location(&mut self, node: Node<'_>) -> u64 {
        match node {
            Node::Frame(frame) => self.tables.frame(frame),
            _ if self.merges_workers => {
                self.tables.named(&labels::without_ids(&labels::node(node)))
            }
            _ => self.tables.named(&labels::node(node)),
        }
    }

    /// Ids are texts too, since some readers drop numeric labels.
    fn labels(&mut self, node: Node<'_>) -> Vec<Label> {
        let merged = || labels::without_ids(&labels::node(node)).into_owned();
        let pairs = match node {
            Node::Process(_) if self.merges_workers => vec![("process", merged())],
            Node::Thread(..) if self.merges_workers => vec![("thread", merged())],
            Node::Process(process) => {
                let rank = process.rank.as_ref().map(|rank| rank.number.to_string());
                vec![
                    ("process", labels::program(process)),
                    ("pid", process.pid.to_string()),
                    ("rank", rank.unwrap_or_default()),
                    ("host", process.host.clone()),
                ]
            }
            Node::Thread(process, thread) => {
                vec![("thread", thread.shown_name(process).into()), ("tid", thread.tid.to_string())]
            }
            Node::Gpu(device, basis) => {
                self.has_estimate |= basis == GpuTimeSource::Estimated;
                let basis =
                    if basis == GpuTimeSource::Estimated { "estimated" } else { "measured" };
                vec![("gpu", device.number()), ("gpu_time", basis.into())]
            }
            Node::Holder(Some(location)) => vec![("gpu", location.device.number())],
            Node::Wait(activity) => vec![("wait", labels::state(activity).into())],
            _ => return Vec::new(),
        };
        let label = |(key, text): (&str, String)| Label {
            key: self.tables.text(key),
            text: self.tables.text(&text),
        };
        pairs.into_iter().filter(|(_, text)| !text.is_empty()).map(label).collect()
    }

    fn comment(&mut self, text: &str) {
        let index = self.tables.text(text);
        if !self.tables.file.comments.contains(&index) {
            self.tables.file.comments.push(index);
        }
    }
}

/// Ranks that ran side by side count once, and the time between two runs not at all.
fn time_covered(in_order: &[Period]) -> u64 {
    let add = |(covered, until): (u64, u64), period: &Period| {
        (covered + period.cut(until).1.length(), until.max(period.end))
    };
    in_order.iter().fold((0, 0), add).0
}
