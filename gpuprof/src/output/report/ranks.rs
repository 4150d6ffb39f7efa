//! The table and the heat map of ranks.

use serde_json::{Value, json};

use super::{files::Files, tables::aligned};
use crate::{
    analysis::{RankRow, Report, Run, Throttle},
    text::{range, short_list, short_ranges},
    units::{counted, grouped, seconds, time},
};

const MAX_ROWS: usize = 16;
const MAX_RUNS: usize = 4;
/// From no waiting to nothing else.
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];

/// `None` for what is unknown. A column that is empty in every row is left out.
type Column = (&'static str, fn(&RankRow) -> Option<String>);

const COLUMNS: [Column; 8] = [
    ("rank", |row| Some(row.rank.number.to_string())),
    ("own time", |row| Some(amount(row.own_time))),
    ("rank wait", |row| Some(amount(row.rank_wait))),
    ("GPU wait", |row| row.gpu_wait.map(amount)),
    ("collectives", |row| row.kernel_times.map(|times| amount(times.collectives))),
    ("GPU busy", |row| {
        let gpu = row.gpu.as_ref()?;
        Some(format!("{}{:.0}%", if gpu.is_estimated { "~" } else { "" }, gpu.busy? * 100.0))
    }),
    ("launches", |row| {
        row.launches.map(|count| if count == 0 { "-".into() } else { grouped(count) })
    }),
    ("last launch", |row| row.since_launch().map(|since| format!("{} ago", time(since)))),
];

fn amount(nanoseconds: u64) -> String {
    if nanoseconds == 0 { "-".into() } else { time(nanoseconds) }
}

pub fn text(runs: &[Run]) -> Vec<String> {
    let mut shown = Vec::from_iter(runs.iter().rev());
    shown.sort_by_key(|run| run.finding.is_none());
    let mut text = Vec::from_iter(shown.into_iter().take(MAX_RUNS).flat_map(run_text));
    if let Some(more @ 1..) = runs.len().checked_sub(MAX_RUNS) {
        text.extend([format!("And {more} more runs, in report --json."), String::new()]);
    }
    text
}

fn run_text(run: &Run) -> Vec<String> {
    let rows = shown_rows(run);
    let has_any = |(_, cell_of): &&Column| {
        rows.iter().any(|row| cell_of(row).is_some_and(|cell| cell != "-"))
    };
    let columns = Vec::from_iter(COLUMNS.iter().filter(has_any));
    let cells =
        |row| columns.iter().map(|(_, cell_of)| cell_of(row).unwrap_or("unknown".into())).collect();
    let label = |row: &RankRow| {
        let mut label = format!("pid {}", row.pid);
        label.extend(row.known_host().map(|host| format!(" on {host}")));
        label.extend(row.gpu.as_ref().map(|gpu| format!(", GPU {}", gpu.number)));
        label += if matches!(row.throttle(), Throttle::By(..)) { " (throttled)" } else { "" };
        label + &mark(run, row)
    };
    let heading = (columns.iter().map(|&&(name, _)| name.into()).collect(), title(run));
    let mut text = aligned(heading, rows.iter().map(|&row| (cells(row), label(row))).collect());
    if let more @ 1.. = run.ranks.len() - rows.len() {
        text.push(format!(
            "And {} more, whose waits lie between these, in --json and --html.",
            grouped(more as u64)
        ));
    }

    text.push(String::new());
    let length = time(run.slice.saturating_mul(rows[0].waiting_percents.len() as u64));
    text.push(format!(
        "  rank  waiting for other ranks or the GPU, over {length} (· never, █ always)"
    ));
    for row in rows {
        let shade = |pair: &[Option<u8>]| {
            let known = || pair.iter().flatten().map(|&percent| usize::from(percent));
            known()
                .sum::<usize>()
                .checked_div(known().count())
                .map_or(' ', |mean| SHADES[(mean + 12) / 25])
        };
        let shades = String::from_iter(row.waiting_percents.chunks(2).map(shade));
        text.push(format!("{:>6}  {shades}{}", row.rank.number, mark(run, row)).trim_end().into());
    }
    text.push(String::new());
    text
}

fn mark(run: &Run, row: &RankRow) -> String {
    let finding = run.finding.filter(|_| row.is_named);
    finding.map(|finding| format!("  <- {}", finding.label)).unwrap_or_default()
}

fn title(run: &Run) -> String {
    run.job().map_or("ranks".into(), |job| format!("ranks of job {job}"))
}

/// Those that a finding blames, and those that waited least and most.
fn shown_rows(run: &Run) -> Vec<&RankRow> {
    let mut rows = Vec::from_iter(&run.ranks);
    rows.sort_by_key(|row| {
        (!row.is_named, row.rank_wait.saturating_add(row.gpu_wait.unwrap_or(0)))
    });
    if rows.len() > MAX_ROWS {
        rows.drain(MAX_ROWS * 3 / 4..rows.len() - MAX_ROWS / 4);
    }
    rows.sort_by_key(|row| row.rank.number);
    rows
}

/// `has_all_processes` says that no rank was left out on purpose.
pub fn notes(report: &Report, has_all_processes: bool) -> Vec<String> {
    const SHARED: &str = "Note: several processes worked under one rank's number, so they are not compared; \
        set RANK and WORLD_SIZE in each process that the script starts.";
    let mut notes = Vec::from_iter(report.has_shared_ranks.then(|| SHARED.into()));
    for run in &report.runs {
        let whose = title(run);
        let missing = run.missing();
        if has_all_processes && !missing.is_empty() {
            let all = counted(run.ranks[0].rank.world_size.into(), "rank", "ranks");
            let missing = short_list(missing.iter().map(range));
            notes.push(match run.ranks[0].rank.world_size {
                0 => format!("Missing: of the {whose}, no file has {missing}."),
                _ => format!(
                    "Missing: of the {}, no file has {missing}.",
                    whose.replacen("ranks", &all, 1)
                ),
            });
        }
        if !run.recorded_twice.is_empty() {
            let twice = short_ranges(run.recorded_twice.iter().copied());
            notes.push(format!(
                "Note: of the {whose}, {twice} had two recorders at once. Lines and kernels are counted twice; pass only one recorder's file."
            ));
        }
        if run.clocks_disagree {
            notes.push(format!(
                "Note: by their hosts' clocks, the {whose} were never all recorded at once. The heat map aligns their starts instead. The findings do not depend on the clocks."
            ));
        }
    }
    notes
}

pub fn json(runs: &[Run], files: &Files) -> Value {
    let rank = |index: usize, run: &Run, row: &RankRow| {
        json!({
            "run": index,
            "job": Some(&row.rank.job).filter(|job| !job.is_empty()),
            "rank": row.rank.number,
            "world_size": Some(row.rank.world_size).filter(|&size| size > 0),
            "host": row.known_host(),
            "pid": row.pid,
            "file": files.read[row.file].name,
            "finding": run.finding.filter(|_| row.is_named).map(|finding| finding.kind),
            "seconds": seconds(row.life.length()),
            "own_seconds": seconds(row.own_time),
            "rank_wait_seconds": seconds(row.rank_wait),
            "gpu_wait_seconds": row.gpu_wait.map(seconds),
            "collective_seconds": row.kernel_times.map(|times| seconds(times.collectives)),
            "launches": row.launches,
            "seconds_since_launch": row.since_launch().map(seconds),
            "gpu": row.gpu.as_ref().map(|gpu| json!({
                "number": gpu.number,
                "busy_percent": gpu.busy.map(|busy| busy * 100.0),
                "estimated": gpu.is_estimated,
                "throttled": gpu.throttle.is_throttled(),
                "throttle_reason": gpu.throttle.reason(),
            })),
            "slice_seconds": seconds(run.slice),
            "waiting_percents": row.waiting_percents,
        })
    };
    let runs = runs.iter().enumerate();
    runs.flat_map(|(index, run)| run.ranks.iter().map(move |row| rank(index, run, row))).collect()
}
