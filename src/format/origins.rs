//! Where spans came from, in words, for exports. Working that out takes more than a trace's formats know, so the caller
//! supplies it.

use crate::trace::{SpanRef, Trace};

/// Each is empty where it is unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub line: String,
    pub operator: String,
    pub module: String,
}

/// The default knows of no span's.
#[derive(Debug, Clone, Default)]
pub struct Origins {
    pub all: Vec<Origin>,
    /// By `SpanId`, an index into `all`.
    pub of_span: Vec<Option<u32>>,
}

impl Origins {
    #[inline]
    pub(super) fn index_of(&self, trace: &Trace, span: SpanRef) -> Option<usize> {
        self.of_span.get(trace.id_of(span).index())?.map(|index| index as usize)
    }
}
