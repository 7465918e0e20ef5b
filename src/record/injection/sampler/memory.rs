//! Reads the program's memory while the program changes and frees it. The kernel does the copying, and answers a bad
//! address with an error.

use super::super::system;

const PAGE: usize = 4096;
/// Of one call, as `IOV_MAX`.
const MOST_PIECES: usize = 1024;

/// Laid out as an `iovec`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    pub address: usize,
    pub length: usize,
}

unsafe extern "C" {
    fn process_vm_readv(id: u32, to: &Piece, one: usize, from: *const Piece, count: usize, flags: usize) -> isize;
}

/// Copies the pieces one after another, until one can't be read. Returns the number of bytes copied.
pub fn gather(pieces: &[Piece], into: &mut [u8]) -> usize {
    let mut filled = 0;
    for pieces in pieces.chunks(MOST_PIECES) {
        let room = &mut into[filled..];
        let to = Piece { address: room.as_mut_ptr().expose_provenance(), length: room.len() };
        // SAFETY: the kernel writes only into `room`, and checks the addresses that it reads.
        let copied = unsafe { process_vm_readv(system::thread_id(), &to, 1, pieces.as_ptr(), pieces.len(), 0) };
        filled += copied.max(0) as usize;
        if copied as usize != pieces.iter().map(|piece| piece.length).sum::<usize>() {
            break;
        }
    }
    filled
}

pub fn bytes(address: usize, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    (gather(&[Piece { address, length }], &mut bytes) == length).then_some(bytes)
}

pub fn array<const N: usize>(address: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (gather(&[Piece { address, length: N }], &mut bytes) == N).then_some(bytes)
}

pub fn word(address: usize) -> Option<usize> {
    array(address).map(usize::from_ne_bytes)
}

pub fn int(address: usize) -> Option<i32> {
    array(address).map(i32::from_ne_bytes)
}

/// A sandbox may refuse the system call.
pub fn can_be_read() -> bool {
    static KNOWN: usize = 1;
    word((&raw const KNOWN).addr()) == Some(KNOWN)
}

/// Copies of the pages that one walk through some pointers needs. The next walk mostly needs the same, so those are
/// fetched in one system call.
#[derive(Default)]
pub struct Snapshot {
    pages: Vec<Piece>,
    bytes: Vec<u8>,
    /// Indices of `pages`, in the order in which they were first needed.
    needed: Vec<usize>,
}

impl Snapshot {
    pub fn renew(&mut self) {
        self.pages = self.needed.drain(..).map(|index| self.pages[index]).collect();
        self.bytes.resize(self.pages.len() * PAGE, 0);
        let copied = gather(&self.pages, &mut self.bytes);
        self.pages.truncate(copied / PAGE);
    }

    /// `None` also for a field that lies across two pages, as no aligned one does.
    pub fn read<const N: usize>(&mut self, object: usize, offset: usize) -> Option<[u8; N]> {
        let address = object.checked_add(offset)?;
        let page = Piece { address: address & !(PAGE - 1), length: PAGE };
        let index = match self.needed.iter().rfind(|&&index| self.pages[index] == page) {
            Some(&index) => index,
            None => {
                let index = self.pages.iter().position(|&held| held == page).or_else(|| self.fetch(page))?;
                self.needed.push(index);
                index
            }
        };
        self.bytes[index * PAGE..][address % PAGE..PAGE].first_chunk().copied()
    }

    pub fn word(&mut self, object: usize, offset: usize) -> Option<usize> {
        self.read(object, offset).map(usize::from_ne_bytes)
    }

    fn fetch(&mut self, page: Piece) -> Option<usize> {
        let index = self.pages.len();
        self.bytes.resize(self.bytes.len().max((index + 1) * PAGE), 0);
        (gather(&[page], &mut self.bytes[index * PAGE..]) == PAGE).then(|| self.pages.push(page))?;
        Some(index)
    }
}
