//! What each call changes, once it has returned.

use gpuprof_common::events::MAX_CONTENTS;

use super::{
    DriverState, OpenCall, ThreadCalls,
    captures::Stream,
    contexts::{Ending, Request},
};
use crate::{
    capture::{sink::RecordBuffer, timeline::with_status},
    cuda::{self, Arguments, Role},
    recording::{Activity, Allocation, MILLISECOND, Made, MemoryKind},
    text,
};

/// Making a context takes longer than this, and finding one far less.
const CONTEXT_TIME: u64 = 50 * MILLISECOND;

/// Where to write what happens to a process at one moment.
pub struct RecordContext<'a> {
    /// Its key.
    pub process: u32,
    pub time: u64,
    pub sink: &'a mut RecordBuffer,
}

impl DriverState {
    pub(super) fn apply(
        &mut self,
        call: &mut OpenCall,
        arguments: &Arguments,
        thread: &mut ThreadCalls,
        tid: u32,
        books: &mut RecordContext<'_>,
    ) -> Option<()> {
        let Arguments { subject, owner, ordinal, output, bytes, .. } = *arguments;
        let role = call.export.function.role;
        let stream = Stream::new(arguments.stream, call.export, tid);
        let site = call.place.as_ref().map(|(site, _)| site.clone());
        if let Some(ordinal) = ordinal {
            call.detail.context = self.contexts.on_device(ordinal);
        }

        match role {
            Role::CreateContext | Role::RetainPrimary => {
                let uuid = call.new_context_on.take();
                let is_primary = role == Role::RetainPrimary;
                let is_slow = books.time.saturating_sub(call.start) > CONTEXT_TIME;
                let is_new = uuid.is_some() || !is_primary || is_slow || self.is_whole;
                let status = call.detail.status;
                let site = with_status(site?, call.detail.status);
                let request = Request { site, ordinal, uuid, is_primary, is_new, status };
                let key = self.contexts.requested(request, output, books);
                call.detail.context = key;
                thread.contexts.extend((!is_primary && status == 0).then_some(key));
            }
            // It ends the capture even when that has gone wrong.
            Role::EndCapture => self.captures.end(stream?),
            _ if call.detail.status != 0 => {}

            Role::Allocate(_) | Role::Free if site.as_ref()?.activity == Activity::Captured => {
                self.memory.has_unlisted = true;
            }
            Role::Allocate(kind) => {
                let is_virtual = kind == MemoryKind::Virtual;
                let what = Allocation {
                    key: books.sink.new_allocation_key(),
                    process: books.process,
                    context: call.detail.context,
                    ordinal,
                    kind: if arguments.is_on_host { MemoryKind::Pinned } else { kind }.into(),
                    bytes: bytes.filter(|&bytes| bytes > 0)?,
                    time: books.time,
                };
                self.memory.allocated(
                    output.or(subject)?,
                    is_virtual,
                    Made { site: site?, what },
                    books,
                );
            }
            Role::Free => self.memory.freed(subject?, books),
            Role::Map => self.memory.mapped(subject?, bytes?, owner?, books),
            Role::Unmap => self.memory.unmapped(subject?, bytes?, books),
            Role::RetainHandle => self.memory.retained(output?, subject?),
            Role::ReleaseHandle => self.memory.released(subject?, books),
            Role::Borrow => self.memory.has_unlisted = true,

            Role::GetUuid => {
                self.contexts.identify(ordinal?, cuda::uuid(arguments.text.as_ref()?)?, books)
            }
            Role::DestroyContext | Role::ReleasePrimary | Role::ResetPrimary => {
                let ending = match role {
                    Role::DestroyContext => Ending::Handle(subject?),
                    _ if role == Role::ResetPrimary || call.has_ended_context => {
                        Ending::Primary(ordinal?)
                    }
                    _ => Ending::Reference(ordinal?),
                };
                let key = self.contexts.end(ending, books)?;
                // With one GPU, a context from before the attach is taken to be its primary one.
                let ends_older = role != Role::DestroyContext && self.gpus.len() == 1;
                let has_ended = |other| match other {
                    0 => ends_older,
                    _ => other == key || ends_older && self.contexts.is_of_unknown_origin(other),
                };
                self.memory.contexts_ended(has_ended, books);
                self.kernels.context_ended(key);
                thread.contexts.pop_if(|top| *top == key && role == Role::DestroyContext);
            }
            Role::AliasContext => self.contexts.alias(output?, subject?),
            Role::SetContext | Role::PushContext => {
                thread.contexts.pop_if(|_| role == Role::SetContext);
                let handle = subject.filter(|&handle| handle != 0)?;
                thread.contexts.push(self.contexts.key_of(handle, self.is_whole, books));
            }
            Role::PopContext => drop(thread.contexts.pop()),

            Role::Name | Role::NameInLibrary => {
                let text = arguments.text.as_ref();
                let symbol =
                    text.filter(|text| text.len() < MAX_CONTENTS).map(|it| text::from_c_buffer(it));
                let context = (role == Role::Name).then_some(thread.context());
                self.kernels.named(output.or(subject)?, symbol, owner, context);
            }
            Role::Derive => self.kernels.derived(output?, owner?, thread.context()),
            Role::Unload => self.kernels.unloaded(subject?),

            Role::BeginCapture => self.captures.begin(stream?),
            Role::RecordEvent => self.captures.recorded(subject?, stream?),
            Role::AwaitEvent => self.captures.awaited(subject?, stream?),

            Role::LaunchKernel
            | Role::LaunchGraph
            | Role::Synchronize
            | Role::Query
            | Role::Copy(_)
            | Role::Set(_)
            | Role::HostCallback
            | Role::Timed
            | Role::Start => {}
        }
        Some(())
    }
}
