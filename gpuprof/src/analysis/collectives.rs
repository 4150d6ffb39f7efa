//! Tells a thread that waits for other ranks from one that waits for anything else, or works.

use crate::{
    frameworks::collectives::{is_in_collective_call, waits_for_ranks},
    recording::{Activity, Site},
};

/// The site's activity, unless its stack shows a wait for other ranks. It must still have its native
/// frames.
pub fn true_activity(site: &Site) -> Activity {
    if waits_for_ranks(site) { Activity::WaitingForRanks } else { site.activity }
}

/// Whether this is a wait for other ranks, or is inside a function that makes one.
pub fn is_in_collective(site: &Site) -> bool {
    site.activity == Activity::WaitingForRanks || is_in_collective_call(&site.stack)
}
