//! Bounds a table of stacks by merging its lightest entries.

use crate::recording::{Frame, Stack};

/// About 50 MB of folded text.
const MAX_FRAMES: usize = 1_200_000;

/// The stack that replaces those that were removed.
pub fn placeholder() -> Stack {
    Stack::default().push(Frame::gap("lightest stacks"))
}

/// If the table holds too many frames, removes and returns its lightest entries.
pub fn take_lightest<K, V, T>(
    table: &mut T,
    depth: impl Fn(&K) -> usize,
    weight: impl Fn(&V) -> u64,
) -> Vec<(K, V)>
where
    T: Default + IntoIterator<Item = (K, V)> + Extend<(K, V)>,
    for<'a> &'a T: IntoIterator<Item = (&'a K, &'a V)>,
{
    let mut frames: usize = (&*table).into_iter().map(|(key, _)| depth(key)).sum();
    if frames <= MAX_FRAMES {
        return Vec::new();
    }
    let mut entries = Vec::from_iter(std::mem::take(table));
    entries.sort_unstable_by_key(|(_, value)| weight(value));
    let is_surplus = |(key, _): &&(K, V)| {
        frames -= depth(key);
        frames > MAX_FRAMES / 2
    };
    let surplus = entries.iter().take_while(is_surplus).count();
    table.extend(entries.drain(surplus..));
    entries
}
