//! What the eBPF program and the agent share: events, map values and the frame walker.

#![no_std]

pub mod events;
pub mod maps;
pub mod python;
pub mod specs;
pub mod thinning;

/// Folds `value` into `hash`. Not cryptographic: it only tells stacks and code objects apart.
#[inline(always)]
pub const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}
