//! The tables of lines, kernels and processes.

use crate::{
    analysis::{Costs, GpuTimeSource, LineRow, Report},
    output::{cuda::paragraph, labels},
    recording::{Frame, FrameKind},
    units::{bytes, counted, grouped, time},
};

type Column = (&'static str, fn(&Costs) -> u64, fn(u64) -> String);

const MAX_PROCESSES: usize = 16;
const GPU_TIME: &str = "GPU time";
const MEMORY: &str = "memory";
const COLUMNS: [Column; 13] = [
    ("Python", |costs| costs.split.python, time),
    ("native", |costs| costs.split.native, time),
    ("system", |costs| costs.split.system, time),
    (
        "other CPU",
        |costs| {
            costs.cpu.saturating_sub(costs.split.python + costs.split.native + costs.split.system)
        },
        time,
    ),
    ("host", |costs| costs.traced, time),
    ("blocked", |costs| costs.blocked, time),
    ("GIL wait", |costs| costs.gil_wait, time),
    ("GPU wait", |costs| costs.gpu_wait, time),
    (GPU_TIME, |costs| costs.gpu, time),
    ("launches", |costs| costs.launches, grouped),
    ("copied", |costs| costs.copied, bytes),
    (MEMORY, |costs| costs.memory, bytes),
    ("tensors", |costs| costs.tensors, bytes),
];

pub fn line_label(row: &LineRow) -> String {
    row.line.as_ref().map_or(labels::place(None), labels::frame)
}

/// A column that would be empty is left out.
pub fn lines(report: &Report, limit: usize) -> Vec<String> {
    let is_estimated = report.basis == Some(GpuTimeSource::Estimated);
    let all = report.lines.iter().fold(0, |sum, row| row.score.saturating_add(sum));
    let mut shown =
        Vec::from_iter(report.lines.iter().take(limit).filter(|row| row.score > all / 500));
    // An estimate does not rank rows, and it is the only figure of a row for a whole function.
    let gpu_time = report.lines.iter().fold(0, |sum, row| row.costs.gpu.saturating_add(sum));
    let further = &report.lines[shown.len()..];
    let has_gpu_time = |row: &&LineRow| is_estimated && row.costs.gpu > gpu_time / 20;
    shown.extend(further.iter().filter(has_gpu_time));
    // Nor does start-up, or background work that the job did not wait for.
    let is_long = |row: &&LineRow| row.costs.thread_time() > row.score + all / 10;
    shown.extend(further.iter().filter(|row| is_long(row) && !has_gpu_time(row)).take(limit / 2));
    // A line that only launches, copies or allocates costs the host little, but may matter most.
    // Where PyTorch's pool grew says nothing beside its tensors.
    let has_tensors = !report.tensors.is_empty();
    let memory: fn(&Costs) -> u64 =
        if has_tensors { |costs| costs.tensors } else { |costs| costs.memory };
    for count in [|costs: &Costs| costs.launches, |costs: &Costs| costs.copied, memory] {
        let top = report.lines.iter().rev().max_by_key(|row| count(&row.costs));
        let is_new =
            |top: &&LineRow| count(&top.costs) > 0 && shown.iter().all(|row| row.line != top.line);
        shown.extend(top.filter(is_new));
    }

    let mut rows = Vec::new();
    for row in shown {
        let mut label = line_label(row);
        let is_function = |frame: &Frame| frame.kind == FrameKind::Python && frame.line == 0;
        label.extend(row.line.as_ref().is_some_and(is_function).then_some(", several lines"));
        let is_most = |inner: &&LineRow| {
            inner.score >= row.score / 4 * 3
                && inner.costs.thread_time() >= row.costs.thread_time() / 4 * 3
        };
        let sole = row.inner.first().filter(is_most);
        label.extend(sole.map(|inner| format!(", in {}", line_label(inner))));
        label.extend(
            (row.costs.startup > row.costs.thread_time() / 2).then_some(" [start-up or exit]"),
        );
        label.extend(row.costs.role().map(|role| format!(" [{}]", role.name())));
        rows.push((&row.costs, label + if row.is_inferred { " [partly inferred]" } else { "" }));
        // Under a framework, one line of the user's may stand for the whole job.
        if sole.is_none() && row.score > all / 3 {
            let inner =
                row.inner.iter().take(limit / 3).filter(|inner| inner.score > row.score / 50);
            rows.extend(inner.map(|inner| (&inner.costs, format!("  in {}", line_label(inner)))));
        }
    }
    let columns = COLUMNS.iter().filter(|column| column.0 != MEMORY || !has_tensors);
    let columns =
        Vec::from_iter(columns.filter(|column| rows.iter().any(|row| column.1(row.0) > 0)));
    let cell = |&&(name, value, show): &&Column, costs| match value(costs) {
        0 => "-".into(),
        value if name == GPU_TIME && is_estimated => format!("~{}", show(value)),
        value if report.is_thinned && ["launches", "copied"].contains(&name) => {
            format!("~{}", show(value))
        }
        value => show(value),
    };
    let heading = (columns.iter().map(|column| column.0.into()).collect(), "hottest lines".into());
    let body = rows.iter().map(|(costs, label)| {
        (columns.iter().map(|column| cell(column, costs)).collect(), label.clone())
    });
    let mut text = aligned(heading, body.collect());
    if is_estimated && columns.iter().any(|column| column.0 == GPU_TIME) {
        text.push("~ GPU time is estimated, and not used to sort the rows. Where it cannot be split by line, it is shown for the function.".into());
    }
    text
}

pub fn kernels(report: &Report, limit: usize) -> Vec<String> {
    let is_measured = report.kernels.iter().any(|row| row.time.is_some());
    let all = counted(report.kernels.len() as u64, "name", "names");
    let heading = match is_measured {
        true => (
            vec!["time".into(), "count".into()],
            format!("longest kernels, overlap counted in full ({all} in all)"),
        ),
        false => (vec!["launches".into()], format!("kernels launched most often ({all} in all)")),
    };
    let rows = report.kernels.iter().take(limit).map(|row| {
        let took = is_measured.then(|| row.time.map_or("unknown".into(), time));
        let mark = if row.is_collective { " [collective]" } else { "" };
        (
            took.into_iter().chain([launches(report, row.launches)]).collect(),
            labels::kernel(&row.kernel) + mark,
        )
    });
    paragraph(aligned(heading, rows.collect()))
}

pub fn processes(report: &Report) -> Vec<String> {
    let mut rows = Vec::new();
    for device in &report.devices {
        let about = if device.basis == GpuTimeSource::Estimated { "~" } else { "" };
        for row in &device.processes {
            let known = |value: Option<String>| value.unwrap_or("unknown".into());
            let cells = vec![
                device.device.number(),
                known(row.ordinal.map(|ordinal| format!("cuda:{ordinal}"))),
                known(row.gpu_time.map(|busy| format!("{about}{}", time(busy)))),
                known(row.launches.map(|count| launches(report, count))),
                known(row.peak_bytes.map(bytes)),
            ];
            let mark = if row.is_stray { ", likely a stray context" } else { "" };
            rows.push((
                cells,
                format!("{} (pid {}){mark}", labels::process(&row.process), row.process.pid),
            ));
        }
    }
    let heading = ["GPU", "CUDA name", GPU_TIME, "launches", "memory"].map(String::from).into();
    let more = rows.split_off(rows.len().min(MAX_PROCESSES)).len() as u64;
    let mut text = aligned((heading, "processes by device".into()), rows);
    text.extend((more > 0).then(|| format!("And {} more, in report --json.", grouped(more))));
    paragraph(text)
}

fn launches(report: &Report, count: u64) -> String {
    format!("{}{}", if report.is_thinned { "~" } else { "" }, grouped(count))
}

/// Cells are aligned to the right, and each row's label after them. With no rows there is no heading.
pub fn aligned(heading: (Vec<String>, String), rows: Vec<(Vec<String>, String)>) -> Vec<String> {
    let all = || [&heading].into_iter().filter(|_| !rows.is_empty()).chain(&rows);
    let width =
        |column: usize| all().map(|row| row.0[column].chars().count()).max().unwrap_or(0) + 2;
    let line = |(cells, label): &(Vec<String>, String)| {
        let cells =
            cells.iter().enumerate().map(|(column, cell)| format!("{cell:>0$}", width(column)));
        format!("{}  {label}", String::from_iter(cells))
    };
    all().map(line).collect()
}
