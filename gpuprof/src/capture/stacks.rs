//! Gives names to the raw stacks that the eBPF program sends, and remembers them by id.

use std::{hash::Hash, rc::Rc};

use gpuprof_common::{
    events::{NO_STACK, NewCode, stack_end},
    python::RawFrame,
};
use rustc_hash::FxHashMap;

use super::{ledger::Ledger, process::Process, timeline::Moment};
use crate::{
    python::{Code, RawStack},
    recording::{Frame, FrameKind, Interner, LossCause, Stack},
};

/// With this many stacks, frames and code objects in hand, it is time to start forgetting.
const CAPACITY: usize = 150_000;

#[derive(Clone, Default)]
pub struct Named {
    stack: Stack,
    /// What is wrong with it, to be counted at each use.
    damage: Option<LossCause>,
}

impl Named {
    /// Uses the stack for an event at `time`.
    pub fn at(self, time: u64, ledger: &mut Ledger) -> Moment {
        if let Some(cause) = self.damage {
            ledger.lose(cause, 1);
        }
        Moment { time, python: self.stack, is_whole: self.damage.is_none() }
    }
}

#[derive(Default)]
pub struct Stacks {
    by_id: Cache<u64, Named>,
    /// By process key, address and identity.
    codes: Cache<(u32, u64, u32), Rc<Code>>,
    interner: Interner,
}

impl Stacks {
    pub fn get(&self, id: u64) -> Named {
        if id == NO_STACK {
            return Named::default();
        }
        self.by_id.get(&id).cloned().unwrap_or_else(|| Named {
            stack: Stack::default().push(gap("stack lost")),
            damage: Some(LossCause::StackLost),
        })
    }

    pub fn learn_code(&mut self, process: &Process, event: &NewCode) {
        if let Some(runtime) = &process.runtime
            && let Some(code) = Code::from_event(runtime, event, &process.memory())
        {
            let key = (process.record.key, event.address, event.fields.identity);
            self.codes.current.insert(key, Rc::new(code));
        }
    }

    pub fn learn_stack(&mut self, process: &Process, id: u64, raw: RawStack<&[RawFrame]>) {
        let named = self.name(process, raw);
        self.by_id.current.insert(id, named);
    }

    pub fn name(&mut self, process: &Process, raw: RawStack<&[RawFrame]>) -> Named {
        let (root, mut damage) = match raw.end {
            stack_end::COMPLETE => (None, None),
            stack_end::TRUNCATED => (Some(gap("truncated")), Some(LossCause::StackTruncated)),
            _ => (Some(gap("unreadable")), Some(LossCause::StackUnreadable)),
        };
        let mut frames = Vec::from_iter(root);
        for frame in raw.frames.iter().rev() {
            match self.code(process, frame) {
                Some(code) => frames.extend(code.frame(frame.instruction)),
                None => {
                    damage = damage.or(Some(LossCause::CodeGone));
                    frames.push(gap("unknown code"));
                }
            }
        }
        let push = |stack, frame| self.interner.push(&stack, frame);
        Named { stack: frames.into_iter().fold(Stack::default(), push), damage }
    }

    fn code(&mut self, process: &Process, frame: &RawFrame) -> Option<Rc<Code>> {
        let key = (process.record.key, frame.code, frame.identity);
        if let Some(code) = self.codes.get(&key) {
            return Some(code.clone());
        }
        let runtime = process.runtime.as_ref()?;
        let code = Rc::new(Code::read(runtime, frame.code, frame.identity, &process.memory())?);
        self.codes.current.insert(key, code.clone());
        Some(code)
    }

    pub fn is_full(&self) -> bool {
        self.by_id.current.len() + self.codes.current.len() + self.interner.len() > CAPACITY
    }

    /// Forgets the epoch before this one. Events of this one may still be in the ring buffer.
    pub fn start_epoch(&mut self) {
        self.by_id.previous = std::mem::take(&mut self.by_id.current);
        self.codes.previous = std::mem::take(&mut self.codes.current);
        self.interner = Interner::default();
    }
}

fn gap(why: &str) -> Frame {
    Frame::named(FrameKind::Gap, why)
}

struct Cache<K, V> {
    current: FxHashMap<K, V>,
    previous: FxHashMap<K, V>,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { current: FxHashMap::default(), previous: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    fn get(&self, key: &K) -> Option<&V> {
        self.current.get(key).or_else(|| self.previous.get(key))
    }
}
