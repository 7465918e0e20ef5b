//! Files of each version open whole. The samples named v1 were written by cuwhy 0.1.0: never write a sample anew.

use cuwhy::format::{chrome, native};
use cuwhy::runner::Backend;
use cuwhy::trace::*;
use cuwhy::{Input, Observer};

use super::*;

fn id(number: u32) -> Correlation {
    Correlation::new(number).unwrap()
}

/// Uses all that version 2 added. tests/data/formats/v2.cuwhy is this trace: never change either.
pub fn version_2() -> Trace {
    let stream = StreamId { device: DeviceId(1), number: 7 };
    let mut builder = TraceBuilder::default();
    let device = DeviceInfo {
        name: "A100".into(),
        multiprocessors: Some(108),
        threads_per_multiprocessor: Some(2048),
        blocks_per_multiprocessor: Some(32),
        registers_per_multiprocessor: Some(65_536),
        shared_per_multiprocessor: Some(Bytes::kib(164)),
        uuid: GpuUuid::from_bytes([7; 16]),
        bus: Some("0000:3b:00.0".into()),
        machine_index: Some(5),
        link: None,
    };
    let meta = &mut builder.meta;
    let process =
        meta.add_process(Process { capture: 1, devices: [(stream.device, device)].into(), ..Process::default() });
    (meta.title, meta.pinned_rates) = ("all".into(), Some([25.0, 26.5]));
    meta.kept = Some(Kept { is_files: true, ..Kept::new(None, vec![Interval::new(Nanos(0), Nanos(1000))]) });

    let mut sites = SiteInterner::default();
    let calls: [(&str, &[&str]); 4] = [
        ("cudaLaunchKernel", &["solve(int) [app+0x1a2b]", "train.py(41): step", "main"]),
        ("cudaMemcpyBatchAsync", &["train.py(42): step", "main"]),
        ("cudaLaunchKernel", &["train.py(43): step", "main"]),
        ("cudaGraphLaunch", &[]),
    ];
    let launch = LaunchShape { grid: [1; 3], block: [32; 3], total_shared: Some(Bytes(9)), ..LaunchShape::default() };
    let (from, to) = (Memory::Pinned, Memory::Device);
    let copy = Transfer { direction: Direction::HostToDevice, bytes: Some(Bytes(8)), from, to, batch: Some(4) };
    let work = [
        ("k", Kind::Kernel, Shape::Kernel(launch)),
        ("copy", Kind::Copy, Shape::Copy(copy)),
        ("left out", Kind::Unrecorded, Shape::Gap(Gap::LeftOut)),
        ("graph", Kind::Unrecorded, Shape::Gap(Gap::WholeGraph)),
    ];
    for (number, ((call, stack), (name, kind, shape))) in (1..).zip(calls.into_iter().zip(work)) {
        let call = builder.labels.add(call, Kind::Call, Shape::None);
        let site = sites.intern(&mut builder.tables, stack.iter().map(|frame| Frame::parse(frame)));
        let call = site.map_or(call, |site| builder.labels.at_site(call, site));
        let work = builder.labels.add(name, kind, shape);
        for (place, label, after) in [(Place::Thread(ThreadId(1)), call, 0), (Place::Stream(stream), work, 50)] {
            let start = Nanos(200 * i64::from(number) + after);
            let span = Span::new(Interval::new(start, start + Nanos(40)), label);
            builder.add(process, place, Span { correlation: Some(id(number)), ..span });
        }
    }
    let relations = [
        Relation::RecordsEvent { stream },
        Relation::StreamWaits { stream, record: Some(id(1)), recorded_in: Some(stream) },
        Relation::SyncsEvent { record: None, recorded_in: None },
        Relation::SyncsStream { stream },
        Relation::SyncsDevice { device: stream.device },
        Relation::StartsThread { thread: ThreadId(2) },
        Relation::JoinsThread { thread: ThreadId(u64::MAX) },
    ];
    let (tables, call) = (&mut builder.tables, |number| CallId { process, correlation: id(number) });
    tables.dependencies = (1..).zip(relations).map(|(at, relation)| Dependency { call: call(at), relation }).collect();
    tables.buffers = ["input", "result"].map(|name| Buffer { name: name.into() }).into();
    tables.accesses = vec![
        Access { call: call(2), buffer: BufferId(1), used: Use::Read },
        Access { call: call(3), buffer: BufferId(0), used: Use::Write },
    ];
    let (at, thread) = (|time| Moment { process, time: Nanos(time) }, ThreadId(1));
    use ThreadState::*;
    let states = (0i64..).zip([Unknown, Running, Asleep, WaitingForInterpreterLock, CollectingGarbage]);
    let sample = |(number, state): (i64, _)| {
        let stack = (state != Unknown).then_some(StackId(1));
        Sample { start: at(200 + 100 * number), length: Nanos(90), thread, stack, state }
    };
    tables.samples = states.map(sample).collect();
    tables.links = vec![Link { backward: at(600), backward_thread: thread, forward: at(200), forward_thread: thread }];
    tables.counters =
        vec![Counter::DeviceMemory(stream.device), Counter::TensorMemory(stream.device), Counter::Named("loss".into())];
    let reading = |number: u32| Reading { at: at(300 + i64::from(number)), counter: CounterId(number), value: 1.5 };
    tables.readings = (0..3).map(reading).collect();
    builder.finish()
}

/// With no index into the labels, which a reader may number anew.
fn facts(trace: &Trace) -> (&Meta, &Tables, Vec<String>) {
    let spans = trace.spans().map(|(at, span)| {
        let Label { kind, shape, site, .. } = trace.label(&span);
        format!("{:?}", (trace.track(at.track).key, span.time, span.correlation, trace.name(&span), kind, shape, site))
    });
    (&trace.meta, &trace.tables, spans.collect())
}

#[test]
fn the_committed_version_2_file_opens_whole_and_so_does_its_export() {
    let (wanted, file) = (version_2(), std::fs::read(data("v2.cuwhy")).unwrap());
    let names: Vec<String> = sections(&file).into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        names[5..].join(" "),
        "frames stacks sites dependencies buffers accesses samples links counters readings"
    );
    for file in [file, written(native::write, &wanted), written(chrome::write, &wanted)] {
        assert_eq!(facts(&read(file)), facts(&wanted));
    }
}

type Sections = Vec<(String, Vec<u8>)>;

/// Of a file with one pass, as docs/formats.md lays it out.
fn sections(file: &[u8]) -> Sections {
    assert_eq!(file[8..12], 2u32.to_le_bytes());
    postcard::from_bytes(&zstd::decode_all(&file[12..file.len() - 4]).unwrap()).unwrap()
}

/// The version 2 sample after a change, with a checksum that matches.
fn changed(change: impl FnOnce(&mut Sections)) -> Result<Trace, Problem> {
    let file = std::fs::read(data("v2.cuwhy")).unwrap();
    let mut sections = sections(&file);
    change(&mut sections);
    let file = [&file[..12], &zstd::bulk::compress(&postcard::to_stdvec(&sections).unwrap(), 1).unwrap()].concat();
    try_read([&file[..], &crc32fast::hash(&file).to_le_bytes()].concat())
}

#[test]
fn an_unknown_section_is_left_out_with_a_warning() {
    let mut trace = changed(|sections| sections.insert(2, ("novelties".into(), vec![0xff; 9]))).unwrap();
    let warnings = std::mem::take(&mut trace.meta.warnings);
    assert_eq!(warnings, ["its \"novelties\" are from a newer cuwhy, and were left out"]);
    assert_eq!(facts(&trace), facts(&version_2()));
}

#[test]
fn a_damaged_section_is_an_error_that_names_it() {
    for (index, (name, content)) in sections(&std::fs::read(data("v2.cuwhy")).unwrap()).into_iter().enumerate() {
        for length in 0..content.len() {
            let error = changed(|sections| sections[index].1.truncate(length)).unwrap_err().to_string();
            assert!(error.contains("damaged") && error.contains(&format!("\"{name}\"")), "{error}");
        }
    }
    // Something else refers to each of these.
    for name in ["about", "names", "labels", "spans", "frames", "stacks", "sites", "buffers", "counters"] {
        let outcome = changed(|sections| sections.retain(|(own, _)| own != name));
        assert!(matches!(outcome, Err(Problem::Corrupt(_))), "{name}");
    }
}

#[test]
fn version_1_stacks_become_sites() {
    for trace in [open("../record/thrust_calls.cuwhy"), open("v1-stacks.json.gz")] {
        let mut with_stacks = 0;
        for (_, span) in trace.spans() {
            let stated = span.arguments.and_then(|id| trace.arguments.get(id).get("stack").cloned());
            let frames = |site| Vec::from_iter(trace.tables.frames_of(site).map(Frame::to_string)).into();
            assert_eq!(trace.label(&span).site.map(frames), stated);
            with_stacks += usize::from(stated.is_some());
        }
        assert!(with_stacks > 30 && trace.tables.frames.iter().any(Frame::is_native), "{with_stacks}");
    }
}

#[test]
fn a_reader_that_skips_arguments_gets_the_same_tables_from_version_1() {
    for name in ["../record/thrust_calls.cuwhy", "v1-stacks.json.gz", "v1-threads.cuwhy", "v1-threads.json.gz"] {
        let options = ReadOptions { skip_arguments: true };
        let brief = format::read(&[data(name)], options, &Observer::default()).unwrap();
        assert_eq!(brief.tables, open(name).tables, "{name}");
    }
}

#[test]
fn a_version_1_scenario_gets_the_threads_and_buffers_that_a_run_gives_today() {
    let rows = |pass: &Trace| {
        let Tables { dependencies, buffers, accesses, .. } = &pass.tables;
        let accesses = accesses.iter().map(|it| (it.call, buffers[it.buffer.index()].name.clone(), it.used));
        (dependencies.clone(), Vec::from_iter(accesses))
    };
    let mut scenario = Input::new(data("threads.ron"));
    scenario.running.backend = Backend::Sim;
    let today = rows(&scenario.load(Observer::default()).unwrap());
    assert!(today.0.iter().any(|row| matches!(row.relation, Relation::JoinsThread { .. })) && today.1.len() == 4);
    assert_eq!(rows(&open("v1-threads.json.gz")), today);
    for skip_arguments in [false, true] {
        let file = std::fs::read(data("v1-threads.cuwhy")).unwrap();
        let trace = format::read_bytes(file, ReadOptions { skip_arguments }).unwrap();
        assert_eq!(rows(&trace), today);
        assert_eq!(rows(&trace.run.as_ref().unwrap().other_passes[0]), today);
    }
}

#[test]
fn version_1_gaps_and_pytorchs_shared_memory_become_shapes() {
    let shapes = |trace: &Trace| {
        let on_gpu = trace.spans().filter_map(|(_, span)| match trace.label(&span).shape {
            Shape::Kernel(launch) => Some(Ok(launch.shared())),
            Shape::Gap(gap) => Some(Err(gap)),
            _ => None,
        });
        on_gpu.collect::<Vec<_>>()
    };
    let wanted = |gap| [Ok(Some(Bytes::kib(100))), Ok(Some(Bytes(0))), Err(gap)];
    assert_eq!(shapes(&open("v1-range.cuwhy")), wanted(Gap::LeftOut));
    assert_eq!(shapes(&open("v1-range.json.gz")), wanted(Gap::LeftOut));
    let json =
        std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(data("v1-range.json.gz")).unwrap()));
    let with_a_graph = json.unwrap().replace("work launched outside the range", "CUDA graph, traced whole");
    assert_eq!(shapes(&read(with_a_graph)), wanted(Gap::WholeGraph));
}
