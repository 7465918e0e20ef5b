//! Collectives: each rank's kernel starts when it can, and runs for its own time only once all have started.

use super::{Event, Gpus, Log};
use crate::model::{MeetingIndex, NodeIndex};

impl<L: Log> Gpus<'_, L> {
    pub(super) fn arrive(&mut self, node: NodeIndex, meeting: MeetingIndex) {
        self.mark_started(node);
        let arrived = self.arrived.entry(meeting).or_default();
        arrived.push(node);
        if arrived.len() == self.meeting_sizes[meeting.0 as usize] as usize {
            self.hold_meeting(meeting);
        }
    }

    /// For when nothing else can happen, as after a rewrite that took out one rank's call: the ranks that have waited
    /// longest go on without it. Returns whether any were waiting.
    pub fn give_up_waiting(&mut self) -> bool {
        let longest = self.arrived.iter().map(|(&meeting, nodes)| (self.nodes[nodes[0]].start, meeting)).min();
        longest.inspect(|&(_, meeting)| self.hold_meeting(meeting)).is_some()
    }

    fn hold_meeting(&mut self, meeting: MeetingIndex) {
        for node in self.arrived.remove(&meeting).into_iter().flatten() {
            self.agenda.after(self.nodes[node].time, Event::Ends(node));
        }
    }
}
