//! Finds the processes that run CUDA work, for `--all-gpu`, and says which it may have missed.

use std::collections::BTreeSet;

use crate::{
    capture::sink::RecordBuffer,
    native::Task,
    nvml,
    problem::Problem,
    recording::{Device, Gap, Metric, ProcessReading, Record},
    text::short_list,
};

const WHAT: &str = "cannot attach to the processes on the GPUs";
const BETWEEN_LISTS: &str =
    "--all-gpu finds new processes in NVML's lists, so one that lasts under a second may go unseen";

#[derive(Default)]
pub struct GpuUsers {
    /// Those that were on a GPU at the start.
    pub(super) first: BTreeSet<u32>,
    /// What kept others from being found then.
    pub caveats: Vec<String>,
    noted_gaps: BTreeSet<(u32, Metric)>,
    /// Whom NVML has listed since, and whom it has credited with load.
    listed: BTreeSet<u32>,
    with_load: BTreeSet<u32>,
    recorded: BTreeSet<u32>,
    late: BTreeSet<u32>,
}

impl GpuUsers {
    /// Those on any GPU now. Fails if there is none.
    pub fn find() -> Result<Self, Problem> {
        let is_needed = |metric: Metric| metric.hides_processes() || metric == Metric::Driver;
        let records = nvml::survey(is_needed)
            .map_err(|problem| refusal(problem.what_and_why(), &problem.fix))?;
        let first = BTreeSet::from_iter(processes(&records).filter_map(ProcessReading::cuda_user));
        if first.is_empty() {
            return Err(why_none(&records));
        }
        let mut users = Self { first, ..Default::default() };
        users.caveats = users.explain_new_gaps(&records);
        Ok(users)
    }

    /// Takes NVML's readings, and returns the processes that they show on a GPU.
    pub fn add_readings(&mut self, readings: &[Record], sink: &mut RecordBuffer) -> Vec<u32> {
        sink.note(BETWEEN_LISTS.into());
        self.explain_new_gaps(readings).into_iter().for_each(|text| sink.note(text));
        let users = Vec::from_iter(processes(readings).filter_map(ProcessReading::cuda_user));
        self.listed.extend(&users);
        let loads = processes(readings).filter(|seen| seen.busy_percent.is_some() && seen.pid != 0);
        self.with_load.extend(loads.map(|seen| seen.pid));
        users
    }

    /// `pids` are being recorded, and `late` are those among them that were attached just now.
    pub fn mark_recorded(&mut self, pids: impl Iterator<Item = u32>, late: &[u32]) {
        self.recorded.extend(pids);
        self.late.extend(late);
    }

    /// Notes who was recorded only in part, or not at all.
    pub fn conclude(mut self, sink: &mut RecordBuffer) {
        // One that lives on and was never listed only draws graphics.
        let has_ended = |pid: &&u32| Task::living_in(**pid).next().is_none();
        self.listed.extend(self.with_load.iter().filter(has_ended));
        let missed = &self.listed - &self.recorded;
        for (pids, what) in [
            (self.late, "found on a GPU after the start, and recorded only from then on"),
            (missed, "seen on a GPU, but too briefly or too late to be recorded"),
        ] {
            if !pids.is_empty() {
                sink.note(format!("pid {}: {what}", short_list(pids)));
            }
        }
    }

    fn explain_new_gaps(&mut self, records: &[Record]) -> Vec<String> {
        let is_news = |index, gap: &Gap| {
            gap.metric().hides_processes() && self.noted_gaps.insert((index, gap.metric()))
        };
        let gaps = Gap::explain_by_gpu(devices(records), is_news);
        gaps.iter().map(|gap| format!("--all-gpu may miss processes on {gap}")).collect()
    }
}

fn why_none(records: &[Record]) -> Problem {
    let gravest = devices(records).flat_map(Device::listing_gaps).min_by_key(|gap| gap.metric);
    match Gap::by_cause(gravest).pop() {
        Some((cause, gap)) => refusal(format!("none is found, but {cause}"), &gap.fix),
        None => Problem::new(
            WHAT,
            "NVML lists no process that uses CUDA",
            "start the job first, or `gpuprof record -- COMMAND`",
        ),
    }
}

fn refusal(cause: String, fix: &str) -> Problem {
    let or = if fix.is_empty() { "" } else { "; or " };
    Problem::new(WHAT, cause, format!("{fix}{or}name the job with -p"))
}

fn devices(records: &[Record]) -> impl Iterator<Item = &Device> {
    records.iter().filter_map(|record| match record {
        Record::Device(device) => Some(device),
        _ => None,
    })
}

fn processes(records: &[Record]) -> impl Iterator<Item = &ProcessReading> {
    records.iter().filter_map(|record| match record {
        Record::ProcessReading(reading) => Some(reading),
        _ => None,
    })
}
