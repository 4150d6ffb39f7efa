//! Every kind of driver call and ioctl, as a tab-separated table.

use super::{labels, rows::host_and_rank};
use crate::{
    analysis::{Calls, Profile, driver_calls},
    recording::{Activity, FrameKind},
    text::printable,
};

pub const COLUMNS: &str = "pid\ttid\tkind\tfunction\tcalls\tmicroseconds\tbytes_each\tdirection\t\
    host_memory\tkernel\tkernel_in_full\tgrid\tblock\tobject\terror\tgpu\tgpu_uuid\tstack\thost\trank";

/// The rows of a profile, whose purpose must be `CallTables`.
pub fn rows(profile: &Profile) -> Vec<String> {
    let row = |calls| cells(profile, &calls).map(|cell| printable(&cell)).join("\t");
    let mut rows = Vec::from_iter(driver_calls(profile).map(row));
    rows.sort_unstable();
    rows
}

fn cells(profile: &Profile, calls: &Calls<'_>) -> [String; 20] {
    let Calls { process, thread, site, detail, total } = calls;
    let name_of =
        |kind| site.stack.inner(kind).map_or(String::new(), |frame| frame.name.to_string());
    let is_copy = site.activity == Activity::Copy;
    let kernel = site.stack.inner(FrameKind::Kernel);

    let caller = match profile.has_model_frames() {
        true => site.stack.to_model_line(),
        false => site.stack.to_python_line(),
    };
    let location = calls.location(profile);
    let gpu = match location {
        Some(location) => {
            format!(
                "{}{}",
                location.device.number(),
                if location.is_inferred { " (inferred)" } else { "" }
            )
        }
        None if site.activity == Activity::Ioctl => String::new(),
        None => "unknown".into(),
    };
    let context = profile.names.contexts.get(&detail.context).map(|context| &context.what.uuid);
    let uuid = location.map(|location| &location.device.uuid).or(context);
    let [host, rank] = host_and_rank(profile, Some(process));

    [
        process.pid.to_string(),
        thread.tid.to_string(),
        kind(site.activity).into(),
        calls.function().into(),
        total.count.to_string(),
        (total.duration / 1000).to_string(),
        detail.bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
        if is_copy { labels::direction(detail.direction()) } else { "" }.into(),
        labels::host_memory(detail).filter(|_| is_copy).unwrap_or_default().into(),
        kernel.map(labels::kernel).unwrap_or_default(),
        kernel
            .filter(|kernel| !kernel.name.is_empty())
            .map(|kernel| kernel.file.to_string())
            .unwrap_or_default(),
        detail.grid.map(labels::dimensions).unwrap_or_default(),
        detail.block.map(labels::dimensions).unwrap_or_default(),
        name_of(FrameKind::Object),
        name_of(FrameKind::Failure),
        gpu,
        uuid.cloned().unwrap_or_default(),
        labels::stack(&profile.shown(caller)),
        host,
        rank,
    ]
}

fn kind(activity: Activity) -> &'static str {
    match activity {
        Activity::Launch => "launch",
        Activity::Synchronize => "wait",
        Activity::Query => "query",
        Activity::Copy => "copy",
        Activity::Set => "memset",
        Activity::Allocate => "allocate",
        Activity::Free => "free",
        Activity::Captured => "captured",
        Activity::Ioctl => "ioctl",
        _ => "set-up",
    }
}
