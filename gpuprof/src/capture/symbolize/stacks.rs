//! Gives names to raw Python stacks, and remembers stacks by the ids that the eBPF program uses.

use std::rc::Rc;

use gpuprof_common::{
    events::{NO_STACK, NewCode, stack_end},
    maps::Returns,
    python::RawFrame,
};
use rustc_hash::FxHashMap;

use super::{
    cache::Cache,
    sample::{FullStack, Group, PythonStack},
};
use crate::{
    capture::processes::Process,
    frameworks::{backward, modules::ModuleFinder},
    python::{Code, RawStack},
    recording::{Frame, FrameKind, Interner, LossCause, Stack},
};

/// With this many stacks, frames and code objects in hand, it is time to start forgetting.
const CAPACITY: usize = 150_000;
/// Or with this much in code objects, whose names and line tables may be long.
const CODE_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Stacks {
    python: Cache<u64, PythonStack>,
    pub places: Cache<u64, (FullStack, Returns)>,
    /// By process key, address and identity.
    codes: Cache<(u32, u64, u32), Rc<Code>>,
    code_bytes: usize,
    grafts: FxHashMap<(Stack, Stack), Stack>,
    interner: Interner,
}

impl Stacks {
    pub fn python(&self, id: u64) -> PythonStack {
        let lost = || {
            let stack = Stack::default().push(Frame::gap("stack lost"));
            let damage = Some(LossCause::StackLost);
            PythonStack { with_modules: stack.clone(), stack, damage, ..PythonStack::default() }
        };
        match id {
            NO_STACK => PythonStack::default(),
            _ => self.python.get(&id).cloned().unwrap_or_else(lost),
        }
    }

    pub fn learn_code(&mut self, process: &Process, event: &NewCode) -> Option<Rc<Code>> {
        let code = Rc::new(Code::from_event(process.runtime.as_ref()?, event, &process.memory())?);
        let key = (process.record.key, event.address, event.fields.identity);
        self.code_bytes += code.bytes();
        self.codes.insert(key, code.clone());
        Some(code)
    }

    pub fn learn_stack(&mut self, process: &Process, id: u64, raw: &RawStack) {
        let named = self.name(process, raw);
        self.python.insert(id, named);
    }

    pub fn name(&mut self, process: &Process, raw: &RawStack) -> PythonStack {
        let (root, mut damage) = match raw.end {
            stack_end::COMPLETE => (None, None),
            stack_end::TRUNCATED => (Some("truncated"), Some(LossCause::StackTruncated)),
            _ => (Some("unreadable"), Some(LossCause::StackUnreadable)),
        };
        let mut frames = Vec::from_iter(raw.was_changing.then(|| Frame::gap("changing")));
        damage = damage.or(raw.was_changing.then_some(LossCause::StackChanging));

        let has_c_frame_each =
            process.runtime.as_ref().is_some_and(|runtime| runtime.version.has_c_frame_each());
        let mut groups = Vec::new();
        let mut grouped = 0;
        let mut modules = ModuleFinder::default();
        for (index, frame) in raw.frames.iter().enumerate() {
            let entry = frame.entry_address();
            if entry.is_none() {
                let code = self.code(process, frame);
                damage = damage.or(code.is_none().then_some(LossCause::CodeGone));
                match code {
                    Some(code) if let Some(named) = code.frame(frame.instruction) => {
                        frames.extend(modules.called_by(&named, code.class.as_ref()));
                        frames.push(Frame {
                            folders: process.project.folders_of(&code.file),
                            ..named
                        });
                    }
                    Some(_) => {}
                    None => frames.push(Frame::gap("unknown code")),
                }
            }
            let ends_group = entry.is_some() || has_c_frame_each || index + 1 == raw.frames.len();
            if ends_group && frames.len() > grouped {
                groups.push(Group { frames: frames.len() - grouped, entry });
                grouped = frames.len();
            }
        }
        frames.extend(root.map(Frame::gap));
        let is_in_backward = frames.iter().any(backward::requests_pass);
        let with_modules = self.intern(frames);
        let stack = with_modules.hiding_native().clone();
        PythonStack { stack, with_modules, groups: groups.into(), damage, is_in_backward }
    }

    /// A thread's stack on top of that of the thread which it is taken to work for.
    pub fn graft(&mut self, caller: &Stack, own: &Stack) -> Stack {
        let grafted = self.grafts.entry((caller.clone(), own.clone())).or_insert_with(|| {
            let frames = Vec::from_iter(own.frames().cloned().chain([backward::link_frame()]));
            frames
                .into_iter()
                .rfold(caller.clone(), |stack, frame| self.interner.push(&stack, frame))
        });
        grafted.clone()
    }

    /// `stack` with a mark between its last Python frame and the native ones that it calls.
    pub fn mark_as_assumed(&mut self, stack: &Stack) -> Stack {
        let line = stack.to_python_line();
        let native = stack.frames().take(stack.depth() - line.depth()).cloned();
        let mark = Frame::named(FrameKind::NativeGap, "native frames assumed");
        let frames = Vec::from_iter(native.chain([mark]));
        frames.into_iter().rfold(line.clone(), |stack, frame| self.interner.push(&stack, frame))
    }

    /// The stack of these frames, which are innermost first.
    pub fn intern(&mut self, frames: Vec<Frame>) -> Stack {
        frames.into_iter().rfold(Stack::default(), |stack, frame| self.interner.push(&stack, frame))
    }

    fn code(&mut self, process: &Process, frame: &RawFrame) -> Option<Rc<Code>> {
        let key = (process.record.key, frame.code, frame.identity);
        if let Some(code) = self.codes.get(&key) {
            return Some(code.clone());
        }
        let runtime = process.runtime.as_ref()?;
        let code = Rc::new(Code::read(runtime, frame.code, frame.identity, &process.memory())?);
        self.code_bytes += code.bytes();
        self.codes.insert(key, code.clone());
        Some(code)
    }

    pub fn is_full(&self) -> bool {
        let cached = self.python.len() + self.places.len() + self.codes.len();
        cached + self.interner.len() > CAPACITY || self.code_bytes > CODE_BYTES
    }

    /// Forgets the epoch before this one. Events of this one may still be in the ring buffer.
    pub fn start_epoch(&mut self) {
        self.python.start_epoch();
        self.places.start_epoch();
        self.codes.start_epoch();
        self.grafts = FxHashMap::default();
        self.interner = Interner::default();
        self.code_bytes = 0;
    }
}
