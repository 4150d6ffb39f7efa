//! `report --json`. `docs/report.schema.json` describes it, and must change with it.

use serde_json::{Value, json};

use super::{
    files::Files,
    notes::{measure_command, notes},
    ranks, steps,
    tables::line_label,
};
use crate::{
    analysis::{DeviceRow, Finding, GpuTimeSource, Hotspot, KernelRow, LineRow, Report, TensorRow},
    frameworks::Role,
    output::labels,
    recording::{Frame, FrameKind},
    units::seconds,
};

/// Raised only if a field goes, or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

/// What the recordings can hold. The rest is `null`, not zero.
struct Available {
    cpu: bool,
    traced: bool,
    calls: bool,
    gpu: bool,
    tensors: bool,
}

pub fn document(report: &Report, files: &Files) -> Value {
    let calls = files.read.iter().any(|file| file.sees_calls);
    let known = Available {
        cpu: files.read.iter().any(|file| !file.is_trace),
        traced: files.read.iter().any(|file| file.is_trace),
        calls,
        gpu: report.basis.is_some_and(|basis| basis == GpuTimeSource::Measured || calls),
        tensors: !report.tensors.is_empty(),
    };
    let verdict = &report.verdict;
    json!({
        "schema_version": SCHEMA_VERSION,
        "seconds": seconds(files.duration()),
        "recordings": Vec::from_iter(files.read.iter().map(|file| &file.json)),
        "verdict": {
            "kind": verdict.kind().name(),
            "title": verdict.title(),
            "text": verdict.text,
            "estimated": verdict.is_estimated,
            "gpu_busy_percent": verdict.busy_percent,
            "working_seconds": seconds(verdict.working_time),
            "working_gpu_busy_percent": verdict.working_busy_percent,
        },
        "steps": Vec::from_iter(report.steps.iter().map(steps::json)),
        "findings": Vec::from_iter(report.findings.iter().map(finding)),
        "ranks": ranks::json(&report.runs, files),
        "gpu_time": report.basis.map(basis),
        "lines": Vec::from_iter(report.lines.iter().map(|row| line(row, &known))),
        "kernels": Vec::from_iter(report.kernels.iter().map(kernel)),
        "devices": Vec::from_iter(report.devices.iter().map(device)),
        "tensors": Vec::from_iter(report.tensors.iter().map(tensors)),
        "notes": notes(report, files),
        "measure_command": measure_command(report, files),
    })
}

fn finding(finding: &Finding) -> Value {
    let evidence = finding.evidence.iter().map(|evidence| {
        let mut stack = Vec::from_iter(evidence.stack.frames().map(labels::frame));
        stack.reverse();
        json!({"text": evidence.text, "line": evidence.hotspot.as_ref().map(hotspot), "stack": stack})
    });
    json!({
        "kind": finding.kind(),
        "title": finding.title,
        "seconds_at_stake": finding.stake.map(seconds),
        "estimated": finding.is_estimated,
        "rank": finding.rank,
        "host": finding.host,
        "line": finding.hotspot.as_ref().map(hotspot),
        "evidence": Vec::from_iter(evidence),
        "advice": finding.advice,
        "figures": finding.figures,
    })
}

fn frame(frame: Option<&Frame>) -> Value {
    json!({
        "function": frame.map(|frame| &*frame.name),
        "file": frame.filter(|frame| frame.kind == FrameKind::Python).map(|frame| &*frame.file),
        "line": frame.map(|frame| frame.line).filter(|&line| line != 0),
    })
}

fn hotspot(hotspot: &Hotspot) -> Value {
    let mut value = frame(Some(&hotspot.line));
    value["label"] = labels::place(Some(hotspot.place())).into();
    value["inferred"] = hotspot.is_inferred.into();
    value["inside"] = hotspot.inside.as_ref().map(|inside| frame(Some(inside))).into();
    value
}

fn line(row: &LineRow, known: &Available) -> Value {
    let costs = &row.costs;
    let mut value = frame(row.line.as_ref());
    let has_both = known.cpu && known.calls;
    for (name, is_known, time) in [
        ("cpu_seconds", known.cpu, costs.cpu),
        ("python_seconds", has_both, costs.split.python),
        ("native_seconds", has_both, costs.split.native),
        ("system_seconds", has_both, costs.split.system),
        ("traced_seconds", known.traced, costs.traced),
        ("blocked_seconds", known.cpu, costs.blocked),
        ("gil_wait_seconds", known.cpu, costs.gil_wait),
        ("gpu_wait_seconds", known.calls, costs.gpu_wait),
        ("gpu_seconds", known.gpu, costs.gpu),
        ("start_up_seconds", has_both, costs.startup),
    ] {
        value[name] = is_known.then(|| seconds(time)).into();
    }
    value["launches"] = known.calls.then_some(costs.launches).into();
    value["copied_bytes"] = known.calls.then_some(costs.copied).into();
    value["gpu_memory_bytes"] = has_both.then_some(costs.memory).into();
    value["tensor_bytes"] = known.tensors.then_some(costs.tensors).into();
    value["label"] = line_label(row).into();
    value["inferred"] = row.is_inferred.into();
    value["role"] = row.costs.role().map(Role::name).into();
    value["inner"] = row.inner.iter().map(|inner| line(inner, known)).collect();
    value
}

fn kernel(row: &KernelRow) -> Value {
    json!({
        "name": labels::kernel(&row.kernel),
        "full_name": (!row.kernel.name.is_empty()).then_some(&*row.kernel.file),
        "collective": row.is_collective,
        "launches": row.launches,
        "seconds": row.time.map(seconds),
    })
}

fn device(row: &DeviceRow) -> Value {
    let processes = row.processes.iter().map(|row| {
        json!({
            "pid": row.process.pid,
            "rank": row.process.rank.as_ref().map(|rank| rank.number),
            "command": labels::program(&row.process),
            "cuda_index": row.ordinal,
            "launches": row.launches,
            "gpu_seconds": row.gpu_time.map(seconds),
            "peak_bytes": row.peak_bytes,
            "likely_stray": row.is_stray,
        })
    });
    json!({
        "number": row.device.number(),
        "name": row.device.name,
        "host": Some(&row.device.host).filter(|host| !host.is_empty()),
        "uuid": Some(&row.device.uuid).filter(|uuid| !uuid.is_empty()),
        "basis": basis(row.basis),
        "busy_percent": row.busy_percent,
        "memory_bytes": row.device.memory_bytes,
        "peak_used_bytes": row.peak_used_bytes,
        "processes": Vec::from_iter(processes),
    })
}

fn tensors(row: &TensorRow) -> Value {
    json!({
        "pid": row.process.pid,
        "rank": row.process.rank.as_ref().map(|rank| rank.number),
        "cuda_index": row.ordinal,
        "peak_allocated_bytes": row.peak_allocated,
        "peak_reserved_bytes": row.peak_reserved,
        "allocated_bytes": row.allocated,
        "reserved_bytes": row.reserved,
        "unattributed_bytes": row.unattributed,
    })
}

fn basis(basis: GpuTimeSource) -> &'static str {
    if basis == GpuTimeSource::Estimated { "estimated" } else { "measured" }
}
