//! Getting a trace while the screen stays alive, and noticing when its file is saved.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded, unbounded};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};

use super::background::{Background, Later};
use super::document::Document;
use crate::trace::{Observer, Trace, Update};

/// The screen hears of progress at most this often.
const PACE: Duration = Duration::from_millis(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress {
    pub stage: &'static str,
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Debug, Default)]
struct SoFar {
    progress: Option<Progress>,
    partial: Option<Arc<Document>>,
}

/// Dropping it cancels it.
#[derive(Debug)]
pub(super) struct Load {
    pub started: Instant,
    pub result: Later<Result<Arc<Document>, String>>,
    observer: Observer,
    so_far: Arc<Mutex<SoFar>>,
}

impl Load {
    pub fn start(
        background: &Background,
        load: impl FnOnce(Observer) -> Result<Trace, String> + Send + 'static,
    ) -> Self {
        let (updates, received) = bounded(4);
        let (observer, so_far) = (Observer::live(updates), Arc::new(Mutex::new(SoFar::default())));
        if !background.is_immediate() {
            let (so_far, background) = (Arc::clone(&so_far), background.clone());
            thread::spawn(move || relay(&received, &so_far, &background));
        }
        let source = observer.clone();
        let result = background.spawn(move || {
            let trace = load(source.clone())?;
            source.progress("indexing", 0, None);
            Ok(Arc::new(Document::new(trace)))
        });
        Self { started: Instant::now(), result, observer, so_far }
    }

    pub fn progress(&self) -> Option<Progress> {
        self.so_far.lock().ok()?.progress
    }

    pub fn take_partial(&self) -> Option<Arc<Document>> {
        self.so_far.lock().ok()?.partial.take()
    }

    /// Gives a cancelled source a moment to stop its child process and remove its temporary files.
    pub fn stop(self) {
        self.observer.cancel();
        self.result.wait(Duration::from_millis(500));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.observer.cancel();
    }
}

fn relay(updates: &Receiver<Update>, so_far: &Mutex<SoFar>, background: &Background) {
    while let Ok(first) = updates.recv() {
        let (mut progress, mut partial) = (None, None);
        // The channel is emptied all along, or a flood of progress would crowd out the partial traces.
        let due = Instant::now() + PACE;
        let later = std::iter::from_fn(|| updates.recv_deadline(due).ok()).take_while(|_| Instant::now() < due + PACE);
        for update in std::iter::once(first).chain(later) {
            match update {
                Update::Progress { stage, done, total } => progress = Some(Progress { stage, done, total }),
                Update::Partial(trace) => partial = Some(trace),
            }
        }
        let partial = partial.filter(|trace| trace.span_count() > 0).map(|trace| Arc::new(Document::new(*trace)));
        let Ok(mut so_far) = so_far.lock() else { return };
        *so_far = SoFar { progress: progress.or(so_far.progress), partial: partial.or(so_far.partial.take()) };
        background.wake();
    }
}

#[derive(Debug)]
pub(super) struct Watch {
    _watcher: RecommendedWatcher,
    was_saved: Arc<AtomicBool>,
}

impl Watch {
    /// Watches the folder, since many editors save by putting a new file in the old one's place.
    pub fn start(file: &Path, background: &Background) -> notify::Result<Self> {
        let file = file.canonicalize()?;
        let folder = file.parent().unwrap_or(&file).to_owned();
        let (changed, changes) = unbounded();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let writes = |event: &notify::Event| matches!(event.kind, EventKind::Create(_) | EventKind::Modify(_));
            if event.is_ok_and(|event| writes(&event) && event.paths.contains(&file)) {
                let _ = changed.send(());
            }
        })?;
        watcher.watch(&folder, RecursiveMode::NonRecursive)?;
        let was_saved = Arc::new(AtomicBool::new(false));
        let (flag, background) = (Arc::clone(&was_saved), background.clone());
        thread::spawn(move || {
            while changes.recv().is_ok() {
                // One save is several events, and the file is whole only after the last.
                while changes.recv_timeout(PACE).is_ok() {}
                flag.store(true, Ordering::SeqCst);
                background.wake();
            }
        });
        Ok(Self { _watcher: watcher, was_saved })
    }

    pub fn take_save(&self) -> bool {
        self.was_saved.swap(false, Ordering::SeqCst)
    }
}
