//! `gpuprof ps`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::outputs;
use crate::{
    analysis::{GpuOccupancy, OccupiedGpu, Ordinal},
    capture,
    output::ps::{self, Listing},
    problem::Problem,
    recording::Metric,
    text::printable,
};

const UNUSED_METRICS: [Metric; 8] = [
    Metric::ComputeMode,
    Metric::TopClock,
    Metric::Power,
    Metric::PowerLimit,
    Metric::Clock,
    Metric::Throttling,
    Metric::Pcie,
    Metric::Activity,
];
const SEE_ALL: &str = "`gpuprof ps`, which shows each GPU's number and UUID";

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this GPU: nvidia-smi's number such as 0, CUDA's such as cuda:0, or the start of a UUID
    #[arg(value_parser = parse_choice)]
    device: Option<GpuChoice>,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum GpuChoice {
    /// `0`, or `0:1` for a MIG instance.
    Number(String),
    Cuda(u32),
    Uuid(String),
}

fn parse_choice(text: &str) -> Result<GpuChoice, &'static str> {
    let text = text.to_lowercase();
    let plain = |number: &str| number.parse::<u32>().map(|number| number.to_string());
    if let Some(Ok(ordinal)) = text.strip_prefix("cuda:").map(str::parse) {
        Ok(GpuChoice::Cuda(ordinal))
    } else if text.starts_with("gpu-") || text.starts_with("mig-") {
        Ok(GpuChoice::Uuid(text))
    } else if let Ok(numbers) = text.splitn(2, ':').map(plain).collect::<Result<Vec<_>, _>>() {
        Ok(GpuChoice::Number(numbers.join(":")))
    } else {
        Err(
            "give a number such as 0, CUDA's such as cuda:0, or a UUID that starts with GPU- or MIG-",
        )
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let records = capture::survey(|metric| !UNUSED_METRICS.contains(&metric))?;
    let occupancy = &GpuOccupancy::new(&records);
    let (chosen, choice) = match &arguments.device {
        Some(choice) => choose(choice, occupancy).map(|(gpu, how)| (Some(gpu), how))?,
        None => (None, None),
    };
    let is_shown = |gpu: &&OccupiedGpu| {
        chosen.is_none_or(|index| index == gpu.device.index || index == gpu.card())
    };
    let gpus = Vec::from_iter(occupancy.gpus.iter().filter(is_shown));
    let pids = BTreeSet::from_iter(
        gpus.iter().flat_map(|gpu| &gpu.tenants).filter_map(|process| process.pid),
    );
    let facts = capture::read_facts(pids);

    let text = if arguments.json { ps::json } else { ps::text }(&Listing {
        occupancy,
        gpus,
        facts,
        choice,
    });
    Ok(outputs::print(text.as_bytes())?)
}

/// The index of the GPU, and how it was found if that needs saying.
fn choose(choice: &GpuChoice, occupancy: &GpuOccupancy) -> Result<(u32, Option<String>)> {
    let (name, found): (_, Vec<_>) = match choice {
        GpuChoice::Cuda(ordinal) => return choose_as_cuda_would(*ordinal, occupancy),
        GpuChoice::Number(number) => {
            (number, occupancy.gpus.iter().filter(|gpu| gpu.device.number() == *number).collect())
        }
        GpuChoice::Uuid(start) => (
            start,
            occupancy
                .gpus
                .iter()
                .filter(|gpu| gpu.device.uuid.to_lowercase().starts_with(start))
                .collect(),
        ),
    };
    let cause = match found[..] {
        [gpu] => return Ok((gpu.device.index, None)),
        [] => "NVML shows no such GPU",
        _ => "several UUIDs start like that",
    };
    Err(Problem::new(format!("cannot show GPU {}", printable(name)), cause, SEE_ALL).into())
}

fn choose_as_cuda_would(ordinal: u32, occupancy: &GpuOccupancy) -> Result<(u32, Option<String>)> {
    let pid = std::process::id();
    let what = format!("cannot tell which GPU is cuda:{ordinal}");
    let visibility = capture::read_visibility(pid)?;
    let sudo = if capture::invoker_name().is_some() { "; sudo does not pass yours on" } else { "" };
    let whose =
        printable(&format!("in gpuprof's own environment ({}{sudo})", visibility.variables()));

    let ordinals = occupancy.ordinals(pid, &visibility);
    if let Some(gpu) = occupancy
        .gpus
        .iter()
        .find(|gpu| ordinals.get(&gpu.device.index) == Some(&Ordinal::Is(ordinal)))
    {
        return Ok((
            gpu.device.index,
            Some(format!("cuda:{ordinal} is GPU {} {whose}", gpu.device.number())),
        ));
    }
    let why_unknown = ordinals.values().find_map(|ordinal| match ordinal {
        Ordinal::Unknown(why) => Some(*why),
        _ => None,
    });
    Err(Problem::new(
        what,
        format!("{whose}, {}", why_unknown.unwrap_or("there is no such GPU")),
        SEE_ALL,
    )
    .into())
}
