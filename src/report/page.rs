//! How wide a text report may be, and whether it has colour.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use textwrap::{WordSeparator, WordSplitter, WrapAlgorithm};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::trace::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Page {
    pub width: usize,
    pub colour: bool,
}

/// For a file or a pipe.
impl Default for Page {
    fn default() -> Self {
        Self { width: 80, colour: false }
    }
}

/// Only the terminal's own eight colours, which its user has already fitted to their background.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ink {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
    Magenta = 35,
    Cyan = 36,
}

impl Page {
    pub fn paint<'a>(&self, ink: Ink, text: &'a str) -> Cow<'a, str> {
        if !self.colour || ink == Ink::Plain || text.trim().is_empty() {
            return text.into();
        }
        format!("\x1b[{}m{text}\x1b[0m", ink as u8).into()
    }
}

/// Printable text of at most `width` columns. What is too long loses its end to an ellipsis.
pub fn cut(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into_owned();
    }
    let mut used = 0;
    let kept = text.graphemes(true).take_while(|grapheme| {
        used += grapheme.width();
        used < width
    });
    kept.chain((width > 0).then_some("…")).collect()
}

/// As [`cut`], padded to exactly `width` columns.
pub fn fit(text: &str, width: usize) -> String {
    let text = cut(text, width);
    let padding = width.saturating_sub(text.width());
    text + &" ".repeat(padding)
}

/// Printable lines of at most `width` columns. A number stays with its unit, and so do words around a no-break space.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    static NUMBER_AND_UNIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([0-9]) ((?:n|µ|m|)s|[KMG]iB)").expect("a valid pattern"));
    let options = textwrap::Options::new(width.max(1))
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    let text = printable(text);
    let text = NUMBER_AND_UNIT.replace_all(&text, "$1\u{a0}$2");
    textwrap::wrap(&text, options).iter().map(|line| line.replace('\u{a0}', " ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_fitted_by_display_width() {
        assert_eq!([fit("核函数名", 6), fit("a\x1b", 3), fit("abc", 0)], ["核函… ", "a\u{fffd} ", ""]);
    }
}
