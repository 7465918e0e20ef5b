//! Finds the frames in a copy of an x86-64 stack, by the `.eh_frame` tables that exceptions use.
//!
//! Optimised code keeps no frame pointers, and libgcc's unwinder serves only the calling thread. Where a table has a
//! rule that isn't known here, the stack ends: outer frames are left out, never guessed. The tables are described in
//! the Linux Standard Base, under "Exception Frames".

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::sync::Mutex;

use super::super::unwinder::{Base, Bytes, CallersRbp, Rule, rule_in};
use super::super::{lock, system, wire};
use super::log::Log;
use super::memory;

const MOST_FRAMES: usize = 64;
const MOST_ADDRESSES: usize = 1 << 17;
const LONGEST_ENTRY: usize = 1 << 20;
/// Nanoseconds after which the list of modules is read again; and the same for an address that is in none of them.
const MODULES_LAST: [u64; 2] = [1_000_000_000, 50_000_000];
// How pointers are encoded: four signed bytes, from their own place or from the start of the index.
const FROM_ITSELF: u8 = 0x1b;
const FROM_INDEX: u8 = 0x3b;

#[derive(Debug, Clone, Copy)]
pub struct Registers {
    pub instruction: usize,
    pub stack: usize,
    /// rbp, where it is known.
    pub frame: Option<usize>,
}

#[derive(Default)]
pub struct Unwinder {
    modules: Vec<Module>,
    listed_at: u64,
    /// By address: the id of the frame's text, and how to find its caller.
    known: HashMap<usize, (u32, Option<Rule>)>,
}

impl Unwinder {
    /// The ids of the frames' texts, innermost first. `stack` is the memory from the stack pointer on.
    pub fn frames(&mut self, innermost: Registers, stack: &[u8], log: &Mutex<Log>) -> Vec<u32> {
        self.list_modules_after(MODULES_LAST[0]);
        let word = |address: usize| {
            stack.get(address.checked_sub(innermost.stack)?..)?.first_chunk().copied().map(usize::from_ne_bytes)
        };
        let (mut frames, mut next) = (Vec::new(), Some(innermost));
        while let Some(registers) = next.filter(|_| frames.len() < MOST_FRAMES)
            && let Some((frame, rule)) = self.look_up(registers.instruction, log)
        {
            frames.push(frame);
            next = rule.and_then(|rule| caller(rule, registers, word));
        }
        frames
    }

    fn look_up(&mut self, address: usize, log: &Mutex<Log>) -> Option<(u32, Option<Rule>)> {
        if let Some(&known) = self.known.get(&address) {
            return Some(known);
        }
        if !self.modules.iter().any(|module| module.code.contains(&address)) {
            self.list_modules_after(MODULES_LAST[1]);
        }
        let module = self.modules.iter().find(|module| module.code.contains(&address))?;
        // A frame's text has the address after its instruction, as a call leaves it.
        let frame = lock(log).frame(
            format!("{:x}:{} {}", address.wrapping_sub(module.bias) + 1, module.build_id, module.path).as_bytes(),
        );
        let known = (frame, module.index.and_then(|index| rule_at(address, index)));
        self.known.insert(address, known);
        Some(known)
    }

    fn list_modules_after(&mut self, age: u64) {
        if wire::now() - self.listed_at > age {
            let modules = Module::all();
            if !self.modules.iter().all(|module| modules.contains(module)) || self.known.len() > MOST_ADDRESSES {
                self.known.clear();
            }
            (self.modules, self.listed_at) = (modules, wire::now());
        }
    }
}

#[derive(PartialEq)]
struct Module {
    path: String,
    /// In hexadecimal.
    build_id: String,
    code: Range<usize>,
    /// What the loader added to the file's addresses.
    bias: usize,
    /// The address of its `.eh_frame_hdr`.
    index: Option<usize>,
}

impl Module {
    /// From the kernel. The loader's own list is under a lock, which a forked child would inherit held.
    fn all() -> Vec<Self> {
        let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
        let (maps, mut header) = (String::from_utf8_lossy(&maps), None);
        let module = |line| {
            let [addresses, rights, offset, _, _, path] = str::splitn(line, 6, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (number, (start, end)) = (|text| usize::from_str_radix(text, 16).ok(), addresses.split_once('-')?);
            let (code, path) = (number(start)?..number(end)?, path.trim_start());
            if number(offset)? == 0 && !path.is_empty() && header.is_none_or(|(file, _)| file != path) {
                header = Some((path, code.start));
            }
            Self::new(path, code, header.filter(|&(file, _)| file == path && rights.contains('x'))?.1)
        };
        maps.lines().filter_map(module).collect()
    }

    fn new(path: &str, code: Range<usize>, header: usize) -> Option<Self> {
        const PT_LOAD: u64 = 1;
        const PT_NOTE: u64 = 4;
        const PT_GNU_EH_FRAME: u64 = 0x6474_e550;
        const SEGMENT_BYTES: usize = 56;
        let elf: [u8; 64] = memory::array(header).filter(|elf| elf.starts_with(b"\x7fELF"))?;
        let (table, count) = (Bytes(&elf[32..]).fixed(8)? as usize, Bytes(&elf[56..]).fixed(2)? as usize);
        let segments = memory::bytes(header.checked_add(table)?, count * SEGMENT_BYTES)?;
        let address_of = |kind| {
            let segment = segments.chunks(SEGMENT_BYTES).find(|segment| Bytes(segment).fixed(4) == Some(kind))?;
            Some(Bytes(&segment[16..]).fixed(8)? as usize)
        };
        let bias = header.wrapping_sub(address_of(PT_LOAD)?);
        let build_id = segments.chunks(SEGMENT_BYTES).find_map(|segment| {
            (Bytes(segment).fixed(4)? == PT_NOTE).then_some(())?;
            let [address, size, alignment] =
                [16, 40, 48].map(|at| Bytes(&segment[at..]).fixed(8).unwrap_or(0) as usize);
            let notes = memory::bytes(bias.wrapping_add(address), size.min(LONGEST_ENTRY))?;
            Some(system::build_id_in(&notes, alignment.clamp(4, 8))?.iter().map(|byte| format!("{byte:02x}")).collect())
        });
        Some(Self {
            path: path.to_owned(),
            build_id: build_id.unwrap_or_default(),
            code,
            bias,
            index: address_of(PT_GNU_EH_FRAME).map(|it| bias.wrapping_add(it)),
        })
    }
}

fn caller(rule: Rule, own: Registers, word: impl Fn(usize) -> Option<usize>) -> Option<Registers> {
    let Rule::Called(base, callers_rbp) = rule else { return None };
    let read = |base: usize, offset| word(base.checked_add_signed(offset)?);
    let stack = match base {
        Base::Rsp(offset) => own.stack.checked_add_signed(offset)?,
        Base::Rbp(offset) => own.frame?.checked_add_signed(offset)?,
        Base::Stored(offset) => read(own.frame?, offset)?,
    };
    let frame = match callers_rbp {
        CallersRbp::Unchanged => own.frame,
        CallersRbp::FromBase(offset) => read(stack, offset),
        CallersRbp::FromRbp(offset) => own.frame.and_then(|frame| read(frame, offset)),
    };
    // Back into the call, since the next instruction may be another function's.
    let instruction = read(stack, -8)?.checked_sub(1)?;
    (stack > own.stack).then_some(Registers { instruction, stack, frame })
}

fn rule_at(address: usize, index: usize) -> Option<Rule> {
    let (start, place) = function_before(address, index)?;
    let entry = read_entry(place)?;
    let mut own = Bytes(&entry);
    let common = read_entry((place + 4).checked_sub(own.fixed(4)? as usize)?)?;
    // The function's length follows its start, and linkers that write such an index give both four bytes.
    let (offset, length) = ((address - start) as u64, Bytes(own.0.get(4..)?).fixed(4)?);
    rule_in(own, Bytes(&common), offset).filter(|_| offset < length)
}

/// The start and the entry of the last function that starts by `address`. The index has them sorted.
fn function_before(address: usize, index: usize) -> Option<(usize, usize)> {
    const UNSIGNED_4: u8 = 3;
    (memory::array(index)? == [1, FROM_ITSELF, UNSIGNED_4, FROM_INDEX]).then_some(())?;
    let field = |row: usize, at| index.checked_add_signed(memory::int(index + 12 + row * 8 + at)? as isize);
    let (mut low, mut high) = (0, memory::int(index + 8)? as u32 as usize);
    while low < high {
        let middle = low.midpoint(high);
        if field(middle, 0)? <= address { low = middle + 1 } else { high = middle }
    }
    field(low.checked_sub(1)?, 0).filter(|&start| start <= address).zip(field(low - 1, 4))
}

/// Without its length.
fn read_entry(place: usize) -> Option<Vec<u8>> {
    let length = usize::try_from(memory::int(place)?).ok().filter(|&length| length <= LONGEST_ENTRY)?;
    memory::bytes(place + 4, length)
}
