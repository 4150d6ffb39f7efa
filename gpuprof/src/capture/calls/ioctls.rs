//! Requests to the kernel driver.

use gpuprof_common::{events::Ioctl, thinning::key_of_ioctl};

use super::effects::RecordContext;
use crate::{
    capture::{budget::Class, job::Job},
    cuda::{
        self, Role,
        ioctl_structs::{INITIALIZE, Outcome, REGISTER_ADDRESS_SPACE, UNREGISTER_ADDRESS_SPACE},
    },
    native::Task,
    recording::{Activity, Site},
    text,
};

impl Job {
    pub(in crate::capture) fn ioctl_started(&mut self, task: Task, ioctl: &Ioctl, time: u64) {
        let moment = self.moment_at_work(&ioctl.point, time, false);
        let file = text::from_c_buffer(&ioctl.file);
        let request = ioctl.point.registers.arguments[1] as u32;
        let probe_overhead = self.probe_overhead();
        let (thread, sink) = self.thread(task, time);
        let key = key_of_ioctl(ioctl.point.registers.arguments[0] as u32, request);
        let ticket = thread.timeline.account.sent(key, Class::Ioctl, &ioctl.point, probe_overhead);
        if matches!(request, INITIALIZE | REGISTER_ADDRESS_SPACE | UNREGISTER_ADDRESS_SPACE) {
            thread.timeline.account.never_thin(key);
        }
        let Some(name) = cuda::ioctl_name(&file, request) else { return thread.calls.ioctl = None };
        // A request that its file does not know has no layout, whatever its number.
        let is_known = !name.starts_with(&file);
        let site = thread.timeline.ioctl_started(&moment, name, ticket, sink);
        thread.calls.ioctl = is_known.then_some((request, site));
    }

    pub(in crate::capture) fn ioctl_done(&mut self, task: Task, result: i64, time: u64) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return };
        let ioctl = thread.calls.ioctl.take();
        let pointees = std::mem::take(&mut thread.calls.pointees);
        let read = |&(request, _): &_| Outcome::read(request, self.driver_branch, &pointees);
        let outcome = Outcome::refused(result).or_else(|| ioctl.as_ref().and_then(read));
        thread.timeline.ioctl_done(time, outcome.as_ref(), &mut self.sink);

        let Some((request, site)) = ioctl else { return };
        let uuid = outcome.as_ref().and_then(|outcome| outcome.uuid.clone());
        match (request, thread.calls.open.as_mut()) {
            (INITIALIZE, _) => process.driver.is_whole = true,
            (UNREGISTER_ADDRESS_SPACE, Some(call)) => call.has_ended_context = true,
            (REGISTER_ADDRESS_SPACE, Some(call))
                if matches!(
                    call.export.function.role,
                    Role::CreateContext | Role::RetainPrimary
                ) =>
            {
                call.new_context_on = uuid;
            }
            (REGISTER_ADDRESS_SPACE, _) if outcome.is_some_and(|outcome| outcome.status == 0) => {
                let mut books =
                    RecordContext { process: process.record.key, time, sink: &mut self.sink };
                let site = Site { activity: Activity::SetUp, ..site };
                process.driver.contexts.appeared(site, uuid.unwrap_or_default(), &mut books);
            }
            _ => {}
        }
    }
}
