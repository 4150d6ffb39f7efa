//! What the driver holds for one process, and what each call changes in that.

use std::collections::BTreeSet;

use gpuprof_common::events::MAX_CONTENTS;

use super::{
    call::{OpenCall, ThreadCalls, with_status},
    captures::{GraphCaptures, Stream},
    contexts::{ContextRelease, Contexts, Request},
    kernels::Kernels,
    memory::Memory,
    queueing::QueueModel,
    record_context::RecordContext,
};
use crate::{
    cuda,
    probes::{Arguments, Role},
    recording::{Activity, Allocation, MILLISECOND, MemoryKind, WithSite},
    text,
};

/// Making a context takes longer than this, and finding one far less.
const CONTEXT_TIME: u64 = 50 * MILLISECOND;

/// As far as we have seen.
#[derive(Default)]
pub struct DriverState {
    /// Whether we have seen all since the driver started, so that what we lack does not exist.
    pub is_whole: bool,
    /// NVML's numbers for the GPUs that it has shown the process on.
    pub gpus: BTreeSet<u32>,
    pub queueing: QueueModel,
    pub kernels: Kernels,
    pub contexts: Contexts,
    pub memory: Memory,
    pub captures: GraphCaptures,
}

impl DriverState {
    /// A context's key, or `None` while the process is known to have only one.
    pub fn context_among_several(&self, key: u32) -> Option<u32> {
        // After an attach, some threads' contexts are known and others' are not.
        (self.contexts.count() > 1 || self.gpus.len() > 1).then_some(key)
    }

    /// For a call that has returned.
    pub fn apply(
        &mut self,
        call: &mut OpenCall,
        arguments: &Arguments,
        thread: &mut ThreadCalls,
        tid: u32,
        log: &mut RecordContext<'_>,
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
                let is_slow = log.time.saturating_sub(call.start) > CONTEXT_TIME;
                let is_new = uuid.is_some() || !is_primary || is_slow || self.is_whole;
                let status = call.detail.status;
                let site = with_status(site?, call.detail.status);
                let request = Request { site, ordinal, uuid, is_primary, is_new, status };
                let key = self.contexts.requested(request, output, log);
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
                    key: log.sink.new_allocation_key(),
                    process: log.process,
                    context: call.detail.context,
                    ordinal,
                    kind: if arguments.is_on_host { MemoryKind::Pinned } else { kind }.into(),
                    bytes: bytes.filter(|&bytes| bytes > 0)?,
                    time: log.time,
                };
                self.memory.allocated(
                    output.or(subject)?,
                    is_virtual,
                    WithSite { site: site?, what },
                    log,
                );
            }
            Role::Free => self.memory.freed(subject?, log),
            Role::Map => self.memory.mapped(subject?, bytes?, owner?, log),
            Role::Unmap => self.memory.unmapped(subject?, bytes?, log),
            Role::RetainHandle => self.memory.retained(output?, subject?),
            Role::ReleaseHandle => self.memory.released(subject?, log),
            Role::Borrow => self.memory.has_unlisted = true,

            Role::GetUuid => {
                self.contexts.identify(ordinal?, cuda::uuid(arguments.text.as_ref()?)?, log)
            }
            Role::DestroyContext | Role::ReleasePrimary | Role::ResetPrimary => {
                let ending = match role {
                    Role::DestroyContext => ContextRelease::Handle(subject?),
                    _ if role == Role::ResetPrimary || call.has_ended_context => {
                        ContextRelease::Primary(ordinal?)
                    }
                    _ => ContextRelease::Reference(ordinal?),
                };
                let key = self.contexts.end(ending, log)?;
                // With one GPU, a context from before the attach is taken to be its primary one.
                let ends_older = role != Role::DestroyContext && self.gpus.len() == 1;
                let has_ended = |other| match other {
                    0 => ends_older,
                    _ => other == key || ends_older && self.contexts.is_of_unknown_origin(other),
                };
                self.memory.contexts_ended(has_ended, log);
                self.kernels.context_ended(key);
                thread.contexts.pop_if(|top| *top == key && role == Role::DestroyContext);
            }
            Role::AliasContext => self.contexts.alias(output?, subject?),
            Role::SetContext | Role::PushContext => {
                thread.contexts.pop_if(|_| role == Role::SetContext);
                let handle = subject.filter(|&handle| handle != 0)?;
                thread.contexts.push(self.contexts.key_of(handle, self.is_whole, log));
            }
            Role::PopContext => drop(thread.contexts.pop()),

            Role::Name | Role::NameInLibrary => {
                let text = arguments.text.as_ref();
                let symbol = text
                    .filter(|text| text.len() < MAX_CONTENTS)
                    .map(|text| text::from_c_buffer(text));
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
            | Role::Enclosing
            | Role::Hook(_)
            | Role::Other => {}
        }
        Some(())
    }
}
