//! Runs py-spy on one process, without stopping it.
//!
//! py-spy opens and maps the job's interpreter by a path that the job controls, and follows its
//! pointers with no deadline. So it runs in a [`Subprocess`]. It starts no program.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use py_spy::{Config, PythonSpy, StackTrace, config::LockingStrategy};
use serde_derive::{Deserialize, Serialize};

use crate::{
    access::Subprocess,
    problem::reason,
    python::code::is_init_trampoline,
    recording::{Frame, FrameKind},
};

/// One read of a running thread can pair a frame with its successor's variables. So only what this
/// many reads agree on is kept.
const AGREEING_READS: usize = 6;
/// A read fails as a whole if any thread's frames change under it.
const MAX_READS: usize = 100;
/// Lets a thread that shares our CPU move on between two reads.
const PAUSE: Duration = Duration::from_millis(2);
const MAX_ATTACH_TRIES: u64 = 5;
/// py-spy cuts a value to about this length. It can only be set in steps of 128.
pub const MAX_VALUE_LENGTH: usize = 128;

const CHANGING: &str = "<changing>";
const UNREADABLE: &str = "<unreadable>";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
    /// py-spy does not count `*args`, `**kwargs` and keyword-only parameters.
    pub is_argument: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SpiedFrame {
    /// Such as `Trainer.step`. Before Python 3.11 it is only the last part.
    pub qualified_name: String,
    pub file: String,
    pub line: u32,
    pub variables: Vec<Variable>,
}

/// Each thread's frames, outermost first, by its `pthread_t`.
pub type SpiedThreads = BTreeMap<u64, Vec<SpiedFrame>>;

impl SpiedFrame {
    pub fn is_at(&self, frame: &Frame) -> bool {
        let scope = self.qualified_name.strip_suffix(&*frame.name);
        frame.kind == FrameKind::Python
            && scope.is_some_and(|scope| scope.is_empty() || scope.ends_with('.'))
            && (&*self.file, self.line) == (&*frame.file, frame.line)
    }

    fn position(&self) -> (&str, &str, u32) {
        (&self.qualified_name, &self.file, self.line)
    }
}

pub struct Reader(Subprocess);

impl Reader {
    /// `handle` is a living thread of the process.
    pub fn start(handle: u32) -> Result<Self, String> {
        let work = || {
            let threads =
                read_until_agreed(handle).map_err(|error| format!("py-spy failed ({error:#})"));
            serde_json::to_vec(&threads).unwrap_or_default()
        };
        Subprocess::start(handle, work).map(Self).map_err(|error| reason(&error))
    }

    pub fn finish(self, deadline: Instant) -> Result<SpiedThreads, String> {
        let output = self.0.finish(deadline).map_err(|error| reason(&error))?;
        serde_json::from_slice(&output).map_err(|error| error.to_string())?
    }
}

fn read_until_agreed(handle: u32) -> anyhow::Result<SpiedThreads> {
    let config = Config {
        blocking: LockingStrategy::NonBlocking,
        dump_locals: MAX_VALUE_LENGTH as u64 / 128,
        collect_thread_names: false,
        // To shorten a name, it would look for files in the job's folders.
        full_filenames: true,
        ..Config::default()
    };
    let mut spy = PythonSpy::retry_new(handle as i32, &config, MAX_ATTACH_TRIES)?;
    let reads = (0..MAX_READS).filter_map(|_| {
        sleep(PAUSE);
        spy.get_stack_traces().ok()
    });
    let reads = Vec::from_iter(reads.take(AGREEING_READS).map(by_thread));
    anyhow::ensure!(reads.len() == AGREEING_READS, "the stacks kept changing");
    Ok(reads.into_iter().reduce(common_part).unwrap_or_default())
}

fn by_thread(traces: Vec<StackTrace>) -> SpiedThreads {
    let mut threads = SpiedThreads::new();
    for trace in traces.into_iter().filter(|trace| !trace.frames.is_empty()) {
        let frames = trace.frames.into_iter().rev();
        let frames = frames.filter(|frame| !is_init_trampoline(&frame.name, &frame.filename));
        // If two states claim one thread, one of them is stale, and either may be.
        threads
            .entry(trace.thread_id)
            .and_modify(Vec::clear)
            .or_insert_with(|| frames.map(spied_frame).collect());
    }
    threads
}

fn spied_frame(frame: py_spy::Frame) -> SpiedFrame {
    let variables = frame.locals.into_iter().flatten().map(|local| Variable {
        name: local.name,
        value: local.repr.filter(|repr| repr != "?").unwrap_or_else(|| UNREADABLE.into()),
        is_argument: local.arg,
    });
    SpiedFrame {
        qualified_name: frame.name,
        file: frame.filename,
        line: frame.line as u32,
        variables: variables.collect(),
    }
}

/// Keeps the outer frames that both reads have, and marks the values that differ.
fn common_part(mut threads: SpiedThreads, later: SpiedThreads) -> SpiedThreads {
    for (ident, frames) in &mut threads {
        let later = later.get(ident).map_or(&[][..], Vec::as_slice);
        let pairs = frames.iter().zip(later);
        frames
            .truncate(pairs.take_while(|(one, other)| one.position() == other.position()).count());
        for (frame, later) in frames.iter_mut().zip(later) {
            let changed =
                frame.variables.iter_mut().filter(|variable| !later.variables.contains(variable));
            changed.for_each(|variable| variable.value = CHANGING.into());
        }
    }
    threads
}
