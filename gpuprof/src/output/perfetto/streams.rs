//! What each GPU was measured doing, and when that may be incomplete.

use std::collections::BTreeMap;

use super::{
    groups::{Groups, Owner},
    lanes::Lanes,
    writer::Value,
};
use crate::{
    analysis::{Node, Period},
    output::labels,
    recording::{Activity, FrameKind, Hole, Operation, WithSite},
    text::printable,
};

#[derive(Default)]
pub struct Streams {
    /// By GPU, process and stream.
    rows: BTreeMap<(u32, u32, u32), Lanes>,
    /// The end of each, by process and start. An open one is repeated.
    holes: BTreeMap<(u32, u64), Option<u64>>,
}

impl Streams {
    pub fn add(
        &mut self,
        WithSite { site, what }: &WithSite<Operation>,
        groups: &mut Groups<'_, '_>,
    ) {
        let profile = groups.profile;
        let whole = Period { start: what.start, end: what.end() };
        let period = whole.clip(groups.requested);
        let is_chosen = profile.is_process_selected(what.process)
            && (site.thread == 0 || profile.is_thread_selected(site.thread));
        if !is_chosen || period.length() == 0 && !groups.requested.contains(whole.start) {
            return;
        }
        let kernel = site.stack.inner(FrameKind::Kernel);
        let (category, name) = match site.activity {
            Activity::Copy => ("copy", labels::node(Node::Copy(&what.detail))),
            Activity::Set => ("memset", labels::node(Node::Mark("memset"))),
            _ => ("kernel", kernel.map_or("(name unknown)".into(), labels::kernel)),
        };

        let shown = groups.shown(&site.stack);
        let callers = shown.frames().filter(|frame| frame.kind != FrameKind::Kernel);
        let stack =
            Vec::from_iter(callers.map(|frame| printable(&labels::frame(frame)))).join("\n");
        let texts = [
            ("launched_from", Some(stack)),
            ("thread", groups.label(Owner::Thread(site.thread))),
            (
                "full_name",
                kernel
                    .filter(|kernel| !kernel.name.is_empty())
                    .map(|kernel| printable(&kernel.file)),
            ),
            ("grid", what.detail.grid.map(labels::dimensions)),
            ("block", what.detail.block.map(labels::dimensions)),
        ];
        let numbers = [
            ("bytes", what.detail.bytes),
            ("queued_ns", Some(what.queued_for).filter(|&time| time > 0)),
            ("uncut_ns", (period != whole).then_some(what.duration)),
        ];
        let texts =
            texts.iter().filter_map(|(name, text)| Some((*name, Value::Text(text.as_ref()?))));
        let numbers =
            numbers.into_iter().filter_map(|(name, number)| Some((name, Value::Number(number?))));

        let row = self.rows.entry((what.device, what.process, what.stream)).or_insert_with(|| {
            let process =
                groups.label(Owner::Process(what.process)).unwrap_or("owner unknown".into());
            let name = format!("stream {} (measured), {process}", what.stream);
            Lanes::new(groups.track(Owner::Gpu(what.device)), name)
        });
        row.add(period, [category, &name], &Vec::from_iter(texts.chain(numbers)), groups.writer());
    }

    pub fn add_hole(&mut self, hole: &Hole) {
        self.holes.insert((hole.process, hole.start), hole.end);
    }

    pub fn finish(self, groups: &mut Groups<'_, '_>) {
        let mut rows = BTreeMap::new();
        for ((key, start), end) in self.holes {
            let end = end.or_else(|| groups.profile.names.processes.get(&key)?.end);
            let period = Period { start, end: end.unwrap_or(u64::MAX) }.clip(groups.window);
            if period.length() > 0 && groups.profile.is_process_selected(key) {
                let row = rows.entry(key).or_insert_with(|| {
                    Lanes::new(
                        groups.track(Owner::Process(key)),
                        "GPU operations may be missing".into(),
                    )
                });
                row.add(period, ["hole", "[not measured]"], &[], groups.writer());
            }
        }
    }
}
