//! Which screen is up, and where each event goes.

use std::path::PathBuf;
use std::time::Duration;

use crossterm::event::{Event, KeyEventKind, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;

use super::background::{Background, Later};
use super::experiment::{Experiment, Gallery};
use super::keys::{self, Action, Way};
use super::prompt::{Prompt, Purpose};
use super::state::{Notice, View};
use super::theme::Theme;
use super::{Error, panels};

/// What only the terminal's owner can do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Suspend,
    Redraw,
    Edit { file: PathBuf, line: u32 },
}

#[derive(Debug)]
pub struct App {
    pub(super) theme: Theme,
    pub(super) background: Background,
    /// On screen whenever there is no experiment.
    pub(super) gallery: Option<Gallery>,
    pub(super) experiment: Option<Experiment>,
    /// Absent until there is a trace to show.
    pub(super) view: Option<View>,
    pub(super) prompt: Option<Prompt>,
    /// Stays until the next key.
    pub(super) notice: Option<Notice>,
    /// How far the help is scrolled, while it is open.
    pub(super) help: Option<usize>,
    /// Files that are being written.
    pub(super) exports: Vec<Later<Notice>>,
}

impl App {
    pub fn new(theme: Theme, background: Background) -> Self {
        Self {
            theme,
            background,
            gallery: None,
            experiment: None,
            view: None,
            prompt: None,
            notice: None,
            help: None,
            exports: Vec::new(),
        }
    }

    /// Takes in what background work has finished, and starts what the screen now needs.
    pub fn absorb(&mut self) {
        self.absorb_experiment();
        let ended = self.exports.extract_if(.., |export| export.get().is_some()).next();
        self.notice = ended.and_then(|export| export.get().cloned()).or(self.notice.take());
        if let Some(view) = &mut self.view {
            view.absorb();
            self.notice = view.notice.take().or(self.notice.take());
        }
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        panels::draw(self, buffer);
        self.theme.finish(buffer);
    }

    pub fn handle(&mut self, event: &Event) -> Option<Effect> {
        let effect = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.notice = None;
                match keys::action_of(*key) {
                    Some(Action::QuitAtOnce) if self.prompt.take().is_some() => None,
                    Some(action @ (Action::Suspend | Action::Redraw)) => self.act(action),
                    _ if self.prompt.is_some() => self.type_key(*key),
                    action => self.act(action?),
                }
            }
            Event::Paste(text) => self.paste(text),
            Event::Mouse(mouse) => self.point(*mouse),
            _ => None,
        };
        self.absorb();
        effect
    }

    fn point(&mut self, mouse: MouseEvent) -> Option<Effect> {
        match (&mut self.view, &mut self.gallery, mouse.kind) {
            (Some(view), ..) if self.help.is_none() => view.point(mouse),
            (.., MouseEventKind::ScrollUp) => return self.act(Action::Row(Way::Back)),
            (.., MouseEventKind::ScrollDown) => return self.act(Action::Row(Way::Forward)),
            (.., MouseEventKind::Down(_)) if self.help.is_some() => self.help = None,
            (None, Some(gallery), MouseEventKind::Down(_)) if self.experiment.is_none() => {
                let was_current = gallery.click(mouse.column, mouse.row);
                return if was_current { self.act(Action::Enter) } else { None };
            }
            _ => {}
        }
        None
    }

    fn act(&mut self, action: Action) -> Option<Effect> {
        match (action, self.help) {
            (Action::QuitAtOnce, _) => return Some(Effect::Quit),
            (Action::Suspend, _) => return Some(Effect::Suspend),
            (Action::Redraw, _) => return Some(Effect::Redraw),
            (Action::Row(way) | Action::ScrollPanel(way), Some(scroll)) => {
                self.help = Some(scroll.saturating_add_signed(way.sign() as isize));
            }
            (Action::Page(way), Some(scroll)) => {
                self.help = Some(scroll.saturating_add_signed(10 * way.sign() as isize))
            }
            (_, Some(_)) => self.help = None,
            (Action::Help, None) => self.help = Some(0),
            (Action::Quit, _) => return self.leave(),
            _ if self.experiment.is_none() => return self.act_in_gallery(action),
            (Action::Escape, _) if self.view.is_none() => return self.leave(),
            (Action::Escape, _) if self.escape_experiment() => {}
            (Action::Rerun, _) => self.rerun(),
            (Action::Edit, _) => return self.edit(),
            (Action::CompareWithLast, _) => self.compare_with_last(),
            (Action::Search, _) => self.ask(Purpose::Search),
            (Action::Filter, _) => self.ask(Purpose::Filter),
            (Action::GoTo, _) => self.ask(Purpose::GoTo),
            (Action::SetParameter, _) => self.ask(Purpose::Parameter),
            (Action::Export, _) => self.ask(Purpose::Export),
            _ => self.view.as_mut()?.act(action),
        }
        None
    }

    /// Back to the gallery, if that is where we came from.
    fn leave(&mut self) -> Option<Effect> {
        if self.gallery.is_none() || self.experiment.is_none() {
            return Some(Effect::Quit);
        }
        (self.experiment, self.view) = (None, None);
        None
    }

    pub(super) fn warn(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice::Problem(text.into()));
    }

    /// Stops what is loading, and finishes what is being written.
    pub fn close(mut self) -> Result<(), Error> {
        if let Some(load) = self.experiment.take().and_then(|experiment| experiment.load) {
            load.stop();
        }
        let outcomes: Vec<_> = self.exports.iter().map(|export| export.wait(Duration::MAX)).collect();
        outcomes.into_iter().try_for_each(|outcome| match outcome {
            Some(Notice::Done(_)) => Ok(()),
            Some(Notice::Problem(problem)) => Err(Error::Export(problem.clone())),
            None => Err(Error::Crashed),
        })
    }
}
