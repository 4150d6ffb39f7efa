//! Writes recordings of a synthetic training job, whose ranks each have a GPU and workers.

use std::{fs::File, path::Path};

use anyhow::Result;
use gpuprof::records::{self, *};
use rustc_hash::FxHashMap;

use crate::program::{Program, Random};

const SAMPLE: u64 = 10 * MILLISECOND;
const GIB: u64 = 1 << 30;

/// Where the late rank loses 15 ms in each step.
pub const LATE_LINE: u32 = 77;

/// The part of the job that one recording holds.
pub struct Node {
    pub host: String,
    pub ranks: u32,
    /// Of each rank.
    pub workers: u32,
    /// Each takes one [`SUM_PERIOD`].
    pub steps: u64,
    /// That of its first rank, if its processes have ranks.
    pub first: Option<Rank>,
    pub is_late: bool,
}

/// What its main thread, its backward thread and its workers run.
pub struct Programs([Program; 3]);

impl Programs {
    /// With the number of stacks in which they can be sampled, and from which they can launch.
    pub fn new([samples, launches]: [usize; 2], random: &mut Random) -> Self {
        let sizes = [
            ("train", [samples / 2, launches / 4 * 3]),
            ("backward", [samples / 10, launches / 4]),
            ("load", [samples / 5 * 2, 0]),
        ];
        Self(sizes.map(|(name, sizes)| Program::new(name, sizes, random)))
    }
}

/// What has been written.
#[derive(Default)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
    pub launches: u64,
    pub cpu_milliseconds: u64,
    pub gpu_wait_milliseconds: u64,
}

struct Job<'a> {
    node: &'a Node,
    writer: Writer<File>,
    random: &'a mut Random,
    totals: &'a mut Totals,
    /// As in the recorder, they follow the rest of their second, in the order of time.
    sums: Vec<Sum>,
    /// When the present step began.
    now: u64,
}

/// Adds what it writes to `totals`.
pub fn write(
    path: &Path,
    node: &Node,
    programs: &Programs,
    random: &mut Random,
    totals: &mut Totals,
) -> Result<()> {
    let writer = Writer::new(File::create(path)?)?;
    let mut job = Job { node, writer, random, totals, sums: Vec::new(), now: 0 };
    job.put(Record::Segment(Segment {
        // Recorders never start in the same nanosecond, and would be taken for copies if they did.
        unix_origin: 1_800_000_000 * SECOND
            + u64::from(node.first.as_ref().map_or(0, |first| first.number)) * 1000,
        host: node.host.clone(),
        sample_rate: (SECOND / SAMPLE) as u32,
        ..Segment::default()
    }))?;
    let &Node { ranks, steps, .. } = node;
    (0..ranks).try_for_each(|rank| job.start(rank))?;
    for step in 1..=steps {
        for rank in 0..ranks {
            job.step(rank, &programs.0)?;
            job.read_gpu(rank)?;
        }
        job.now += SUM_PERIOD;
        if job.now.is_multiple_of(SECOND) || step == steps {
            let mut sums = std::mem::take(&mut job.sums);
            sums.sort_by_key(|sum| sum.first);
            sums.into_iter().try_for_each(|sum| job.put(Record::Sum(sum)))?;
            let time = job.now;
            let is_last = step == steps;
            job.put(Record::Checkpoint(Checkpoint { time, is_last, ..Checkpoint::default() }))?;
        }
    }
    job.totals.bytes += path.metadata()?.len();
    Ok(())
}

/// A rank's process, its main thread and its context have this key and id. Those of its backward
/// thread, its watchdog and its workers follow.
fn key_of(rank: u32) -> u32 {
    1000 + 100 * rank
}

impl Job<'_> {
    fn put(&mut self, record: Record) -> Result<()> {
        self.totals.records += 1;
        Ok(self.writer.write(&record)?)
    }

    fn start(&mut self, rank: u32) -> Result<()> {
        let main = key_of(rank);
        let uuid = format!("GPU-{rank:08}");
        self.put(Record::Device(Device {
            index: rank,
            name: "Made-up GPU".into(),
            uuid: uuid.clone(),
            memory_bytes: Some(80 * GIB),
            ..Device::default()
        }))?;
        for key in main..main + 3 + self.node.workers {
            let process = if key < main + 3 { main } else { key };
            if key == process {
                self.put(Record::Process(Process {
                    key,
                    pid: key,
                    parent: if key == main { 0 } else { main },
                    command: vec!["python".into(), "train.py".into()],
                    python: "3.12".into(),
                    has_driver: true,
                    rank: self
                        .node
                        .first
                        .clone()
                        .map(|first| Rank { number: first.number + rank, ..first }),
                    ..Process::default()
                }))?;
            }
            let name = "python".into();
            self.put(Record::Thread(Thread { key, process, tid: key, name, ..Thread::default() }))?;
        }
        let site = Site { thread: 0, stack: Stack::default(), activity: Activity::SetUp };
        let what = Context { key: main, process: main, uuid, ..Context::default() };
        self.put(Record::Context(WithSite { site, what }))
    }

    fn step(&mut self, rank: u32, [train, backward, load]: &[Program; 3]) -> Result<()> {
        use Activity::*;
        let main = key_of(rank);
        let now = self.now;
        let site = |thread, stack, activity| Site { thread, stack, activity };
        self.work(main, train, [7, 35])?;
        let arrival = if self.node.is_late { 85 } else { 70 };
        if self.node.is_late {
            self.wait(
                site(main, train.own_line("read_shard", LATE_LINE), WaitingForDisk),
                70,
                arrival,
            )?;
        }
        if self.node.first.is_some() {
            self.totals.launches += 1;
            let detail = Detail { context: main, stream: 1, ..Detail::default() };
            self.sum(
                site(main, train.all_reduce.clone(), Launch),
                detail,
                now + arrival * MILLISECOND,
                1,
                5000,
            );
        }
        self.wait(
            site(main, train.place(0, Some("cuStreamSynchronize")), WaitingForGpu),
            arrival,
            90,
        )?;
        self.wait(site(main, train.place(1, None), WaitingForLock), 90, 100)?;
        let detail = Detail { context: main, stream: 1, ..Detail::default() };
        let sync = site(main, train.place(0, Some("cuStreamSynchronize")), Synchronize);
        self.sum(sync, detail, now + 70 * MILLISECOND, 1, 20 * MILLISECOND);
        let direction = Direction::HostToDevice.into();
        let host = HostMemory::Pageable.into();
        let copy = site(main, train.place(2, Some("cuMemcpyHtoDAsync")), Copy);
        self.sum(copy, Detail { bytes: Some(1 << 24), direction, host, ..detail }, now, 2, 40_000);

        self.work(main + 1, backward, [3, 15])?;
        self.wait(site(main + 1, backward.place(0, None), WaitingForLock), 30, 100)?;
        self.wait(site(main + 2, backward.place(1, None), Sleeping), 0, 100)?;
        for worker in main + 3..main + 3 + self.node.workers {
            self.work(worker, load, [8, 0])?;
            self.wait(site(worker, load.place(0, None), WaitingForStream), 80, 100)?;
        }

        if now.is_multiple_of(SECOND) {
            // Each lives for a minute.
            let ranks = self.node.ranks;
            let key = |second: u64| second * u64::from(ranks) + u64::from(rank) + 1;
            let second = now / SECOND;
            let process = main;
            let time = now;
            let stack = train.place(3 + second as usize % 20, Some("cuMemAlloc"));
            let what = Allocation {
                key: key(second),
                process,
                context: main,
                bytes: GIB / 4,
                time,
                ..Allocation::default()
            };
            self.put(Record::Allocation(WithSite { site: site(main, stack, Allocate), what }))?;
            if let Some(earlier) = second.checked_sub(60) {
                self.put(Record::Free(records::Free { key: key(earlier), process, time }))?;
            }
        }
        Ok(())
    }

    /// Runs from the step's start. Only samples with one stack share a sum, as in the recorder.
    fn work(
        &mut self,
        thread: u32,
        program: &Program,
        [samples, launches]: [u64; 2],
    ) -> Result<()> {
        let mut sums = FxHashMap::default();
        for sample in 0..samples {
            let site = (self.random.pick(&program.samples), Activity::Running);
            sums.entry(site).or_insert((sample * SAMPLE, 0)).1 += 1;
        }
        for launch in 0..launches {
            let site = (self.random.pick(&program.launches), Activity::Launch);
            let time = launch * samples * SAMPLE / launches;
            sums.entry(site).or_insert((time, 0)).1 += 1 + self.random.below(24);
        }
        for ((stack, activity), (time, count)) in sums {
            let site = Site { thread, stack: stack.clone(), activity };
            let time = self.now + time;
            if activity == Activity::Running {
                self.totals.cpu_milliseconds += count * SAMPLE / MILLISECOND;
                self.sum(site, Detail::default(), time, count, count * SAMPLE);
            } else {
                self.totals.launches += count;
                let size = |x| Some(Dimensions { x, y: 1, z: 1 });
                let context = thread - thread % 100;
                let grid = size(stack.depth() as u32 * 64);
                let detail =
                    Detail { context, stream: 1, grid, block: size(128), ..Detail::default() };
                self.sum(site, detail, time, count, count * 5000);
            }
        }
        if launches > 0 {
            let start = self.now + samples * SAMPLE;
            let end = self.now + SUM_PERIOD;
            self.put(Record::Pause(Pause { thread, start, end }))?;
        }
        Ok(())
    }

    fn sum(&mut self, site: Site, detail: Detail, first: u64, count: u64, duration: u64) {
        let last = first + duration - duration / count;
        self.sums.push(Sum { site, detail, first, last, count, duration, weight: 1.0 });
    }

    /// In milliseconds from the step's start.
    fn wait(&mut self, site: Site, from: u64, to: u64) -> Result<()> {
        if site.activity == Activity::WaitingForGpu {
            self.totals.gpu_wait_milliseconds += to - from;
        }
        let [start, end] = [from, to].map(|milliseconds| self.now + milliseconds * MILLISECOND);
        self.put(Record::Wait(Wait { site, start, end: Some(end) }))
    }

    fn read_gpu(&mut self, device: u32) -> Result<()> {
        let time = self.now;
        let load = Some(if self.node.is_late { 30 } else { 45 } + self.random.below(30) as u32);
        let used_bytes = Some(GIB + (time / SECOND + 1).min(60) * GIB / 4);
        let milliwatts = Some(300_000 + self.random.below(100_000) as u32);
        let megahertz = Some(1980);
        let throttle_reasons = Some(0);
        self.put(Record::DeviceReading(DeviceReading {
            time,
            device,
            busy_percent: load,
            used_bytes,
            milliwatts,
            megahertz,
            throttle_reasons,
            ..DeviceReading::default()
        }))?;
        let process = ProcessReading { time, device, pid: key_of(device), ..Default::default() };
        match time / SUM_PERIOD % 10 {
            1 => self.put(Record::ProcessReading(ProcessReading { used_bytes, ..process })),
            0 | 2 | 4 | 6 | 8 => {
                self.put(Record::ProcessReading(ProcessReading { busy_percent: load, ..process }))
            }
            _ => Ok(()),
        }
    }
}
