//! The last lines that a recorded program printed.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use regex::Regex;

use super::background::Background;
use crate::trace::printable;

const MOST_LINES: usize = 5000;
const LONGEST_LINE: usize = 4096;

#[derive(Debug, Clone, Default)]
pub(super) struct Output(Arc<Mutex<VecDeque<Vec<u8>>>>);

impl Output {
    pub fn collect(chunks: Receiver<Vec<u8>>, background: Background) -> Self {
        let output = Self::default();
        let shared = output.clone();
        thread::spawn(move || {
            // Ends with the explorer, so that the sender learns that nobody reads.
            while let (Ok(first), 2..) = (chunks.recv(), Arc::strong_count(&shared.0)) {
                let due = Instant::now() + Duration::from_millis(40);
                shared.push(&first);
                while Instant::now() < due
                    && let Ok(chunk) = chunks.recv_deadline(due)
                {
                    shared.push(&chunk);
                }
                background.wake();
            }
        });
        output
    }

    fn push(&self, bytes: &[u8]) {
        let Ok(mut lines) = self.0.lock() else { return };
        let mut line = lines.pop_back().unwrap_or_default();
        for &byte in bytes {
            match byte {
                b'\n' => lines.push_back(std::mem::take(&mut line)),
                // A progress bar returns to the start of its line to draw over it.
                _ if line.last() == Some(&b'\r') && byte != b'\r' => line = vec![byte],
                _ if line.len() < LONGEST_LINE => line.push(byte),
                _ => {}
            }
        }
        lines.push_back(line);
        let excess = lines.len().saturating_sub(MOST_LINES);
        lines.drain(..excess);
    }

    pub fn line_count(&self) -> usize {
        self.0.lock().map_or(0, |lines| lines.len())
    }

    /// Without colours or other commands to the terminal.
    pub fn lines(&self, first: usize, count: usize) -> Vec<String> {
        static COMMAND: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]").expect("a valid pattern"));
        let shown =
            |line: &Vec<u8>| printable(&COMMAND.replace_all(String::from_utf8_lossy(line).trim_end(), "")).into_owned();
        self.0.lock().map(|lines| lines.iter().skip(first).take(count).map(shown).collect()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_read_as_a_terminal_would_leave_them() {
        let output = Output::default();
        for chunk in [&b"one\r\n10%\r50"[..], b"%\r\x1b[32m100%\x1b[0m\n\xc2", b"\xb5s\x07"] {
            output.push(chunk);
        }
        assert_eq!(output.lines(0, 9), ["one", "100%", "µs\u{fffd}"]);
    }
}
