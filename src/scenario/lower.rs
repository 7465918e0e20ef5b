//! A plan as the model sees it: calls that order, and work priced by a profile.

use super::{Action, Argument, Blas, Kernel, KernelTime, Op, Plan, Region, ScenarioError};
use crate::model::{self, Call, GraphNode, PlannedProgram, Profile, Settings, TimedCall, Work};
use crate::trace::{Bytes, DeviceId, Memory, Mode, Nanos};

/// Were everything to run in turn. It keeps sums of times far from overflow.
const LONGEST_RUN: Nanos = Nanos::seconds(365 * 24 * 3600);
/// How a library's kernels are taken to fill the device.
const LIBRARY_THREADS: u32 = 256;

impl Plan {
    /// The n-th executed step is the program's n-th call.
    pub fn lower(&self, profile: &Profile) -> Result<PlannedProgram, ScenarioError> {
        let mut program = PlannedProgram {
            streams: self.streams.iter().map(|stream| stream.spec).collect(),
            threads: self.threads.iter().map(|thread| thread.steps.clone()).collect(),
            settings: self.model_settings(),
            ..PlannedProgram::default()
        };
        let pageable = self.buffers.iter().filter(|buffer| buffer.memory == Memory::Pageable);
        let pageable = Bytes(pageable.map(|buffer| buffer.size.0).fold(0, u64::saturating_add));
        let prices = Prices { plan: self, profile, pageable };
        let calls: Vec<TimedCall> = self.actions.iter().map(|action| prices.call(action, &mut program)).collect();
        for graph in &self.graphs {
            let nodes = graph.nodes.iter().map(|node| match calls[node.action.index()].call {
                Call::Submit { work, .. } => GraphNode { work, after: node.after[..].into() },
                other => unreachable!("{other:?} is not work, so it is no node"),
            });
            program.graphs.push(nodes.collect());
        }
        program.calls = self.steps.iter().map(|action| calls[action.index()]).collect();
        self.check_length(&program, profile)?;
        Ok(program)
    }

    pub fn model_settings(&self) -> Settings {
        Settings::of(&self.settings)
    }

    fn check_length(&self, program: &PlannedProgram, profile: &Profile) -> Result<(), ScenarioError> {
        let lengths: Vec<f64> = (program.works.iter())
            .map(|work| match *work {
                Work::Kernel(kernel) => {
                    kernel.block_time.as_f64() * profile.waves(kernel.blocks, kernel.threads) as f64
                }
                Work::Copy(copy) => (copy.transfer + copy.staging).as_f64(),
                Work::Memset { time, .. } | Work::HostFunction { time } => time.as_f64(),
            })
            .collect();
        let mut total = 0.0;
        for (timed, &action) in program.calls.iter().zip(&self.steps) {
            total += timed.host.as_f64()
                + match timed.call {
                    Call::Submit { work, .. } => lengths[work.index()],
                    Call::GraphLaunch { graph, .. } => {
                        program.graphs[graph.index()].iter().map(|node| lengths[node.work.index()]).sum()
                    }
                    _ => 0.0,
                };
            if total > LONGEST_RUN.as_f64() {
                let problem = "by this step, the scenario's work adds up to over a year, which is the limit";
                return Err(self.source.error(self.action(action).position, problem, None));
            }
        }
        Ok(())
    }

    /// The device at the far end of a copy, where it crosses between two.
    pub fn peer_of(&self, device: DeviceId, from: &Region, to: &Region) -> Option<DeviceId> {
        let [from, to] = [from, to].map(|end| (end.memory == Memory::Device).then(|| self.buffer(end.buffer).device));
        let (from, to) = from.zip(to).filter(|(from, to)| from != to)?;
        Some(if to == device { from } else { to })
    }
}

struct Prices<'a> {
    plan: &'a Plan,
    profile: &'a Profile,
    pageable: Bytes,
}

impl Prices<'_> {
    fn call(&self, action: &Action, program: &mut PlannedProgram) -> TimedCall {
        let (costs, rates, device) = (&self.profile.host, &self.profile.rates, action.device);
        let mut submit = |stream, work, mode| Call::Submit { stream, work: program.add_work(work), mode };
        let per_mib = |cost: Nanos, buffer| cost * self.plan.buffer(buffer).size.0.div_ceil(1 << 20) as i64;
        let is_pinned = |buffer| self.plan.buffer(buffer).memory == Memory::Pinned;
        let (call, host) = match action.op {
            Op::Launch { stream, ref kernel } => {
                (submit(stream, self.kernel(kernel, device), Mode::Async), costs.launch)
            }
            Op::HostFunction { stream, time } => {
                (submit(stream, Work::HostFunction { time }, Mode::Async), costs.launch)
            }
            Op::Copy { stream, from, to, mode, .. } => {
                let peer = self.plan.peer_of(device, &from, &to);
                let copy = self.profile.copy(from.memory, to.memory, peer, from.bytes(), self.pageable);
                let is_kernel = (from.memory, to.memory) == (Memory::Device, Memory::Device);
                (submit(stream, Work::Copy(copy), mode), if is_kernel { costs.launch } else { costs.copy })
            }
            Op::Memset { stream, region, mode, .. } => {
                (submit(stream, self.profile.memset(region.memory, region.bytes()), mode), costs.launch)
            }
            Op::Blas { stream, ref routine } => {
                let mode = if routine.returns_result() { Mode::ReturnsResult } else { Mode::Async };
                (submit(stream, self.blas(routine, &action.op, device), mode), costs.launch)
            }
            Op::Order(call @ Call::EventRecord { .. }) => (call, costs.event_record),
            Op::Order(call @ Call::GraphLaunch { .. }) => (call, costs.graph_launch),
            Op::Order(call) => (call, costs.light_call),
            Op::Capture { graph } => {
                let nodes = self.plan.graphs[graph.index()].steps.len() as i64;
                (Call::Host, costs.graph_launch + costs.capture_per_node * nodes)
            }
            Op::Allocate { stream: Some(stream), .. } => (Call::Mark { stream }, costs.malloc_async),
            Op::Allocate { buffer, .. } if is_pinned(buffer) => {
                (Call::Allocate { device }, per_mib(costs.malloc_host_per_mib, buffer))
            }
            Op::Allocate { .. } => (Call::Allocate { device }, costs.malloc),
            Op::EnablePeerAccess { .. } => (Call::Host, costs.malloc),
            Op::Free { stream: Some(stream), .. } => (Call::Mark { stream }, costs.event_record),
            Op::Free { buffer, .. } if is_pinned(buffer) => {
                (Call::Free { device }, per_mib(costs.free_host_per_mib, buffer))
            }
            // From NVIDIA's documentation of `cudaFree`.
            Op::Free { buffer, .. } if self.plan.buffer(buffer).is_pooled => (Call::Host, costs.free),
            Op::Free { .. } => (Call::Free { device }, costs.free),
            Op::Register { buffer } => (Call::Allocate { device }, per_mib(costs.register_per_mib, buffer)),
            Op::Unregister { buffer } => (Call::Free { device }, per_mib(costs.register_per_mib, buffer) / 2),
            Op::SetDevice => (Call::Host, costs.light_call),
            Op::HostWork { time } => (Call::Host, time),
            Op::HostWrite { region, .. } | Op::HostRead { region, .. } => {
                (Call::Host, Nanos::rounded(region.bytes().0 as f64 / rates.staging_in))
            }
        };
        TimedCall { call, host }
    }

    /// Nanoseconds for a kernel on `device` to go once through a region.
    fn traffic(&self, region: &Region, device: DeviceId) -> f64 {
        let rates = &self.profile.rates;
        let rate = match region.memory {
            // A copy inside the device both reads and writes each byte.
            Memory::Device if self.plan.buffer(region.buffer).device == device => 2.0 * rates.on_device,
            Memory::Device => rates.peer,
            _ => rates.upload,
        };
        region.bytes().0 as f64 / rate
    }

    fn spread(&self, blocks: u64, threads: u32, whole: Nanos) -> Work {
        Work::Kernel(model::Kernel { blocks, threads, block_time: whole / self.profile.waves(blocks, threads) as i64 })
    }

    fn kernel(&self, kernel: &Kernel, device: DeviceId) -> Work {
        let (blocks, threads) = (kernel.grid.iter().map(|&n| u64::from(n)).product(), kernel.block.iter().product());
        let traffic = kernel.arguments.iter().map(|argument| match argument {
            Argument::Pointer(region, _) => self.traffic(region, device),
            Argument::InPlace(region) => 2.0 * self.traffic(region, device),
            _ => 0.0,
        });
        match kernel.time {
            KernelTime::PerBlock(block_time) => Work::Kernel(model::Kernel { blocks, threads, block_time }),
            KernelTime::Whole(time) => self.spread(blocks, threads, time),
            KernelTime::FromTraffic => {
                self.spread(blocks, threads, self.profile.latencies.smallest_copy + Nanos::rounded(traffic.sum()))
            }
        }
    }

    fn blas(&self, routine: &Blas, op: &Op, device: DeviceId) -> Work {
        let operands = op.kernel_operands();
        let once: f64 = operands.iter().map(|(region, _)| self.traffic(region, device)).sum();
        let time = match *routine {
            Blas::Saxpy { y, .. } => once + self.traffic(&y, device),
            Blas::Sdot { .. } => once,
            Blas::Sgemm { m, n, k, .. } => {
                once.max(2.0 * f64::from(m) * f64::from(n) * f64::from(k) / self.profile.rates.flops)
            }
        };
        let blocks = operands[0].0.elements().div_ceil(LIBRARY_THREADS.into());
        let blocks = blocks.min(self.profile.blocks_at_once(LIBRARY_THREADS));
        self.spread(blocks, LIBRARY_THREADS, self.profile.latencies.smallest_copy + Nanos::rounded(time))
    }
}
