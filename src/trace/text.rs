//! Names come from other people's files. This makes one safe to show.

use std::borrow::Cow;
use std::io::{self, Write};

/// Whether a terminal would obey it rather than show it: a control character, or one of Unicode's controls of text
/// direction.
fn is_command(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces whatever a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return Cow::Borrowed(text);
    }
    let shown = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        _ if is_command(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    Cow::Owned(text.chars().map(shown).collect())
}

/// Passes JSON on, with `\u` escapes for what a terminal would obey and JSON allows raw: DEL, the C1 controls and the
/// controls of direction. Those can stand only in strings, so a parser reads the same values.
///
/// Each write must hold whole characters, as serde_json's do.
pub struct PrintableJson<W>(pub W);

impl<W: Write> Write for PrintableJson<W> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.write_all(json).map(|()| json.len())
    }

    #[inline]
    fn write_all(&mut self, json: &[u8]) -> io::Result<()> {
        const DEL: u8 = 0x7f;
        if json.iter().fold(0, |most, &byte| most.max(byte)) < DEL {
            return self.0.write_all(json);
        }
        String::from_utf8_lossy(json).chars().try_for_each(|c| match c >= char::from(DEL) && is_command(c) {
            true => write!(self.0, "\\u{:04x}", u32::from(c)),
            false => self.0.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
