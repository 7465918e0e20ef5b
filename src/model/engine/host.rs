//! Host threads: each call spends its own time, is issued to the ordering rules, and returns when its hold lets it.

use std::ops::Range;

use super::Log;
use super::agenda::Event;
use super::gpus::Gpus;
use crate::model::{Call, CallIndex, Hold, NodeIndex, Ordering, Program, ThreadIndex};
use crate::trace::{Awaits, DeviceId, Interval, Lock, Nanos};

#[derive(Debug, Clone)]
struct Thread {
    /// The call that it is in, or will start with. `None` once it has made them all.
    index: Option<CallIndex>,
    call: Call,
    start: Nanos,
    after: Nanos,
    /// How far its calls are ahead of the clock, after host times that were negative.
    owed: Nanos,
    is_spawned: bool,
    has_ended: bool,
    joiners: Vec<ThreadIndex>,
    /// Those whose calls wait for this one to let go of the driver's lock.
    locked_out: Vec<ThreadIndex>,
}

pub struct Host<'a, P, L> {
    program: &'a P,
    pub gpus: Gpus<'a, L>,
    ordering: Ordering<NodeIndex>,
    threads: Vec<Thread>,
    /// The threads that wait with a device's lock held.
    lock_holders: Vec<(ThreadIndex, DeviceId)>,
}

impl<'a, P: Program, L: Log> Host<'a, P, L> {
    pub fn new(program: &'a P, gpus: Gpus<'a, L>) -> Self {
        let thread = |index| Thread {
            index,
            call: Call::Host,
            start: Nanos::ZERO,
            after: Nanos::ZERO,
            owed: Nanos::ZERO,
            is_spawned: false,
            has_ended: false,
            joiners: Vec::new(),
            locked_out: Vec::new(),
        };
        let mut threads: Vec<_> = program.first_calls().map(thread).collect();
        program.spawned_threads().for_each(|thread| threads[thread.index()].is_spawned = true);
        Self { program, gpus, ordering: Ordering::new(program), threads, lock_holders: Vec::new() }
    }

    /// Sets the clock back to zero, and starts those of these threads that no call starts.
    pub fn start(&mut self, threads: Range<u32>) {
        self.gpus.start_over();
        for thread in threads.map(ThreadIndex) {
            if !self.threads[thread.index()].is_spawned {
                self.enter_call(thread, Nanos::ZERO);
            }
        }
    }

    /// `since` is when the thread's last call returned.
    #[inline]
    fn enter_call(&mut self, thread: ThreadIndex, since: Nanos) {
        let (state, agenda) = (&mut self.threads[thread.index()], &mut self.gpus.agenda);
        let Some(index) = state.index else {
            self.gpus.log.finished(thread, since);
            return if since > agenda.now() {
                agenda.at(since, Event::ThreadEnds(thread))
            } else {
                self.end_thread(thread)
            };
        };
        let invocation = self.program.invocation(thread, index);
        (state.call, state.start, state.after) = (invocation.call, since + invocation.before, invocation.after);
        let due = state.start + invocation.own;
        state.owed = (agenda.now() - due).max(Nanos::ZERO);
        agenda.at(due, Event::CallIssues(thread));
    }

    pub fn end_thread(&mut self, thread: ThreadIndex) {
        let state = &mut self.threads[thread.index()];
        state.has_ended = true;
        for joiner in std::mem::take(&mut state.joiners) {
            self.gpus.agenda.after(Nanos::ZERO, Event::CallResumes(joiner));
        }
    }

    #[inline]
    pub fn return_from_call(&mut self, thread: ThreadIndex) {
        let state = &mut self.threads[thread.index()];
        if !self.lock_holders.is_empty() {
            self.lock_holders.retain(|&(holder, _)| holder != thread);
            for waiting in state.locked_out.drain(..) {
                self.gpus.agenda.after(Nanos::ZERO, Event::CallIssues(waiting));
            }
        }
        let (index, end) = (state.index.expect("a call"), self.gpus.agenda.now() - state.owed + state.after);
        self.gpus.log.returned(index, Interval::new(state.start, end));
        state.index = self.program.next_call(thread, index);
        self.enter_call(thread, end);
    }

    #[inline]
    pub fn issue_call(&mut self, thread: ThreadIndex) {
        let Thread { index, call, .. } = self.threads[thread.index()];
        let index = index.expect("a call");
        // A call that waits returns when its wait is over, however early it was due.
        let owed = std::mem::take(&mut self.threads[thread.index()].owed);
        if self.waits_for_lock(thread, call) || self.waits_for_room(thread, call) {
            return;
        }
        match call {
            Call::Spawn { thread: spawned } => self.enter_call(spawned, self.gpus.agenda.now()),
            Call::Join { thread: joined } if !self.threads[joined.index()].has_ended => {
                return self.threads[joined.index()].joiners.push(thread);
            }
            _ => {}
        }
        self.gpus.log.issued(index);
        match self.ordering.issue(&mut self.gpus, self.program, call) {
            Some(hold) if !self.gpus.has_ended(hold.node) => {
                self.gpus.log.held(index, hold);
                if call.effect(self.program).behaviour().awaits != Awaits::WhenPolled {
                    return self.wait(thread, call, hold);
                }
            }
            _ => {}
        }
        self.threads[thread.index()].owed = owed;
        self.return_from_call(thread);
    }

    fn wait(&mut self, thread: ThreadIndex, call: Call, hold: Hold) {
        if call.effect(self.program).behaviour().lock == Lock::HeldWhileWaiting {
            self.lock_holders.extend(call.device(self.program).map(|device| (thread, device)));
        }
        match call {
            Call::Submit { work, .. } if self.gpus.is_staged(hold.node) => {
                self.gpus.open_pipeline(hold, self.program.task(work).work, thread);
            }
            _ => self.gpus.wait_for_end(hold.node, thread),
        }
    }

    /// If so, the call is tried again when the lock is free.
    #[inline]
    fn waits_for_lock(&mut self, thread: ThreadIndex, call: Call) -> bool {
        if self.lock_holders.is_empty() || call.effect(self.program).behaviour().lock != Lock::Needed {
            return false;
        }
        let holder = self.lock_holders.iter().find(|&&(_, device)| call.device(self.program) == Some(device));
        holder.map(|&(holder, _)| self.threads[holder.index()].locked_out.push(thread)).is_some()
    }

    /// If so, the call is tried again when its queue has room.
    #[inline]
    fn waits_for_room(&mut self, thread: ThreadIndex, call: Call) -> bool {
        let Some(stream) = call.stream().filter(|&stream| self.gpus.is_full(stream)) else { return false };
        // Every kind of work is queued, and looking up which kind this is would cost more than the rest of the call.
        let is_queued = matches!(call, Call::Submit { .. }) || call.effect(self.program).behaviour().is_queued;
        if is_queued {
            self.gpus.wait_for_room(stream, thread);
        }
        is_queued
    }
}
