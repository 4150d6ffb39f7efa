//! What the summary says of each GPU.

use crate::{
    analysis::{Gpu, GpuTimeSource, Profile, Share},
    recording::{Gap, Metric, THROTTLE_REASONS},
    units::{bytes, grouped, time},
};

pub fn gpu_lines(profile: &Profile, gpu: &Gpu) -> Vec<String> {
    let known = |value: Option<u64>| value.map_or("unknown".into(), bytes);
    let power = gpu.peak_milliwatts.map_or("unknown".into(), |power| format!("{} W", power / 1000));
    let load = measured_load(profile, gpu).unwrap_or_else(|| load(gpu));
    let mut lines = vec![
        format!("GPU {}: {}: {load}.", gpu.device.number(), gpu.device.name),
        format!(
            "  Peak memory {} of {} (this job {}), peak power {power}.",
            known(gpu.peak_used_bytes),
            known(gpu.device.memory_bytes),
            known(gpu.peak_job_bytes)
        ),
    ];
    lines.extend([clock_line(gpu), activity_line(gpu)].into_iter().flatten());
    if gpu.device.serves_mps {
        lines.push(
            "  It is shared through MPS, and NVML does not say which client the load is for."
                .into(),
        );
    }
    let is_ours = |gap: &&Gap| match gap.metric() {
        Metric::ComputeMode => false,
        Metric::Outsiders => gpu.busy_in_doubt() > 0,
        // The essential ones are among the recording's notes.
        metric => !metric.is_essential(),
    };
    let gaps = Gap::explain(gpu.device.gaps.iter().filter(is_ours));
    lines.extend(gaps.iter().map(|gap| format!("Note: GPU {}: {gap}.", gpu.device.number())));
    lines
}

fn measured_load(profile: &Profile, gpu: &Gpu) -> Option<String> {
    let measured =
        profile.measured(gpu).filter(|_| profile.gpu_time(gpu).1 == GpuTimeSource::Measured)?;
    let percent = |part: u64, all: u64| (part as f64 * 100.0 / all.max(1) as f64).round();
    let busy = measured.gpu_time().time_of(Share::is_busy);
    let all = measured.gpu_time().total();
    let mut load = format!("measured: {}% busy with this job ({})", percent(busy, all), time(busy));
    let sum = measured.sums.values().map(|tally| tally.total.duration).fold(0, u64::saturating_add);
    if sum > busy + busy / 100 {
        load += &format!(", whose operations overlap and sum to {}", time(sum));
    }
    if let holes @ 1.. = measured.gpu_time().time_of(|share| *share == Share::NotMeasured) {
        load += &format!("; {} not measured", time(holes));
    }
    if profile.is_shared(gpu) {
        load += &format!(
            "; estimated: other processes {}%",
            percent(gpu.busy_for_others(), gpu.observed())
        );
    }
    Some(load)
}

fn load(gpu: &Gpu) -> String {
    let observed = gpu.observed();
    if observed == 0 {
        return "load unknown".into();
    }
    let percent = |time: u64| (time as f64 * 100.0 / observed as f64).round() as u64;
    let certain = gpu.busy_for_job();
    let doubtful = gpu.busy_in_doubt();
    let job = match (percent(certain), percent(certain + doubtful)) {
        (least, most) if least == most => format!("{least}%"),
        (0, most) => format!("up to {most}%"),
        (least, most) => format!("{least}% to {most}%"),
    };
    let mut load = format!("{}% busy; estimated: this job {job}", percent(gpu.busy()));
    for (owner, time) in [("other processes", gpu.busy_for_others()), ("owner unknown", doubtful)] {
        if time > 0 {
            load += &format!(", {owner} {}%", percent(time));
        }
    }
    load
}

fn clock_line(gpu: &Gpu) -> Option<String> {
    let Gpu { condition, device, .. } = gpu;
    let (when, clocks) = match gpu.observed() {
        0 => ("At unknown load", &condition.at_unknown_load),
        _ => ("While busy", &condition.while_busy),
    };
    let clock = clocks.megahertz.get().map(|mean| {
        let top = device.top_megahertz.map(|top| format!(" of {}", grouped(top.into())));
        format!("clock {}{} MHz", grouped(mean.round() as u64), top.unwrap_or_default())
    });
    let shares = clocks
        .throttled
        .iter()
        .zip(THROTTLE_REASONS)
        .filter_map(|(share, (_, reason))| Some((share.get()?, reason)));
    let reasons = shares.clone().filter(|&(share, _)| share > 0.0);
    let reasons = Vec::from_iter(
        reasons.map(|(share, reason)| format!("{reason} in {:.0}%", (share * 100.0).ceil())),
    );
    let throttling = (shares.count() > 0).then(|| match reasons.is_empty() {
        true => "not throttled".into(),
        false => format!("throttled by {} of readings", reasons.join(" and ")),
    });
    joined([clock, throttling], ", ").map(|text| format!("  {when}: {text}."))
}

fn activity_line(Gpu { condition, .. }: &Gpu) -> Option<String> {
    let sm = condition.sm_percent.get().map(|sm| format!("SMs {sm:.0}% active"));
    let tensor = condition.tensor_percent.get().map(|tensor| format!("tensor cores {tensor:.0}%"));
    let activity = joined([sm, tensor], ", ");
    let pcie = condition.peak_pcie_in.zip(condition.peak_pcie_out).map(|(inward, outward)| {
        format!("PCIe up to {}/s in and {}/s out, in spot checks", bytes(inward), bytes(outward))
    });
    joined([activity, pcie], "; ").map(|text| format!("  {text}."))
}

fn joined(parts: [Option<String>; 2], separator: &str) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| first + separator + &second)
}
