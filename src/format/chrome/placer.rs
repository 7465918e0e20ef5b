//! Which of our processes, threads and streams each of a file's rows is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use foldhash::{HashMap, HashMapExt};

use super::description::{Id, Row};
use super::meaning::{Meaning, Site};
use super::metadata::{Header, Metadata};
use crate::trace::{DeviceId, DeviceInfo, Kind, Meta, Place, Process, ProcessId, Span, ThreadId};

const PROFILER_THREAD: ThreadId = ThreadId(0);
/// Threads that the file names by text are numbered from here, above any system's ids.
const FIRST_NAMED_THREAD: u64 = 1 << 32;

/// Gives each row its process and place, and names them.
pub struct Placer<'a> {
    meta: &'a mut Meta,
    metadata: &'a Metadata,
    header: &'a Header<'a>,
    devices: BTreeMap<DeviceId, DeviceInfo>,
    processes: HashMap<&'a Id, ProcessId>,
    /// The host process whose calls launched the work of each of the file's GPU processes.
    owners: HashMap<&'a Id, &'a Id>,
    /// The processes that made calls. Some producers file GPU work under its own process.
    callers: BTreeSet<&'a Id>,
    /// The owner where calls don't tell.
    main: Option<&'a Id>,
    named_threads: HashMap<&'a Row, ThreadId>,
}

impl<'a> Placer<'a> {
    pub fn new(
        meta: &'a mut Meta,
        meanings: &'a [Meaning<'a>],
        spans: &[Vec<Span>],
        metadata: &'a Metadata,
        header: &'a Header<'a>,
    ) -> Self {
        let on_host = || meanings.iter().filter(|meaning| meaning.site == Site::Thread);
        // Collecting would sort every description's pid, where there are only a few.
        let (mut hosts, mut callers) = (BTreeSet::new(), BTreeSet::new());
        hosts.extend(on_host().map(|meaning| &meaning.row.pid));
        callers.extend(on_host().filter(|it| it.form.kind == Kind::Call).map(|it| &it.row.pid));
        let mut placer = Self {
            meta,
            metadata,
            header,
            devices: header.devices(),
            processes: HashMap::new(),
            owners: if callers.len() > 1 { owners(meanings, spans) } else { HashMap::new() },
            main: callers.first().or(hosts.first()).copied(),
            callers,
            named_threads: HashMap::new(),
        };
        for pid in hosts {
            placer.process(pid);
        }
        placer
    }

    fn process(&mut self, pid: &'a Id) -> ProcessId {
        *self.processes.entry(pid).or_insert_with(|| {
            let (number, text) = match pid {
                Id::Number(number) => (u64::try_from(*number).ok(), format!("process {number}")),
                Id::Text(text) => (None, text.clone()),
            };
            let name = self.metadata.process_names.get(pid).cloned().unwrap_or(text);
            let (rank, world_size, host) = (self.header.rank(), self.header.world_size(), self.header.host());
            self.meta.add_process(Process { name, pid: number, rank, world_size, host, ..Process::default() })
        })
    }

    fn owner(&mut self, pid: &Id) -> ProcessId {
        static NO_HOST: LazyLock<Id> = LazyLock::new(|| Id::Text("GPU work".to_owned()));
        let owner = self.owners.get(pid).or(self.callers.get(pid)).copied();
        self.process(owner.or(self.main).unwrap_or(&NO_HOST))
    }

    /// Whether one of the file's processes is one of ours.
    pub fn is_host(&self, pid: &Id) -> bool {
        self.processes.contains_key(pid)
    }

    /// Our process for any of the file's.
    pub fn process_of(&mut self, pid: &Id) -> ProcessId {
        self.processes.get(pid).copied().unwrap_or_else(|| self.owner(pid))
    }

    /// The thread that a row is, once every span has its home.
    pub fn known_thread(&self, row: &Row) -> Option<(ProcessId, ThreadId)> {
        let thread = match row.tid {
            Id::Number(id) => numbered_thread(id),
            Id::Text(_) => *self.named_threads.get(row)?,
        };
        Some((*self.processes.get(&row.pid)?, thread))
    }

    pub fn home(&mut self, meaning: &'a Meaning<'a>) -> Option<(ProcessId, Place)> {
        let row = &meaning.row;
        let row_name = self.metadata.thread_names.get(row).filter(|name| !name.is_empty());
        Some(match meaning.site {
            Site::Nowhere | Site::Row(_) | Site::AnyGpu(_) | Site::Repeat(_) | Site::UnknownGpuRow(_) => return None,
            Site::Exported(process, place) => (process, place),
            Site::Thread => {
                let process = self.process(&row.pid);
                let next = ThreadId(FIRST_NAMED_THREAD + self.named_threads.len() as u64);
                let (thread, name) = match &row.tid {
                    Id::Number(id) => (numbered_thread(*id), row_name),
                    Id::Text(text) => (*self.named_threads.entry(row).or_insert(next), row_name.or(Some(text))),
                };
                if let Some(name) = name {
                    self.meta.process_mut(process).thread_names.entry(thread).or_insert_with(|| name.clone());
                }
                (process, Place::Thread(thread))
            }
            Site::Profiler => {
                let process = self.owner(&row.pid);
                let names = &mut self.meta.process_mut(process).thread_names;
                names.entry(PROFILER_THREAD).or_insert_with(|| "profiler".to_owned());
                (process, Place::Thread(PROFILER_THREAD))
            }
            Site::Caller => (self.owner(&row.pid), Place::Thread(PROFILER_THREAD)),
            Site::Stream(stream) => {
                let id = self.owner(&row.pid);
                let process = self.meta.process_mut(id);
                if let Some(device) = self.devices.get(&stream.device) {
                    process.devices.entry(stream.device).or_insert_with(|| device.clone());
                }
                let info = process.streams.entry(stream).or_default();
                info.context = info.context.or(meaning.context);
                if info.name.is_none() && meaning.form.kind != Kind::Sync {
                    info.name = row_name.filter(|name| !name.to_lowercase().starts_with("stream ")).cloned();
                }
                (id, Place::Stream(stream))
            }
        })
    }
}

/// Kineto has written pthread ids as signed 32-bit numbers.
fn numbered_thread(id: i64) -> ThreadId {
    ThreadId(if (-0x8000_0000..0).contains(&id) { u64::from(id as u32) } else { id as u64 })
}

/// In a file merged from several ranks, correlation ids repeat. Each operation votes for the process whose call of
/// that id came last before it.
fn owners<'a>(meanings: &'a [Meaning<'a>], spans: &[Vec<Span>]) -> HashMap<&'a Id, &'a Id> {
    let of_kind = |wanted: fn(Kind) -> bool| {
        spans.iter().flatten().filter_map(move |span| {
            let meaning = &meanings[span.label.index()];
            Some((span.correlation.filter(|_| wanted(meaning.form.kind))?, span.time.start, &meaning.row.pid))
        })
    };
    let mut calls: Vec<_> = of_kind(|kind| kind == Kind::Call).collect();
    calls.sort_unstable();
    let mut votes: BTreeMap<(&Id, &Id), usize> = BTreeMap::new();
    for (id, start, gpu) in of_kind(Kind::is_gpu_operation) {
        let earlier = &calls[..calls.partition_point(|call| (call.0, call.1) <= (id, start))];
        if let Some(&(_, _, host)) = earlier.last().filter(|call| call.0 == id) {
            *votes.entry((gpu, host)).or_default() += 1;
        }
    }
    let mut ranked: Vec<_> = votes.into_iter().collect();
    ranked.sort_by_key(|&(_, count)| count);
    ranked.into_iter().map(|(pair, _)| pair).collect()
}
