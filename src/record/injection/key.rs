//! Fingerprints of stacks, which a launch must look up in tens of nanoseconds.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// Stands for everything that was mixed into it. Among a million, the odds that any two are alike are 1 in 30 million.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    pub const EMPTY: Self = Self(0x243f_6a88_85a3_08d3);

    #[inline]
    pub fn with(self, number: u64) -> Self {
        let product = u128::from(self.0 ^ number) * 0x9e37_79b9_7f4a_7c15;
        Self(product as u64 ^ (product >> 64) as u64)
    }

    pub fn with_key(self, other: Self) -> Self {
        self.with(1).with(other.0)
    }

    pub fn with_text(self, text: &[u8]) -> Self {
        let (words, rest) = text.as_chunks();
        let key = words.iter().fold(self.with(text.len() as u64), |key, word| key.with(u64::from_ne_bytes(*word)));
        key.with(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
}

pub type KeyMap<T> = HashMap<Key, T, BuildHasherDefault<AlreadyMixed>>;

#[derive(Default)]
pub struct AlreadyMixed(u64);

impl Hasher for AlreadyMixed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = Key(self.0).with_text(bytes).0;
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
