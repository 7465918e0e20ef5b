//! `--live`: the explorer over a recording that goes on, and is saved, whether or not the explorer stays open.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use crossbeam_channel::{Receiver, bounded, unbounded};

use super::save::Saved;
use super::say;
use crate::format::{self, ReadOptions};
use crate::record::{Diverted, Program};
use crate::trace::Observer;
use crate::tui;

/// Takes the terminal away from the command, and returns its output. What is redirected stays so.
pub fn prepare(command: &mut Command) -> anyhow::Result<Diverted> {
    ensure!(io::stdout().is_terminal(), "--live needs a terminal; leave it out to record and print a summary");
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    let output = Program::divert_output(command)?;
    if !io::stderr().is_terminal() {
        command.stderr(Stdio::inherit());
    }
    Ok(output)
}

pub fn show(
    title: &str,
    output: Receiver<Vec<u8>>,
    record: impl FnOnce(Observer, &mut dyn FnMut(String)) -> anyhow::Result<Option<Saved>> + Send,
) -> anyhow::Result<Option<Saved>> {
    let (to_tab, tab) = bounded(256);
    let (give_observer, observer) = bounded(1);
    let (give_files, files) = bounded(1);
    let (give_notice, notices) = unbounded();
    let (relaying, relay_ended) = bounded::<()>(0);

    let notices_to_tab = to_tab.clone();
    let backlog = Backlog(Arc::new(Mutex::new(Some(VecDeque::new()))));
    let relayed = backlog.clone();
    thread::spawn(move || {
        let _relaying = relaying;
        output.iter().filter(|chunk| relayed.keep_or_print(chunk)).for_each(|chunk| _ = to_tab.send(chunk));
    });
    let saved = thread::scope(|scope| {
        let recording = scope.spawn(move || {
            let mut last_notice = String::new();
            let saved = record(observer.recv().unwrap_or_default(), &mut |notice| {
                let _ = notices_to_tab.try_send(format!("cuwhy: {notice}\n").into_bytes());
                last_notice.clone_from(&notice);
                let _ = give_notice.send(notice);
            });
            let _ = give_files.send(match &saved {
                Ok(saved) => saved.as_ref().map(|saved| saved.readable.clone()).ok_or(last_notice),
                Err(error) => Err(format!("{error:#}")),
            });
            saved
        });
        let own_title = title.to_owned();
        let load = move |observer: Observer| {
            let _ = give_observer.send(observer.clone());
            let files: Vec<_> = files.recv().map_err(|error| error.to_string())??;
            observer.check().map_err(|cancelled| cancelled.to_string())?;
            let mut trace =
                format::read(&files, ReadOptions::default(), &observer).map_err(|error| error.to_string())?;
            trace.meta.title = own_title;
            Ok(trace)
        };
        // However the explorer ends, the recording goes on and the status is the program's.
        match panic::catch_unwind(AssertUnwindSafe(|| tui::live(title.to_owned(), load, tab))) {
            Ok(Ok(_) | Err(tui::Error::Load(_))) | Err(_) => {}
            Ok(Err(error)) => say(format!("the explorer failed: {error}")),
        }
        backlog.print();
        if !recording.is_finished() {
            say("still recording; Ctrl-C stops the program and saves".to_owned());
        }
        notices.iter().for_each(say);
        recording.join().unwrap_or_else(|fault| panic::resume_unwind(fault))
    });
    // The program's last words, unless it or a child of it goes on.
    let _ = relay_ended.recv_timeout(Duration::from_millis(100));
    saved
}

/// The end of the program's output, which would otherwise vanish with the explorer. `None` once that has closed.
#[derive(Clone)]
struct Backlog(Arc<Mutex<Option<VecDeque<u8>>>>);

impl Backlog {
    const MOST_BYTES: usize = 1 << 20;

    /// Returns whether the explorer is still open.
    fn keep_or_print(&self, chunk: &[u8]) -> bool {
        let mut backlog = self.0.lock().expect("nothing panics with it");
        match &mut *backlog {
            Some(kept) => {
                kept.extend(chunk);
                kept.drain(..kept.len().saturating_sub(Self::MOST_BYTES));
            }
            None => print(chunk),
        }
        backlog.is_some()
    }

    fn print(&self) {
        let mut backlog = self.0.lock().expect("nothing panics with it");
        print(backlog.take().unwrap_or_default().make_contiguous());
    }
}

fn print(output: &[u8]) {
    let _ = io::stdout().write_all(output).and_then(|()| io::stdout().flush());
}
