//! GPU memory over the whole of a run whose recording keeps only its end.

use serde_json::{Value, json};

use crate::{
    analysis::Profile,
    recording::{Curve, SECOND},
    units::{bytes, rough_time, seconds},
};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDTH: usize = 40;

/// Each with its GPU's number, or `None` for the traced allocations.
fn of_job(profile: &Profile) -> impl Iterator<Item = (Option<String>, &Curve)> {
    let gpus = profile.gpus().map(|gpu| (Some(gpu.device.number()), Some(gpu.device.index)));
    gpus.chain([(None, None)]).filter_map(|(number, key)| Some((number, profile.curves.get(&key)?)))
}

pub fn json(profile: &Profile) -> Value {
    let curve = |(gpu, curve): (_, &Curve)| {
        json!({
            "gpu": gpu,
            "step_seconds": seconds(curve.step),
            "peak_bytes": Value::from_iter(curve.points()),
        })
    };
    of_job(profile).map(curve).collect()
}

pub fn lines(profile: &Profile) -> Vec<String> {
    let line = |(gpu, curve): (Option<String>, &Curve)| {
        let points = Vec::from_iter(curve.points());
        let known = curve.points().flatten();
        let first = known.clone().next()?;
        let last = known.clone().last()?;
        let peak = known.max()?;
        let bar = |step: &[Option<u64>]| match step.iter().flatten().max() {
            Some(&most) => BARS[(most as f64 / peak.max(1) as f64 * 7.0).round() as usize],
            None => ' ',
        };
        Some(format!(
            "{}  {} over all {}: {} to {}, at most {}",
            String::from_iter(points.chunks(points.len().div_ceil(WIDTH)).map(bar)),
            gpu.map_or("Traced memory".into(), |number| format!("GPU {number}'s memory")),
            rough_time(profile.last_checkpoint.time / SECOND),
            bytes(first),
            bytes(last),
            bytes(peak)
        ))
    };
    of_job(profile).filter_map(line).collect()
}
