//! An explorer that draws into memory, with its background work done at once.

use std::time::Duration;

use crossbeam_channel::Receiver;
use crossterm::event::{Event, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use cuwhy::input::Input;
use cuwhy::internals::tui::keys::key_named;
use cuwhy::internals::tui::{App, Background, Document, Effect, Theme};
use cuwhy::runner::Backend;
use cuwhy::trace::Trace;
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;

pub struct Screen {
    pub app: App,
    pub buffer: Buffer,
}

pub fn simulated(path: impl Into<std::path::PathBuf>) -> Input {
    let mut input = Input::new(path);
    input.running.backend = Backend::Sim;
    input
}

impl Screen {
    pub fn with(theme: Theme, background: Background, open: impl FnOnce(&mut App)) -> Self {
        let mut screen = Self { app: App::new(theme, background), buffer: Buffer::empty(Rect::new(0, 0, 80, 24)) };
        open(&mut screen.app);
        screen.draw();
        screen
    }

    pub fn new(open: impl FnOnce(&mut App)) -> Self {
        Self::with(Theme::default(), Background::immediate(), open)
    }

    pub fn of(trace: Trace) -> Self {
        Self::themed(trace, Theme::default())
    }

    pub fn themed(trace: Trace, theme: Theme) -> Self {
        Self::with(theme, Background::immediate(), |app| app.show(Document::new(trace), None))
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw()
    }

    pub fn draw(&mut self) -> &mut Self {
        self.buffer.reset();
        self.app.absorb();
        self.app.draw(&mut self.buffer);
        self
    }

    pub fn effect_of(&mut self, key: &str) -> Option<Effect> {
        let effect = self.app.handle(&Event::Key(key_named(key).expect("a key's name")));
        self.draw();
        effect
    }

    /// Keys by their names in the key table, between spaces.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        keys.split(' ').for_each(|key| drop(self.effect_of(key)));
        self
    }

    /// Opens a prompt with `key` and answers it.
    pub fn answer(&mut self, key: &str, text: &str) -> &mut Self {
        self.press(key).press("Ctrl-U").app.handle(&Event::Paste(text.to_owned()));
        self.press("Enter")
    }

    pub fn mouse(&mut self, kind: MouseEventKind, (column, row): (u16, u16)) -> &mut Self {
        self.app.handle(&Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
        self.draw()
    }

    pub fn drag(&mut self, from: (u16, u16), to: (u16, u16)) -> &mut Self {
        self.mouse(MouseEventKind::Down(MouseButton::Left), from);
        self.mouse(MouseEventKind::Drag(MouseButton::Left), to).mouse(MouseEventKind::Up(MouseButton::Left), to)
    }

    pub fn click(&mut self, text: &str) -> &mut Self {
        let at = self.find(text);
        self.drag(at, at)
    }

    pub fn lines(&self) -> Vec<String> {
        let rows = self.buffer.content.chunks(self.buffer.area.width.max(1).into());
        rows.map(|cells| cells.iter().map(Cell::symbol).collect::<String>().trim_end().to_owned()).collect()
    }

    pub fn text(&self) -> String {
        self.lines().join("\n")
    }

    /// Where a text first starts.
    #[track_caller]
    pub fn find(&self, text: &str) -> (u16, u16) {
        let found =
            (0..).zip(self.lines()).find_map(|(y, line)| Some((line[..line.find(text)?].chars().count() as u16, y)));
        found.unwrap_or_else(|| panic!("no {text:?} in\n{}", self.text()))
    }

    #[track_caller]
    pub fn line_with(&self, text: &str) -> String {
        self.lines().swap_remove(self.find(text).1.into())
    }

    #[track_caller]
    pub fn cell(&self, text: &str) -> Cell {
        self.buffer[self.find(text)].clone()
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.find(text);
        self
    }

    #[track_caller]
    pub fn lacks(&mut self, text: &str) -> &mut Self {
        assert!(!self.text().contains(text), "{text:?} in\n{}", self.text());
        self
    }
}

/// Draws at each wake-up, as the real loop does.
#[track_caller]
pub fn wait_for(screen: &mut Screen, wakes: &Receiver<()>, text: &str) {
    while !screen.draw().text().contains(text) {
        assert!(wakes.recv_timeout(Duration::from_secs(30)).is_ok(), "no {text:?} in\n{}", screen.text());
    }
}
