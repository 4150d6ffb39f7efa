use std::collections::BTreeMap;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{ReadError, TraceSummary, event::Raw, is_json, read, tensors::WITHOUT_ADDRESSES};
use crate::{
    analysis::{Profile, View, time_by_kernel},
    output::folded::Folded,
    recording::{FrameKind, MarkKind, Record, Site, Topic},
};

const MAIN: u32 = 7;

fn span(category: &str, name: &str, tid: u32, (start, end): (u64, u64), args: &str) -> String {
    let place = format!(r#""pid": 7, "tid": {tid}, "ts": {start}, "dur": {}"#, end - start);
    format!(r#"{{"ph": "X", "cat": "{category}", "name": "{name}", {place}, "args": {{{args}}}}}"#)
}

fn python(name: &str, time: (u64, u64)) -> String {
    span("python_function", name, MAIN, time, "")
}

fn operator(name: &str, tid: u32, time: (u64, u64)) -> String {
    span("cpu_op", name, tid, time, "")
}

fn call(name: &str, tid: u32, time: (u64, u64), id: u32) -> String {
    span("cuda_runtime", name, tid, time, &format!(r#""correlation": {id}"#))
}

fn work(category: &str, name: &str, time: (u64, u64), id: u32) -> String {
    span(category, name, 0, time, &format!(r#""device": 0, "correlation": {id}, "bytes": 8"#))
}

fn kernel(name: &str, time: (u64, u64), id: u32) -> String {
    work("kernel", name, time, id)
}

fn trace(events: &[String]) -> String {
    let devices = r#""deviceProperties": [{"id": 0, "name": "Card"}]"#;
    format!("{{\"traceEvents\": [\n{}\n], {devices}}}", events.join(",\n"))
}

fn load(json: impl AsRef<[u8]>) -> Result<(Profile, TraceSummary), ReadError> {
    let mut profile = Profile::default();
    let contents = read(json.as_ref(), |record| profile.add(&record))?;
    profile.finish();
    Ok((profile, contents))
}

/// Folded lines without their processes, threads and GPUs, in order.
fn lines(events: &[String], view: View) -> Vec<String> {
    let mut folded = Folded::default();
    folded.add_view(&load(trace(events)).unwrap().0, view);
    let is_root =
        |frame: &&str| ["(pid ", "(tid ", ": Card ("].iter().any(|mark| frame.contains(mark));
    let line = |(stack, weight): (&str, f64)| {
        format!("{} {weight}", Vec::from_iter(stack.split(';').skip_while(is_root)).join(";"))
    };
    folded.lines().map(line).collect()
}

#[test]
fn times_keep_their_nanoseconds_and_ids_may_be_texts() {
    let times = ["1683564901548726.123", "\"1683564901548726.123\"", "1.683564901548726123e+15"];
    assert_eq!(times.map(|text| Raw(text).nanoseconds()), [Some(1_683_564_901_548_726_123); 3]);
    let odd = ["0.7689999999999999", "-1.5", "1e300", "null"];
    assert_eq!(odd.map(|text| Raw(text).nanoseconds()), [Some(769), Some(-1500), None, None]);
    assert_eq!(["7", "7.0", "\"7\"", "\"stream 7\""].map(|text| Raw(text).id()), [Some(7); 4]);
}

#[test]
fn folded_files_are_not_taken_for_json() {
    for json in ["{\"a\": 1}", "\u{feff}\r\n [\r\n {\"ph\"", "[]", "{", "[{"] {
        assert!(is_json(json.as_bytes()), "{json}");
    }
    for folded in ["[unknown];foo 3", "[];a 1", "{lambda};a 1", "[{x}] 2", "a 1"] {
        assert!(!is_json(folded.as_bytes()), "{folded}");
    }
}

#[test]
fn an_annotation_stands_under_the_function_that_has_its_with_block() {
    let events = [
        operator("attention", MAIN, (12, 88)),
        operator("ProfilerStep#3", MAIN, (5, 95)),
        python("train.py(3): step", (0, 100)),
        python("torch/autograd/profiler.py(9): __enter__", (10, 15)),
        python("nn.Module: Linear_12", (20, 70)),
        python("<built-in method mm of Tensor object at 0x7f00>", (30, 60)),
        python("torch/autograd/profiler.py(14): __exit__", (85, 90)),
        call("cudaLaunchKernel_v7000", MAIN, (40, 45), 1),
        kernel("void ns::gemm<float>(float*)", (50, 150), 1),
    ];
    assert_eq!(
        lines(&events, View::Gpu),
        ["step (train.py:3);[op] attention;[op] nn.Module: Linear;Tensor.mm (<built-in>);\
          [cuda] cudaLaunchKernel;[kernel] gemm<float> 100"]
    );
    let wall = lines(&events, View::Wall);
    assert!(wall.contains(&"step (train.py:3) 20".into()), "{wall:#?}");
    assert!(wall.contains(&"[between traced events] 50".into()), "{wall:#?}");
}

#[test]
fn in_a_merged_trace_a_kernel_goes_to_its_own_process_or_to_none() {
    // Each process has one operator, and launches kernels of that name.
    let process = |pid: u32, device: u32, launches: &[(u64, u64)]| {
        let name = format!("of_{pid}");
        let last = launches[launches.len() - 1].0;
        let mut events = vec![operator(&name, pid, (launches[0].0 - 1, last + 6))];
        for (&(called, ran), id) in launches.iter().zip(1..) {
            events.push(call("cudaLaunchKernel", pid, (called, called + 5), id));
            events.push(kernel(&name, (ran, ran + 10), id));
        }
        let own = events.iter().map(|event| {
            let event = event.replace(r#""pid": 7"#, &format!(r#""pid": {pid}"#));
            event.replace(r#""device": 0"#, &format!(r#""device": {device}"#))
        });
        Vec::from_iter(own)
    };
    // How many kernels stand under their own operator, and how many under none.
    let joined = |events: [Vec<String>; 2]| {
        let (profile, contents) = load(trace(&events.concat())).unwrap();
        let mut right = 0;
        for (_, work, total) in profile.operations() {
            let name = |kind| work.site.stack.inner(kind).map(|frame| frame.name.clone());
            if let Some(operator) = name(FrameKind::Operator) {
                assert_eq!(Some(operator), name(FrameKind::Kernel));
                right += total.count;
            }
        }
        (right, contents.ambiguous)
    };
    let first = || process(1, 0, &[(10, 20), (9000, 20_000)]);
    assert_eq!(joined([first(), process(2, 1, &[(5000, 5010), (9002, 9100)])]), (4, 0));
    assert_eq!(joined([first(), process(2, 0, &[(50_000, 50_010), (51_000, 51_010)])]), (4, 0));
    assert_eq!(joined([first(), process(2, 1, &[(12, 30), (9100, 20_000)])]), (0, 4));
}

#[test]
fn old_call_stacks_are_interleaved_with_their_operators() {
    let old = |name, time, stack| {
        span("Operator", name, MAIN, time, &format!(r#""Call stack": "{stack}""#))
    };
    let events = [
        old("load", (0, 50), "/x/autograd/profiler.py(6): __enter__;a.py(10): f;a.py(1): main"),
        old("stack", (10, 40), "a.py(20): g;a.py(11): f;a.py(1): main"),
        old("mm", (60, 70), "a.py(12): f;a.py(1): main"),
    ];
    assert_eq!(
        lines(&events, View::Wall),
        [
            "main (a.py:1);[between traced events] 10",
            "main (a.py:1);f (a.py:10);[op] load 20",
            "main (a.py:1);f (a.py:11);[op] load;g (a.py:20);[op] stack 30",
            "main (a.py:1);f (a.py:12);[op] mm 10",
        ]
    );
}

#[test]
fn backward_work_stands_under_its_caller_unless_that_is_in_doubt() {
    let backward = "torch/autograd/__init__.py(2): backward";
    let mut events = vec![
        python("a.py(1): step", (0, 100)),
        python(backward, (10, 90)),
        span("python_function", "b.py(1): other", 9, (0, 100), ""),
        operator("autograd::engine::evaluate_function: Mm", 8, (20, 30)),
        call("cudaLaunchKernel", 8, (22, 24), 1),
        kernel("gemm", (25, 35), 1),
    ];
    let own = "[inferred] backward pass;[op] autograd::engine::evaluate_function: Mm;\
               [cuda] cudaLaunchKernel;[kernel] gemm 10";
    let caller = "step (a.py:1);backward (torch/autograd/__init__.py:2)";
    assert_eq!(lines(&events, View::Gpu), [format!("{caller};{own}")]);
    events.push(span("python_function", backward, 9, (10, 90), ""));
    assert_eq!(lines(&events, View::Gpu), [own]);
}

#[test]
fn a_slow_launch_is_a_wait_only_behind_a_queue_that_may_be_full() {
    let waited_behind = |queued: u32| {
        let mut events = vec![call("cudaLaunchKernelExC", MAIN, (1000, 1200), 1)];
        for id in 2..queued + 2 {
            let time = u64::from(id);
            events.push(call("cudaLaunchKernel", MAIN, (time, time + 1), id));
            events.push(kernel("long", (time + 2000, time + 2001), id));
        }
        lines(&events, View::Wall).contains(&"[cuda] cudaLaunchKernelExC;[wait] gpu 200".into())
    };
    assert_eq!([0, 5, 900].map(waited_behind), [false, false, true]);
}

#[test]
fn a_slow_call_is_a_wait_only_if_it_had_something_to_wait_for() {
    let events = [
        call("cudaLaunchKernel", MAIN, (0, 100), 1),
        kernel("long", (100, 1000), 1),
        call("cudaFree", MAIN, (100, 300), 2),
        call("cudaMemsetAsync", MAIN, (300, 310), 3),
        call("cudaStreamSynchronize", MAIN, (310, 1000), 4),
        call("cudaMemcpyAsync", MAIN, (1000, 1070), 5),
        work("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", (1010, 1060), 5),
    ];
    assert_eq!(
        lines(&events, View::Wall),
        [
            "[cuda] cudaFree 200",
            "[cuda] cudaLaunchKernel 100",
            "[cuda] cudaMemcpyAsync;[wait] gpu 70",
            "[cuda] cudaMemsetAsync 10",
            "[cuda] cudaStreamSynchronize;[wait] gpu 690",
        ]
    );
    let copies = ["[cuda] cudaMemcpyAsync;[copy] device to host, pageable 8"];
    assert_eq!(lines(&events, View::Copies), copies);
}

#[test]
fn a_launch_counts_once_if_it_ran() {
    let events = [
        call("cudaStreamBeginCapture", MAIN, (0, 1), 1),
        call("cudaLaunchKernel", MAIN, (2, 3), 2),
        call("cudaStreamEndCapture", MAIN, (4, 5), 3),
        call("cudaGraphLaunch", MAIN, (6, 7), 4),
        kernel("a", (10, 12), 4),
        kernel("b", (12, 15), 4),
        call("cudaLaunchKernel", MAIN, (20, 30), 5),
        span("cuda_driver", "cuLaunchKernel", MAIN, (21, 29), r#""correlation": 5"#),
        kernel("c", (30, 34), 5),
        kernel("d", (40, 45), 6),
    ];
    let launches = lines(&events, View::Launches);
    assert_eq!(launches, ["[cuda] cudaGraphLaunch 1", "[cuda] cudaLaunchKernel;[kernel] c 1"]);
    assert_eq!(
        lines(&events, View::Kernels),
        [
            "[cuda] cudaGraphLaunch;[kernel] a 2",
            "[cuda] cudaGraphLaunch;[kernel] b 3",
            "[cuda] cudaLaunchKernel;[kernel] c 4",
            "[no launch seen];[kernel] d 5",
        ]
    );
}

#[test]
fn the_time_of_kernels_that_the_trace_lacks_is_not_idle() {
    let events = [
        call("cudaLaunchKernel", MAIN, (0, 5), 1),
        kernel("a", (10, 20), 1),
        call("cudaLaunchKernel", MAIN, (30, 35), 2),
        call("cudaGraphLaunch", MAIN, (40, 45), 3),
        call("cudaLaunchKernel", MAIN, (50, 55), 4),
        kernel("b", (100, 110), 4),
        call("cudaLaunchKernel", MAIN, (120, 130), 5),
        span("cuda_driver", "cuLaunchKernel", MAIN, (121, 129), r#""correlation": 6"#),
        kernel("c", (140, 150), 6),
    ];
    let time = lines(&events, View::Time);
    assert!(time.contains(&"[not measured] 70".into()), "{time:#?}");
}

#[test]
fn a_trace_lasts_as_long_as_its_steps_and_no_untimed_call_stretches_it() {
    const NOW: u64 = 1 << 50;
    let events = [
        operator("ProfilerStep#1", MAIN, (NOW, NOW + 9000)),
        span("Trace", "PyTorch Profiler (0)", MAIN, (NOW - 500, NOW + 100), ""),
        operator("mm", MAIN, (NOW + 40, NOW + 50)),
        call("cudaLaunchKernel", MAIN, (0, 0), 1),
        kernel("a", (0, 0), 1),
    ];
    let (_, contents) = load(trace(&events)).unwrap();
    assert_eq!((contents.duration, contents.lost), (100_000, 2));
}

#[test]
fn traces_in_one_file_are_refused_and_an_empty_one_is_not() {
    let one = trace(&[kernel("a", (10, 20), 1)]);
    for several in [format!("{one}\n{one}"), format!("[{one}, {one}]")] {
        assert!(matches!(load(&several), Err(ReadError::Several)), "{several}");
    }
    let empty = trace(&[span("Trace", "PyTorch Profiler (0)", MAIN, (0, 9), "")]);
    assert_eq!(load(empty).unwrap().1.operations, 0);
}

#[test]
fn broken_json_costs_at_most_its_own_event() {
    let sound = kernel("k", (10, 20), 1);
    let faults = [
        (sound.replace("\"k\"", "\"say \"hi\""), 1, 1),
        (sound.replace("\"k\"", "\"a\"}, {\"b\""), 2, 2),
        (sound.replace("\"k\"", "\"C:\\users\""), 1, 1),
        (sound.replace("\"dur\": 10", "\"dur\": -1"), 1, 1),
        (sound.replace("\"bytes\": 8", "\"bytes\": NaN"), 1, 0),
        (sound.replace("\"bytes\": 8", "\"bytes\": 8,"), 1, 0),
        (sound.replace("\"k\"", "\"\x01\n~\""), 0, 0),
    ];
    for (fault, most_broken, most_lost) in faults {
        for place in 0..3 {
            let mut events = vec![sound.clone(); 3];
            events[place] = fault.clone();
            let json = trace(&events).into_bytes().into_iter();
            let json = Vec::from_iter(json.map(|byte| if byte == b'~' { 0xff } else { byte }));
            let (profile, contents) = load(json).unwrap();
            assert_eq!(contents.kernels, 3 - most_lost.min(1), "{fault}");
            assert!((most_broken.min(1)..=most_broken).contains(&contents.broken), "{fault}");
            assert!(!contents.is_cut, "{fault}");
            assert_eq!(profile.names.devices[&0].name, "Card");
        }
    }
}

#[test]
fn a_cut_at_any_byte_is_told_and_keeps_every_whole_event() {
    let event =
        kernel("k", (10, 20), 1).replace("\"bytes\": 8", "\"grid\": [1, 1, 1], \"a\": -1.5e-3");
    let events = vec![event.clone(); 3];
    for json in [trace(&events), format!("[{}]", events.join(","))] {
        for length in 1..=json.len() {
            let start = &json[..length];
            let is_cut = length < json.len();
            match (load(start), start.matches(&event).count() as u64) {
                (Err(ReadError::CutShort), 0) => {}
                (Ok((_, summary)), whole) => {
                    assert_eq!(
                        (summary.kernels, summary.is_cut, summary.broken),
                        (whole, is_cut, 0),
                        "{start}"
                    )
                }
                (Err(error), _) => panic!("{error:?}: {start}"),
            }
        }
    }
}

#[test]
fn real_kernels_lose_their_signatures_and_lambdas() {
    let Some(path) = crate::tools::trace("a100-graphs.json.gz") else { return };
    let mut profile = Profile::default();
    let file = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
    read(file, |record| profile.add(&record)).unwrap();
    let kernels = time_by_kernel(&profile);
    assert!(kernels.len() > 50);
    for (kernel, _) in kernels.into_iter().filter(|(kernel, _)| kernel.file.starts_with("void ")) {
        let is_clean =
            ["void ", "at::", "{lambda", ">("].iter().all(|part| !kernel.name.contains(part));
        assert!(is_clean && kernel.name.len() < 100, "{}", kernel.name);
    }
}

fn records(events: &[String]) -> Vec<Record> {
    let mut records = Vec::new();
    let summary = read(trace(events).as_bytes(), |record| records.push(record)).unwrap();
    assert_eq!(summary.broken, 0);
    records
}

/// Each with its microsecond and its source.
fn marks(events: &[String]) -> Vec<(MarkKind, u64, u32)> {
    let mut marks = Vec::new();
    let mut checkpoint = None;
    for record in records(events) {
        match record {
            Record::Checkpoint(latest) => checkpoint = Some(latest.time),
            Record::StepMarks(packed) => marks.extend(packed.marks().map(|mark| {
                assert!(Some(mark.time) >= checkpoint, "{mark:?} is late");
                (mark.kind, mark.time / 1000, mark.source)
            })),
            _ => {}
        }
    }
    marks
}

#[test]
fn the_profilers_steps_are_marked_without_their_gpu_copies_and_the_last_stub() {
    use MarkKind::{EndOfProfilerSteps as End, ProfilerStep as Step};
    let step = |time| span("user_annotation", "ProfilerStep#1", MAIN, time, "");
    let events = [
        step((0, 900_000)),
        step((900_050, 1_800_000)),
        span("gpu_user_annotation", "ProfilerStep#1", 0, (500, 900_000), ""),
        operator("Optimizer.step#SGD.step", MAIN, (1_500_000, 1_500_100)),
        step((3_000_000, 3_900_000)),
        call("cudaGraphLaunch", MAIN, (3_000_100, 3_000_200), 1),
        step((3_900_050, 3_900_400)),
        call("cudaDeviceSynchronize", MAIN, (3_900_100, 3_900_200), 2),
    ];
    let expected =
        [(Step, 0), (Step, 900_050), (End, 1_800_000), (Step, 3_000_000), (End, 3_900_000)];
    assert_eq!(marks(&events), expected.map(|(kind, time)| (kind, time, 0)));
}

#[test]
fn a_trace_with_no_steps_of_its_own_gets_a_recorders_marks() {
    use MarkKind::{Backward, Batch, Optimizer, Replay};
    const AUTOGRAD: u32 = 8;
    let node = |time| operator("autograd::engine::evaluate_function: MmBackward0", AUTOGRAD, time);
    let events = [
        operator("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", MAIN, (0, 10)),
        operator("aten::ones_like", MAIN, (20, 25)),
        operator("aten::fill_", MAIN, (22, 24)),
        node((30, 35)),
        node((40, 48)),
        operator("Optimizer.step#InBackward.step", AUTOGRAD, (42, 44)),
        operator("Optimizer.step#Wrapper.step", MAIN, (50, 70)),
        operator("Optimizer.step#SGD.step", MAIN, (55, 65)),
        call("cudaGraphLaunch", MAIN, (80, 85), 1),
        operator("Optimizer.step#Wrapper.step", MAIN, (90, 95)),
        // These ones are no gradient, so the next pass has no known caller.
        operator("aten::ones_like", MAIN, (100, 105)),
        operator("aten::mm", MAIN, (110, 115)),
        node((120, 125)),
    ];
    assert_eq!(
        marks(&events),
        [
            (Batch, 10, 0),
            (Backward, 30, 1),
            (Optimizer, 50, 2),
            (Replay, 80, 3),
            (Optimizer, 90, 2)
        ]
    );
}

#[test]
fn tensors_stand_under_the_spans_that_made_them() {
    let memory = |name: &str,
                  time: u64,
                  device_type: u32,
                  (address, bytes, total): (u64, i64, u64)| {
        let args = format!(
            r#""Device Type": {device_type}, "Device Id": 0, "Addr": {address}, "Bytes": {bytes},
            "Total Allocated": {total}, "Total Reserved": 9000"#
        );
        format!(
            r#"{{"ph": "i", "name": "{name}", "pid": 7, "tid": 7, "ts": {time}, "args": {{{args}}}}}"#
        )
    };
    let events = [
        memory("[OutOfMemory]", 75, 1, (0, 8000, 1200)),
        operator("saves", MAIN, (0, 10)),
        memory("[memory]", 10, 1, (1, 100, 1100)),
        operator("keeps", MAIN, (20, 30)),
        memory("[memory]", 20, 1, (2, 200, 1300)),
        memory("[memory]", 25, 0, (3, 5000, 5000)),
        operator("autograd::engine::evaluate_function: MmBackward0", MAIN, (40, 50)),
        memory("[memory]", 45, 1, (1, -100, 1200)),
        operator("wants", MAIN, (70, 80)),
    ];
    let mut groups = BTreeMap::new();
    let mut totals = Vec::new();
    let mut failures = Vec::new();
    let name = |site: &Site| site.stack.split().unwrap().0.name.to_string();
    for record in records(&events) {
        match record {
            Record::TensorGroup(group) => {
                let at_peak = (group.what.at_peak, group.what.is_freed_by_backward);
                groups.entry(name(&group.site)).or_insert(at_peak);
            }
            Record::TensorTotals(period) => totals.push((period.peak_allocated, period.allocated)),
            Record::TensorFailure(refusal) => {
                failures.push((name(&refusal.site), refusal.what.bytes))
            }
            _ => {}
        }
    }
    assert_eq!(groups, [("saves".into(), (100, true)), ("keeps".into(), (200, false))].into());
    assert_eq!((totals[0], totals[totals.len() - 1]), ((1300, 1200), (1200, 1200)));
    assert_eq!(failures, [("wants".into(), 8000)]);
}

#[test]
fn real_tensors_add_up_to_the_allocators_totals_and_old_traces_say_why_they_have_none() {
    let read_real = |name| {
        let path = crate::tools::trace(name)?;
        let mut records = Vec::new();
        let file = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
        read(file, |record| records.push(record)).unwrap();
        Some(records)
    };
    let Some(records) = read_real("h100-qwen.json.gz") else { return };
    let mut followed = 0;
    let first = records.iter().find_map(|record| match record {
        Record::TensorGroup(group) => {
            followed += group.what.at_peak;
            None
        }
        Record::TensorTotals(totals) => Some(totals),
        _ => None,
    });
    // What its first event says was there before.
    let earlier = 1_003_059_712 - 18_317_312;
    assert_eq!(followed + earlier, first.unwrap().peak_allocated);

    let old = read_real("v100-resnet50-4-workers.json.gz").unwrap();
    assert!(old.contains(&Record::note(Topic::NoTensors, WITHOUT_ADDRESSES.into())));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    /// Times are in tenths of a second, so that checkpoints fall inside spans.
    #[test]
    fn each_moment_has_the_stack_of_the_spans_open_then(spans in vec((0..40u64, 1..20u64), 1..12)) {
        const TICK: u64 = 100_000;
        let event = |(index, &(start, length)): (usize, &(u64, u64))| {
            operator(&index.to_string(), MAIN, (start * TICK, (start + length) * TICK))
        };
        let mut found = BTreeMap::new();
        let json = trace(&Vec::from_iter(spans.iter().enumerate().map(event)));
        let contents = read(json.as_bytes(), |record| {
            let Record::Wait(wait) = record else { return };
            let names = Vec::from_iter(wait.site.stack.frames().filter_map(|frame| frame.name.parse().ok()));
            for tick in wait.start / 1000 / TICK..wait.end.unwrap() / 1000 / TICK {
                assert_eq!(found.insert(tick, names.clone()), None);
            }
        });

        let origin = spans.iter().map(|span| span.0).min().unwrap();
        for tick in 0..contents.unwrap().duration / 1000 / TICK {
            let is_open = |&index: &usize| (spans[index].0..spans[index].0 + spans[index].1).contains(&(origin + tick));
            let mut open = Vec::from_iter((0..spans.len()).filter(is_open));
            open.sort_by_key(|&index| (u64::MAX - spans[index].0, spans[index].1, usize::MAX - index));
            prop_assert_eq!(found.remove(&tick), Some(open));
        }
        prop_assert!(found.is_empty());
    }
}
