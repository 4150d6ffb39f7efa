//! The rules, on records that are made up here. The end-to-end tests prove them on real jobs.

mod job;

use job::{Job, PID, cuda, library, line};
use serde_json::{Value, json};

use super::{
    Finding, Report, ReportInput, VerdictKind,
    findings::{Figures, KINDS},
};
use crate::{
    analysis::locate_ordinal,
    recording::{Activity, Detail, DeviceReading, Direction, HostMemory, Stack},
};

const MIB: u64 = 1 << 20;

/// Each job is one file.
fn report(jobs: impl IntoIterator<Item = Job>) -> Report {
    let mut all = ReportInput::default();
    jobs.into_iter().for_each(|job| all.absorb(ReportInput::new(&job.profile())));
    all.into_report()
}

fn kinds(report: &Report) -> Vec<&'static str> {
    report.findings.iter().map(Finding::kind).collect()
}

fn line_of(finding: &Finding) -> Option<u32> {
    Some(finding.hotspot.as_ref()?.line.line)
}

fn schema() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/report.schema.json");
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// The figures of the only finding, which must be of this kind and be documented by the schema.
#[track_caller]
fn only_figures(report: &Report, kind: &str) -> Value {
    assert_eq!(kinds(report), [kind], "{}", report.verdict.text);
    let figures = json!(report.findings[0].figures);
    let documented = &schema()["$defs"][kind]["properties"];
    for name in figures.as_object().unwrap().keys() {
        assert!(documented.get(name).is_some(), "the schema lacks {name} of {kind}");
    }
    figures
}

#[test]
fn the_schema_lists_every_kind_with_its_figures() {
    let schema = schema();
    let listed = &schema["properties"]["findings"]["items"]["properties"]["kind"]["enum"];
    assert_eq!(listed.as_array().unwrap().len(), KINDS.len());
    for &kind in KINDS {
        assert!(listed.as_array().unwrap().contains(&kind.into()), "{kind}");
        assert!(schema["$defs"][kind]["properties"].is_object(), "{kind}");
    }
}

#[test]
fn a_job_that_keeps_its_gpu_busy_has_no_finding() {
    let report = report([Job::lasting(4000).on_gpu(100).launching(100)]);
    assert_eq!(report.verdict.kind(), VerdictKind::GpuBound);
    assert!(report.findings.is_empty(), "{:?}", kinds(&report));
}

#[test]
fn a_gpu_that_is_idle_between_constant_launches_is_launch_bound() {
    let report = report([Job::lasting(4000).on_gpu(20).launching(100)]);
    assert_eq!(report.verdict.kind(), VerdictKind::LaunchBound);
    assert_eq!(only_figures(&report, "launch-bound"), json!({"launches": 4000}));
    assert_eq!(line_of(&report.findings[0]), Some(1));
}

/// It sleeps at line 5 for 70 ms of each step.
fn starved(busy_percent: u32) -> Job {
    starved_in(Activity::Sleeping, busy_percent)
}

fn starved_in(activity: Activity, busy_percent: u32) -> Job {
    let mut job = Job::lasting(4000).on_gpu(busy_percent);
    for tick in job.ticks() {
        job.pauses_in(activity, line(5), [tick + 10, tick + 80]);
        job.launches(50, [tick, tick + 99]);
    }
    job
}

#[test]
fn a_pause_in_every_step_starves_the_gpu_unless_it_has_work_queued() {
    let found = report([starved(30)]);
    assert_eq!(found.verdict.kind(), VerdictKind::Starved);
    assert_eq!(only_figures(&found, "gpu-starved"), json!({"host_seconds": 2.8}));
    assert_eq!(line_of(&found.findings[0]), Some(5));
    assert!(report([starved(100)]).findings.is_empty());
}

#[test]
fn a_sleep_is_not_taken_for_a_wait_for_input() {
    let advice = |activity| report([starved_in(activity, 30)]).findings.remove(0).advice;
    assert!(advice(Activity::Sleeping).contains("remove the sleep"));
    assert!(advice(Activity::WaitingForDisk).contains("next input"));
}

#[test]
fn a_leak_comes_before_lost_time_only_if_it_will_soon_fill_the_gpu() {
    let leaking = |bytes_per_second: u64, reserved: u64| {
        let mut job = starved(30);
        job.ticks()
            .for_each(|tick| job.holds_tensors(0, tick, tick * bytes_per_second / 1000, reserved));
        kinds(&report([job]))
    };
    assert_eq!(leaking(1024 * MIB, 0), ["memory-growth", "gpu-starved"]);
    assert_eq!(leaking(64 * MIB, 0), ["gpu-starved", "memory-growth"]);
    assert_eq!(leaking(1024 * MIB, 1 << 43), ["gpu-starved", "memory-growth"]);
}

#[test]
fn a_leak_is_not_made_urgent_by_another_gpu_that_is_full() {
    let mut job = starved(30).with_stray_context();
    for tick in job.ticks() {
        job.holds_tensors(0, tick, tick * 64 * MIB / 1000, 0);
        job.holds_tensors(1, tick, 0, 0);
    }
    assert_eq!(kinds(&report([job]))[..2], ["gpu-starved", "memory-growth"]);
}

#[test]
fn tensors_on_two_gpus_are_not_put_on_the_one_that_nvml_has_seen() {
    let is_placed = |ordinals: &[u32]| {
        let mut job = Job::lasting(1000).on_gpu(50);
        ordinals.iter().for_each(|&ordinal| job.holds_tensors(ordinal, 0, MIB, MIB));
        let profile = job.profile();
        let &(process, ordinal) = profile.tensors.devices.keys().last().unwrap();
        locate_ordinal(&profile, process, ordinal).is_some()
    };
    assert!(is_placed(&[1]) && !is_placed(&[0, 1]));
}

#[test]
fn one_long_pause_is_a_stall() {
    let mut job = Job::lasting(4000).on_gpu(80);
    for tick in job.ticks().filter(|tick| !(2100..2900).contains(tick)) {
        job.launches(100, [tick, tick + 99]);
    }
    job.pauses(line(9), [2099, 2900]);
    let report = report([job]);
    let pause = json!({
        "pid": PID,
        "from_seconds": 2.099,
        "seconds": 0.801,
        "wall_clock": null,
        "garbage_collection": false,
    });
    assert_eq!(only_figures(&report, "stall"), json!({"pauses": [pause]}));
    assert_eq!(line_of(&report.findings[0]), Some(9));
}

/// It synchronises under `caller` 50 times a second.
fn synchronising(caller: &Stack) -> Job {
    let mut job = Job::lasting(4000).on_gpu(50).launching(10);
    let stack = cuda(caller, "cuStreamSynchronize");
    for tick in job.ticks() {
        job.calls(stack.clone(), Activity::Synchronize, Detail::default(), 5, [tick, tick + 90]);
        job.waits(stack.clone(), Activity::WaitingForGpu, tick, Some(tick + 40));
    }
    job
}

#[test]
fn a_frequent_sync_names_what_synchronises_only_as_far_as_the_evidence_goes() {
    let item = library(&line(7), "tensors/tensor.py", "item");
    let cases = [
        (synchronising(&library(&item, "tensors/driver.py", "call")), "`.item()`"),
        (
            synchronising(&library(&line(7), "torch/cuda/__init__.py", "synchronize")),
            "`synchronize()`",
        ),
        (synchronising(&line(7)).with_source(7, "total += loss.item()"), "A line with `.item()`"),
        (synchronising(&line(7)).with_source(8, "total += loss.item()"), "This line"),
    ];
    for (job, subject) in cases {
        let report = report([job]);
        assert_eq!(report.verdict.kind(), VerdictKind::SyncStalled);
        assert_eq!(
            only_figures(&report, "frequent-sync"),
            json!({"calls": 200, "wait_seconds": 1.6})
        );
        let title = format!("{subject} synchronises with the GPU 50 times a second");
        assert_eq!(report.findings[0].title, title);
        assert_eq!(line_of(&report.findings[0]), Some(7));
    }
}

/// It uploads at line 3, so many times in each tick, beside 100 launches.
fn uploading(host: HostMemory, bytes: u64, count: u64) -> Job {
    let mut job = Job::lasting(4000).on_gpu(100).launching(100);
    let detail = Detail {
        direction: Direction::HostToDevice.into(),
        host: host.into(),
        bytes: Some(bytes),
        ..Detail::default()
    };
    for tick in job.ticks() {
        job.calls(
            cuda(&line(3), "cuMemcpyHtoDAsync"),
            Activity::Copy,
            detail,
            count,
            [tick, tick + 90],
        );
    }
    job
}

#[test]
fn large_copies_are_a_fault_only_from_pageable_memory() {
    let pageable = report([uploading(HostMemory::Pageable, 32 * MIB, 1)]);
    assert_eq!(
        only_figures(&pageable, "pageable-copy"),
        json!({"copies": 40, "bytes": 1280 * MIB})
    );
    assert!(report([uploading(HostMemory::Pinned, 32 * MIB, 1)]).findings.is_empty());
}

#[test]
fn copies_of_one_size_are_a_fault_only_if_few_launches_follow_each() {
    let constant = report([uploading(HostMemory::Pinned, 32 * MIB, 20)]);
    assert_eq!(
        only_figures(&constant, "repeated-copy"),
        json!({"copies": 800, "bytes_each": 32 * MIB})
    );
    assert!(report([uploading(HostMemory::Pinned, 32 * MIB, 5)]).findings.is_empty());
}

#[test]
fn frequent_allocations_are_a_fault_only_outside_a_pool() {
    let allocating = |allocate, free| {
        let mut job = Job::lasting(4000).on_gpu(100).launching(100);
        for tick in job.ticks() {
            for (function, activity) in [(allocate, Activity::Allocate), (free, Activity::Free)] {
                job.calls(
                    cuda(&line(4), function),
                    activity,
                    Detail::default(),
                    2,
                    [tick, tick + 50],
                );
            }
        }
        report([job])
    };
    let plain = allocating("cuMemAlloc", "cuMemFree");
    assert_eq!(only_figures(&plain, "allocation-churn"), json!({"allocations": 80}));
    assert!(allocating("cuMemAllocAsync", "cuMemFreeAsync").findings.is_empty());
}

#[test]
fn heat_is_a_fault_where_the_default_power_cap_is_not() {
    let throttled_by = |reasons| {
        let reading = DeviceReading {
            busy_percent: Some(100),
            megahertz: Some(1400),
            throttle_reasons: Some(reasons),
            ..DeviceReading::default()
        };
        report([Job::lasting(4000).on_gpu_reading(reading).launching(100)])
    };
    assert_eq!(
        only_figures(&throttled_by(0x20), "throttled"),
        json!({"gpu": "0", "reason": "heat"})
    );
    assert!(throttled_by(0x4).findings.is_empty());
}

#[test]
fn a_wait_for_the_gil_is_contention_from_a_tenth_of_the_time() {
    let waiting = |length| {
        let mut job = Job::lasting(4000);
        job.ticks().for_each(|tick| {
            job.waits(line(2), Activity::WaitingForGil, tick, Some(tick + length))
        });
        report([job])
    };
    assert_eq!(
        only_figures(&waiting(10), "gil-contention"),
        json!({"tid": PID, "wait_seconds": 0.4})
    );
    assert!(waiting(9).findings.is_empty());
}

#[test]
fn a_failed_allocation_is_the_verdict_only_if_no_retry_succeeds() {
    let failing = |retries: bool| {
        let mut job = Job::lasting(2000).ending_at(1500);
        let stack = cuda(&line(6), "cuMemAlloc");
        let detail = Detail { bytes: Some(64 * MIB), ..Detail::default() };
        job.calls(stack.clone(), Activity::Allocate, Detail { status: 2, ..detail }, 1, [1200; 2]);
        if retries {
            job.calls(stack, Activity::Allocate, detail, 1, [1300; 2]);
        }
        report([job])
    };
    for retries in [false, true] {
        let report = failing(retries);
        assert_eq!(report.verdict.kind() == VerdictKind::OutOfMemory, !retries);
        assert_eq!(report.findings[0].is_fatal, !retries);
        let figures = json!({
            "pid": PID,
            "bytes": 64 * MIB,
            "failures": 1,
            "retry_succeeded": retries,
            "recovered": retries,
            "allocated_bytes": null,
            "reserved_bytes": null,
            "other_pids": [],
        });
        assert_eq!(only_figures(&report, "out-of-memory"), figures);
    }
}

#[test]
fn a_failed_allocation_says_who_held_memory_only_if_its_gpu_is_known() {
    let cites_nvml = |mut job: Job| {
        let detail = Detail { bytes: Some(64 * MIB), status: 2, ..Detail::default() };
        job.calls(cuda(&line(6), "cuMemAlloc"), Activity::Allocate, detail, 1, [1200; 2]);
        report([job]).findings[0].evidence.iter().any(|evidence| evidence.text.contains("NVML"))
    };
    assert!(cites_nvml(Job::lasting(2000).on_gpu(0)));
    assert!(!cites_nvml(Job::lasting(2000).on_gpu(0).with_stray_context()));
}

#[test]
fn a_long_wait_for_the_gpu_is_a_hang_only_if_no_queue_can_explain_it() {
    let waiting = |busy_percent| {
        let mut job = Job::lasting(4000).on_gpu(busy_percent);
        job.launches(10, [0, 50]);
        job.waits(cuda(&line(8), "cuStreamSynchronize"), Activity::WaitingForGpu, 60, None);
        report([job])
    };
    let busy = waiting(100);
    assert_eq!(busy.verdict.kind(), VerdictKind::Unknown);
    assert_eq!(only_figures(&busy, "long-wait"), json!({"pids": [PID]}));

    let idle = waiting(0);
    assert_eq!(idle.verdict.kind(), VerdictKind::Hung);
    let figures = json!({"pids": [PID], "odd_pids": [], "seconds_since_launch": 3.95});
    assert_eq!(only_figures(&idle, "hang"), figures);
}

#[test]
fn a_job_that_succeeds_right_after_a_long_wait_was_not_stuck_in_it() {
    let ending_with = |status| {
        let mut job = Job::lasting(4000).on_gpu(100).ending_at(3991).with_exit_status(status);
        job.launches(10, [0, 50]);
        job.waits(cuda(&line(8), "cuStreamSynchronize"), Activity::WaitingForGpu, 60, Some(3990));
        kinds(&report([job]))
    };
    assert_eq!(ending_with(libc::SIGKILL as u32), ["long-wait"]);
    assert!(ending_with(0).is_empty());
}

#[test]
fn a_rank_that_succeeds_right_after_a_long_collective_was_not_stuck_in_it() {
    let is_hung_with = |status| {
        let mut job = Job::lasting(4000).with_rank(0).ending_at(3991).with_exit_status(status);
        job.waits(all_reduce(), Activity::WaitingForRanks, 60, Some(3990));
        report([job]).verdict.kind() == VerdictKind::Hung
    };
    assert!(is_hung_with(libc::SIGKILL as u32));
    assert!(!is_hung_with(0));
}

fn all_reduce() -> Stack {
    library(&line(11), "torch/distributed/distributed_c10d.py", "all_reduce")
}

#[test]
fn a_hang_among_ranks_blames_the_one_that_is_elsewhere() {
    let rank = |number| {
        let mut job = Job::lasting(4000).with_rank(number);
        let stack = if number == 2 { line(12) } else { all_reduce() };
        job.waits(stack, Activity::WaitingForLock, 100, None);
        job
    };
    let report = report((0..4).map(rank));
    assert_eq!(report.verdict.kind(), VerdictKind::Hung);
    let figures = only_figures(&report, "hang");
    assert_eq!(figures["groups"], json!([[0, 1, 3], [2]]));
    assert_eq!(figures["odd_ranks"], json!([2]));
    assert_eq!(figures["job"], "7");
    let hang = &report.findings[0];
    assert_eq!(
        (hang.rank, hang.host.as_deref(), line_of(hang)),
        (Some(2), Some("node2"), Some(12))
    );
}

#[test]
fn the_straggler_is_the_rank_that_waits_least_and_does_more() {
    let ranks = |extra: u64| {
        report((0..4).map(|number| {
            let mut job = Job::lasting(4000).with_rank(number);
            let work = if number == 1 { 20 + extra } else { 20 };
            for tick in job.ticks() {
                job.waits(line(13), Activity::WaitingForDisk, tick, Some(tick + work));
                job.waits(all_reduce(), Activity::WaitingForLock, tick + work, Some(tick + 95));
            }
            job
        }))
    };
    let report = ranks(60);
    only_figures(&report, "straggler");
    let Figures::Straggler(figures) = &report.findings[0].figures else { unreachable!() };
    assert_eq!(figures.ranks, [1]);
    assert_eq!((figures.wait_seconds, figures.median_wait_seconds), (0.6, 3.0));
    assert_eq!(line_of(&report.findings[0]), Some(13));
    let blamed = report.runs[0].ranks.iter().map(|row| row.is_named);
    assert_eq!(Vec::from_iter(blamed), [false, true, false, false]);
    assert!(ranks(2).findings.is_empty());
}

#[test]
fn findings_of_several_files_merge_by_kind_and_line() {
    let files = [7, 7, 8].map(|number| synchronising(&line(number)));
    let report = report(files);
    assert_eq!(Vec::from_iter(report.findings.iter().map(line_of)), [Some(7), Some(8)]);
    let merged = report.findings[0].evidence.last().unwrap();
    assert_eq!(merged.text, "Also found in 1 other process or recording.");
}

#[test]
fn a_merged_finding_keeps_a_host_only_if_it_is_the_same() {
    let host = |numbers: [u32; 2]| {
        let report = report(numbers.map(|number| starved(30).with_rank(number)));
        assert_eq!(kinds(&report), ["gpu-starved"]);
        report.findings[0].host.clone()
    };
    assert_eq!(host([0, 0]).as_deref(), Some("node0"));
    assert_eq!(host([0, 1]), None);
}
