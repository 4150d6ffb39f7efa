//! Each GPU's load, memory, clock and power: in a panel, or on one line.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    symbols::bar,
    text::{Line, Span, Text},
    widgets::{Block, BorderType, Padding, RenderDirection, Sparkline},
};

use super::style::{self, ALARM, GPU, percent, text};
use crate::{
    analysis::live::{Gauge, LiveSnapshot},
    recording::{Metric, THROTTLE_REASONS},
    text::truncated,
    units::{bytes, grouped},
};

pub const PANEL_HEIGHT: u16 = 6;
pub const PANEL_WIDTH: u16 = 70;
const METRICS_WIDTH: u16 = 42;
const BAR_WIDTH: usize = 12;
const SHORT_HISTORY: usize = 10;

struct MetricRow {
    name: &'static str,
    metric: Metric,
    value: Option<String>,
    /// Of the most that it can be.
    share: Option<f64>,
}

fn metric_rows(gpu: &Gauge) -> [MetricRow; 4] {
    let row = |name, metric, value, share| MetricRow { name, metric, value, share };
    let share = |part: Option<u64>, all: Option<u64>| Some(part? as f64 / all?.max(1) as f64);
    let of = |all: Option<String>| all.map(|all| format!(" of {all}")).unwrap_or_default();

    let load = share(gpu.load().map(u64::from), Some(100));
    let used = gpu.latest(|reading| reading.used_bytes);
    let size = gpu.device.memory_bytes;
    let memory = used.map(|used| bytes(used) + &of(size.map(bytes)));
    let [clock, top] = [gpu.latest(|reading| reading.megahertz), gpu.device.top_megahertz]
        .map(|clock| clock.map(u64::from));
    let megahertz = clock.map(|clock| format!("{}{} MHz", grouped(clock), of(top.map(grouped))));
    let watts = gpu.latest(|reading| reading.milliwatts).map(|power| format!("{} W", power / 1000));
    [
        row("load", Metric::Load, load.map(percent), load),
        row("memory", Metric::MemoryUse, memory, share(used, size)),
        row("clock", Metric::Clock, megahertz, share(clock, top)),
        row("power", Metric::Power, watts, None),
    ]
}

fn why_unknown(gpu: &Gauge, metric: Metric) -> &str {
    let gap = gpu.device.gap(metric).or(gpu.device.gap(Metric::Access));
    gap.map_or("no recent NVML reading", |gap| &gap.cause)
}

fn throttling(gpu: &Gauge) -> Span<'static> {
    let Some(bits) = gpu.latest(|reading| reading.throttle_reasons) else {
        return "throttling unknown".dim();
    };
    let reasons = THROTTLE_REASONS.iter().filter(|(reason, _)| bits & reason != 0);
    match Vec::from_iter(reasons.map(|(_, words)| *words)).join(" and ").as_str() {
        "" => "not throttled".dim(),
        reasons => format!("throttled by {reasons}").fg(ALARM).bold(),
    }
}

fn job_share(gpu: &Gauge) -> Option<String> {
    let (least, most) = gpu.job_share.map(|(least, most)| (percent(least), percent(most)))?;
    let range = if least == most { least } else { format!("{least} to {most}") };
    Some(format!("this job {range} (estimated)"))
}

fn activity(gpu: &Gauge) -> Option<String> {
    let sm = gpu.latest(|reading| reading.sm_percent)?;
    let tensor = gpu
        .latest(|reading| reading.tensor_percent)
        .map(|tensor| format!(", tensor cores {tensor:.0}%"));
    Some(format!("SMs {sm:.0}%{}", tensor.unwrap_or_default()))
}

pub fn draw_panel(frame: &mut Frame<'_>, area: Rect, gpu: &Gauge) {
    let padded = |span: Span<'static>| {
        Line::from(vec![" ".into(), span, " ".into()]).style(Style::new().not_dim())
    };
    let name = text(format!("GPU {}: {}", gpu.device.number(), gpu.device.name));
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Style::new().dim())
        .padding(Padding::horizontal(1))
        .title(padded(name.bold()))
        .title_bottom(padded(throttling(gpu)));
    let columns = Layout::horizontal([Constraint::Length(METRICS_WIDTH), Constraint::Fill(1)]);
    let [left, chart] = columns.spacing(1).areas(block.inner(area));
    if let Some(share) = job_share(gpu) {
        block = block.title(padded(share.into()).right_aligned());
    }
    let caption = format!("load, last {} s", chart.width);
    frame.render_widget(block.title_bottom(padded(caption.dim()).right_aligned()), area);

    let lines = metric_rows(gpu).map(|MetricRow { name, metric, value, share }| {
        let mut line = Line::from(format!("{name:<7}").dim());
        let Some(value) = value else {
            let why = format!("unknown: {}", why_unknown(gpu, metric));
            return line + text(truncated(&why, usize::from(METRICS_WIDTH) - 7)).italic();
        };
        if let Some(share) = share {
            let is_full = metric == Metric::MemoryUse && share > 0.95;
            line.extend(style::bar(&[(share, if is_full { ALARM } else { GPU })], BAR_WIDTH));
            line.push_span(" ");
        }
        line.push_span(if metric == Metric::Load { value.bold() } else { value.into() });
        let activity = activity(gpu).filter(|_| metric == Metric::Power);
        line.extend(activity.map(|activity| format!("  {activity}").dim()));
        line
    });
    frame.render_widget(Text::from_iter(lines), left);

    // An idle second has the lowest step, and one with no reading has none.
    let lowest = 100_u32.div_ceil(8 * u32::from(chart.height).max(1));
    let loads = gpu.loads.iter().map(|load| load.map(|load| u64::from(load.max(lowest))));
    let history = Sparkline::default().data(loads).max(100).direction(RenderDirection::RightToLeft);
    frame.render_widget(history.fg(GPU), chart);
    // As in a bar, dots show how far it could reach.
    for position in chart.positions().filter(|position| (chart.right() - position.x) % 2 == 1) {
        let cell = &mut frame.buffer_mut()[position];
        if cell.symbol() == " " {
            cell.set_symbol("·").set_style(Style::reset().dim());
        }
    }
}

pub fn line(gpu: &Gauge, has_history: bool, width: usize) -> Line<'static> {
    let mut line = Line::from(format!("GPU {}", gpu.device.number()).bold());
    if has_history {
        let steps = [
            bar::ONE_EIGHTH,
            bar::ONE_QUARTER,
            bar::THREE_EIGHTHS,
            bar::HALF,
            bar::FIVE_EIGHTHS,
            bar::THREE_QUARTERS,
            bar::SEVEN_EIGHTHS,
        ];
        let step = |age| match gpu.loads.get(age) {
            Some(&Some(load)) => steps[(load as usize * (steps.len() - 1) + 50) / 100],
            _ => " ",
        };
        line.extend([" ".into(), String::from_iter((0..SHORT_HISTORY).rev().map(step)).fg(GPU)]);
    }
    let [load, memory, clock, power] =
        metric_rows(gpu).map(|MetricRow { name, metric, value, .. }| match value {
            None => format!("{name} unknown").italic(),
            Some(value) if metric == Metric::Load => format!("{value:>4} busy").bold(),
            Some(value) => value.into(),
        });
    let mut parts = [load, memory, power, clock, throttling(gpu)];
    if parts[4].style.fg == Some(ALARM) {
        parts[1..].rotate_right(1);
    }
    for part in parts.into_iter().chain(job_share(gpu).map(Span::from)) {
        if line.width() + part.width() + 2 <= width {
            line.extend(["  ".into(), part]);
        }
    }
    line
}

/// Why there are no gpu_panel, if there are none.
pub fn why_none(snapshot: &LiveSnapshot) -> Option<String> {
    let profile = &snapshot.profile;
    let is_starting =
        profile.names.devices.is_empty() && profile.provenance.why_no_nvml().is_none();
    let why = profile.why_no_gpu().filter(|_| snapshot.gauges.is_empty())?;
    Some(format!("No GPU data: {}.", if is_starting { "NVML has not answered yet" } else { why }))
}
