//! Work that must never hold up a key. A job runs on its own thread, fills a slot and wakes the screen.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

#[derive(Debug, Clone)]
pub struct Background {
    /// Without it, jobs run at once on the caller's thread.
    wake: Option<Sender<()>>,
}

impl Background {
    /// The receiver hears whenever there is something new to draw.
    pub fn threaded() -> (Self, Receiver<()>) {
        let (wake, wakes) = bounded(1);
        (Self { wake: Some(wake) }, wakes)
    }

    /// For tests, whose screens must not depend on timing.
    pub fn immediate() -> Self {
        Self { wake: None }
    }

    pub(super) fn is_immediate(&self) -> bool {
        self.wake.is_none()
    }

    pub(super) fn wake(&self) {
        // A full channel already holds a wake-up.
        let _ = self.wake.as_ref().map(|wake| wake.try_send(()));
    }

    pub(super) fn spawn<T: Send + Sync + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Later<T> {
        if self.is_immediate() {
            return Later::ready(job());
        }
        let later = Later(Arc::new(OnceLock::new()));
        let (slot, waker) = (Arc::clone(&later.0), WakeOnDrop(self.clone()));
        thread::spawn(move || {
            let _waker = waker;
            // Nobody is waiting any more if ours is the last handle.
            if Arc::strong_count(&slot) > 1 {
                let _ = slot.set(job());
            }
        });
        later
    }
}

/// Wakes the screen after a panic too, so that it ends rather than waits.
struct WakeOnDrop(Background);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}

#[derive(Debug)]
pub(super) struct Later<T>(Arc<OnceLock<T>>);

impl<T> Later<T> {
    pub fn ready(value: T) -> Self {
        Self(Arc::new(OnceLock::from(value)))
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// Waits until the job has ended, with an answer or a panic, or patience runs out. It must have no clones.
    pub fn wait(&self, patience: Duration) -> Option<&T> {
        let began = Instant::now();
        while Arc::strong_count(&self.0) > 1 && began.elapsed() < patience {
            thread::sleep(Duration::from_millis(2));
        }
        self.get()
    }
}

impl<T> Clone for Later<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The result of a job whose question keeps changing, as while a pattern is typed. One job runs at a time.
#[derive(Debug)]
pub(super) struct Latest<Question, T> {
    running: Option<(Question, Later<T>)>,
    is_current: bool,
}

impl<Question, T> Default for Latest<Question, T> {
    fn default() -> Self {
        Self { running: None, is_current: false }
    }
}

impl<Question: PartialEq, T> Latest<Question, T> {
    /// Starts a job if the question is new and none is running.
    pub fn ask(&mut self, question: Question, start: impl FnOnce(&Question) -> Later<T>) {
        self.is_current = self.running.as_ref().is_some_and(|(asked, _)| *asked == question);
        if !self.is_current && self.running.as_ref().is_none_or(|(_, answer)| answer.get().is_some()) {
            let answer = start(&question);
            (self.running, self.is_current) = (Some((question, answer)), true);
        }
    }

    /// The answer to the last question, and never to an older one.
    pub fn get(&self) -> Option<&T> {
        self.running.as_ref().filter(|_| self.is_current)?.1.get()
    }

    /// The same for a question that may not have been asked.
    pub fn get_for(&self, question: &Question) -> Option<&T> {
        self.running.as_ref().filter(|(asked, _)| asked == question)?.1.get()
    }
}
