//! A column in which few rows have a value.
//!
//! Nearly all of a large trace's calls are plain launches, about which most stages have nothing to say. A column with
//! a slot for each would take gigabytes, and a hash table would wait for memory at each of ten million look-ups. This
//! takes a quarter of a byte for a row with no value, and finds that out from one bit.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Sparse<K, V> {
    /// Sorted by key.
    rows: Vec<(K, V)>,
    /// For each 64 keys: which have a row, and how many rows come before them.
    words: Vec<(u64, u32)>,
}

impl<K, V> Default for Sparse<K, V> {
    fn default() -> Self {
        Self { rows: Vec::new(), words: Vec::new() }
    }
}

impl<K: Copy + Into<usize>, V> Sparse<K, V> {
    /// Of rows with one key, the first is kept.
    pub fn new(mut rows: Vec<(K, V)>) -> Self {
        if !rows.is_sorted_by_key(|&(key, _)| key.into()) {
            rows.sort_by_key(|&(key, _)| key.into());
        }
        rows.dedup_by_key(|&mut (key, _)| key.into());
        rows.shrink_to_fit();
        let mut words = Vec::new();
        for (position, &(key, _)) in (0..).zip(&rows) {
            words.resize(key.into() / 64 + 1, (0, position));
            words[key.into() / 64].0 |= 1 << (key.into() % 64);
        }
        Self { rows, words }
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        let (&(bits, before), bit) = (self.words.get(key.into() / 64)?, 1u64 << (key.into() % 64));
        (bits & bit != 0).then(|| &self.rows[(before + (bits & (bit - 1)).count_ones()) as usize].1)
    }

    #[inline]
    pub fn has(&self, key: K) -> bool {
        self.words.get(key.into() / 64).is_some_and(|(bits, _)| bits & (1 << (key.into() % 64)) != 0)
    }

    pub fn rows(&self) -> &[(K, V)] {
        &self.rows
    }

    pub fn within(&self, keys: &Range<u32>) -> &[(K, V)] {
        let before = |limit: u32| self.rows.partition_point(|&(key, _)| key.into() < limit as usize);
        &self.rows[before(keys.start)..before(keys.end)]
    }
}

impl<K: Copy + Into<usize>, V> FromIterator<(K, V)> for Sparse<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(rows: I) -> Self {
        Self::new(rows.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_ups_agree_with_a_scan() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rows: Vec<(usize, u8)> =
                (0..random.usize(..300)).map(|_| (random.usize(..900), random.u8(..))).collect();
            let sparse = Sparse::new(rows.clone());
            for key in 0..1000 {
                let scanned = rows.iter().find(|row| row.0 == key).map(|row| &row.1);
                assert_eq!((sparse.get(key), sparse.has(key)), (scanned, scanned.is_some()), "seed {seed}");
            }
            assert!(
                sparse.within(&(100..400)).iter().eq(sparse.rows().iter().filter(|row| (100..400).contains(&row.0)))
            );
        }
    }
}
