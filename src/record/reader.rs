//! Cuts a capture's bytes into records. They may come in any pieces, and may stop anywhere.

use super::wire::{MAGIC, Record, Unreadable, Wire};

#[derive(Debug, Clone, Default)]
pub struct Reader {
    /// The start of a record whose end hasn't come.
    unread: Vec<u8>,
    past_magic: bool,
    damaged: bool,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8], mut add: impl FnMut(Record)) {
        if self.damaged {
            return;
        }
        self.unread.extend_from_slice(bytes);
        let mut rest = &self.unread[..];
        if !self.past_magic && rest.len() >= MAGIC.len() {
            self.past_magic = true;
            self.damaged = rest.split_off(..MAGIC.len()) != Some(MAGIC);
        }
        while self.past_magic && !self.damaged {
            let mut after = rest;
            match Record::take(&mut after) {
                Ok(record) => add(record),
                Err(Unreadable::Cut) => break,
                Err(Unreadable::Damaged) => self.damaged = true,
            }
            rest = after;
        }
        self.unread.drain(..self.unread.len() - rest.len());
    }

    /// Nothing after the damage is read.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }
}
