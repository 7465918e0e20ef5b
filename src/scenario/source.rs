//! A scenario's text, places in it, and errors that show the place.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::trace::{Bytes, printable};

const LARGEST_FILE: Bytes = Bytes::mib(128);
/// Of a longer line, such as a whole minified file, a snippet shows this much on each side of the place.
const SNIPPET_REACH: usize = 120;

/// A stretch of the text, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    start: u32,
    end: u32,
}

#[derive(Debug, Clone)]
pub struct SourceFile {
    pub path: PathBuf,
    text: String,
    line_starts: Vec<u32>,
}

/// Reads as a compiler's message does: the problem, the file and line, a snippet, and a remedy if there is one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScenarioError(String);

impl SourceFile {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\u{a0}', " ");
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at as u32 + 1);
        Self { path: path.into(), line_starts: std::iter::once(0).chain(breaks).collect(), text }
    }

    /// `start` gives at most so many of the file's bytes.
    pub fn read(path: &Path, start: impl FnOnce(u64) -> io::Result<Vec<u8>>) -> Result<Self, ScenarioError> {
        let failed = |problem: &dyn fmt::Display| ScenarioError(format!("{}: {problem}", path.display()));
        let bytes = start(LARGEST_FILE.0 + 1).map_err(|error| failed(&error))?;
        if bytes.len() as u64 > LARGEST_FILE.0 {
            return Err(failed(&format!("a scenario may be at most {LARGEST_FILE}; `Repeat` keeps one short")));
        }
        Ok(Self::new(path, str::from_utf8(&bytes).map_err(|error| failed(&error))?))
    }

    /// Whether a file that starts so is a scenario, whatever it is called.
    pub fn could_start_with(text: &str) -> bool {
        let mut text = text.trim_start_matches('\u{feff}').trim_start();
        while let Some((_, end)) = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| text.starts_with(start)) {
            text = text.split_once(end).map_or("", |(_, rest)| rest.trim_start());
        }
        // zstd and protobuf can start with a bracket too, but what follows it isn't text.
        let is_binary = |c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace();
        ["Scenario", "(", "#![enable"].iter().any(|opening| text.starts_with(opening))
            && !text.chars().take(32).any(is_binary)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where `part` lies, if it is borrowed from the text.
    pub(super) fn position_of(&self, part: &str) -> Option<Position> {
        let start = part.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        let end = start + part.len();
        (end <= self.text.len()).then_some(Position { start: start as u32, end: end as u32 })
    }

    /// Counting from 1.
    pub fn line(&self, position: Position) -> u32 {
        self.line_starts.partition_point(|&start| start <= position.start) as u32
    }

    pub fn excerpt(&self, position: Position) -> &str {
        &self.text[position.start as usize..position.end as usize]
    }

    fn line_range(&self, line: u32) -> Range<usize> {
        let start = self.line_starts.get(line as usize - 1).map_or(self.text.len(), |&start| start as usize);
        start..self.line_starts.get(line as usize).map_or(self.text.len(), |&next| next as usize - 1)
    }

    pub fn error(&self, position: Position, problem: impl fmt::Display, help: Option<String>) -> ScenarioError {
        let line = self.line(position);
        let whole = self.line_range(line);
        let start = position.start as usize;
        let shown_start = self.text.floor_char_boundary(start.saturating_sub(SNIPPET_REACH).max(whole.start));
        let shown_end = self.text.floor_char_boundary((start + 2 * SNIPPET_REACH).min(whole.end));
        let width_to = |end: usize| printable(&self.text[shown_start..end.min(shown_end)]).len();
        let path = self.path.display().to_string();
        let snippet = Snippet::source(printable(&self.text[shown_start..shown_end]))
            .line_start(line as usize)
            .path(printable(&path))
            .annotation(AnnotationKind::Primary.span(width_to(start)..width_to(position.end as usize)));
        let title = printable(&problem.to_string()).into_owned();
        let help = help.map(|help| Level::HELP.message(printable(&help).into_owned()));
        let report = Level::ERROR.no_name().primary_title(title).element(snippet).elements(help);
        ScenarioError(Renderer::plain().render(&[report]))
    }

    pub(super) fn syntax_error(&self, error: &ron::error::SpannedError) -> ScenarioError {
        let offset = |place: ron::error::Position| {
            let line = self.line_range(place.line.max(1) as u32);
            let column = self.text[line.clone()].char_indices().nth(place.col.saturating_sub(1));
            column.map_or(line.end, |(at, _)| line.start + at) as u32
        };
        let (start, end) = (offset(error.span.start), offset(error.span.end));
        // ron's span runs from the last good token; the fault is at its end.
        let before_end = &self.text[start.min(end) as usize..end as usize];
        let last_word = before_end.rsplit(char::is_whitespace).next().unwrap_or_default();
        let position = match error.code {
            // What is missing belongs after the last token, which may be lines back.
            ron::Error::ExpectedComma | ron::Error::ExpectedStructLike => {
                let end = self.text[..end as usize - last_word.len()].trim_end().len() as u32;
                Position { start: end, end }
            }
            _ => Position { start: end - last_word.len() as u32, end },
        };
        let unknown = |what: &str, found: &str, known: &[&str]| {
            self.error(position, format!("unknown {what} `{found}`"), suggestion(found, known.iter().copied()))
        };
        match &error.code {
            ron::Error::NoSuchEnumVariant { expected, found, .. } => unknown("name", found, expected),
            ron::Error::NoSuchStructField { found, outer: Some(step), .. }
                if found == "stream" && step.starts_with("Mem") =>
            {
                self.error(position, format!("`{step}` has no `stream`"), Some(format!("`{step}Async` has")))
            }
            ron::Error::ExpectedComma => {
                let help =
                    "is one missing? Times and sizes go in double quotes, and `DeviceSynchronize` has no brackets";
                self.error(position, &error.code, Some(help.into()))
            }
            ron::Error::NoSuchStructField { expected, found, .. } => unknown("field", found, expected),
            ron::Error::ExceededRecursionLimit => self.error(position, "steps are nested too deeply", None),
            other => self.error(position, other, None),
        }
    }
}

/// The known name that is nearest to `wrong`.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |name: &str| name.chars().take(64).collect::<String>().to_lowercase();
    let wrong = plain(wrong);
    let nearest = known.into_iter().min_by_key(|name| strsim::damerau_levenshtein(&wrong, &plain(name)))?;
    Some(format!("the nearest known one is `{nearest}`"))
}
