//! The experiment loop: open something, run it again when it changes, and keep the last good run on screen.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use ratatui::layout::{Position, Rect};

use super::app::{App, Effect};
use super::document::Document;
use super::keys::Action;
use super::loading::{Load, Watch};
use super::output::Output;
use super::state::{Notice, Second, View};
use crate::input::Input;
use crate::scenario::gallery::{About, ENTRIES, Entry};
use crate::trace::{Observer, Trace};

/// A rerun that ends sooner than this replaces the last run in one step, without a flicker of partial ones.
const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub(super) struct Gallery {
    pub exhibits: Vec<(Entry, About)>,
    pub current: usize,
    /// Where the list was last drawn, and its first entry there.
    pub drawn: (Rect, usize),
    template: Input,
}

impl Gallery {
    /// Whether the click was on the entry that was already the current one.
    pub fn click(&mut self, x: u16, y: u16) -> bool {
        let (area, first) = self.drawn;
        let clicked = first + usize::from(y.saturating_sub(area.y));
        area.contains(Position::new(x, y))
            && clicked < self.exhibits.len()
            && std::mem::replace(&mut self.current, clicked) == clicked
    }
}

#[derive(Debug, Default)]
pub(super) struct Experiment {
    pub title: String,
    /// What to load again, where that can be done.
    pub input: Option<Input>,
    pub is_scenario: bool,
    pub load: Option<Load>,
    /// Why the last load failed.
    pub error: Option<String>,
    pub last_good: Option<Arc<Document>>,
    pub before_that: Option<Arc<Document>>,
    /// The last parameters that ran, to go back to when new ones are refused or their run is cancelled.
    good_parameters: Vec<(String, String)>,
    watch: Option<Watch>,
}

/// An error and its causes, as the command line prints them.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl App {
    pub fn open(&mut self, input: Input) {
        let names: Vec<_> = input.paths.iter().map(|path| path.display().to_string()).collect();
        self.experiment = Some(Experiment {
            title: names.join(" "),
            is_scenario: input.is_scenario(),
            input: Some(input.clone()),
            ..Experiment::default()
        });
        self.rerun();
        match input.scenario_file().filter(|file| file.is_file()).map(|file| Watch::start(file, &self.background)) {
            Some(Err(error)) => self.warn(format!("Saves go unnoticed ({error}); press r to rerun.")),
            watch => self.experiment.get_or_insert_default().watch = watch.and_then(Result::ok),
        }
    }

    pub fn open_gallery(&mut self, template: Input) {
        let exhibits = ENTRIES.iter().map(|entry| (*entry, entry.about())).collect();
        self.gallery = Some(Gallery { exhibits, current: 0, drawn: Default::default(), template });
    }

    pub fn open_live(
        &mut self,
        title: String,
        load: impl FnOnce(Observer) -> Result<Trace, String> + Send + 'static,
        output: Option<Receiver<Vec<u8>>>,
    ) {
        let output = output.map(|chunks| Output::collect(chunks, self.background.clone()));
        if let Some(output) = &output {
            // The program may print for a long time before it first uses the GPU.
            let mut view = View::new(Arc::new(Document::new(Trace::default())), self.background.clone());
            view.follow_output(output.clone());
            self.view = Some(view);
        }
        self.experiment =
            Some(Experiment { title, load: Some(Load::start(&self.background, load)), ..Experiment::default() });
    }

    /// Shows traces that are already loaded: one, or two on one scale.
    pub fn show(&mut self, first: Document, second: Option<Document>) {
        let first = Arc::new(first);
        let mut view = View::new(Arc::clone(&first), self.background.clone());
        second.into_iter().for_each(|second| view.show_second(Arc::new(second), Second::Other));
        self.view = Some(view);
        self.experiment = Some(Experiment { last_good: Some(first), ..Experiment::default() });
    }

    pub(super) fn act_in_gallery(&mut self, action: Action) -> Option<Effect> {
        let gallery = self.gallery.as_mut()?;
        let last = gallery.exhibits.len().checked_sub(1)?;
        let moved = |by: i64| gallery.current.saturating_add_signed(by as isize).min(last);
        match action {
            Action::Row(way) => gallery.current = moved(way.sign()),
            Action::Page(way) => gallery.current = moved(10 * way.sign()),
            Action::FitAll => gallery.current = 0,
            Action::Follow => gallery.current = last,
            Action::Enter | Action::Rerun => {
                let input = Input {
                    paths: vec![PathBuf::from(gallery.exhibits[gallery.current].0.name)],
                    ..gallery.template.clone()
                };
                self.open(input);
            }
            _ => {}
        }
        None
    }

    pub(super) fn rerun(&mut self) {
        let Some(experiment) = &mut self.experiment else { return };
        let is_piped = |input: &Input| {
            experiment.last_good.is_some()
                && !experiment.is_scenario
                && input.paths.iter().any(|path| crate::format::pipe::is_pipe(path))
        };
        let Some(input) = experiment.input.clone().filter(|input| !is_piped(input)) else {
            return self.warn("This can't be run or read again from here.");
        };
        // The old run stops before the new one starts, or they would share the GPU.
        let old = experiment.load.take();
        experiment.load = Some(Load::start(&self.background, move |observer| {
            old.into_iter().for_each(Load::stop);
            input.load(observer).map_err(|error| describe(&error))
        }));
    }

    pub(super) fn set_parameter(&mut self, name: &str, value: &str) {
        if let Some(input) = self.experiment.as_mut().and_then(|experiment| experiment.input.as_mut()) {
            input.parameters.retain(|(known, _)| known != name);
            input.parameters.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
            self.rerun();
        }
    }

    pub(super) fn edit(&mut self) -> Option<Effect> {
        if let Some(view) = self.view.as_mut().filter(|view| view.pane().document.has_lines) {
            let line = view.line_to_edit().map_err(|problem| self.warn(problem)).ok()?;
            return Some(Effect::Edit { file: PathBuf::from(&*line.file), line: line.number });
        }
        let input = self.experiment.as_ref()?.input.as_ref();
        let Some(file) = input.and_then(Input::scenario_file) else {
            self.warn(match input {
                Some(input) if input.is_scenario() => {
                    "A built-in scenario has no file. Export it as NAME.ron with E first."
                }
                _ => "This trace names no source file.",
            });
            return None;
        };
        Some(Effect::Edit { file: file.to_owned(), line: self.view.as_ref().map_or(1, |view| view.panel.source_line) })
    }

    /// To be called when the editor has closed.
    pub fn edited(&mut self) {
        self.view.iter_mut().for_each(View::read_source_again);
    }

    pub(super) fn compare_with_last(&mut self) {
        let before = self.experiment.as_ref().and_then(|experiment| experiment.before_that.clone());
        match (&mut self.view, before) {
            (Some(view), _) if view.second == Some(Second::RunBefore) => view.hide_second(),
            (Some(view), Some(before)) => view.show_second(before, Second::RunBefore),
            _ => self.warn("There is no run before this one. Rerun with r, or change a parameter with :."),
        }
    }

    /// Dismisses an error, or else cancels a rerun. False if there was neither.
    pub(super) fn escape_experiment(&mut self) -> bool {
        let Some(experiment) = &mut self.experiment else { return false };
        if experiment.error.take().is_some() {
            return true;
        }
        let (Some(good), Some(view)) = (&experiment.last_good, &mut self.view) else { return false };
        let was_loading = experiment.load.take().is_some();
        if was_loading {
            view.replace(Arc::clone(good), false);
            experiment.restore_parameters();
            self.notice = Some(Notice::Done("Cancelled.".into()));
        }
        was_loading
    }

    /// A load failed with nothing to show and nowhere to go back to.
    pub(super) fn fatal_error(&self) -> Option<String> {
        let experiment = self.experiment.as_ref().filter(|_| self.gallery.is_none() && self.view.is_none())?;
        experiment.error.clone()
    }

    pub(super) fn absorb_experiment(&mut self) {
        if self.experiment.as_ref().and_then(|experiment| experiment.watch.as_ref()).is_some_and(Watch::take_save) {
            self.rerun();
        }
        let Some(experiment) = &mut self.experiment else { return };
        let Some(load) = &experiment.load else { return };
        let document = match load.result.get().cloned() {
            None if experiment.last_good.is_some() && load.started.elapsed() < PATIENCE => None,
            None => load.take_partial(),
            Some(result) => experiment.finish(result),
        };
        // What a failed source had sent so far stays on screen, and has stopped growing.
        let stopped = self.view.as_ref().filter(|view| view.is_live && experiment.load.is_none());
        let Some(document) = document.or_else(|| stopped.map(|view| Arc::clone(&view.panes[0].document))) else {
            return;
        };
        let view = self.view.get_or_insert_with(|| View::new(Arc::clone(&document), self.background.clone()));
        view.replace(document, experiment.load.is_some());
        if let (Some(Second::RunBefore), Some(before), None) = (&view.second, &experiment.before_that, &experiment.load)
        {
            view.show_second(Arc::clone(before), Second::RunBefore);
        }
    }
}

impl Experiment {
    fn restore_parameters(&mut self) {
        if let Some(input) = self.input.as_mut().filter(|_| self.last_good.is_some()) {
            input.parameters.clone_from(&self.good_parameters);
        }
    }

    /// Gives what to show now.
    fn finish(&mut self, result: Result<Arc<Document>, String>) -> Option<Arc<Document>> {
        self.load = None;
        match result {
            Ok(document) => {
                self.good_parameters = self.input.as_ref().map(|input| input.parameters.clone()).unwrap_or_default();
                self.error = document.trace.run.as_ref().and_then(|run| run.failure.clone());
                self.before_that = self.last_good.replace(document);
            }
            Err(error) => {
                self.restore_parameters();
                self.error = Some(error);
            }
        }
        self.last_good.clone()
    }
}
