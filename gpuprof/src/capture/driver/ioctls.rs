//! What requests to the kernel driver say of a process's contexts.

use super::{call::OpenCall, record_context::RecordContext, state::DriverState};
use crate::{
    cuda::ioctl_structs::{INITIALIZE, Outcome, REGISTER_ADDRESS_SPACE, UNREGISTER_ADDRESS_SPACE},
    probes::Role,
    recording::{Activity, Site},
};

/// Whether this request changes what is known of the driver, so that none may be skipped.
pub fn is_bookkeeping_ioctl(request: u32) -> bool {
    matches!(request, INITIALIZE | REGISTER_ADDRESS_SPACE | UNREGISTER_ADDRESS_SPACE)
}

/// For a request that was made at `site`, inside `call` if that was probed.
pub fn apply(
    (request, site): (u32, Site),
    outcome: Option<&Outcome>,
    call: Option<&mut OpenCall>,
    state: &mut DriverState,
    log: &mut RecordContext<'_>,
) {
    let uuid = || outcome.and_then(|outcome| outcome.uuid.clone());
    match (request, call) {
        (INITIALIZE, _) => state.is_whole = true,
        (UNREGISTER_ADDRESS_SPACE, Some(call)) => call.has_ended_context = true,
        (REGISTER_ADDRESS_SPACE, Some(call))
            if matches!(call.export.function.role, Role::CreateContext | Role::RetainPrimary) =>
        {
            call.new_context_on = uuid();
        }
        (REGISTER_ADDRESS_SPACE, _) if outcome.is_some_and(|outcome| outcome.status == 0) => {
            let site = Site { activity: Activity::SetUp, ..site };
            state.contexts.appeared(site, uuid().unwrap_or_default(), log);
        }
        _ => {}
    }
}
