//! Host threads: each call spends its own time, is issued to the graph, and returns when its hold lets it.

use super::staging::Pipeline;
use super::{Engine, Event, Waiter};
use crate::model::blocking::needs_lock_of;
use crate::model::{Call, CallIndex, Hold, OperationIndex, Release, ThreadIndex, Work};
use crate::trace::Nanos;

#[derive(Debug, Clone)]
pub struct Thread {
    /// The call that it is in.
    call: CallIndex,
    finished: bool,
    joiners: Vec<ThreadIndex>,
    /// Those whose calls wait for this one's free to return.
    locked_out: Vec<ThreadIndex>,
}

impl Engine<'_> {
    pub(super) fn start_threads(&mut self) {
        let threads = self.program.threads.iter();
        self.threads = threads
            .map(|calls| Thread {
                call: CallIndex(calls.start),
                finished: false,
                joiners: Vec::new(),
                locked_out: Vec::new(),
            })
            .collect();
        let mut is_spawned = vec![false; self.threads.len()];
        for timed in &self.program.calls {
            if let Call::Spawn { thread } = timed.call {
                is_spawned[thread.index()] = true;
            }
        }
        for (thread, _) in (0..).zip(is_spawned).filter(|(_, is_spawned)| !is_spawned) {
            self.enter_call(ThreadIndex(thread));
        }
    }

    fn enter_call(&mut self, thread: ThreadIndex) {
        let state = &mut self.threads[thread.index()];
        let call = state.call;
        if call.0 == self.program.threads[thread.index()].end {
            state.finished = true;
            for joiner in std::mem::take(&mut state.joiners) {
                self.after(Nanos::ZERO, Event::CallReturns(joiner));
            }
        } else {
            self.schedule.calls[call.index()].start = self.now;
            self.after(self.program.calls[call.index()].host, Event::CallIssues(thread));
        }
    }

    pub(super) fn return_from_call(&mut self, thread: ThreadIndex) {
        self.freeing.retain(|&(holder, _)| holder != thread);
        for waiting in std::mem::take(&mut self.threads[thread.index()].locked_out) {
            self.after(Nanos::ZERO, Event::CallIssues(waiting));
        }
        let call = &mut self.threads[thread.index()].call;
        self.schedule.calls[call.index()].end = self.now;
        call.0 += 1;
        self.enter_call(thread);
    }

    pub(super) fn issue_call(&mut self, thread: ThreadIndex) {
        let index = self.threads[thread.index()].call;
        let call = self.program.call(index);
        if let Some(&(holder, _)) =
            self.freeing.iter().find(|&&(_, device)| needs_lock_of(self.program, call) == Some(device))
        {
            return self.threads[holder.index()].locked_out.push(thread);
        }
        match call {
            Call::Submit { stream, .. } | Call::GraphLaunch { stream, .. } | Call::EventRecord { stream, .. }
                if self.wait_for_room(stream, thread) =>
            {
                return;
            }
            Call::Spawn { thread: spawned } => self.enter_call(spawned),
            Call::Join { thread: joined } if !self.threads[joined.index()].finished => {
                return self.threads[joined.index()].joiners.push(thread);
            }
            _ => {}
        }
        let operations_before = self.schedule.graph.operations().len();
        let hold = self.schedule.graph.issue(self.program, index);
        if let Some(hold) = hold {
            self.open_pipeline(call, hold, thread);
        }
        for operation in self.schedule.graph.since(operations_before) {
            self.submit(operation);
        }
        let Some(hold) = hold.filter(|hold| !self.has_ended(hold.operation)) else {
            return self.return_from_call(thread);
        };
        self.schedule.holds.push((index, hold));
        if let Call::Free { device } = call {
            self.freeing.push((thread, device));
        }
        match (call, hold.release) {
            (Call::EventQuery { .. } | Call::StreamQuery { .. }, _) => self.return_from_call(thread),
            _ if self.pipelines.contains_key(&hold.operation) && matches!(call, Call::Submit { .. }) => {
                self.advance_pipeline(hold.operation);
            }
            _ => self.follow(hold.operation, Waiter::Thread(thread)),
        }
    }

    fn open_pipeline(&mut self, call: Call, hold: Hold, thread: ThreadIndex) {
        if let Call::Submit { work, .. } = call
            && let Work::Copy(copy) = self.program.work(work)
            && copy.is_staged()
        {
            let pipeline = Pipeline::new(copy, self.profile, thread, hold.release == Release::Staged);
            self.pipelines.insert(hold.operation, pipeline);
        }
    }

    pub(super) fn end_host_piece(&mut self, operation: OperationIndex) {
        let pipeline = self.pipelines.get_mut(&operation).expect("a staged copy");
        if pipeline.end_on_host() {
            let thread = pipeline.thread;
            self.after(Nanos::ZERO, Event::CallReturns(thread));
        }
        self.advance_pipeline(operation);
    }
}
