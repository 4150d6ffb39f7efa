//! Writes the records of a made-up job. Times are milliseconds.

use crate::{
    analysis::{Profile, ProfileOptions, Purpose},
    recording::{
        Activity, Checkpoint, Detail, Device, DeviceReading, Frame, FrameKind, MILLISECOND, Pause,
        Process, ProcessReading, Rank, Record, Segment, Site, Source, Stack, Sum, TensorTotals,
        Thread, Wait,
    },
};

pub const PID: u32 = 100;
const SCRIPT: &str = "/project/train.py";
const PROCESS: u32 = 1;
const MAIN_THREAD: u32 = 2;
/// NVML is read, and launches are summed, this often.
const TICK: u64 = 100;

/// One process with one thread.
pub struct Job {
    host: String,
    length: u64,
    process: Process,
    /// Each with the time by which a recorder would have written it.
    records: Vec<(u64, Record)>,
}

/// A line of the user's script.
pub fn line(number: u32) -> Stack {
    python(&Stack::default(), SCRIPT, "train", number)
}

/// `caller`, and then a function of an installed package.
pub fn library(caller: &Stack, path: &str, function: &str) -> Stack {
    python(caller, &format!("/venv/lib/python3.12/site-packages/{path}"), function, 1)
}

pub fn cuda(caller: &Stack, function: &str) -> Stack {
    caller.push(Frame::named(FrameKind::Cuda, function))
}

fn python(caller: &Stack, file: &str, function: &str, line: u32) -> Stack {
    caller.push(Frame { file: file.into(), line, ..Frame::named(FrameKind::Python, function) })
}

fn site(stack: Stack, activity: Activity) -> Site {
    Site { thread: MAIN_THREAD, stack, activity }
}

impl Job {
    pub fn lasting(length: u64) -> Self {
        let process =
            Process { key: PROCESS, pid: PID, python: "3.12".into(), ..Process::default() };
        Self { host: "node".into(), length, process, records: Vec::new() }
    }

    /// Makes it one of four ranks, each on a host of its own.
    pub fn with_rank(mut self, number: u32) -> Self {
        self.host = format!("node{number}");
        self.process.rank =
            Some(Rank { number, world_size: 4, job: "7".into(), ..Rank::default() });
        self
    }

    pub fn on_gpu(self, busy_percent: u32) -> Self {
        self.on_gpu_reading(DeviceReading {
            busy_percent: Some(busy_percent),
            used_bytes: Some(1 << 30),
            ..Default::default()
        })
    }

    /// NVML gives `reading` throughout, and credits all of the load to the job.
    pub fn on_gpu_reading(mut self, reading: DeviceReading) -> Self {
        self.process.has_driver = true;
        let device =
            Device { top_megahertz: Some(2000), memory_bytes: Some(1 << 40), ..Device::default() };
        self.records.push((0, Record::Device(device)));
        for tick in (0..self.length).step_by(TICK as usize) {
            let time = tick * MILLISECOND;
            let own = ProcessReading { time, pid: PID, ..ProcessReading::default() };
            let listing = ProcessReading { used_bytes: Some(1 << 30), ..own.clone() };
            let load = ProcessReading { busy_percent: reading.busy_percent, ..own };
            self.records.extend([listing, load].map(|own| (tick, Record::ProcessReading(own))));
            self.records
                .push((tick, Record::DeviceReading(DeviceReading { time, ..reading.clone() })));
        }
        self
    }

    /// The process also has a context on a second GPU, which others have filled.
    pub fn with_stray_context(mut self) -> Self {
        let full = Some(1 << 34);
        let device = Device { index: 1, memory_bytes: full, ..Device::default() };
        let reading = DeviceReading { device: 1, used_bytes: full, ..DeviceReading::default() };
        let own = ProcessReading { device: 1, pid: PID, used_bytes: Some(1), ..Default::default() };
        let records =
            [Record::Device(device), Record::DeviceReading(reading), Record::ProcessReading(own)];
        self.records.extend(records.map(|record| (0, record)));
        self
    }

    pub fn with_source(mut self, number: u32, text: &str) -> Self {
        let source = Source { file: SCRIPT.into(), first_line: number, lines: vec![text.into()] };
        self.records.push((0, Record::Source(source)));
        self
    }

    pub fn ending_at(mut self, time: u64) -> Self {
        self.process.end = Some(time * MILLISECOND);
        self
    }

    pub fn with_exit_status(mut self, status: u32) -> Self {
        self.process.exit_status = Some(status);
        self
    }

    /// The start of each of its ticks.
    pub fn ticks(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.length).step_by(TICK as usize)
    }

    /// So many calls, which begin from `first` to `last`, and take no time.
    pub fn calls(
        &mut self,
        stack: Stack,
        activity: Activity,
        detail: Detail,
        count: u64,
        [first, last]: [u64; 2],
    ) {
        let sum = Sum {
            site: site(stack, activity),
            detail,
            first: first * MILLISECOND,
            last: last * MILLISECOND,
            count,
            duration: 0,
            weight: 1.0,
        };
        self.records.push((last, Record::Sum(sum)));
    }

    /// At line 1.
    pub fn launches(&mut self, count: u64, span: [u64; 2]) {
        self.calls(
            cuda(&line(1), "cuLaunchKernel"),
            Activity::Launch,
            Detail::default(),
            count,
            span,
        );
    }

    /// Launches with no pause, so many in each tick.
    pub fn launching(mut self, count: u64) -> Self {
        self.ticks().for_each(|tick| self.launches(count, [tick, tick + TICK - 1]));
        self
    }

    /// With no `end`, the wait outlasts the recording.
    pub fn waits(&mut self, stack: Stack, activity: Activity, start: u64, end: Option<u64>) {
        let wait = Wait {
            site: site(stack, activity),
            start: start * MILLISECOND,
            end: end.map(|end| end * MILLISECOND),
        };
        self.records.push((end.unwrap_or(start), Record::Wait(wait)));
    }

    /// Its tensors on `cuda:ordinal` take so many bytes for a tick.
    pub fn holds_tensors(&mut self, ordinal: u32, tick: u64, bytes: u64, reserved: u64) {
        let totals = TensorTotals {
            process: PROCESS,
            ordinal,
            start: tick * MILLISECOND,
            end: (tick + TICK) * MILLISECOND,
            peak_allocated: bytes,
            lowest_allocated: bytes,
            allocated: bytes,
            peak_reserved: reserved,
            ..TensorTotals::default()
        };
        self.records.push((tick + TICK, Record::TensorTotals(totals)));
    }

    /// Sleeps between two launches.
    pub fn pauses(&mut self, stack: Stack, span: [u64; 2]) {
        self.pauses_in(Activity::Sleeping, stack, span);
    }

    pub fn pauses_in(&mut self, activity: Activity, stack: Stack, [start, end]: [u64; 2]) {
        self.waits(stack, activity, start, Some(end));
        let pause =
            Pause { thread: MAIN_THREAD, start: start * MILLISECOND, end: end * MILLISECOND };
        self.records.push((end, Record::Pause(pause)));
    }

    pub fn profile(mut self) -> Profile {
        let options = ProfileOptions { purpose: Purpose::Report, ..ProfileOptions::default() };
        let mut profile = Profile::new(options);
        let thread = Thread { key: MAIN_THREAD, process: PROCESS, tid: PID, ..Thread::default() };
        profile.add(&Record::Segment(Segment { host: self.host, ..Segment::default() }));
        profile.add(&Record::Process(Process { end: None, ..self.process.clone() }));
        profile.add(&Record::Thread(thread));
        if let Some(end) = self.process.end {
            self.records.push((end / MILLISECOND, Record::Process(self.process)));
        }
        for time in (1000..=self.length).step_by(1000) {
            let checkpoint = Checkpoint { time: time * MILLISECOND, ..Checkpoint::default() };
            self.records.push((time, Record::Checkpoint(checkpoint)));
        }
        self.records.sort_by_key(|&(time, _)| time);
        self.records.iter().for_each(|(_, record)| profile.add(record));
        profile.finish();
        profile
    }
}
