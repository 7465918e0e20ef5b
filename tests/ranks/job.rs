//! A simulated job with data, tensor and pipeline parallel groups, written as PyTorch's profiler would write each rank.
//!
//! It shares no code with the replays that it tests. Each rank has one stream, and a host that syncs once a step.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

/// In microseconds.
const LAUNCH: f64 = 5.0;
const LOADING: f64 = 300.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// The rank's loader takes this many microseconds more.
    Loader(usize, f64),
    /// Its kernels take this many times as long.
    Gpu(usize, f64),
    /// It runs each of its kernels twice.
    Work(usize),
    /// The next rank in each step has the slow loader.
    InTurn(f64),
}

#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub seed: u64,
    pub data: usize,
    pub tensor: usize,
    pub stages: usize,
    pub micro_batches: usize,
    pub steps: usize,
    pub kernels: usize,
    pub fault: Fault,
    pub names_groups: bool,
}

enum Operation {
    Kernel(f64),
    /// The ranks, PyTorch's name for it, and the transfer's time.
    Collective(Vec<usize>, &'static str, f64),
}

#[derive(Default, Clone)]
struct Rank {
    host: f64,
    gpu: f64,
    /// With their starts and durations. A call's correlation id is its position, and its kernel comes next.
    events: Vec<(f64, f64, Event)>,
}

#[derive(Clone)]
enum Event {
    Loading,
    Call(&'static str),
    Step(usize),
    Kernel,
    Collective(Arc<[usize]>, &'static str),
}

pub struct Run {
    job: Job,
    ranks: Vec<Rank>,
}

impl Job {
    pub fn small(fault: Fault) -> Self {
        Self {
            seed: 1,
            data: 2,
            tensor: 2,
            stages: 1,
            micro_batches: 1,
            steps: 12,
            kernels: 4,
            fault,
            names_groups: true,
        }
    }

    pub fn size(&self) -> usize {
        self.data * self.tensor * self.stages
    }

    /// The same numbers whatever the fault, so that a job and its healthy twin differ only by that.
    fn noise(&self, place: [usize; 3]) -> f64 {
        let seed = place.iter().fold(self.seed, |seed, &part| seed.wrapping_mul(1_000_003).wrapping_add(part as u64));
        1.0 + 0.02 * (fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..)).f64() - 0.5)
    }

    /// All forward passes, then all backward passes, then the gradients.
    fn step_of(&self, rank: usize, step: usize) -> Vec<Operation> {
        let (stage_size, mut all, mut place) = (self.data * self.tensor, Vec::new(), 0);
        let (stage, first_peer) = (rank / stage_size, rank - rank % self.tensor);
        let earlier = (stage > 0).then(|| rank - stage_size);
        let later = (stage + 1 < self.stages).then_some(rank + stage_size);
        for (from, to) in [(earlier, later), (later, earlier)] {
            for _ in 0..self.micro_batches {
                all.extend(from.map(|from| Operation::Collective(vec![from, rank], "recv", 60.0)));
                for _ in 0..self.kernels {
                    place += 1;
                    let (time, count) = match self.fault {
                        Fault::Gpu(slow, factor) if slow == rank => (400.0 * factor, 1),
                        Fault::Work(slow) if slow == rank => (400.0, 2),
                        _ => (400.0, 1),
                    };
                    all.extend((0..count).map(|_| Operation::Kernel(time * self.noise([rank, step, place]))));
                }
                let peers = (first_peer..first_peer + self.tensor).collect();
                all.extend((self.tensor > 1).then_some(Operation::Collective(peers, "_allgather_base", 150.0)));
                all.extend(to.map(|to| Operation::Collective(vec![rank, to], "send", 60.0)));
            }
        }
        let replicas =
            (0..self.data).map(|copy| stage * stage_size + copy * self.tensor + rank % self.tensor).collect();
        all.extend((self.data > 1).then_some(Operation::Collective(replicas, "allreduce", 800.0)));
        all
    }

    pub fn run(self) -> Run {
        let mut run = Run { job: self, ranks: vec![Rank::default(); self.size()] };
        (0..self.steps).for_each(|step| run.step(step));
        run
    }
}

impl Run {
    fn step(&mut self, step: usize) {
        let (job, starts) = (self.job, self.ranks.iter().map(|rank| rank.host).collect::<Vec<_>>());
        let mut queues: Vec<_> = (0..job.size()).map(|rank| job.step_of(rank, step).into_iter().peekable()).collect();
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            let more = match job.fault {
                Fault::Loader(slow, more) if slow == number => more,
                Fault::InTurn(more) if step % job.size() == number => more,
                _ => 0.0,
            };
            rank.on_host(Event::Loading, LOADING * job.noise([number, step, 0]) + more);
        }
        let mut waiting = BTreeMap::<Vec<usize>, Vec<(usize, f64, &str)>>::new();
        let mut ready: Vec<usize> = (0..job.size()).collect();
        while let Some(number) = ready.pop() {
            for operation in queues[number].by_ref() {
                let rank = &mut self.ranks[number];
                rank.on_host(Event::Call("cudaLaunchKernel"), LAUNCH);
                let start = (rank.gpu + 1.0).max(rank.host + 4.0);
                let (group, name, time) = match operation {
                    Operation::Kernel(time) => {
                        rank.on_gpu(Event::Kernel, start, start + time);
                        continue;
                    }
                    Operation::Collective(group, name, time) => (group, name, time),
                };
                let arrived = waiting.entry(group.clone()).or_default();
                arrived.push((number, start, name));
                if arrived.len() == group.len() {
                    let end = arrived.iter().map(|&(_, start, _)| start).fold(0.0, f64::max) + time;
                    let group: Arc<[usize]> = group.into();
                    for (member, start, name) in std::mem::take(arrived) {
                        let end = end + 100.0 * (job.noise([member, step, 99]) - 1.0);
                        self.ranks[member].on_gpu(Event::Collective(group.clone(), name), start, end);
                        ready.push(member);
                    }
                }
                break;
            }
        }
        for (rank, start) in self.ranks.iter_mut().zip(starts) {
            rank.on_host(Event::Call("cudaStreamSynchronize"), (rank.gpu - rank.host).max(0.0) + 3.0);
            rank.events.push((start, rank.host - start, Event::Step(step)));
        }
    }

    /// In microseconds.
    pub fn wall(&self) -> f64 {
        self.ranks.iter().map(|rank| rank.host).fold(0.0, f64::max)
    }

    /// Each rank's clock is off by up to 2 s, and by up to 50 parts in a million.
    pub fn file(&self, number: usize) -> (PathBuf, Vec<u8>) {
        let mut random = fastrand::Rng::with_seed(self.job.seed * 4096 + number as u64);
        let (offset, rate) = (1e6 + 2e6 * random.f64(), 1.0 + 1e-4 * (random.f64() - 0.5));
        let events = self.ranks[number].events.iter().enumerate().map(|(place, (start, duration, event))| {
            let (mut event, nanos) = (self.job.written(event, place), |time: f64| (time * rate * 1e3).round());
            event["ts"] = ((nanos(*start) + nanos(offset)) / 1e3).into();
            (event["ph"], event["dur"]) = ("X".into(), ((nanos(start + duration) - nanos(*start)) / 1e3).into());
            event
        });
        let file = json!({"baseTimeNanoseconds": 1_700_000_000_000_000_000_i64, "traceEvents": Vec::from_iter(events),
            "distributedInfo": {"rank": number, "world_size": self.job.size()}});
        (format!("rank{number}.json").into(), file.to_string().into())
    }
}

impl Job {
    fn written(&self, event: &Event, place: usize) -> Value {
        let on_host = |category, name: &str| json!({"cat": category, "name": name, "pid": 50, "tid": 50});
        let (name, mut arguments) = match event {
            Event::Loading => return on_host("python_function", "train.py(14): load_batch"),
            Event::Step(step) => return on_host("user_annotation", &format!("ProfilerStep#{step}")),
            Event::Call(name) => {
                return json!({"cat": "cuda_runtime", "name": name, "pid": 50, "tid": 50, "args": {"correlation": place}});
            }
            Event::Kernel => ("gemm", json!({})),
            Event::Collective(group, name) => self.described(group, name),
        };
        (arguments["correlation"], arguments["stream"]) = ((place - 1).into(), 7.into());
        json!({"cat": "kernel", "name": name, "pid": 0, "tid": 7, "args": arguments})
    }

    fn described(&self, group: &[usize], name: &str) -> (&'static str, Value) {
        let mut arguments = json!({"Collective name": name, "In msg nelems": 1_000_000, "dtype": "Float",
            "Group size": group.len(), "Process Group Name": name, "Process Group Ranks": format!("{group:?}")});
        let kernel = match name {
            "send" | "recv" => {
                let (key, peer) = if name == "send" { ("Dst Rank", group[1]) } else { ("Src Rank", group[0]) };
                arguments =
                    json!({"Collective name": name, "Group size": self.size(), "Process Group Name": "0", key: peer});
                "ncclDevKernel_SendRecv"
            }
            "allreduce" => "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            _ => "ncclDevKernel_AllGather_RING_LL",
        };
        (kernel, if self.names_groups { arguments } else { json!({}) })
    }
}

impl Rank {
    fn on_host(&mut self, event: Event, time: f64) {
        self.events.push((self.host, time, event));
        self.host += time + 1.0;
    }

    fn on_gpu(&mut self, event: Event, start: f64, end: f64) {
        self.events.push((start, end - start, event));
        self.gpu = end;
    }
}
