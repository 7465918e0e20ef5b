//! Copies on a device's link, whole or a piece at a time through the driver's staging buffers.

use super::Gpus;
use crate::model::engine::Log;
use crate::model::engine::agenda::Event;
use crate::model::engine::in_flight::Demand;
use crate::model::engine::link::Way;
use crate::model::engine::staging::Pipeline;
use crate::model::{Hold, NodeIndex, Release, ThreadIndex, Work};
use crate::trace::Nanos;

impl<L: Log> Gpus<'_, L> {
    pub(super) fn transfer(&mut self, node: NodeIndex, way: Way, time: Nanos) {
        let device = self.device_of(node);
        if self.devices[device].link.admit(self.agenda.now(), way, node, time) {
            self.mark_started(node);
            self.await_transfer(device);
        }
    }

    fn await_transfer(&mut self, device: usize) {
        if let Some((end, _)) = self.devices[device].link.next_end() {
            self.agenda.at(end, Event::TransferEnds(device as u32));
        }
    }

    pub fn end_transfer(&mut self, device: u32) {
        let (link, now) = (&mut self.devices[device as usize].link, self.agenda.now());
        // The event is stale if a transfer the other way has since changed the rate.
        let Some((_, way)) = link.next_end().filter(|&(end, _)| end <= now) else { return };
        let (ended, started) = link.end(now, way);
        if let Some(started) = started {
            self.mark_started(started);
        }
        self.await_transfer(device as usize);
        let Some(pipeline) = self.pipelines.get_mut(&ended) else { return self.end_node(ended) };
        let stream = &mut self.streams[pipeline.stream.index()];
        stream.staged -= pipeline.room_for_piece;
        let others = std::mem::take(&mut stream.short_of_room).into_iter().filter(|&other| other != ended);
        if pipeline.end_on_engine() {
            self.end_node(ended);
        }
        [ended].into_iter().chain(others).for_each(|node| self.advance_pipeline(node));
    }

    pub fn is_staged(&self, node: NodeIndex) -> bool {
        self.nodes[node].demand == Demand::Staged
    }

    /// The thread stages the copy that it has just submitted, and returns when it has done its last piece.
    pub fn open_pipeline(&mut self, hold: Hold, work: Work, thread: ThreadIndex) {
        let Work::Copy(copy) = work else { unreachable!("only copies are staged") };
        let (stream, stages_early) = (self.nodes[hold.node].stream, hold.release == Release::Staged);
        self.pipelines.insert(hold.node, Pipeline::new(&copy, self.profile(), thread, stream, stages_early));
        self.advance_pipeline(hold.node);
    }

    pub fn end_host_piece(&mut self, node: NodeIndex) {
        let pipeline = self.pipelines.get_mut(&node).expect("a staged copy");
        if pipeline.end_on_host() {
            self.agenda.after(Nanos::ZERO, Event::CallResumes(pipeline.thread));
        }
        self.advance_pipeline(node);
    }

    pub(super) fn advance_pipeline(&mut self, node: NodeIndex) {
        let profile = self.profile();
        let Some(pipeline) = self.pipelines.get_mut(&node) else { return };
        let stream = &mut self.streams[pipeline.stream.index()];
        // The copy whose turn it is never waits for room that later ones have taken.
        let room = profile.staging_piece.0 * u64::from(profile.staging_buffers);
        let has_room = pipeline.has_turn || stream.staged + pipeline.room_for_piece <= room;
        stream.short_of_room.extend((!has_room).then_some(node));
        let way = if pipeline.is_upload { Way::Up } else { Way::Down };
        let (on_host, on_engine) = (has_room.then(|| pipeline.start_on_host()).flatten(), pipeline.start_on_engine());
        stream.staged += on_host.map_or(0, |_| pipeline.room_for_piece);
        if pipeline.is_done() {
            self.pipelines.remove(&node);
        }
        if let Some(time) = on_host {
            self.agenda.after(time, Event::PieceStaged(node));
        }
        if let Some(time) = on_engine {
            self.transfer(node, way, time);
        }
    }
}
