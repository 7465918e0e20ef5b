//! What is timed: the inputs, the commands for each, and the peers that do the same job.
//!
//! In a command, the word `A` stands for the input, `B` for another run of the same job, and `OUT` begins the name
//! of a file to write.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

use crate::stopwatch::ON_A_TERMINAL;
use crate::workload::{self, Format, Job, scenario};

/// Small, 1x and 10x.
const SPANS: &[usize] = &[1_500, 150_000, 1_500_000];
/// A launch is two spans, so the largest is 10 million launches.
const LAUNCHES: &[usize] = &[20_000, 2_000_000, 20_000_000];
const STEPS: &[usize] = &[500, 50_000, 500_000];

#[derive(Debug, Clone, Copy)]
enum Side {
    A,
    B,
}

pub struct Input {
    pub name: String,
    pub sizes: &'static [usize],
    pub tasks: Vec<Task>,
    file: Box<dyn Fn(usize, Side) -> PathBuf>,
}

impl Input {
    pub fn arguments(&self, command: &str, size: usize) -> Vec<OsString> {
        let argument = |word: String| match &word[..] {
            "cuwhy" => env::var_os("CUWHY_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cuwhy").into()),
            "A" => cached((self.file)(size, Side::A)).into(),
            "B" => cached((self.file)(size, Side::B)).into(),
            _ if word.starts_with("OUT") => workload::folder().join(word).into(),
            _ => word.into(),
        };
        shlex::Shlex::new(command).map(argument).collect()
    }
}

/// Reads a file or a folder's files once, since a slow command runs only once and mustn't wait for the disk.
fn cached(path: PathBuf) -> PathBuf {
    for entry in walkdir::WalkDir::new(&path).into_iter().flatten() {
        let _ = fs::File::open(entry.path()).and_then(|mut file| io::copy(&mut file, &mut io::sink()));
    }
    path
}

pub struct Task {
    pub name: String,
    pub command: String,
    pub peers: Vec<Peer>,
}

#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub name: &'static str,
    pub command: &'static str,
    /// The endings of the files that it reads, and the command of ours that it stands beside.
    beside: (&'static [&'static str], &'static str),
    /// Succeeds if it is installed.
    probe: [&'static str; 2],
}

impl Peer {
    pub fn is_installed(&self) -> bool {
        let [program, arguments] = self.probe;
        Command::new(program).args(shlex::Shlex::new(arguments)).output().is_ok_and(|output| output.status.success())
    }
}

const GPU_TRACE: &str = "report A --print-gpu-trace --csv";
const NSYS: [&str; 2] = ["nsys", "--version"];
const NVPROF: [&str; 2] = ["nvprof", "--version"];
const PEERS: [Peer; 7] = [
    Peer {
        name: "json.load",
        command: "python3 -c 'import json, sys; json.load(open(sys.argv[1]))' A",
        beside: (&["json"], "report A"),
        probe: ["python3", "--version"],
    },
    Peer {
        name: "Holistic Trace Analysis",
        command: "python3 -c 'import os, sys; from hta.trace_analysis import TraceAnalysis; \
                  TraceAnalysis({0: sys.argv[1]}, os.path.dirname(sys.argv[1])).get_temporal_breakdown(False)' A",
        beside: (&["json"], "explain A"),
        probe: ["python3", "-c 'import hta.trace_analysis'"],
    },
    Peer {
        name: "nsys stats",
        command: "nsys stats -r cuda_gpu_kern_sum,cuda_api_sum A",
        beside: (&["sqlite"], "report A"),
        probe: NSYS,
    },
    Peer {
        name: "nsys stats",
        command: "nsys stats -r cuda_gpu_trace -f csv A",
        beside: (&["sqlite"], GPU_TRACE),
        probe: NSYS,
    },
    Peer { name: "nsys analyze", command: "nsys analyze A", beside: (&["sqlite"], "explain A"), probe: NSYS },
    Peer { name: "nvprof", command: "nvprof -i A", beside: (&["nvvp"], "report A --print-summary"), probe: NVPROF },
    Peer {
        name: "nvprof",
        command: "nvprof -i A --print-gpu-trace --csv",
        beside: (&["nvvp"], GPU_TRACE),
        probe: NVPROF,
    },
];

const ON_ANY_TRACE: &[&str] = &[
    "report A",
    "report A --json",
    "report A --print-summary",
    GPU_TRACE,
    "report A --print-api-trace",
    "report A --print-launch-trace",
    "report A --print-range-summary",
    "report A --from 1ms",
    "explain A",
    "explain A --json",
    "diff A B",
    "export A -o OUT.cuwhy",
    "export A -o OUT.json",
    "export A -o OUT.json.gz",
    "export A -o OUT.csv",
    "export A -o OUT.svg",
    "view A",
];
const ON_STEPS: &[&str] = &["report A --range ProfilerStep", "explain A --range ProfilerStep", "explain A --details"];
/// For a format whose job is timed in full in another.
const READING: &[&str] = &["report A", "export A -o OUT.cuwhy"];
const ON_A_SCENARIO: &[&str] = &[
    "check A",
    "report A --backend sim",
    "report A --json --backend sim",
    "explain A --backend sim",
    "diff A B --backend sim",
    "sweep A --set size=16KiB,64KiB --backend sim",
    "export A -o OUT.cuwhy --backend sim",
];

/// `ending` chooses the peers.
fn tasks(commands: &[&[&str]], ending: &str) -> Vec<Task> {
    let task = |&command: &&str| Task {
        name: command.replace(" A", "").replace(" B", "").replace("-o OUT", "").replace(" --backend sim", ""),
        command: format!("{} cuwhy {command}", if command.starts_with("view") { ON_A_TERMINAL } else { "" }),
        peers: PEERS.into_iter().filter(|peer| peer.beside.0.contains(&ending) && peer.beside.1 == command).collect(),
    };
    commands.concat().iter().map(task).collect()
}

pub fn inputs() -> anyhow::Result<Vec<Input>> {
    let seed: u64 = env::var("CUWHY_BENCH_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let job = |name: &str, format: Format, commands: &[&[&str]], job: fn(usize) -> Job| {
        // Peers are slow, so they run on the two usual jobs only.
        let has_peers =
            matches!((name, format), ("training", Format::Json) | ("storm", Format::Nsight | Format::Nvprof));
        // The baseline of a comparison is kept as .cuwhy.
        let file = move |spans, side| match side {
            Side::A => Job { seed, ..job(spans) }.file(format),
            Side::B => Job { seed: !seed, ..job(spans) }.file(Format::Native),
        };
        let tasks = tasks(commands, if has_peers { format.ending() } else { "" });
        Input { name: format!("{name}.{}", format.ending()), sizes: SPANS, tasks, file: Box::new(file) }
    };
    let long_scenario = |name: &'static str, text: fn(usize) -> String| {
        let file = move |steps, _| workload::kept((name, steps), "ron", |path| fs::write(path, text(steps)));
        Input { name: format!("{name}.ron"), sizes: STEPS, tasks: tasks(&[ON_A_SCENARIO], ""), file: Box::new(file) }
    };
    let fixed = |name: String, path: PathBuf, commands: &[&[&str]]| {
        let tasks = tasks(commands, &path.extension().unwrap_or_default().to_string_lossy());
        Input { name, sizes: &[0], tasks, file: Box::new(move |_, _| path.clone()) }
    };
    let huge = |name: &str, shape: fn(usize) -> Job| Input {
        sizes: LAUNCHES,
        ..job(&format!("huge {name}"), Format::Native, &[&["report A", "explain A"]], shape)
    };
    let (json, all) = (Format::Json, &[ON_ANY_TRACE, ON_STEPS]);
    let mut inputs = vec![
        job("training", json, all, Job::training),
        job("training", Format::Gzip, &[READING], Job::training),
        job("training", Format::Zstd, &[READING], Job::training),
        job("training", Format::Native, all, Job::training),
        job("storm", Format::Nsight, &[ON_ANY_TRACE], Job::storm),
        job("storm", Format::Nvprof, &[READING, &["report A --print-summary", GPU_TRACE]], Job::storm),
        job("streams", Format::Nsight, &[ON_ANY_TRACE], |spans| Job {
            streams: spans as u64 / 300,
            ..Job::storm(spans)
        }),
        job("threads", Format::Nsight, &[ON_ANY_TRACE], |spans| Job {
            threads: spans as u64 / 1500,
            streams: 32,
            ..Job::storm(spans)
        }),
        job("steps", Format::Nsight, all, |spans| Job { launches: 4, marks_steps: true, ..Job::storm(spans) }),
        job("nesting", json, all, |spans| Job { depth: spans / 300, launches: 30, ..Job::training(spans) }),
        job("overlap", json, all, |spans| Job { overlapping: spans / 20, ..Job::training(spans) }),
        job("names", json, all, |spans| Job { depth: 1, names: spans / 3, ..Job::training(spans) }),
        job("ranks", Format::Folder, all, |spans| Job {
            ranks: 1 + spans as u32 / 3000,
            streams: 4,
            launches: 30,
            ..Job::training(spans)
        }),
        huge("one stream", |spans| Job { streams: 1, ..Job::storm(spans) }),
        huge("storm", Job::storm),
        huge("threads", |spans| Job { threads: 8, ..Job::storm(spans) }),
        huge("ranks", |spans| Job { ranks: 8, marks_steps: true, ..Job::storm(spans) }),
        long_scenario("looped", scenario::looped),
        long_scenario("written-out", scenario::written_out),
        fixed(
            "pipeline".to_owned(),
            "pipeline".into(),
            &[ON_A_SCENARIO, &["view A --backend sim", "list", "doctor", "man", "completions bash"]],
        ),
    ];
    for path in env::var_os("CUWHY_BENCH_TRACE").iter().flat_map(env::split_paths) {
        let name = format!("given {}", path.file_name().unwrap_or_default().display());
        inputs.push(fixed(name, path, &[ON_ANY_TRACE]));
    }
    Ok(inputs)
}
