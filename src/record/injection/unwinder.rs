//! The calling thread's native stack, fast enough for every launch.
//!
//! The system's unwinder finds and interprets each frame's DWARF call frame information every time, which takes as
//! long as the launch. This one does that once for each return address, and keeps the rule. It knows only x86-64 and
//! the rules that compilers write for plain functions, and gives up on anything else.

use std::ops::Range;
use std::slice;

use super::key::{Key, KeyMap};
use super::native_stack::{Address, MOST_FRAMES};
use super::{system, wire};

// DWARF's numbers for the registers.
const RBP: u64 = 6;
const RSP: u64 = 7;
const RETURN_ADDRESS: u64 = 16;
/// Unloading a library and loading another takes longer than this. Asking at every launch would hold the loader's lock
/// for so much of the time that a forked child could inherit it held.
const UNLOAD_CHECK_NANOS: u64 = 25_000;

unsafe extern "C" {
    /// The last of the bases is where the function starts.
    fn _Unwind_Find_FDE(address: usize, bases: &mut [usize; 3]) -> *const u8;
}

/// Where a frame's canonical frame address is, which is its caller's stack pointer.
#[derive(Clone, Copy)]
pub enum Base {
    Rsp(isize),
    Rbp(isize),
    /// Stored at this offset from rbp, by a function that realigns the stack.
    Stored(isize),
}

/// Where the caller's rbp is.
#[derive(Clone, Copy)]
pub enum CallersRbp {
    Unchanged,
    FromBase(isize),
    FromRbp(isize),
}

#[derive(Clone, Copy)]
pub enum Rule {
    Called(Base, CallersRbp),
    /// Nothing called it, or it has no call frame information, as generated code may not.
    Outermost,
}

#[derive(Default)]
pub struct Unwinder {
    /// By return address. `None` for one that this unwinder can't follow.
    rules: KeyMap<Option<Rule>>,
    unloads: u64,
    checked_at: u64,
}

impl Unwinder {
    /// An address means the same code only while this stays the same.
    pub fn unloads(&self) -> u64 {
        self.unloads
    }

    /// Replaces `addresses` with the return addresses, innermost first. `None` if it can't be sure of them.
    #[inline(never)]
    pub fn walk(&mut self, addresses: &mut Vec<Address>) -> Option<()> {
        let now = wire::now();
        if now - self.checked_at > UNLOAD_CHECK_NANOS {
            let (_, unloads) = system::loads_and_unloads();
            if unloads != self.unloads {
                self.rules.clear();
            }
            (self.unloads, self.checked_at) = (unloads, now);
        }
        let [mut address, mut rsp, mut rbp] = registers()?;
        let stack = Some(system::own_stack()).filter(|stack| stack.contains(&rsp))?;
        let in_use = rsp..stack.end - size_of::<usize>();
        addresses.clear();
        while addresses.len() < MOST_FRAMES && address != 0 {
            addresses.push(address.to_ne_bytes());
            let rule = self.rules.entry(Key::EMPTY.with(address as u64)).or_insert_with(|| rule_at(address - 1));
            let Rule::Called(base, callers_rbp) = (*rule)? else { break };
            rsp = match base {
                Base::Rsp(offset) => rsp.wrapping_add_signed(offset),
                Base::Rbp(offset) => rbp.wrapping_add_signed(offset),
                Base::Stored(offset) => read(&in_use, rbp, offset)?,
            };
            rbp = match callers_rbp {
                CallersRbp::Unchanged => rbp,
                CallersRbp::FromBase(offset) => read(&in_use, rsp, offset)?,
                CallersRbp::FromRbp(offset) => read(&in_use, rbp, offset)?,
            };
            address = read(&in_use, rsp, -8)?;
        }
        Some(())
    }
}

fn read(stack: &Range<usize>, base: usize, offset: isize) -> Option<usize> {
    let address = base.wrapping_add_signed(offset);
    // SAFETY: it lies in the part of this thread's stack that is in use.
    stack.contains(&address).then(|| unsafe { (address as *const usize).read_unaligned() })
}

/// The instruction pointer, rsp and rbp.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn registers() -> Option<[usize; 3]> {
    let (address, rsp, rbp);
    // SAFETY: it only copies registers.
    unsafe {
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") address, out("rcx") rsp, out("rdx") rbp)
    };
    Some([address, rsp, rbp])
}

#[cfg(not(target_arch = "x86_64"))]
fn registers() -> Option<[usize; 3]> {
    None
}

pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    /// The rest of an entry of `.eh_frame`, after its length.
    ///
    /// # Safety
    /// `entry` points to one.
    unsafe fn of_entry(entry: *const u8) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let length = entry.cast::<u32>().read_unaligned();
            (length != u32::MAX).then(|| Self(slice::from_raw_parts(entry.add(4), length as usize)))
        }
    }

    fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..count as usize)
    }

    pub fn fixed(&mut self, count: u64) -> Option<u64> {
        Some(self.take(count)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn leb128(&mut self) -> Option<(u64, u32)> {
        let count = self.0.iter().take(9).position(|&byte| byte < 0x80)? + 1;
        let number =
            self.take(count as u64)?.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f));
        Some((number, 7 * count as u32))
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.leb128()?.0)
    }

    fn signed(&mut self) -> Option<isize> {
        self.leb128().map(|(number, bits)| (number << (64 - bits)) as isize >> (64 - bits))
    }

    fn block(&mut self) -> Option<Self> {
        let length = self.unsigned()?;
        self.take(length).map(Self)
    }

    /// The offset in an expression that is "rbp plus an offset", followed by `rest`.
    fn offset_from_rbp(mut self, rest: &[u8]) -> Option<isize> {
        const DW_OP_BREG0: u64 = 0x70;
        (self.fixed(1)? == DW_OP_BREG0 + RBP).then_some(())?;
        self.signed().filter(|_| self.0 == rest)
    }
}

fn pointer_size(encoding: u64) -> Option<u64> {
    match encoding & 7 {
        0 | 4 => Some(8),
        2 => Some(2),
        3 => Some(4),
        _ => None,
    }
}

fn rule_at(address: usize) -> Option<Rule> {
    let mut bases = [0; 3];
    // SAFETY: the address is in code that is running, so its file's entries are mapped. A function's entry starts with
    // the distance back to the common one.
    let (own, common) = unsafe {
        let entry = _Unwind_Find_FDE(address, &mut bases);
        if entry.is_null() {
            return Some(Rule::Outermost);
        }
        let mut own = Bytes::of_entry(entry)?;
        let common = Bytes::of_entry(entry.add(4).sub(own.fixed(4)? as usize))?;
        (own, common)
    };
    rule_in(own, common, address.checked_sub(bases[2])? as u64)
}

/// The rule at `offset` bytes into a function. Its `own` entry starts after the distance to the `common` one.
pub fn rule_in(mut own: Bytes, mut common: Bytes, offset: u64) -> Option<Rule> {
    let (_id, _version) = (common.fixed(4)?, common.fixed(1)?);
    let letters = common.take(common.0.iter().position(|&byte| byte == 0)? as u64 + 1)?;
    let (code_unit, data_unit) = (common.unsigned()?, common.signed()?);
    (code_unit == 1 && common.unsigned()? == RETURN_ADDRESS).then_some(())?;
    let (mut extras, mut size) = (common.block()?, 8);
    for letter in letters.strip_prefix(b"z")?.strip_suffix(b"\0")? {
        let encoding = extras.fixed(1)?;
        match letter {
            b'R' => size = pointer_size(encoding)?,
            b'P' => _ = extras.take(pointer_size(encoding)?)?,
            b'L' => {}
            _ => return None,
        }
    }
    own.take(2 * size).and_then(|_| own.block())?;
    let initial = Row::default().run(common, Row::default(), data_unit, u64::MAX)?;
    let row = initial.run(own, initial, data_unit, offset)?;
    let base = match row.register {
        _ if row.is_outermost => return Some(Rule::Outermost),
        Some(RSP) => Base::Rsp(row.offset),
        Some(RBP) => Base::Rbp(row.offset),
        Some(_) => return None,
        None => Base::Stored(row.offset),
    };
    Some(Rule::Called(base, row.rbp.unwrap_or(CallersRbp::Unchanged)))
}

/// The part of a row of DWARF's table that matters here.
#[derive(Clone, Copy, Default)]
struct Row {
    /// That the canonical frame address is counted from. `None` if it is stored at an offset from rbp.
    register: Option<u64>,
    offset: isize,
    rbp: Option<CallersRbp>,
    is_outermost: bool,
}

impl Row {
    /// Follows the instructions as far as `target` bytes into the function. They are in section 6.4.2 of DWARF 5.
    fn run(mut self, mut code: Bytes, initial: Self, data_unit: isize, target: u64) -> Option<Self> {
        const DW_OP_DEREF: u8 = 6;
        let (mut position, mut remembered) = (0, Vec::new());
        while let Some(byte) = code.fixed(1).filter(|_| position <= target) {
            // Three instructions have their first operand in the same byte.
            let (instruction, low) = if byte < 0x40 { (byte, None) } else { (byte & 0xc0, Some(byte & 0x3f)) };
            match instruction {
                0x00 => {}
                // advance_loc, in its four sizes
                0x40 => position += low?,
                0x02..=0x04 => position += code.fixed(1 << (instruction - 2))?,
                // offset, offset_extended, offset_extended_sf
                0x80 | 0x05 | 0x11 => {
                    let register = low.or_else(|| code.unsigned())?;
                    let units = if instruction == 0x11 { code.signed()? } else { code.unsigned()? as isize };
                    match (register, units.checked_mul(data_unit)?) {
                        (RBP, offset) => self.rbp = Some(CallersRbp::FromBase(offset)),
                        (RETURN_ADDRESS, -8) => {}
                        (RSP | RETURN_ADDRESS, _) => return None,
                        _ => {}
                    }
                }
                // restore, restore_extended
                0xc0 | 0x06 => {
                    if low.or_else(|| code.unsigned())? == RBP {
                        self.rbp = initial.rbp;
                    }
                }
                // undefined
                0x07 => self.is_outermost |= code.unsigned()? == RETURN_ADDRESS,
                // remember_state, restore_state
                0x0a => remembered.push(self),
                0x0b => self = remembered.pop()?,
                // def_cfa, def_cfa_register, def_cfa_offset, def_cfa_expression
                0x0c => (self.register, self.offset) = (Some(code.unsigned()?), code.unsigned()? as isize),
                0x0d => self.register = Some(code.unsigned()?),
                0x0e => self.offset = code.unsigned()? as isize,
                0x0f => (self.register, self.offset) = (None, code.block()?.offset_from_rbp(&[DW_OP_DEREF])?),
                // expression
                0x10 => match (code.unsigned()?, code.block()?) {
                    (RBP, expression) => self.rbp = Some(CallersRbp::FromRbp(expression.offset_from_rbp(&[])?)),
                    (RSP | RETURN_ADDRESS, _) => return None,
                    _ => {}
                },
                // GNU_args_size
                0x2e => _ = code.unsigned()?,
                _ => return None,
            }
        }
        Some(self)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::super::native_stack;
    use super::*;

    #[repr(align(256))]
    struct Aligned([u8; 300]);

    /// Calls itself through frames of several kinds, as the seed's digits say.
    #[inline(never)]
    fn compare_below(seed: u32, unwinder: &mut Unwinder) {
        match seed % 3 {
            _ if seed == 0 => {
                let mut fast = Vec::new();
                unwinder.walk(&mut fast).unwrap();
                // Each starts in its own function, and then at its own call here.
                let slow = native_stack::addresses();
                let slow = &slow[slow.iter().position(|address| *address == fast[2]).unwrap()..];
                assert!(fast.len() > 5 && fast[2..].iter().zip(slow).all(|(fast, slow)| fast == slow));
                assert!(fast.len() - 2 >= slow.len() - 1);
            }
            0 => compare_below(black_box(&Aligned([1; 300])).0[0] as u32 * seed / 3, unwinder),
            1 => [seed / 3].iter().for_each(|&seed| compare_below(seed, unwinder)),
            _ => compare_below(seed / 3, unwinder),
        }
        black_box(seed);
    }

    #[test]
    fn it_finds_the_frames_that_the_systems_unwinder_does() {
        let mut unwinder = Unwinder::default();
        (0..200).for_each(|seed| compare_below(seed, &mut unwinder));
    }
}
