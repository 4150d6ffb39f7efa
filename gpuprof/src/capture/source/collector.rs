//! Reads the files that frames name, each on a thread that can be left behind.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{
    excerpts::Excerpts,
    literals,
    origins::Origins,
    text,
    wanted::{LineRequest, LineRequests},
};
use crate::{
    capture::{
        host::{mount_namespace::MountNamespace, named_files},
        sink::RecordBuffer,
    },
    frameworks::has_source_suffix,
    recording::Record,
    secrets::{self, Masking},
};

/// A checkpoint waits this long for new files, so that they are written with their first stacks.
const PATIENCE: Duration = Duration::from_millis(5);
const LAST_PATIENCE: Duration = Duration::from_secs(1);
/// Bounds the threads that a hung file system can keep.
const MAX_READERS: usize = 32;
const MAX_ASKED: usize = 20_000;

/// A file's name, and the [`MountNamespace::id`] of those who mean one file by it.
type Key = (Arc<str>, u64);
type ReadResult = (Key, Result<String, String>);

enum State {
    Awaited(Vec<LineRequest>),
    /// It is the file that [`Excerpts`] has under this name.
    Read,
    Refused,
}

pub struct Sources {
    pub origins: Origins,
    masking: Masking,
    wanted: LineRequests,
    excerpts: Excerpts,
    asked: FxHashMap<Key, State>,
    queue: VecDeque<(Arc<str>, Arc<MountNamespace>)>,
    readers: usize,
    sender: mpsc::Sender<ReadResult>,
    answers: mpsc::Receiver<ReadResult>,
}

impl Sources {
    pub fn new(masking: Masking) -> Self {
        let (sender, answers) = mpsc::channel();
        Self {
            origins: Origins::default(),
            masking,
            wanted: LineRequests::default(),
            excerpts: Excerpts::default(),
            asked: FxHashMap::default(),
            queue: VecDeque::new(),
            readers: 0,
            sender,
            answers,
        }
    }

    fn ask(&mut self, process: u32, want: LineRequest) {
        let file = want.frame.file.clone();
        let Some(namespace) = self.origins.namespace(process, &file) else {
            return self.excerpts.refuse(&file, "its process could not be looked at in time");
        };
        let state = self.asked.entry((file.clone(), namespace.id)).or_insert_with(|| {
            self.queue.push_back((file, namespace.clone()));
            State::Awaited(Vec::new())
        });
        match state {
            State::Awaited(wants) if wants.len() < MAX_ASKED => wants.push(want),
            State::Read => self.excerpts.want(want),
            _ => {}
        }
    }

    fn start_readers(&mut self) {
        while self.readers < MAX_READERS
            && let Some((file, namespace)) = self.queue.pop_front()
        {
            let key = (file.clone(), namespace.id);
            let sender = self.sender.clone();
            let masking = self.masking;
            let read = move || {
                let text = read_masked(&namespace, &file, masking);
                let _ = sender.send(((file, namespace.id), text));
            };
            match std::thread::Builder::new().name("source".into()).spawn(read) {
                Ok(_) => self.readers += 1,
                Err(_) => self.receive((key, Err("no thread could be started to read it".into()))),
            }
        }
    }

    fn receive(&mut self, (key, text): ReadResult) {
        let kept = text.and_then(|text| self.excerpts.keep(&key.0, text));
        let state = match kept {
            Ok(()) => State::Read,
            Err(why) => {
                self.excerpts.refuse(&key.0, &why);
                State::Refused
            }
        };
        let is_read = matches!(state, State::Read);
        if let (Some(State::Awaited(wants)), true) = (self.asked.insert(key, state), is_read) {
            wants.into_iter().for_each(|want| self.excerpts.want(want));
        }
    }

    fn collect(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.start_readers();
        while self.readers > 0
            && let Ok(answer) =
                self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.readers -= 1;
            self.receive(answer);
            self.start_readers();
        }
    }

    /// Puts into the sink the source for these records, and any for earlier ones that came late.
    pub fn add(&mut self, records: &[Record], now: u64, is_last: bool, sink: &mut RecordBuffer) {
        for (process, want) in self.wanted.find(records, now) {
            if self.queue.len() < MAX_ASKED {
                self.ask(process, want);
            }
        }
        self.origins.forget_ended(records);
        self.collect(if is_last { LAST_PATIENCE } else { PATIENCE });
        let is_awaited = |state: &State| matches!(state, State::Awaited(_));
        for ((file, _), _) in self.asked.iter().filter(|(_, state)| is_last && is_awaited(state)) {
            self.excerpts.refuse(file, "the file system did not answer");
        }
        if self.asked.len() > MAX_ASKED {
            self.asked.retain(|_, state| is_awaited(state));
        }
        self.excerpts.write(sink);
    }
}

fn read_masked(namespace: &MountNamespace, file: &str, masking: Masking) -> Result<String, String> {
    let text = text::decode(&named_files::read(namespace, file)?)?;
    match masking {
        // Jinja names its templates in frames, and YAML may well parse as Python.
        Masking::AllValues if !is_python(file, &text) => {
            Err("it is not a Python file, so its strings cannot be masked".into())
        }
        Masking::AllValues => literals::mask(&text),
        Masking::LikelySecrets => Ok(secrets::code::mask(&text)),
    }
}

fn is_python(file: &str, text: &str) -> bool {
    let is_script =
        text.starts_with("#!") && text.lines().take(2).any(|line| line.contains("python"));
    is_script || has_source_suffix(file)
}
