//! What the report says about each file itself, so that its profile need not be kept.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::memory_curves;
use crate::{
    analysis::{GpuTimeSource, Profile},
    output::summary,
    recording::{Activity, DataKind, Origin},
    text::{MASK, shell_word, short_list},
    units::{counted, seconds, time, wall_clock},
};

/// More files than this are summed up in one line.
const MAX_LISTED: usize = 4;

pub struct RecordingSummary {
    pub name: String,
    pub duration: u64,
    pub is_trace: bool,
    pub sees_calls: bool,
    pub has_lost_nothing: bool,
    /// Whether no flag leaves out any of its processes.
    pub has_all_processes: bool,
    /// An element of `recordings`.
    pub json: Value,
    /// How to record it again with its kernels measured, if they were not.
    pub measure_command: Option<String>,
    /// Why it ends early.
    pub damage: Option<String>,
    /// The lines for its memory over the whole run.
    pub curves: Vec<String>,
    host: String,
    processes: usize,
    extent: Vec<String>,
    notes: Vec<String>,
}

pub struct Files {
    pub read: Vec<RecordingSummary>,
    /// A sentence for each that could not be used.
    pub left_out: Vec<String>,
}

impl RecordingSummary {
    pub fn new(profile: &Profile, name: String) -> Self {
        let is_trace = profile.origin() == Origin::Trace;
        Self {
            duration: profile.duration(),
            is_trace,
            sees_calls: profile.can_hold(DataKind::DriverCalls),
            has_lost_nothing: profile.losses.is_empty() && !is_trace,
            has_all_processes: profile.selection.has_everyone(),
            json: recording(profile, &name),
            measure_command: measure_command(profile),
            damage: None,
            curves: memory_curves::lines(profile),
            host: profile.host().into(),
            processes: summary::process_count(profile),
            extent: summary::extent(profile),
            notes: notes(profile),
            name,
        }
    }
}

impl Files {
    pub fn duration(&self) -> u64 {
        self.read.iter().map(|file| file.duration).max().unwrap_or(0)
    }

    /// How much was recorded.
    pub(super) fn extent(&self) -> Vec<String> {
        if self.read.len() <= MAX_LISTED {
            return self.lines(|file| &file.extent);
        }
        let mut hosts =
            Vec::from_iter(self.read.iter().map(|file| &file.host).filter(|host| !host.is_empty()));
        hosts.sort_unstable();
        hosts.dedup();
        let hosts = (!hosts.is_empty())
            .then(|| format!(" on {}", counted(hosts.len() as u64, "host", "hosts")));
        vec![format!(
            "Read {} of up to {}, with {}{}.",
            counted(self.read.len() as u64, "file", "files"),
            time(self.duration()),
            counted(
                self.read.iter().map(|file| file.processes as u64).sum(),
                "process",
                "processes"
            ),
            hosts.unwrap_or_default()
        )]
    }

    /// With several files, each line names its file.
    pub(super) fn lines(&self, of: fn(&RecordingSummary) -> &Vec<String>) -> Vec<String> {
        let named = |file: &RecordingSummary, line: &String| match self.read.len() {
            1 => line.clone(),
            _ => format!("{}: {line}", file.name),
        };
        self.read.iter().flat_map(|file| of(file).iter().map(|line| named(file, line))).collect()
    }

    /// What is missing. A note that only some files have names them.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut files_by_note = IndexMap::<&String, Vec<&String>>::new();
        for file in &self.read {
            file.notes
                .iter()
                .for_each(|note| files_by_note.entry(note).or_default().push(&file.name));
        }
        let (common, own): (Vec<_>, Vec<_>) =
            files_by_note.into_iter().partition(|(_, names)| names.len() >= self.read.len());
        let damage = self
            .read
            .iter()
            .filter_map(|file| Some(format!("{}: {}.", file.name, file.damage.as_ref()?)));
        let own = own.into_iter().map(|(note, names)| format!("{}: {note}", short_list(names)));
        let common = common.into_iter().map(|(note, _)| note.clone());
        self.left_out.iter().cloned().chain(damage).chain(common).chain(own).collect()
    }
}

fn recording(profile: &Profile, name: &str) -> Value {
    json!({
        "file": name,
        "cost": profile.last_checkpoint.cost.map(|cost| json!({
            "budget_percent": cost.budget.map(|share| (f64::from(share) * 1e4).round() / 100.0),
            "estimated_thread_percent": f64::from(cost.thread_share) * 100.0,
            "skipped_calls": cost.skipped_calls,
            "skipped_switches": cost.skipped_switches,
            "unprobed_launches": cost.unprobed_launches,
        })),
        "kind": if profile.origin() == Origin::Trace { "trace" } else { "recording" },
        "host": Some(profile.host()).filter(|host| !host.is_empty()),
        "started": profile.wall_clock(0).map(wall_clock),
        "offset_seconds": seconds(profile.selection.offset),
        "from_seconds": seconds(profile.period().start),
        "to_seconds": seconds(profile.period().end),
        "processes": summary::process_count(profile),
        "launches": (profile.can_hold(DataKind::DriverCalls)).then(|| profile.total(Activity::Launch).count),
        "memory_curves": memory_curves::json(profile),
    })
}

fn notes(profile: &Profile) -> Vec<String> {
    let processes = &profile.names.processes;
    let has_no_python = profile.can_hold(DataKind::CpuSamples)
        && !processes.is_empty()
        && processes.values().all(|process| process.python.is_empty());
    let no_python = "No Python frames: no process of the job was found running CPython.";
    let no_nvml = profile.provenance.why_no_nvml().filter(|_| profile.why_no_gpu().is_none());
    let mut notes = Vec::from_iter(has_no_python.then(|| no_python.to_owned()));
    notes.extend(profile.why_no_gpu().map(|why| format!("No GPU data: {why}.")));
    notes.extend(no_nvml.map(|why| format!("Note: {why}.")));
    notes.extend(summary::caveats(profile, true));
    notes
}

fn measure_command(profile: &Profile) -> Option<String> {
    const MAX_LENGTH: usize = 200;
    profile.gpus().find(|gpu| profile.gpu_time(gpu).1 == GpuTimeSource::Estimated)?;
    let words = profile.names.processes.values().next()?.command.iter();
    let command = Vec::from_iter(words.map(|word| shell_word(word))).join(" ");
    let can_be_pasted = (1..=MAX_LENGTH).contains(&command.len()) && !command.contains(MASK);
    let command = if can_be_pasted { &command } else { "COMMAND" };
    Some(format!("gpuprof record --kernel-times -- {command}"))
}
