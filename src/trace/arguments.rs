//! Spans' free-form arguments, kept apart as compressed text and decoded only when shown.
//!
//! They are most of a PyTorch trace's bytes and are rarely looked at. Packed, they take about 7 bytes a span.

use std::io::Read;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexMap;
use serde_json::Value;

/// Small enough to unpack in the time of a key press, large enough to pack well.
const BLOCK_BYTES: usize = 64 << 10;
/// A block from a file is trusted no further than this.
const MOST_BLOCK_BYTES: u64 = 256 << 20;
const CACHED_BLOCKS: usize = 64;
/// Follows each entry. JSON text can't hold it.
const TERMINATOR: u8 = 0;

/// Counts from 1, in the order that entries were added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ArgumentsId(NonZeroU32);

impl ArgumentsId {
    pub fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }

    /// The id of the same entry after `Arguments::append`, given what that returned.
    pub fn after(self, earlier_entries: u32) -> Self {
        Self(self.0.saturating_add(earlier_entries))
    }
}

/// Each entry is one JSON object. Spans may share an entry.
#[derive(Debug, Clone, Default)]
pub struct Arguments {
    blocks: Vec<Block>,
    /// The entries after the last block.
    open: Entries,
    cache: Cache,
}

#[derive(Debug, Clone)]
struct Block {
    /// Entries up to and including this block's.
    end: u32,
    packed: Arc<[u8]>,
}

#[derive(Debug, Clone, Default)]
struct Entries {
    text: Vec<u8>,
    terminators: Vec<usize>,
}

impl Entries {
    fn pack(&self) -> Arc<[u8]> {
        zstd::bulk::compress(&self.text, 1).expect("compressing in memory").into()
    }

    /// A block that can't be unpacked has no entries.
    fn unpack(packed: &[u8]) -> Self {
        let mut text = Vec::with_capacity(2 * BLOCK_BYTES);
        let _ = zstd::Decoder::with_buffer(packed).and_then(|from| from.take(MOST_BLOCK_BYTES).read_to_end(&mut text));
        Self { terminators: memchr::memchr_iter(TERMINATOR, &text).collect(), text }
    }

    fn get(&self, index: usize) -> Option<String> {
        let end = *self.terminators.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.terminators[before] + 1);
        String::from_utf8(self.text[start..end].to_vec()).ok()
    }
}

/// Recently unpacked blocks, by their index. A clone starts empty.
#[derive(Debug, Default)]
struct Cache(Mutex<IndexMap<usize, Entries, foldhash::fast::RandomState>>);

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Arguments {
    pub fn push(&mut self, json_object: impl AsRef<[u8]>) -> ArgumentsId {
        if self.open.text.len() >= BLOCK_BYTES {
            self.seal();
        }
        let text = json_object.as_ref();
        if memchr::memchr(TERMINATOR, text).is_none() {
            self.open.text.extend_from_slice(text);
        }
        self.open.terminators.push(self.open.text.len());
        self.open.text.push(TERMINATOR);
        ArgumentsId::new(self.count()).expect("an entry was just added")
    }

    pub fn count(&self) -> u32 {
        self.sealed_count().saturating_add(self.open.terminators.len() as u32)
    }

    fn sealed_count(&self) -> u32 {
        self.blocks.last().map_or(0, |block| block.end)
    }

    /// Keys and values in their source's order. Neighbouring ids are the cheapest to ask for in turn.
    pub fn get(&self, id: ArgumentsId) -> IndexMap<String, Value> {
        self.text(id).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The entry as it was pushed.
    pub fn text(&self, id: ArgumentsId) -> Option<String> {
        let block = self.blocks.partition_point(|block| block.end < id.get());
        let before = block.checked_sub(1).map_or(0, |before| self.blocks[before].end);
        let index = (id.get() - before - 1) as usize;
        let Some(Block { packed, .. }) = self.blocks.get(block) else { return self.open.get(index) };
        let mut cache = self.cache.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.len() == CACHED_BLOCKS && !cache.contains_key(&block) {
            cache.shift_remove_index(0);
        }
        cache.entry(block).or_insert_with(|| Entries::unpack(packed)).get(index)
    }

    /// Packs the latest entries now, so that a worker thread pays for it rather than `append`.
    pub fn seal(&mut self) {
        if !self.open.terminators.is_empty() {
            self.blocks.push(Block { end: self.count(), packed: self.open.pack() });
            self.open.text.clear();
            self.open.terminators.clear();
        }
    }

    /// Adds another store's entries, and returns what to give to `ArgumentsId::after`.
    pub fn append(&mut self, other: &Self) -> u32 {
        let earlier_entries = self.count();
        other.blocks().for_each(|(count, packed)| self.push_block(count, packed));
        earlier_entries
    }

    /// Each block's number of entries, and one zstd frame of them, each followed by a zero byte.
    pub fn blocks(&self) -> impl Iterator<Item = (u32, Arc<[u8]>)> {
        let starts = [0].into_iter().chain(self.blocks.iter().map(|block| block.end));
        let sealed = self.blocks.iter().zip(starts).map(|(block, start)| (block.end - start, block.packed.clone()));
        let open = self.open.terminators.len() as u32;
        sealed.chain((open > 0).then(|| (open, self.open.pack())))
    }

    pub fn push_block(&mut self, count: u32, packed: Arc<[u8]>) {
        self.seal();
        self.blocks.push(Block { end: self.sealed_count().saturating_add(count), packed });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_from_any_block_and_after_an_append() {
        let entry = |number: usize| format!(r#"{{"n":{number},"pad":"{}"}}"#, "x".repeat(number % 3000));
        let (mut first, mut second) = (Arguments::default(), Arguments::default());
        let mut ids: Vec<_> = (0..4000).map(|number| first.push(entry(number))).collect();
        let later: Vec<_> = (4000..4100).map(|number| second.push(entry(number))).collect();
        let earlier = first.append(&second);
        ids.extend(later.iter().map(|id| id.after(earlier)));
        ids.push(first.push(entry(4100)));
        assert!(first.blocks.len() > CACHED_BLOCKS);
        for (number, id) in ids.into_iter().enumerate() {
            assert_eq!(first.text(id), Some(entry(number)));
        }
    }
}
