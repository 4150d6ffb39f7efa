//! A map that forgets what has not been put in for a whole epoch.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Cache<K, V> {
    current: FxHashMap<K, V>,
    previous: FxHashMap<K, V>,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { current: FxHashMap::default(), previous: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.current.get(key).or_else(|| self.previous.get(key))
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.current.insert(key, value);
    }

    /// How many have been put in during this epoch.
    pub fn len(&self) -> usize {
        self.current.len()
    }

    pub fn start_epoch(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}
