//! Follows the running program: outlines its captures as they grow, and says at once what goes wrong.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use super::save::merged;
use crate::record::{Capture, Captures, GpuWatch, Options, Program, Session, Unattached};
use crate::trace::{Nanos, Observer};

const POLL: Duration = Duration::from_millis(50);
/// How long children that outlive the program get to finish.
const GRACE: Duration = Duration::from_secs(2);

pub struct Watcher<'a> {
    program: &'a mut Program,
    options: &'a Options,
    captures: Captures,
    gpus: GpuWatch,
    began: Instant,
    /// Each is said once, however many ranks have it.
    problems: HashSet<String>,
    unattached: Option<Unattached>,
}

impl<'a> Watcher<'a> {
    pub fn new(program: &'a mut Program, session: &Session, options: &'a Options) -> Self {
        let (captures, gpus) = (Captures::new(session.folder()), GpuWatch::start());
        Self { program, options, captures, gpus, began: Instant::now(), problems: HashSet::new(), unattached: None }
    }

    /// Returns when the program or the duration has ended.
    pub fn watch(mut self, mut observer: Observer, say: &mut dyn FnMut(String)) -> anyhow::Result<Vec<Capture>> {
        while self.program.wait(POLL)?.is_none() && !self.is_duration_over() {
            self.read(say)?;
            if self.on_cuda().next().is_none() {
                self.unattached = self.unattached.take().or_else(|| Unattached::find(self.program.pid()));
                observer.progress("Waiting for the program to use CUDA", 0, None);
            } else if observer.check().is_ok() {
                observer.offer_partial(|| merged(self.captures.snapshots().unwrap_or_default()).unwrap_or_default());
            } else {
                self.captures.forget_spans();
            }
        }
        self.captures.forget_spans();
        let ended = Instant::now();
        self.read(say)?;
        while self.on_cuda().any(Capture::is_recording) && ended.elapsed() < GRACE {
            thread::sleep(POLL);
            self.read(say)?;
        }
        // A process may have written its last records and gone since they were read.
        self.read(say)?;
        if self.problems.is_empty() && !self.captures.iter().any(|capture| capture.outline().has_calls()) {
            say(format!("nothing was recorded: {}", self.why_nothing()));
        }
        self.captures.add_sightings(&self.gpus.finish());
        Ok(self.captures.into_vec())
    }

    fn read(&mut self, say: &mut dyn FnMut(String)) -> anyhow::Result<()> {
        self.captures.follow()?;
        for outline in self.captures.iter().map(Capture::outline) {
            outline.gpus().for_each(|gpu| self.gpus.add(gpu));
            if let Some(problem) = outline.failure().map(|failure| failure.to_string())
                && self.problems.insert(problem.clone())
            {
                say(format!("can't record process {}: {problem}", outline.origin.pid));
            }
        }
        Ok(())
    }

    fn on_cuda(&self) -> impl Iterator<Item = &Capture> {
        self.captures.iter().filter(|capture| capture.outline().used_cuda())
    }

    /// A long job's file is wanted when its recording ends. On request, another process may yet start its own.
    fn is_duration_over(&self) -> bool {
        let Options { on_request, delay, duration, .. } = *self.options;
        let elapsed = Nanos(self.began.elapsed().as_nanos() as i64);
        let is_past = duration.is_some_and(|duration| !on_request && elapsed - delay > duration);
        is_past && !self.on_cuda().any(Capture::is_recording)
    }

    fn why_nothing(&self) -> String {
        let timed = self.options.delay > Nanos::ZERO || self.options.duration.is_some();
        let used_cuda = self.on_cuda().next().is_some();
        let reason = match &self.unattached {
            Some(unattached) if !used_cuda => return unattached.to_string(),
            _ if used_cuda && self.options.on_request => {
                "the program made no CUDA call after cudaProfilerStart, which --profile-from-start off waits for"
            }
            _ if timed => {
                "the program made no CUDA call in the stretch of --delay and --duration, which count from its launch"
            }
            _ if used_cuda => "the program started CUDA and then did nothing with it; it may have found no GPU",
            _ => {
                "the program never used CUDA. If it did, the recorder was kept out, as by sudo or a container: put \
                 `cuwhy record --` inside that command"
            }
        };
        reason.to_owned()
    }
}
