use super::MAX_HELD;
use crate::{
    analysis::{Profile, View},
    output::folded::Folded,
    recording::{
        Activity, Checkpoint, Device, Frame, FrameKind, Hole, MILLISECOND, Operation, Process,
        Record, Segment, Site, Stack, Thread, Wait, WithSite,
    },
};

const MAIN: u32 = 2;
const WORKER: u32 = 3;

/// Times are in milliseconds.
struct Job(Profile);

fn site(thread: u32, function: &str, activity: Activity) -> Site {
    Site {
        thread,
        stack: Stack::default().push(Frame::named(FrameKind::Python, function)),
        activity,
    }
}

impl Job {
    fn new() -> Self {
        let mut profile = Profile::default();
        profile.add(&Record::Segment(Segment { has_operations: true, ..Segment::default() }));
        profile.add(&Record::Device(Device::default()));
        profile.add(&Record::Process(Process { key: 1, pid: MAIN, ..Process::default() }));
        for key in [MAIN, WORKER] {
            profile.add(&Record::Thread(Thread { key, process: 1, tid: key, ..Thread::default() }));
        }
        Self(profile)
    }

    fn runs(&mut self, thread: u32, function: &str, [launched, start, end]: [u64; 3]) {
        let [start, duration, queued_for] =
            [start, end - start, start - launched].map(|time| time * MILLISECOND);
        let what = Operation { process: 1, start, duration, queued_for, ..Operation::default() };
        self.0.add(&Record::Operation(WithSite {
            site: site(thread, function, Activity::Launch),
            what,
        }));
    }

    fn sleeps(&mut self, thread: u32, function: &str, [start, end]: [u64; 2]) {
        let site = site(thread, function, Activity::Sleeping);
        self.0.add(&Record::Wait(Wait {
            site,
            start: start * MILLISECOND,
            end: Some(end * MILLISECOND),
        }));
    }

    fn reaches(&mut self, time: u64) {
        self.0.add(&Record::Checkpoint(Checkpoint {
            time: time * MILLISECOND,
            ..Checkpoint::default()
        }));
    }

    fn ends(mut self, time: u64) -> impl Fn(View, &str) -> f64 {
        self.0.add(&Record::Checkpoint(Checkpoint {
            time: time * MILLISECOND,
            is_last: true,
            ..Checkpoint::default()
        }));
        self.0.finish();
        move |view, part| {
            let mut folded = Folded::default();
            folded.add_view(&self.0, view);
            folded.lines().filter(|line| line.0.contains(part)).map(|line| line.1 / 1000.0).sum()
        }
    }
}

#[test]
fn a_gap_goes_to_the_thread_that_ends_it_until_the_work_is_queued() {
    let mut job = Job::new();
    job.runs(MAIN, "first", [0, 0, 100]);
    job.runs(WORKER, "second", [400, 450, 500]);
    job.sleeps(MAIN, "starts", [0, 150]);
    job.sleeps(MAIN, "joins", [150, 500]);
    job.sleeps(WORKER, "loads", [150, 400]);
    let time = job.ends(500);
    let idle = ["starts", "joins", "loads", "queued", ""].map(|part| time(View::GpuIdle, part));
    assert_eq!(idle, [50.0, 0.0, 250.0, 50.0, 350.0]);
}

#[test]
fn a_hole_is_neither_idle_nor_busy() {
    let mut job = Job::new();
    job.runs(MAIN, "first", [0, 0, 100]);
    job.0.add(&Record::Hole(Hole {
        process: 1,
        start: 50 * MILLISECOND,
        end: Some(300 * MILLISECOND),
    }));
    let time = job.ends(500);
    assert_eq!((time(View::Gpu, "first"), time(View::GpuIdle, "")), (100.0, 200.0));
    assert_eq!(time(View::Time, "[not measured]"), 200.0);
}

#[test]
fn a_long_recording_adds_up_even_with_an_operation_that_comes_late() {
    let mut job = Job::new();
    let steps = 3 * MAX_HELD as u64 / 2;
    let end = 10 * steps;
    for start in (0..end).step_by(10) {
        job.runs(MAIN, "often", [start, start, start + 2]);
        if start % 1000 == 0 {
            job.reaches(start + 1);
        }
    }
    assert!(job.0.measured.held() <= MAX_HELD + 100);
    job.runs(WORKER, "late", [3, 3, 9]);
    let time = job.ends(end);
    assert_eq!(time(View::Gpu, "often"), 2.0 * steps as f64);
    assert_eq!((time(View::Gpu, "late"), time(View::Time, "GPU")), (6.0, end as f64));
}
