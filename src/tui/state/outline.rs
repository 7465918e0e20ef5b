//! The lines of one timeline: which are folded, pinned and scrolled into view.
//!
//! Lines are known by what they show rather than by position, so that all of this outlives a rerun.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::timeline::{Group, LaneRef, Matches, Owner, Row};
use crate::trace::{Layer, Place, ProcessId, ThreadId, TrackKey};
use crate::tui::document::Document;
use crate::tui::flame::FlameRow;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Process(ProcessId),
    Group(ProcessId, Owner),
    Track(TrackKey),
    Samples(ProcessId, Owner),
    Counters(ProcessId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Lane(TrackKey, u32),
    Sampled(ProcessId, Owner, FlameRow),
    Series(usize),
    Counters(ProcessId),
    Running(ProcessId, Owner),
    Queue(ProcessId, Owner),
    Copies(ProcessId, Owner),
    Overlap(ProcessId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Spans(LaneRef),
    /// A row of one of the document's flames.
    Sampled(usize, FlameRow),
    /// One of the document's series.
    Series(usize),
    /// Heads a process's named counters, and lists the first of them while they are folded.
    Counters(String),
    /// A folded device: how many operations run at once. Its notes say where that isn't known.
    Running {
        work: Vec<LaneRef>,
        notes: Vec<LaneRef>,
    },
    Queue(Vec<LaneRef>),
    Copies(Vec<LaneRef>),
    Overlap(ProcessId),
}

#[derive(Debug, Clone)]
pub struct Line {
    pub content: Content,
    /// The thread, device or process. It is written on the first of its lines that is on screen.
    pub heading: String,
    pub title: String,
    /// Lines that are folded away behind this one.
    pub hidden: usize,
    pub is_pinned: bool,
    identity: Identity,
    group: Node,
    /// The innermost fold that it stands for or lies in.
    fold: Node,
}

impl Line {
    pub fn shares_heading_with(&self, other: &Self) -> bool {
        self.group == other.group
    }

    /// Whether it has a fold of its own, rather than only lying in its thread's or device's.
    pub fn folds(&self) -> bool {
        self.hidden > 0 || self.fold != self.group || matches!(self.content, Content::Counters(_))
    }

    pub fn heads_a_process(&self) -> bool {
        !self.heading.is_empty() && matches!(self.group, Node::Process(_))
    }
}

/// What is folded unless the user says otherwise. The first level that fits the screen is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Compaction {
    #[default]
    Nothing,
    PythonAndNotes,
    ThreadsWithoutCalls,
    AllNesting,
    LaterProcesses,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub lines: Vec<Line>,
    pub current: usize,
    /// How many lines the screen has room for.
    pub room: usize,
    scroll: usize,
    compaction: Compaction,
    /// Threads that stand below their GPUs, for want of room above.
    lowered: BTreeSet<Node>,
    folds: BTreeMap<Node, bool>,
    pins: BTreeSet<Identity>,
}

impl Outline {
    /// Folds by default what doesn't fit in `room` lines.
    pub fn compact(&mut self, document: &Document, filter: Option<&Matches>, room: usize) {
        use Compaction::*;
        self.lowered.clear();
        for level in [Nothing, PythonAndNotes, ThreadsWithoutCalls, AllNesting, LaterProcesses] {
            self.compaction = level;
            if self.build(document, filter).len() <= room {
                return self.rebuild(document, filter);
            }
        }
        let processes = document.groups.chunk_by(|a, b| a.process == b.process);
        self.lowered = processes.flat_map(|groups| crowded_out(document, groups, room)).collect();
        self.rebuild(document, filter);
    }

    /// The current line stays in sight if it was. Otherwise the user has scrolled away, and a live run mustn't undo that.
    pub fn rebuild(&mut self, document: &Document, filter: Option<&Matches>) {
        let was = self.lines.get(self.current).cloned();
        let was_in_sight = self.shown().contains(&self.current);
        self.lines = self.build(document, filter);
        self.lines.sort_by_key(|line| !line.is_pinned);
        let find = |is_it: &dyn Fn(&Line) -> bool| self.lines.iter().position(is_it);
        let is_on_gpu = |line: &Line| matches!(line.identity, Identity::Lane(key, _) if key.operations_of().is_some());
        let same = was.and_then(|was| {
            let process =
                |line: &Line| matches!((line.group, was.group), (Node::Process(a), Node::Group(b, _)) if a == b);
            find(&|line| line.identity == was.identity)
                .or_else(|| find(&|line| line.fold == was.fold))
                .or_else(|| find(&|line| line.group == was.group))
                .or_else(|| find(&process))
        });
        self.current = same.or_else(|| find(&is_on_gpu)).unwrap_or(0);
        if was_in_sight { self.scroll_to_current() } else { self.scroll_by(0) }
    }

    fn is_folded(&self, node: Node, by_default: Compaction) -> bool {
        self.folds.get(&node).copied().unwrap_or(by_default != Compaction::Nothing && self.compaction >= by_default)
    }

    fn build(&self, document: &Document, filter: Option<&Matches>) -> Vec<Line> {
        let processes: Vec<&[Group]> = document.groups.chunk_by(|a, b| a.process == b.process).collect();
        let first_with_work = processes.iter().position(|groups| groups.iter().any(has_work)).unwrap_or(0);
        let mut lines = Vec::new();
        for (position, groups) in processes.iter().enumerate() {
            let (process, mut inner) = (groups[0].process, Vec::new());
            // Threads that never call CUDA would only push the GPU off the screen.
            let mut groups: Vec<&Group> = groups.iter().collect();
            groups.sort_by_key(|group| {
                let is_idle_thread = matches!(group.owner, Owner::Thread(_)) && !has_work(group);
                (is_idle_thread, self.lowered.contains(&Node::Group(process, group.owner)))
            });
            groups.into_iter().for_each(|group| self.add_group(document, group, filter, &mut inner));
            if filter.is_none() {
                self.add_counters(document, process, &mut inner);
            }
            let node = Node::Process(process);
            let mut overlap = self.line(Identity::Overlap(process), node, "", "overlap", Content::Overlap(process));
            if processes.len() == 1 {
                lines.extend(inner.into_iter().chain([overlap]));
                continue;
            }
            overlap.heading = document.process_title(process);
            let by_default = if position == first_with_work { Compaction::Nothing } else { Compaction::LaterProcesses };
            if self.is_folded(node, by_default) {
                overlap.hidden = inner.extract_if(.., |line| !line.is_pinned).count();
            }
            lines.extend([overlap].into_iter().chain(inner));
        }
        lines
    }

    fn line(&self, identity: Identity, group: Node, heading: &str, title: &str, content: Content) -> Line {
        let is_pinned = self.pins.contains(&identity);
        Line {
            content,
            heading: heading.to_owned(),
            title: title.to_owned(),
            hidden: 0,
            is_pinned,
            identity,
            group,
            fold: group,
        }
    }

    fn add_group(&self, document: &Document, group: &Group, filter: Option<&Matches>, lines: &mut Vec<Line>) {
        let (process, owner) = (group.process, group.owner);
        let node = Node::Group(process, owner);
        let line = |identity, title: &str, content| self.line(identity, node, &group.title, title, content);
        let key = |row: &Row| document.trace.track(row.lane.track).key;
        let line_of = |row: &Row| line(Identity::Lane(key(row), row.lane.lane), &row.title, Content::Spans(row.lane));
        let rows: Vec<&Row> =
            group.rows.iter().filter(|row| filter.is_none_or(|filter| filter.has_any(row.lane))).collect();
        let flame = document.flame_of(group).filter(|_| filter.is_none());
        let mut sampled = flame.map(|flame| self.sampled_lines(document, group, flame)).unwrap_or_default();
        if rows.is_empty() && sampled.is_empty() {
            return;
        }
        let lanes_of = |layer| Vec::from_iter(group.rows.iter().filter(|row| row.layer == layer).map(|row| row.lane));
        let work = lanes_of(Layer::Work);
        let is_device = matches!(owner, Owner::Device(_));

        let by_default =
            if work.is_empty() && !is_device { Compaction::ThreadsWithoutCalls } else { Compaction::Nothing };
        if self.is_folded(node, by_default) {
            let mut summary = match (rows.iter().find(|row| row.layer == Layer::Work), flame) {
                _ if is_device => {
                    let notes = lanes_of(Layer::Notes);
                    line(Identity::Running(process, owner), "running", Content::Running { work, notes })
                }
                (Some(calls), _) => line_of(calls),
                (None, Some(flame)) => Line { fold: node, ..self.sampled_line(group, flame, FlameRow::Folded) },
                (None, None) => line_of(rows[0]),
            };
            let sampled_rows = flame.map_or(0, |flame| document.flames[flame].rows().count());
            summary.hidden = rows.len() + sampled_rows - usize::from(!is_device);
            let pinned: Vec<Line> = rows
                .iter()
                .map(|row| line_of(row))
                .chain(sampled)
                .filter(|line| line.is_pinned && line.identity != summary.identity)
                .collect();
            return lines.extend([summary].into_iter().chain(pinned));
        }

        for track in rows.chunk_by(|a, b| a.lane.track == b.lane.track) {
            if track[0].layer > Layer::Ranges {
                lines.append(&mut sampled);
            }
            let by_default = match (key(track[0]).place, track[0].layer) {
                // Operations that overlap on a stream don't nest, so the first lane can't stand for the rest.
                (Place::Stream(_), Layer::Work) => Compaction::Nothing,
                (Place::Stream(_), _) | (_, Layer::PythonFrames | Layer::Notes) => Compaction::PythonAndNotes,
                _ => Compaction::AllNesting,
            };
            let fold = if track.len() > 1 { Node::Track(key(track[0])) } else { node };
            let is_folded = track.len() > 1 && self.is_folded(fold, by_default);
            for (depth, row) in track.iter().enumerate() {
                let mut line = Line { fold, ..line_of(row) };
                if depth == 0 && is_folded {
                    line.hidden = track.len() - 1;
                } else if depth > 0 && !line.is_pinned {
                    line.title.clear();
                }
                lines.extend((depth == 0 || !is_folded || line.is_pinned).then_some(line));
            }
        }
        lines.append(&mut sampled);
        if is_device && filter.is_none() {
            let copying: Vec<LaneRef> =
                work.iter().copied().filter(|&lane| document.throughput.has_copies(lane)).collect();
            let queuing: Vec<LaneRef> = work.iter().copied().filter(|&lane| document.queues.has_waits(lane)).collect();
            lines.extend(
                (!queuing.is_empty()).then(|| line(Identity::Queue(process, owner), "queued", Content::Queue(queuing))),
            );
            lines.extend(
                (!copying.is_empty())
                    .then(|| line(Identity::Copies(process, owner), "copying", Content::Copies(copying))),
            );
            lines.extend(self.series_lines(document, node, &group.title, process, Some(owner)));
        }
    }

    fn sampled_line(&self, group: &Group, flame: usize, row: FlameRow) -> Line {
        let (process, owner) = (group.process, group.owner);
        let title = match row {
            FlameRow::Folded | FlameRow::Depth(0) => "sampled",
            FlameRow::Depth(_) => "",
            FlameRow::State => "state",
        };
        let (identity, content) = (Identity::Sampled(process, owner, row), Content::Sampled(flame, row));
        let line = self.line(identity, Node::Group(process, owner), &group.title, title, content);
        Line { fold: Node::Samples(process, owner), ..line }
    }

    fn sampled_lines(&self, document: &Document, group: &Group, flame: usize) -> Vec<Line> {
        let rows = [FlameRow::Folded].into_iter().chain(document.flames[flame].rows());
        let mut lines: Vec<Line> = rows.map(|row| self.sampled_line(group, flame, row)).collect();
        let is_folded = self.is_folded(lines[0].fold, Compaction::PythonAndNotes);
        lines[0].hidden = if is_folded { lines.len() - 1 } else { 0 };
        let stands_for_all = |line: &Line| line.content == Content::Sampled(flame, FlameRow::Folded);
        lines.retain(|line| line.is_pinned || stands_for_all(line) == is_folded);
        lines
    }

    fn series_lines(
        &self,
        document: &Document,
        group: Node,
        heading: &str,
        process: ProcessId,
        owner: Option<Owner>,
    ) -> Vec<Line> {
        let own = document.series.iter().enumerate().filter(|(_, it)| (it.process, it.owner) == (process, owner));
        own.map(|(index, it)| self.line(Identity::Series(index), group, heading, &it.title, Content::Series(index)))
            .collect()
    }

    /// They stay folded however much room there is, since a trace may have hundreds.
    fn add_counters(&self, document: &Document, process: ProcessId, lines: &mut Vec<Line>) {
        const MOST_LISTED: usize = 20;
        let node = Node::Counters(process);
        let mut counters = self.series_lines(document, node, "counters", process, None);
        if counters.is_empty() {
            return;
        }
        let is_folded = self.folds.get(&node).copied().unwrap_or(true);
        let hidden: Vec<Line> = counters.extract_if(.., |line| is_folded && !line.is_pinned).collect();
        let names: Vec<&str> = hidden.iter().take(MOST_LISTED).map(|line| &line.title[..]).collect();
        let head = self.line(Identity::Counters(process), node, "counters", "", Content::Counters(names.join(", ")));
        lines.extend([Line { hidden: hidden.len(), ..head }].into_iter().chain(counters));
    }

    /// The pinned lines that stay at the top, and whether the overlap row stays at the bottom.
    fn fixed(&self) -> (usize, bool) {
        let pinned = self.lines.iter().take_while(|line| line.is_pinned).count().min(self.room / 2);
        let ends_in_overlap = self
            .lines
            .last()
            .is_some_and(|line| line.heading.is_empty() && matches!(line.content, Content::Overlap(_)));
        (pinned, ends_in_overlap && self.room > 2 && self.lines.len() > pinned)
    }

    /// The range of lines that scrolls, and how many of them fit.
    fn scrolling(&self) -> (std::ops::Range<usize>, usize) {
        let (pinned, keeps_last) = self.fixed();
        (pinned..self.lines.len() - usize::from(keeps_last), self.room - pinned - usize::from(keeps_last))
    }

    /// Indices of the lines on screen, from the top.
    pub fn shown(&self) -> Vec<usize> {
        let (lines, room) = self.scrolling();
        (0..lines.start).chain(lines.clone().skip(self.scroll).take(room)).chain(lines.end..self.lines.len()).collect()
    }

    /// How many lines are scrolled away above and below.
    pub fn out_of_sight(&self) -> (usize, usize) {
        let (lines, room) = self.scrolling();
        (self.scroll, lines.len().saturating_sub(self.scroll + room))
    }

    pub fn scroll_by(&mut self, lines: isize) {
        let (range, room) = self.scrolling();
        self.scroll = self.scroll.saturating_add_signed(lines).min(range.len().saturating_sub(room));
    }

    pub fn scroll_to_current(&mut self) {
        let (lines, room) = self.scrolling();
        if self.current >= lines.start && room > 0 {
            let place = self.current - lines.start;
            self.scroll = self.scroll.max((place + 1).saturating_sub(room)).min(place);
        }
        self.scroll_by(0);
    }

    pub fn lane(&self) -> Option<LaneRef> {
        match self.lines.get(self.current)?.content {
            Content::Spans(lane) => Some(lane),
            _ => None,
        }
    }

    pub fn flame_row(&self) -> Option<(usize, FlameRow)> {
        match self.lines.get(self.current)?.content {
            Content::Sampled(flame, row) => Some((flame, row)),
            _ => None,
        }
    }

    /// False if the lane is folded away or filtered out.
    pub fn move_to(&mut self, lane: LaneRef) -> bool {
        let found = self.lines.iter().position(|line| line.content == Content::Spans(lane));
        self.current = found.unwrap_or(self.current);
        self.scroll_to_current();
        found.is_some()
    }

    pub fn unfold(&mut self, key: TrackKey, lane: u32) {
        let around = [Node::Process(key.process), Node::Group(key.process, Owner::of(key.place))];
        self.folds.extend(around.into_iter().chain((lane > 0).then_some(Node::Track(key))).map(|node| (node, false)));
    }

    fn toggle(&mut self, node: Node) {
        let is_folded =
            self.lines.iter().any(|line| line.fold == node && line.hidden > 0) || self.folds.get(&node) == Some(&true);
        self.folds.insert(node, !is_folded);
    }

    pub fn toggle_nearest_fold(&mut self) {
        self.lines.get(self.current).map(|line| line.fold).into_iter().for_each(|node| self.toggle(node));
    }

    pub fn toggle_group_fold(&mut self) {
        self.lines.get(self.current).map(|line| line.group).into_iter().for_each(|node| self.toggle(node));
    }

    pub fn toggle_pin(&mut self) {
        if let Some(line) = self.lines.get(self.current)
            && !self.pins.remove(&line.identity)
        {
            self.pins.insert(line.identity);
        }
    }
}

fn has_work(group: &Group) -> bool {
    group.rows.iter().any(|row| row.layer == Layer::Work)
}

/// The threads of one process that don't fit above its GPUs. The main thread stays, and then those with the most calls.
fn crowded_out(document: &Document, groups: &[Group], room: usize) -> Vec<Node> {
    const COUNTERS: usize = 2;
    let folded_lines = |group: &Group| {
        let series = document.series.iter().filter(|it| (it.process, it.owner) == (group.process, Some(group.owner)));
        let tracks = group.rows.iter().filter(|row| row.lane.lane == 0);
        tracks.count() + series.count() + usize::from(document.flame_of(group).is_some())
    };
    let (mut threads, devices): (Vec<&Group>, Vec<&Group>) =
        groups.iter().filter(|group| has_work(group)).partition(|group| matches!(group.owner, Owner::Thread(_)));
    let main = Owner::Thread(ThreadId(document.trace.meta.process(groups[0].process).pid.unwrap_or(0)));
    threads.sort_by_cached_key(|thread| {
        let calls = thread.rows.iter().filter(|row| row.layer == Layer::Work);
        (thread.owner != main, Reverse(calls.map(|row| row.lane.get(&document.trace).len()).sum::<usize>()))
    });
    let for_devices: usize = devices.into_iter().map(|device| folded_lines(device) + COUNTERS).sum();
    // One line is the overlap row's.
    let for_threads = room.saturating_sub(for_devices + 1).max(room / 2);
    let mut taken = 0;
    let fitting = threads.iter().take_while(|thread| {
        taken += folded_lines(thread);
        taken <= for_threads
    });
    threads.iter().skip(fitting.count().max(1)).map(|thread| Node::Group(thread.process, thread.owner)).collect()
}
