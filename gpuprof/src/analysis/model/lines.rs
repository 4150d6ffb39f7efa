//! The model's frames for estimated GPU time.
//!
//! The estimate names Python stacks, and must not depend on what is shown. So each of those gets,
//! afterwards, the model's frames that all calls under it have in common.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Profile, Share},
    recording::{Activity, Frame, Stack},
};

#[derive(Default)]
pub struct ModelLines(FxHashMap<Stack, Stack>);

impl ModelLines {
    pub fn of_estimates(profile: &Profile) -> Self {
        let shares = profile.gpus().flat_map(|gpu| gpu.estimate.shares());
        let lines = shares.filter_map(|(share, _)| match share {
            Share::Job { line, .. } => line.as_ref(),
            _ => None,
        });
        let sites = profile.by_site.keys().map(|(site, _)| site);
        let calls = sites.filter(|site| {
            matches!(site.activity, Activity::Launch | Activity::Copy | Activity::Set)
        });
        Self::new(lines, calls.map(|site| &site.stack))
    }

    /// `calls` are the stacks that queued work, with their model's frames.
    pub(super) fn new<'a>(
        lines: impl Iterator<Item = &'a Stack>,
        calls: impl Iterator<Item = &'a Stack>,
    ) -> Self {
        let mut common =
            FxHashMap::from_iter(lines.map(|line| (line.clone(), None::<Vec<&Frame>>)));
        if common.is_empty() {
            return Self::default();
        }
        // Calls share their callers, and each of those needs only one visit.
        let mut visited = FxHashSet::default();
        for call in calls {
            // The model's frames inside a line are those up to the next frame that is not hidden.
            let mut with_inner = call;
            let mut outer = call;
            while let Some((frame, caller)) = outer.split() {
                if !frame.kind.is_hidden() {
                    if !visited.insert((outer, with_inner)) {
                        break;
                    }
                    let plain = outer.hiding_native();
                    // The common caller of a function's lines has no line itself.
                    let function = plain
                        .split()
                        .map(|(frame, caller)| caller.push(Frame { line: 0, ..frame.clone() }));
                    for line in [plain].into_iter().chain(&function) {
                        if let Some(shared) = common.get_mut(line) {
                            include(shared, with_inner);
                        }
                    }
                    with_inner = caller;
                }
                outer = caller;
            }
        }
        let lines = common.into_iter().filter_map(|(line, frames)| {
            let mut plain = outermost_first(&line).into_iter();
            let own = frames?.into_iter().filter_map(|frame| {
                if frame.kind.is_hidden() { Some(frame) } else { plain.next() }
            });
            let stack = own.fold(Stack::default(), |stack, frame| stack.push(frame.clone()));
            Some((line, stack))
        });
        Self(lines.collect())
    }

    pub fn of<'a>(&'a self, line: &'a Stack) -> &'a Stack {
        self.0.get(line).unwrap_or(line)
    }
}

fn outermost_first(stack: &Stack) -> Vec<&Frame> {
    let mut frames = Vec::from_iter(stack.frames());
    frames.reverse();
    frames
}

/// Keeps of each run of hidden frames in `shared` the start that `stack` has there too.
fn include<'a>(shared: &mut Option<Vec<&'a Frame>>, stack: &'a Stack) {
    let frames = outermost_first(stack);
    let Some(shared) = shared else { return *shared = Some(frames) };
    let mut theirs = frames.into_iter().peekable();
    let mut has_differed = false;
    shared.retain(|&ours| {
        if ours.kind.is_hidden() {
            has_differed = has_differed || theirs.next_if_eq(&ours).is_none();
        } else {
            theirs.find(|frame| !frame.kind.is_hidden());
            has_differed = false;
        }
        !has_differed
    });
}
