//! The line at the bottom that takes a pattern, a time, a parameter or a file's name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{App, Effect};
use super::document::Document;
use super::experiment::describe;
use super::keys::{Action, Way};
use super::state::Notice;
use crate::format::{self, Export};
use crate::trace::{Nanos, printable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Search,
    Filter,
    GoTo,
    Parameter,
    Export,
}

#[derive(Debug)]
pub(super) struct Prompt {
    pub purpose: Purpose,
    pub text: String,
    /// What Tab puts in the line, one after the other.
    pub suggestions: Vec<String>,
}

impl App {
    pub(super) fn ask(&mut self, purpose: Purpose) {
        let Some(view) = &self.view else { return };
        let trace = &view.panes[0].document.trace;
        let can_rerun = self.experiment.as_ref().is_some_and(|experiment| experiment.is_scenario);
        let suggestions: Vec<String> = match purpose {
            Purpose::Parameter => {
                let parameters = trace.run.iter().filter(|_| can_rerun).flat_map(|run| &run.parameters);
                parameters.map(|(name, value)| format!("{name}={value}")).collect()
            }
            Purpose::Export => {
                let trace = &view.pane().document.trace;
                let stem: String = trace
                    .meta
                    .title
                    .chars()
                    .take_while(|&c| c != '.')
                    .filter(|&c| c.is_alphanumeric() || "-_".contains(c))
                    .collect();
                let endings = Export::ALL.map(Export::ending).into_iter().chain(trace.run.as_ref().map(|_| "ron"));
                endings.map(|ending| format!("{}.{ending}", if stem.is_empty() { "trace" } else { &stem })).collect()
            }
            _ => Vec::new(),
        };
        if purpose == Purpose::Parameter && suggestions.is_empty() {
            return self.warn("There are no parameters to change here.");
        }
        self.prompt = Some(Prompt { purpose, text: suggestions.first().cloned().unwrap_or_default(), suggestions });
        self.preview();
    }

    pub(super) fn paste(&mut self, text: &str) -> Option<Effect> {
        self.prompt.as_mut()?.text.push_str(&printable(text.trim()));
        self.preview();
        None
    }

    pub(super) fn type_key(&mut self, key: KeyEvent) -> Option<Effect> {
        let Prompt { text, suggestions, .. } = self.prompt.as_mut()?;
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => {
                let prompt = self.prompt.take()?;
                self.submit(&prompt);
            }
            (KeyCode::Esc, _) => {
                text.clear();
                self.preview();
                self.prompt = None;
            }
            (KeyCode::Tab, _) if !suggestions.is_empty() => {
                suggestions.rotate_left(1);
                text.clone_from(&suggestions[0]);
            }
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => drop(text.pop()),
            (KeyCode::Char('u'), true) => text.clear(),
            (KeyCode::Char('w'), true) => {
                text.truncate(text.trim_end().rfind(['=', ' ', '/']).map_or(0, |at| (at + 1).min(text.len() - 1)))
            }
            (KeyCode::Char(typed), false) => text.push(typed),
            _ => {}
        }
        self.preview();
        None
    }

    /// Patterns take effect as they are typed.
    fn preview(&mut self) {
        let (Some(prompt), Some(view)) = (&self.prompt, &mut self.view) else { return };
        let pattern = Some(prompt.text.clone()).filter(|text| !text.is_empty());
        match prompt.purpose {
            Purpose::Search => view.search = pattern,
            Purpose::Filter => view.filter = pattern,
            _ => {}
        }
    }

    fn submit(&mut self, prompt: &Prompt) {
        let (text, Some(view)) = (prompt.text.trim(), &mut self.view) else { return };
        match prompt.purpose {
            _ if text.is_empty() => {}
            Purpose::Search => view.act(Action::Hit(Way::Forward)),
            Purpose::Filter => {}
            Purpose::GoTo => match text.parse::<Nanos>() {
                Ok(time) => view.go_to(time),
                Err(error) => self.warn(error.to_string()),
            },
            Purpose::Parameter => match text.split_once('=') {
                Some((name, value)) => self.set_parameter(name.trim(), value.trim()),
                None => self.warn("Write NAME=VALUE."),
            },
            Purpose::Export => {
                let home = text.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
                let (document, path) = (Arc::clone(&view.pane().document), home.unwrap_or_else(|| PathBuf::from(text)));
                self.notice = Some(Notice::Done(format!("Writing {}…", path.display())));
                self.exports.push(self.background.spawn(move || export(&document, &path)));
            }
        }
    }
}

/// Never over another file: a slip of the finger here has no undo.
fn export(document: &Document, path: &Path) -> Notice {
    let written = match &document.trace.run {
        _ if path.exists() || path.as_os_str() == "-" => {
            Err(format!("{} is taken; choose another name.", path.display()))
        }
        Some(run) if path.extension().is_some_and(|ending| ending == "ron") => {
            format::write_whole(path, |out| out.write_all(run.source.as_bytes())).map_err(|error| describe(&error))
        }
        _ => Export::of_path(path).map_err(|error| describe(&error)).and_then(|format| {
            crate::report::export::save(format, &document.trace, path).map_err(|error| describe(&error))
        }),
    };
    written.map_or_else(Notice::Problem, |()| Notice::Done(format!("Wrote {}.", path.display())))
}
