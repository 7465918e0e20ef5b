//! Turns one written step into the operation that it stands for.

use super::buffers::Extent;
use super::values::Values;
use super::{Checked, Checker};
use crate::model::{Call, EventIndex, StreamIndex};
use crate::scenario::located::Text;
use crate::scenario::syntax::{Boxed, Step};
use crate::scenario::{Blas, CopyForm, Event, Op, Region};
use crate::trace::Memory::{Device, Pageable, Pinned};
use crate::trace::Mode;

/// A step's `stream` field. The plain form of a call has none.
#[derive(Clone, Copy)]
enum Submission<'a> {
    Plain,
    Async(Option<&'a Text<'a>>),
}

/// One side of a 2D or 3D copy: the buffer, its pitch, and its height.
type Side<'a> = (&'a Text<'a>, &'a Option<Boxed<'a>>, &'a Option<Boxed<'a>>);

impl<'a> Checker<'a> {
    pub(super) fn op(&mut self, step: &'a Step<'a>) -> Checked<Op> {
        use Submission::{Async, Plain};
        Ok(match step {
            Step::Launch { kernel, stream } => {
                Op::Launch { kernel: self.kernel(kernel)?, stream: self.stream(stream.as_ref())? }
            }
            Step::LaunchHostFunc { time, stream } => {
                Op::HostFunction { time: self.values.time(time)?, stream: self.stream(stream.as_ref())? }
            }
            Step::Memcpy { from, to, size } => self.copy([from, to], size, CopyForm::Linear, Plain)?,
            Step::MemcpyAsync { from, to, size, stream } => {
                self.copy([from, to], size, CopyForm::Linear, Async(stream.as_ref()))?
            }
            Step::MemcpyPeer { from, to, size } => self.copy([from, to], size, CopyForm::Peer, Plain)?,
            Step::MemcpyPeerAsync { from, to, size, stream } => {
                self.copy([from, to], size, CopyForm::Peer, Async(stream.as_ref()))?
            }
            Step::Memcpy2D { from, to, width, height, from_pitch, to_pitch } => {
                self.strided_copy([(from, from_pitch, &None), (to, to_pitch, &None)], (width, height, None), Plain)?
            }
            Step::Memcpy2DAsync { from, to, width, height, from_pitch, to_pitch, stream } => {
                let sides = [(from, from_pitch, &None), (to, to_pitch, &None)];
                self.strided_copy(sides, (width, height, None), Async(stream.as_deref()))?
            }
            Step::Memcpy3D { from, to, width, height, depth, from_pitch, to_pitch, from_height, to_height } => {
                let sides = [(from, from_pitch, from_height), (to, to_pitch, to_height)];
                self.strided_copy(sides, (width, height, Some(depth)), Plain)?
            }
            Step::Memcpy3DAsync {
                from,
                to,
                width,
                height,
                depth,
                from_pitch,
                to_pitch,
                from_height,
                to_height,
                stream,
            } => {
                let sides = [(from, from_pitch, from_height), (to, to_pitch, to_height)];
                self.strided_copy(sides, (width, height, Some(depth)), Async(stream.as_deref()))?
            }
            Step::Memset { buffer, value, size } => self.memset(buffer, value, size, Plain)?,
            Step::MemsetAsync { buffer, value, size, stream } => {
                self.memset(buffer, value, size, Async(stream.as_ref()))?
            }

            Step::Saxpy { a, x, y, size, stream } => {
                let (a, [x, y]) = (self.values.or(a.as_deref(), 1.0, Values::element)?, self.vectors([x, y], size)?);
                self.blas(Blas::Saxpy { a, x, y }, stream)?
            }
            Step::Sdot { x, y, result, size, stream } => {
                let [x, y] = self.vectors([x, y], size)?;
                let result = result.as_deref().map(|result| self.elements(result, 1)).transpose()?;
                self.blas(Blas::Sdot { x, y, result }, stream)?
            }
            Step::Sgemm { a, b, c, m, n, k, stream } => {
                let mut length = |field, name| self.values.whole(field, name, 1..=i32::MAX);
                let (m, n, k) = (length(m, "m")?, length(n, "n")?, length(k, "k")?);
                let mut matrix = |field, rows: i32, columns: i32| self.elements(field, rows as u64 * columns as u64);
                let routine = Blas::Sgemm { a: matrix(a, m, k)?, b: matrix(b, k, n)?, c: matrix(c, m, n)?, m, n, k };
                self.blas(routine, stream)?
            }

            Step::EventRecord { event, stream } => self.record(event, stream)?,
            Step::StreamWaitEvent { event, stream } => {
                Op::Order(Call::StreamWaitEvent { event: self.event(event)?, stream: self.stream(stream.as_ref())? })
            }
            Step::EventSynchronize { event } => Op::Order(Call::EventSynchronize { event: self.event(event)? }),
            Step::EventQuery { event } => Op::Order(Call::EventQuery { event: self.event(event)? }),
            Step::StreamSynchronize { stream } => {
                Op::Order(Call::StreamSynchronize { stream: self.stream(stream.as_ref())? })
            }
            Step::StreamQuery { stream } => Op::Order(Call::StreamQuery { stream: self.stream(stream.as_ref())? }),
            Step::DeviceSynchronize => Op::Order(Call::DeviceSynchronize { device: self.current().device }),

            Step::Malloc { buffer, size } => self.allocate(buffer, size, Device, None)?,
            Step::MallocHost { buffer, size } => self.allocate(buffer, size, Pinned, None)?,
            Step::MallocAsync { buffer, size, stream } => {
                let stream = self.stream(stream.as_ref())?;
                self.allocate(buffer, size, Device, Some(stream))?
            }
            Step::Free { buffer } => {
                Op::Free { buffer: self.change_buffer(buffer, (Device, Device), None)?, stream: None }
            }
            Step::FreeHost { buffer } => {
                Op::Free { buffer: self.change_buffer(buffer, (Pinned, Pinned), None)?, stream: None }
            }
            Step::FreeAsync { buffer, stream } => Op::Free {
                buffer: self.change_buffer(buffer, (Device, Device), None)?,
                stream: Some(self.stream(stream.as_ref())?),
            },
            Step::HostRegister { buffer } => {
                Op::Register { buffer: self.change_buffer(buffer, (Pageable, Pageable), Some(Pinned))? }
            }
            Step::HostUnregister { buffer } => {
                Op::Unregister { buffer: self.change_buffer(buffer, (Pageable, Pinned), Some(Pageable))? }
            }
            Step::SetDevice { device } => {
                self.current().device = self.device(Some(device))?;
                self.forget_memos();
                Op::SetDevice
            }
            Step::EnablePeerAccess { peer } => self.enable_peer_access(peer)?,

            Step::HostWork { time } => Op::HostWork { time: self.values.time(time)? },
            Step::HostWrite { buffer, value, size } => {
                Op::HostWrite { region: self.host_region(buffer, size)?, value: self.values.element(value)? }
            }
            Step::HostRead { buffer, value, size } => {
                Op::HostRead { region: self.host_region(buffer, size)?, value: self.values.element(value)? }
            }

            Step::Capture { graph, stream, steps } => self.capture(graph, stream, steps)?,
            Step::GraphLaunch { graph, stream } => self.launch_graph(graph, stream.as_ref())?,
            Step::Thread { name, steps } => self.spawn(name, steps)?,
            Step::Join { thread } => self.join(thread)?,
            Step::Repeat { .. } | Step::Range { .. } | Step::Named(..) => unreachable!("these only hold other steps"),
        })
    }

    fn submission(&mut self, submission: Submission<'a>) -> Checked<(StreamIndex, Mode)> {
        Ok(match submission {
            Submission::Plain => (self.stream(None)?, Mode::Plain),
            Submission::Async(stream) => (self.stream(stream)?, Mode::Async),
        })
    }

    fn copy(
        &mut self,
        ends: [&'a Text<'a>; 2],
        size: &'a Option<Text<'a>>,
        form: CopyForm,
        submission: Submission<'a>,
    ) -> Checked<Op> {
        let [from, to] = self.regions(ends, size)?;
        if form == CopyForm::Peer && (from.memory, to.memory) != (Device, Device) {
            return Err(self.values.step_error("a peer copy goes from device memory to device memory"));
        }
        self.require_apart(&from, &to, ends[1])?;
        let (stream, mode) = self.submission(submission)?;
        Ok(Op::Copy { stream, from, to, form, mode })
    }

    fn strided_copy(
        &mut self,
        sides: [Side<'a>; 2],
        (width, height, depth): (&'a Text<'a>, &'a Text<'a>, Option<&'a Text<'a>>),
        submission: Submission<'a>,
    ) -> Checked<Op> {
        let form = if depth.is_some() { CopyForm::ThreeD } else { CopyForm::TwoD };
        let count = |name| move |values: &mut Values<'a>, field| values.whole(field, name, 1..=u32::MAX);
        let (width, height) = (self.values.size(width)?, count("height")(&mut self.values, height)?);
        let depth = self.values.or(depth, 1, count("depth"))?;
        let [from, to] = sides.map(|(buffer, pitch, slice_height)| {
            let pitch = self.values.or(pitch.as_deref(), width, Values::size)?;
            let slice_height = self.values.or(slice_height.as_deref(), height, count("height"))?;
            let pointer = self.pointer(buffer)?;
            self.strided_region(pointer, Extent { width, height, depth, pitch, slice_height })
        });
        let (from, to) = (from?, to?);
        self.require_apart(&from, &to, sides[1].0)?;
        let (stream, mode) = self.submission(submission)?;
        Ok(Op::Copy { stream, from, to, form, mode })
    }

    fn memset(
        &mut self,
        buffer: &'a Text<'a>,
        value: &'a Option<Text<'a>>,
        size: &'a Option<Text<'a>>,
        submission: Submission<'a>,
    ) -> Checked<Op> {
        let [region] = self.regions([buffer], size)?;
        if region.memory == Pageable {
            return Err(self.values.error(buffer, "CUDA can't set pageable memory; `HostWrite` can"));
        }
        let value = self.values.or(value.as_ref(), 0, |values, field| values.whole(field, "value", 0..=u8::MAX))?;
        let (stream, mode) = self.submission(submission)?;
        Ok(Op::Memset { stream, region, value, mode })
    }

    fn vectors(&mut self, fields: [&'a Text<'a>; 2], size: &'a Option<Text<'a>>) -> Checked<[Region; 2]> {
        let vectors = self.element_regions(fields, size)?;
        if i32::try_from(vectors[0].elements()).is_err() {
            return Err(self.values.error(fields[0], format!("cuBLAS takes at most {} elements", i32::MAX)));
        }
        Ok(vectors)
    }

    fn blas(&mut self, routine: Blas, stream: &'a Option<Text<'a>>) -> Checked<Op> {
        Ok(Op::Blas { stream: self.stream(stream.as_ref())?, routine: Box::new(routine) })
    }

    fn host_region(&mut self, buffer: &'a Text<'a>, size: &'a Option<Text<'a>>) -> Checked<Region> {
        let [region] = self.element_regions([buffer], size)?;
        if region.memory == Device {
            return Err(self.values.error(buffer, "the host can't reach device memory; copy it to a host buffer"));
        }
        Ok(region)
    }

    /// An event exists from its first mention. Those of a capture are its own.
    fn event(&mut self, field: &'a Text<'a>) -> Checked<EventIndex> {
        let name = self.values.text(field)?;
        let events = self.capture.as_mut().map_or(&mut self.events, |capture| &mut capture.events);
        if let Some(&event) = events.get(&*name) {
            return Ok(event);
        }
        let event = EventIndex(self.plan.events.len() as u32);
        events.insert(name.to_string(), event);
        self.plan.events.push(Event { name: name.into_owned(), device: None });
        Ok(event)
    }

    fn record(&mut self, field: &'a Text<'a>, stream: &'a Option<Text<'a>>) -> Checked<Op> {
        let (event, stream) = (self.event(field)?, self.stream(stream.as_ref())?);
        let device = self.plan.streams[stream.index()].spec.device;
        if *self.plan.events[event.index()].device.get_or_insert(device) != device {
            return Err(self.values.error(field, "an event belongs to one device, and this one is recorded on two"));
        }
        Ok(Op::Order(Call::EventRecord { event, stream }))
    }

    fn enable_peer_access(&mut self, field: &'a Text<'a>) -> Checked<Op> {
        let (device, peer) = (self.current().device, self.device(Some(field))?);
        if device == peer || self.peer_access.contains(&(device, peer)) {
            return Err(self.values.step_error(format!("GPU {} already reaches GPU {}", device.0, peer.0)));
        }
        self.peer_access.push((device, peer));
        self.forget_memos();
        Ok(Op::EnablePeerAccess { peer })
    }
}
