//! The arguments that keep part of a trace.

use crate::trace::{Nanos, Selection};

#[derive(Debug, Clone, clap::Args)]
pub struct SelectionOptions {
    /// Keep the host's ranges of this name, with the GPU work that their calls launched
    #[arg(long, value_name = "NAME", help_heading = "Part of a trace")]
    range: Option<String>,
    /// Keep what comes after this time, counted from the first span: 1.5s, 20ms
    #[arg(long, value_name = "TIME", help_heading = "Part of a trace")]
    from: Option<Nanos>,
    /// Keep what comes before this time
    #[arg(long, value_name = "TIME", help_heading = "Part of a trace")]
    to: Option<Nanos>,
}

impl SelectionOptions {
    pub fn selection(&self) -> Selection {
        Selection { range: self.range.clone(), from: self.from, to: self.to }
    }
}
