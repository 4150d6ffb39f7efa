//! A table that stays quick when it is larger than the cache.
//!
//! A look-up in an ordinary one then misses the cache twice. This one takes keys in batches, guesses
//! where each entry lies, and prefetches them all before it needs the first.

use std::{
    hash::{BuildHasher, Hash},
    ops::{Deref, DerefMut},
};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::recording::prefetch;

/// Few enough for their entries to stay in the nearest cache.
pub const BATCH: usize = 32;

type Entries<K, V> = IndexMap<K, V, FxBuildHasher>;

#[derive(Clone)]
pub struct Table<K, V> {
    entries: Entries<K, V>,
    /// By the low bits of a hash, the index at which the last such key was. Any may be wrong.
    guesses: Vec<u32>,
}

impl<K: Hash + Eq, V: Default> Table<K, V> {
    /// As [`Self::update`], for any number of items.
    pub fn update_all<T>(
        &mut self,
        items: impl Iterator<Item = (K, T)>,
        mut update: impl FnMut(&mut V, T),
    ) {
        let mut items = items.peekable();
        let mut batch = Vec::new();
        while items.peek().is_some() {
            batch.reserve(BATCH);
            batch.extend(items.by_ref().take(BATCH));
            self.update(&mut batch, &mut update);
        }
    }

    /// Empties `batch`, of at most [`BATCH`] items, and lets `update` apply each to its key's entry.
    pub fn update<T>(&mut self, batch: &mut Vec<(K, T)>, mut update: impl FnMut(&mut V, T)) {
        assert!(batch.len() <= BATCH);
        let size = (2 * self.entries.len()).next_power_of_two();
        self.guesses.resize(size, 0);
        let mut slots = [0; BATCH];
        for (slot, (key, _)) in slots.iter_mut().zip(&*batch) {
            *slot = FxBuildHasher.hash_one(key) as usize & (size - 1);
            prefetch(&raw const self.guesses[*slot]);
        }
        for &slot in &slots[..batch.len()] {
            if let Some((key, value)) = self.entries.get_index(self.guesses[slot] as usize) {
                prefetch(key);
                prefetch(value);
            }
        }
        for (slot, (key, item)) in slots.into_iter().zip(batch.drain(..)) {
            match self.entries.get_index_mut(self.guesses[slot] as usize) {
                Some((guessed, value)) if *guessed == key => update(value, item),
                _ => {
                    let entry = self.entries.entry(key);
                    self.guesses[slot] = entry.index() as u32;
                    update(entry.or_default(), item);
                }
            }
        }
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: Entries::default(), guesses: Vec::new() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = Entries<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K, V> DerefMut for Table<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

impl<'a, K, V> IntoIterator for &'a Table<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = indexmap::map::Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.iter()
    }
}
