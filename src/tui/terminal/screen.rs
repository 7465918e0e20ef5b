//! Frames, each sent in one write so that it doesn't tear over SSH.
//!
//! ratatui is given memory to write to, never the terminal. On drop it reports a failed write with `eprintln!`, which
//! panics when the terminal is gone.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use crossterm::terminal::{Clear, ClearType};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;

#[derive(Clone, Default)]
struct Unsent(Rc<RefCell<Vec<u8>>>);

impl Write for Unsent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Screen {
    terminal: Terminal<CrosstermBackend<Unsent>>,
    unsent: Unsent,
}

impl Screen {
    /// The next frame clears the terminal and is drawn whole.
    pub fn blank() -> io::Result<Self> {
        let mut unsent = Unsent::default();
        crossterm::queue!(unsent, Clear(ClearType::All))?;
        Ok(Self { terminal: Terminal::new(CrosstermBackend::new(unsent.clone()))?, unsent })
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        self.terminal.draw(|frame| draw(frame.buffer_mut()))?;
        let mut out = io::stdout().lock();
        out.write_all(&self.unsent.0.take())?;
        out.flush()
    }
}
