//! Work that needs no multiprocessor, and yet takes a turn in a stream of kernels. With the fix it has its own stream.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::{Case, Cause, Slowed};
use crate::execution::{Evidence, Execution, Meaning, Sparse};
use crate::model::{Call, CallIndex, Invocation, Rewrite, Stream, StreamIndex, Task, WorkIndex};
use crate::trace::{Direction, StreamKind};

/// An upload is an input, so it could run beside the work before it. Anything else could run beside the work after it.
fn is_input(meaning: &Meaning) -> bool {
    meaning.way() == Some(Direction::HostToDevice)
}

/// The operations of the chosen kind that took turns with another kind of work in their stream, while both were queued.
pub fn in_line(execution: &Execution, part: usize, is_chosen: impl Fn(&Meaning) -> bool) -> Vec<Slowed> {
    let has_any = execution.meanings.iter().any(&is_chosen);
    let is_movable = |work: WorkIndex| {
        let call = execution.operation(work).call;
        is_chosen(execution.meaning(work))
            && execution.call(call).operations.len() == 1
            && !execution.ordering.holds(call)
    };
    let (mut found, mut last_in) = (Vec::new(), vec![None; execution.used_streams.len()]);
    for later in execution.steady_operations(part).take_while(|_| has_any) {
        let Some(earlier) = last_in[execution.operation(later).stream.index()].replace(later) else { continue };
        let [first, second] = [earlier, later].map(|work| execution.meaning(work));
        let movable = [(earlier, !is_input(first)), (later, is_input(second))];
        for (work, _) in movable.into_iter().filter(|&(work, could_overlap)| could_overlap && is_movable(work)) {
            let is_unlike = (first.kind, first.way()) != (second.kind, second.way());
            if is_unlike && execution.start(later).wait.is_some_and(|wait| wait.on == earlier) {
                found.push(Slowed {
                    work,
                    time: execution.operation(work).time.duration(),
                    evidence: Evidence::Stated,
                });
            }
        }
    }
    found
}

pub struct SetAside<'a> {
    case: Case<'a>,
    /// Each moved call's old stream, and whether its work is an input.
    moved: Sparse<CallIndex, (StreamIndex, bool)>,
    new_streams: HashMap<(StreamIndex, bool), StreamIndex>,
    /// What the old stream's order still has to give, as events would.
    follows: Sparse<WorkIndex, WorkIndex>,
    followed: FixedBitSet,
    /// Those that waited for moved work, and no longer do.
    freed: FixedBitSet,
}

impl<'a> SetAside<'a> {
    pub fn of(case: Case<'a>, cause: Cause) -> Self {
        let (mut moved, mut follows, mut freed) = (Vec::new(), Vec::new(), FixedBitSet::new());
        // By stream: the last work that later work needs, if that is a moved input; and whether an output came since.
        let mut states = vec![(None::<(WorkIndex, bool)>, false); case.used_streams.len()];
        for (work, operation) in (0..).map(WorkIndex).zip(&case.operations) {
            let (needed, is_after_output) = &mut states[operation.stream.index()];
            let aside = case.slowed(work).filter(|(own, _)| *own == cause).map(|_| is_input(case.meaning(work)));
            moved.extend(aside.map(|is_input| (operation.call, (operation.stream, is_input))));
            let must_follow = |&(_, is_moved): &(WorkIndex, bool)| aside.map_or(is_moved, |is_input| !is_input);
            follows.extend(needed.filter(must_follow).map(|(earlier, _)| (work, earlier)));
            if std::mem::replace(is_after_output, aside == Some(false)) {
                freed.grow_and_insert(work.index());
            }
            *needed = if aside == Some(false) { *needed } else { Some((work, aside.is_some())) };
        }
        let followed = follows.iter().map(|(_, earlier)| earlier.index()).collect();
        Self {
            case,
            moved: Sparse::new(moved),
            new_streams: HashMap::default(),
            follows: Sparse::new(follows),
            followed,
            freed,
        }
    }
}

impl Rewrite for SetAside<'_> {
    fn streams(&mut self, streams: &mut Vec<Stream>) {
        for &(_, (old, is_input)) in self.moved.rows() {
            self.new_streams.entry((old, is_input)).or_insert_with(|| {
                streams.push(Stream { kind: StreamKind::NonBlocking, ..streams[old.index()] });
                StreamIndex(streams.len() as u32 - 1)
            });
        }
    }

    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        match (invocation.call, self.moved.get(call)) {
            // A wait for the old stream was also one for its results.
            (Call::StreamSynchronize { stream }, _) if self.new_streams.contains_key(&(stream, false)) => {
                invocation.call = Call::DeviceSynchronize { device: self.case.used_stream(stream).device };
            }
            (_, Some(old)) => {
                invocation.call.stream_mut().into_iter().for_each(|stream| *stream = self.new_streams[old])
            }
            _ => {}
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        task.is_followed |= self.followed.contains(work.index());
        if let Some(&earlier) = self.follows.get(work) {
            task.follows[usize::from(task.follows[0].is_some())] = Some(earlier);
        }
        if self.freed.contains(work.index()) {
            task.latency = task.latency.min(self.case.usual(self.case.operation(work).call).gap);
        }
    }
}
