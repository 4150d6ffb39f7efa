//! The lanes of the timeline. Each has a value for every slice, or null where none is known.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use super::{frames::FrameTable, memory, steps, tree::AlignedProfile};
use crate::{
    analysis::{Gpu, GpuTimeSource, Grid, History, Node, Profile, Series, Share, View},
    recording::{Activity, DataKind},
};

const MAX_THREADS: usize = 128;

/// Amounts by slice.
type Row = Vec<u64>;

pub fn lanes(profiles: &[AlignedProfile<'_>], frames: &FrameTable<'_>) -> Value {
    let gpus = profiles.iter().enumerate().flat_map(|(file, &(profile, grid))| {
        profile.gpus().map(move |gpu| gpu_lane(file, profile, gpu, grid))
    });
    let (threads, threads_left_out) = threads(profiles, frames);
    json!({
        "steps": steps::lanes(profiles, frames),
        "stepMarks": steps::marks(),
        "gpus": Value::from_iter(gpus),
        "memory": Value::from_iter(profiles.iter().flat_map(|&(profile, grid)| memory::lanes(profile, grid, frames))),
        "launches": launches(profiles, frames),
        "threads": threads,
        "threadsLeftOut": threads_left_out,
    })
}

fn add(row: &mut Row, series: &Series, grid: Grid) {
    row.resize(grid.count, 0);
    for (slice, part) in series.on(grid) {
        row[slice] = row[slice].saturating_add(part);
    }
}

/// Times as thousandths of a slice, which is finer than a lane can be drawn.
fn thousandths(row: &Row, grid: Grid) -> Value {
    row.iter().map(|&time| (time as f64 * 1000.0 / grid.width as f64).round() as u64).collect()
}

fn gpu_lane(file: usize, profile: &Profile, gpu: &Gpu, grid: Grid) -> Value {
    let (gpu_time, basis) = profile.gpu_time(gpu);
    let [mut job, mut others, mut known] = [(); 3].map(|()| vec![0; grid.count]);
    for (share, series) in gpu_time.series().filter(|(share, _)| **share != Share::NotMeasured) {
        add(&mut known, series, grid);
        match share {
            Share::Job { .. } | Share::Work(_) => add(&mut job, series, grid),
            _ if share.is_busy() => add(&mut others, series, grid),
            _ => {}
        }
    }
    json!({
        "file": file,
        "number": gpu.device.number().to_string(),
        "name": gpu.device.name,
        "isEstimated": basis == GpuTimeSource::Estimated,
        "job": thousandths(&job, grid),
        "others": thousandths(&others, grid),
        "known": thousandths(&known, grid),
        "used": memory::until(&gpu.used_bytes, profile.duration().saturating_add(grid.delay), grid),
    })
}

fn launches(profiles: &[AlignedProfile<'_>], frames: &FrameTable<'_>) -> Value {
    let mut rows = BTreeMap::<String, Row>::new();
    for &(profile, grid) in profiles {
        View::Launches.visit_histories(profile, |path, _, history| {
            if let (Some(&process), History::Accrued(series)) = (path.first(), history) {
                add(rows.entry(frames.label(process)).or_default(), series, grid);
            }
        });
    }
    rows.into_iter().map(|(process, row)| json!({ "process": process, "counts": row })).collect()
}

/// The busiest threads with their time in each state, and how many others there are.
fn threads(profiles: &[AlignedProfile<'_>], frames: &FrameTable<'_>) -> (Value, usize) {
    let mut threads = BTreeMap::<[String; 2], Vec<(&str, &Series, Grid)>>::new();
    for &(profile, grid) in profiles {
        let mut by_key = BTreeMap::new();
        View::Wall.visit_histories(profile, |path, _, history| {
            if let (&[process, thread @ Node::Thread(_, details), ..], History::Accrued(series)) =
                (path, history)
            {
                let own = by_key.entry(details.key).or_insert(([process, thread], Vec::new()));
                own.1.push((state(path, profile), series, grid));
            }
        });
        for (owner, parts) in by_key.into_values() {
            threads.entry(owner.map(|node| frames.label(node))).or_default().extend(parts);
        }
    }
    let mut threads = Vec::from_iter(threads);
    threads.sort_by_cached_key(|(_, parts)| {
        let active = parts.iter().filter(|(state, ..)| !["blocked", "lost"].contains(state));
        Reverse(active.map(|(_, series, _)| series.total).fold(0, u64::saturating_add))
    });
    let lanes = threads.iter().take(MAX_THREADS).map(|([process, thread], parts)| {
        let mut rows = BTreeMap::<&str, Row>::new();
        parts
            .iter()
            .for_each(|&(state, series, grid)| add(rows.entry(state).or_default(), series, grid));
        let states = rows.iter().map(|(&state, row)| (state, thousandths(row, parts[0].2)));
        json!({ "process": process, "thread": thread, "states": Value::from_iter(states) })
    });
    (lanes.collect(), threads.len().saturating_sub(MAX_THREADS))
}

fn state(path: &[Node<'_>], profile: &Profile) -> &'static str {
    match path.last() {
        Some(Node::Wait(Activity::WaitingForGpu)) => "gpu",
        Some(Node::Wait(Activity::WaitingForRanks)) => "ranks",
        Some(Node::Wait(Activity::WaitingForGil)) => "gil",
        Some(Node::Wait(Activity::WaitingForCpu)) => "cpu",
        Some(Node::Wait(Activity::Unknown)) => "lost",
        Some(Node::Wait(_)) => "blocked",
        _ if !profile.can_hold(DataKind::Waits) => "traced",
        _ => "running",
    }
}
