//! Loads the eBPF program, turns it on gpuprof itself, and sees what arrives.

use std::{
    hint::black_box,
    thread::sleep,
    time::{Duration, Instant},
};

use gpuprof_common::maps::Target;

use crate::{
    capture::bpf::{Bpf, Event, Events, Step},
    check::Check,
    clock,
    recording::MILLISECOND,
};

const PATIENCE: Duration = Duration::from_secs(2);
const REPORT_IT: &str = "report it, with what `gpuprof -v doctor` prints";

#[derive(Default)]
struct EventsReceived {
    sample: bool,
    switch: bool,
    call: bool,
    call_return: bool,
}

pub fn check_probes() -> Vec<Check> {
    let (mut bpf, mut events) = match Bpf::start(MILLISECOND) {
        Ok(started) => started,
        Err(problem) => return vec![Check::failed("eBPF", &problem)],
    };
    let probed = bpf.probe_own([probed_function as _]);
    let expects_calls = probed.is_ok();
    let sees_returns = bpf.sees_returns();
    let untimed = bpf.why_no_returns().map(|problem| {
        let text = format!("calls arrive, but are not timed: {}", problem.cause);
        Check::warning("uprobes", text, &problem.fix)
    });
    let followed = bpf.follow(std::process::id(), Target { generation: 1 });
    let arrived = followed.map(|()| {
        exercise(&mut events, |arrived| {
            arrived.sample
                && arrived.switch
                && (!expects_calls || arrived.call && arrived.call_return == sees_returns)
        })
    });
    bpf.flush_log();
    bpf.stop();

    let arrived = match arrived {
        Ok(arrived) => arrived,
        Err(error) => {
            return vec![Check::failure(
                "eBPF",
                format!("it loads, but follows no process: {error}"),
                REPORT_IT,
            )];
        }
    };
    let program = match (arrived.sample, arrived.switch) {
        (true, true) => Check::fine("eBPF", "loaded; CPU samples and context switches arrive"),
        (false, _) => Check::failure("eBPF", "it loads, but no CPU sample arrives", REPORT_IT),
        (_, false) => Check::failure("eBPF", "it loads, but no context switch arrives", REPORT_IT),
    };
    let uprobes = match probed {
        Err(error) => Check::failure(
            "uprobes",
            format!("they cannot be attached, so no CUDA call would be seen: {error:#}"),
            "a kernel built with CONFIG_UPROBE_EVENTS, and CAP_SYS_ADMIN",
        ),
        Ok(()) if !arrived.call => {
            Check::failure("uprobes", "they attach, but no call arrives", REPORT_IT)
        }
        Ok(()) if let Some(warning) = untimed => warning,
        Ok(()) if !arrived.call_return => {
            Check::failure("uprobes", "calls arrive, but no return", REPORT_IT)
        }
        Ok(()) => Check::fine("uprobes", "attached; calls and returns arrive"),
    };
    vec![program, uprobes]
}

/// Stands in for a function of libcuda. The constant keeps it from being merged with another.
#[inline(never)]
extern "C" fn probed_function() -> u64 {
    black_box(u64::from_le_bytes(*b"gpuprof?"))
}

/// Calls, runs and sleeps, until enough has arrived.
fn exercise(events: &mut Events, is_enough: impl Fn(&EventsReceived) -> bool) -> EventsReceived {
    let started = Instant::now();
    let mut arrived = EventsReceived::default();
    while !is_enough(&arrived) && started.elapsed() < PATIENCE {
        black_box(probed_function as extern "C" fn() -> u64)();
        let end = clock::monotonic() + 3 * MILLISECOND;
        while clock::monotonic() < end {}
        sleep(Duration::from_millis(1));
        events.drain(clock::monotonic(), |_, event| match event {
            Event::Step(Step::Sample(_)) => arrived.sample = true,
            Event::Step(Step::LeftCpu(_)) => arrived.switch = true,
            Event::Step(Step::Call(_)) => arrived.call = true,
            Event::Step(Step::Return(_)) => arrived.call_return = true,
            _ => {}
        });
    }
    arrived
}
