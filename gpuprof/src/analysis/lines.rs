use rustc_hash::FxHashMap;

use super::Profile;
use crate::recording::{Activity, Frame, FrameKind};

/// What happened while one line was the innermost Python frame. Times are nanoseconds.
pub struct Line<'a> {
    pub frame: &'a Frame,
    /// Where `frame` is a library's, the user's own line that led there.
    pub caller: Option<&'a Frame>,
    pub cpu: u64,
    pub gpu_wait: u64,
    /// Only of main threads and of threads that use CUDA.
    pub blocked: u64,
    pub gil_wait: u64,
    pub launches: u64,
}

/// A file's path within the installed packages or the standard library. `None` for the user's own.
pub fn library_path(path: &str) -> Option<&str> {
    let installed = ["/site-packages/", "/dist-packages/"]
        .iter()
        .find_map(|folder| Some(path.rsplit_once(folder)?.1));
    let standard = || Some(path.rsplit_once("/lib/python3")?.1.split_once('/')?.1);
    installed.or_else(standard).or(path.starts_with("<frozen ").then_some(path))
}

/// The measured totals of each line, in order of file and line.
pub fn by_line(profile: &Profile) -> Vec<Line<'_>> {
    let mut lines = FxHashMap::default();
    for (site, total) in &profile.by_site {
        let mut frames = site.stack.frames().filter(|frame| frame.kind == FrameKind::Python);
        let Some(frame) = frames.next() else { continue };
        let is_own = |frame: &&Frame| library_path(&frame.file).is_none();
        let caller = if is_own(&frame) { None } else { frames.find(is_own) };
        let empty =
            Line { frame, caller, cpu: 0, gpu_wait: 0, blocked: 0, gil_wait: 0, launches: 0 };
        let line = lines.entry((frame, caller)).or_insert(empty);
        match site.activity {
            Activity::Running => line.cpu += total.duration,
            Activity::WaitingForGpu => line.gpu_wait += total.duration,
            Activity::WaitingForGil => line.gil_wait += total.duration,
            wait if wait.is_blocked() && profile.holds_up_job(site) => {
                line.blocked += total.duration
            }
            Activity::Launch => line.launches += total.count,
            _ => {}
        }
    }
    let mut lines: Vec<_> = lines.into_values().collect();
    lines.sort_by_key(|line| (&line.frame.file, line.frame.line, &line.frame.name));
    lines
}
