//! What a Python code object says of its frames: its file, its name and its lines.

use std::collections::HashMap;

use super::super::layout::{Layout, Position, StringLayout};
use super::log::Log;
use super::memory::{self, Piece};

/// Any longer is taken for a wrong length.
const LONGEST_PIECE: usize = 4 << 20;

pub struct Code {
    file: String,
    function: String,
    /// The offset in bytes at which each stretch of instructions ends, and its line.
    lines: Vec<(i64, i64)>,
    /// Frames that are short of this offset are left out, as CPython leaves them out.
    first_traceable: i64,
    source: Source,
    /// The id of each line's text.
    frames: HashMap<i64, u32>,
}

/// All the memory that a `Code` was made from, as it was then.
#[derive(Default)]
struct Source {
    pieces: Vec<Piece>,
    bytes: Vec<u8>,
}

impl Source {
    fn read(&mut self, object: usize, offset: usize, length: usize) -> Option<Vec<u8>> {
        let address = object.checked_add(offset).filter(|_| length <= LONGEST_PIECE)?;
        let bytes = memory::bytes(address, length)?;
        self.pieces.push(Piece { address, length });
        self.bytes.extend(&bytes);
        Some(bytes)
    }

    /// With its closing zero, which stands for its length.
    fn string(&mut self, string: usize, layout: &StringLayout) -> Option<String> {
        let length = memory::word(string.checked_add(layout.length)?)?;
        let (start, width) = layout.characters(memory::int(string + layout.state)? as u32)?;
        let bytes = self.read(string, start, length.checked_add(1)?.checked_mul(width)?)?;
        Some(StringLayout::decode(&bytes[..length * width], width).collect())
    }
}

impl Code {
    pub fn read(address: usize, layout: &Layout, code_type: usize) -> Option<Self> {
        (memory::word(address.checked_add(layout.object_type)?)? == code_type).then_some(())?;
        let (more, mut source) = (&layout.sampling, Source::default());
        // In every release these fields lie in this order, and none between them changes.
        let fields =
            source.read(address, layout.first_line, layout.line_table + size_of::<usize>() - layout.first_line)?;
        let pointer =
            |at: usize| fields.get(at - layout.first_line..)?.first_chunk().copied().map(usize::from_ne_bytes);
        let first_line = i32::from_ne_bytes(*fields.first_chunk()?).into();
        let table = pointer(layout.line_table)?;
        let length = memory::word(table.checked_add(more.bytes_length)?)?;
        let table = source.read(table, more.bytes_start, length.checked_add(1)?)?;
        Some(Self {
            file: source.string(pointer(layout.file_name)?, &layout.string)?,
            function: source.string(pointer(layout.function_name)?, &layout.string)?,
            lines: match layout.minor_version {
                ..=9 => lines_from_starts(&table[..length], first_line),
                10 => lines_from_lengths(&table[..length], first_line),
                _ => lines_from_locations(&table[..length], first_line),
            },
            first_traceable: match layout.position {
                Position::Index { .. } => i64::MIN,
                Position::Pointer { first_traceable, unit, .. } => {
                    i64::from(memory::int(address + first_traceable)?) * unit as i64
                }
            },
            source,
            frames: HashMap::new(),
        })
    }

    /// How many of these, from the first on, are still in memory as they were.
    pub fn count_unchanged(codes: &[&Self]) -> usize {
        let pieces: Vec<Piece> = codes.iter().flat_map(|code| &code.source.pieces).copied().collect();
        let mut bytes = vec![0; codes.iter().map(|code| code.source.bytes.len()).sum()];
        let copied = memory::gather(&pieces, &mut bytes);
        let mut now = &bytes[..copied];
        codes.iter().take_while(|code| now.split_off(..code.source.bytes.len()) == Some(&code.source.bytes)).count()
    }

    pub fn has_begun(&self, offset: i64) -> bool {
        offset >= self.first_traceable
    }

    /// The id of the frame's text. `None` if the offset lies past the code.
    pub fn frame_at(&mut self, offset: i64, log: &mut Log) -> Option<u32> {
        let &(_, line) = self.lines.get(self.lines.partition_point(|&(end, _)| end <= offset))?;
        let text = || log.frame(format!("{}({}): {}", self.file, line.max(0), self.function).as_bytes());
        Some(*self.frames.entry(line).or_insert_with(text))
    }
}

// The three forms of the table are in Objects/lnotab_notes.txt and Objects/locations.md of CPython's source. An
// instruction that has no line is given the one before it.

/// To 3.9: each pair is the step in bytes and in lines to where the next line starts.
fn lines_from_starts(table: &[u8], mut line: i64) -> Vec<(i64, i64)> {
    let (mut lines, mut end) = (Vec::new(), 0);
    for &[bytes, step] in table.as_chunks().0 {
        end += i64::from(bytes);
        lines.push((end, line));
        line += i64::from(step as i8);
    }
    lines.push((i64::MAX, line));
    lines
}

/// 3.10: each pair is a length in bytes, and the step to its line.
fn lines_from_lengths(table: &[u8], mut line: i64) -> Vec<(i64, i64)> {
    const NO_LINE: i8 = -128;
    let mut end = 0;
    let stretch = |&[bytes, step]: &[u8; 2]| {
        end += i64::from(bytes);
        line += if step as i8 == NO_LINE { 0 } else { i64::from(step as i8) };
        (end, line)
    };
    table.as_chunks().0.iter().map(stretch).collect()
}

/// From 3.11: an entry starts with the only byte whose top bit is set, which holds its form and its length.
fn lines_from_locations(table: &[u8], mut line: i64) -> Vec<(i64, i64)> {
    let mut end = 0;
    let stretch = |entry: &[u8]| {
        end += i64::from((entry[0] & 7) + 1) * 2;
        line += match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form - 10),
            // A number in groups of six bits, lowest first, whose own lowest bit is its sign.
            13 | 14 => {
                let more = entry[1..].iter().take_while(|&byte| byte & 64 != 0).count();
                let groups = entry[1..].iter().take(more.min(5) + 1).rev();
                let number = groups.fold(0, |number, byte| number << 6 | i64::from(byte & 63));
                if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
            }
            _ => 0,
        };
        (end, line)
    };
    table.chunk_by(|_, next| next & 128 == 0).map(stretch).collect()
}
