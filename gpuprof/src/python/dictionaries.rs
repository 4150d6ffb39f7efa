//! Reads dictionaries and the attributes of instances.

use gpuprof_common::python::Memory;

use super::{
    objects,
    versions::{Attributes, Version},
};

/// Far more modules, names or threads than any program has.
const MAX_ENTRIES: u64 = 1 << 17;

pub struct Entry {
    /// Zero in a table that has only string keys.
    pub hash: u64,
    pub key: u64,
    pub value: u64,
}

pub struct Dictionaries<'a, M> {
    pub version: &'a Version,
    pub memory: &'a M,
}

impl<M: Memory> Dictionaries<'_, M> {
    /// A word at an offset that is the same in all versions, counted from the object's type field.
    pub fn field(&self, object: u64, after_type: u64) -> Option<u64> {
        let type_field = object.wrapping_add(self.version.frames.object_type.into());
        self.memory.word(type_field.wrapping_add(after_type))
    }

    pub fn entries(&self, dictionary: u64) -> Option<Vec<Entry>> {
        self.table(self.field(dictionary, 24)?, self.field(dictionary, 32)?)
    }

    /// The value under a string key.
    pub fn get(&self, dictionary: u64, key: &str) -> Option<u64> {
        self.find(self.entries(dictionary)?, key)
    }

    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let class = self.field(object, 0)?;
        let before = |bytes| self.memory.word(object.wrapping_sub(bytes));
        // Until `__dict__` is used, an instance has only an array of values. Its class has the
        // keys.
        let (dictionary, values) = match self.version.attributes {
            Attributes::AtOffset => {
                (self.memory.word(object.wrapping_add(self.field(class, 280)?))?, 0)
            }
            Attributes::TwoPointers => (before(24)?, before(32)?),
            Attributes::TaggedPointer => match before(24)? {
                tagged if tagged & 1 == 1 => (0, tagged.wrapping_add(1)),
                dictionary => (dictionary, 0),
            },
            Attributes::Inline { dictionary_before } => {
                (before(dictionary_before)?, object.wrapping_add(self.field(class, 24)?))
            }
        };
        if dictionary != 0 {
            return self.get(dictionary, name);
        }
        let keys = self.memory.word(class.wrapping_add(self.version.class_keys))?;
        self.find(self.table(keys, values)?, name)
    }

    fn find(&self, entries: Vec<Entry>, name: &str) -> Option<u64> {
        entries.iter().find(|entry| self.has_key(entry, &[name])).map(|entry| entry.value)
    }

    /// Whether the entry's key is one of these strings.
    pub fn has_key(&self, entry: &Entry, names: &[&str]) -> bool {
        let length = self.field(entry.key, 8);
        names.iter().any(|name| length == Some(name.len() as u64))
            && objects::read_string(self.version, entry.key, self.memory)
                .is_some_and(|key| names.contains(&&*key))
    }

    /// Reads a `PyDictKeysObject`. `values` is zero unless they are stored separately, as in a
    /// split table.
    fn table(&self, keys: u64, values: u64) -> Option<Vec<Entry>> {
        let header = self.words(keys, 5)?;
        let (count, start, has_hashes) = if self.version.has_compact_keys {
            let [_, index_bytes, kind, ..] = header[1].to_le_bytes();
            (header[3], 1u64.checked_shl(index_bytes.into())?.checked_add(32)?, kind == 0)
        } else {
            let size = header[1].min(u32::MAX.into());
            let index_width = if size <= 0xff {
                1
            } else if size <= 0xffff {
                2
            } else {
                4
            };
            (header[4], 40 + size * index_width, true)
        };
        let count = count.min(MAX_ENTRIES) as usize;
        let width = if has_hashes { 3 } else { 2 };
        let words = self.words(keys.wrapping_add(start), count * width)?;
        let split_values = match (values, self.version.attributes) {
            (0, _) => Vec::new(),
            (_, Attributes::Inline { .. }) => self.words(values.wrapping_add(8), count)?,
            _ => self.words(values, count)?,
        };
        let entries = words.chunks_exact(width).enumerate().map(|(index, words)| Entry {
            hash: if has_hashes { words[0] } else { 0 },
            key: words[width - 2],
            value: split_values.get(index).copied().unwrap_or(words[width - 1]),
        });
        Some(entries.filter(|entry| entry.value != 0).collect())
    }

    fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        let mut words = vec![0; count];
        self.memory.read(address, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }
}
