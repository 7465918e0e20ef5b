//! Where each call, GPU operation and stretch of host time comes from, as one stack, whatever the source.
//!
//! A recording states a call's stack. An import has Python frames, modules and operators as spans around the call, and
//! `nesting` turns those into stacks of the same form. `costs` adds up time by stack, and `groups` by line, operator
//! and so on.

mod code;
mod costs;
mod groups;
mod nesting;
mod outline;

use foldhash::HashMap;

pub use self::code::Code;
pub use self::costs::Cost;
pub use self::groups::{By, Group, KernelClass, Key, groups};
pub(crate) use self::groups::{class_of, line_alone};
use self::nesting::Nesting;
use self::outline::Outline;
pub use self::outline::SourcePlace;
pub use crate::execution::is_users;
use crate::trace::{Frame, FrameId, Interval, Nanos, Position, SiteInterner, SpanRef, StackId, Tables, Trace};

pub const ALL_TIME: Interval = Interval::new(Nanos(i64::MIN), Nanos::MAX);

/// Its methods take the trace that it was made from.
#[derive(Debug, Clone)]
pub struct Sites {
    /// The trace's frames and stacks under their own ids, and then those made from spans.
    tables: Tables,
    nesting: Nesting,
    /// By `StackId`.
    outlines: Vec<Outline>,
    /// A stated stack that lacks operators, continued by those of the spans around its call.
    continued: HashMap<[StackId; 2], StackId>,
}

impl Sites {
    pub fn of(trace: &Trace) -> Self {
        let Tables { frames, stacks, .. } = &trace.tables;
        let mut tables = Tables { frames: frames.clone(), stacks: stacks.clone(), ..Tables::default() };
        let mut interner = SiteInterner::default();
        let nesting = Nesting::of(trace, &mut tables, &mut interner);
        let mut sites = Self { outlines: Outline::of_all(&tables), tables, nesting, continued: HashMap::default() };
        if !trace.tables.sites.is_empty() && !sites.nesting.is_empty() {
            sites.continue_stated_stacks(trace, &mut interner);
        }
        sites
    }

    /// Under `emit_nvtx`, a recorded call has its lines in its stack and its operators in the ranges around it.
    fn continue_stated_stacks(&mut self, trace: &Trace, interner: &mut SiteInterner) {
        let threads = trace.tracks_with_ids().filter(|(_, track)| track.key.calls_of().is_some());
        for (call, _) in threads.flat_map(|(track, _)| trace.spans_of(track)) {
            let [Some(stated), Some(around)] = self.stated_and_around(trace, call) else { continue };
            if self.operator(stated).is_none() && !self.continued.contains_key(&[stated, around]) {
                let is_operator = |frame: &&Frame| frame.position == Position::Operator;
                let operators: Vec<Frame> =
                    self.frames(around).filter(is_operator).take(nesting::DEEPEST).cloned().collect();
                let push = |caller, frame| interner.push(&mut self.tables, Some(caller), frame);
                let whole = operators.into_iter().rev().fold(stated, push);
                self.continued.insert([stated, around], whole);
            }
        }
        self.outlines = Outline::of_all(&self.tables);
    }

    fn stated_and_around(&self, trace: &Trace, call: SpanRef) -> [Option<StackId>; 2] {
        let (span, key) = (trace.span(call), trace.track(call.track).key);
        // The middle, since the clocks of calls and operators may differ a little.
        [stated(trace, call), self.nesting.at(key.process, key.place, span.time.start + span.time.duration() / 2)]
    }

    /// The stack of a call, or of a GPU operation. A graph's node has its own; any other has its call's.
    pub fn stack_of(&self, trace: &Trace, span: SpanRef) -> Option<StackId> {
        if trace.track(span.track).key.calls_of().is_none() {
            return stated(trace, span).or_else(|| self.stack_of(trace, trace.call_of(span)?));
        }
        match self.stated_and_around(trace, span) {
            [Some(stated), Some(around)] => Some(self.continued.get(&[stated, around]).copied().unwrap_or(stated)),
            [stated, around] => stated.or(around),
        }
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> + Clone {
        self.tables.frames_from(Some(stack))
    }

    /// By `StackId`: the stack as far as its outermost frame that passes the test. Each frame is tested once.
    pub fn as_far_as(&self, test: impl Fn(FrameId, &Frame) -> bool) -> Vec<Option<StackId>> {
        let passes: Vec<bool> =
            (0..).map(FrameId).zip(&self.tables.frames).map(|(id, frame)| test(id, frame)).collect();
        let mut found: Vec<Option<StackId>> = Vec::with_capacity(self.tables.stacks.len());
        for (id, stack) in (0..).map(StackId).zip(&self.tables.stacks) {
            let outer = stack.caller.and_then(|caller| *found.get(caller.index())?);
            found.push(outer.or(passes[stack.frame.index()].then_some(id)));
        }
        found
    }

    /// The user's innermost frame.
    pub fn own_frame(&self, stack: StackId) -> Option<FrameId> {
        self.outlines[stack.index()].own
    }

    /// Its `frames` and `stacks` are those that the ids here refer to.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The user's innermost line, with the library's innermost function if the call came from inside one.
    pub fn place(&self, stack: StackId) -> Option<SourcePlace> {
        self.outlines[stack.index()].place(&self.tables)
    }

    pub fn has_place(&self, stack: StackId) -> bool {
        self.outlines[stack.index()].has_place()
    }

    /// The innermost one, which is what PyTorch's profiler charges a kernel to.
    pub fn operator(&self, stack: StackId) -> Option<&Frame> {
        self.outlines[stack.index()].operator.map(|frame| &self.tables.frames[frame.index()])
    }

    /// The names of the modules around it, outermost first and joined by dots.
    pub fn module_path(&self, stack: StackId) -> Option<String> {
        let modules = self.frames(self.outlines[stack.index()].module?).filter(|it| it.position == Position::Module);
        let mut names: Vec<&str> = modules.take(nesting::DEEPEST).map(|module| &module.function[..]).collect();
        names.reverse();
        Some(names.join("."))
    }
}

fn stated(trace: &Trace, span: SpanRef) -> Option<StackId> {
    Some(trace.tables.sites.get(trace.label(&trace.span(span)).site?.index())?.stack)
}
