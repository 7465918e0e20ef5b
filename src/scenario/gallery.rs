//! The built-in scenarios: the files in scenarios/, each followed by its fixed twins.

use super::{SourceFile, syntax};

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    text: &'static str,
}

#[derive(Debug, Clone)]
pub struct About {
    pub question: String,
    pub answer: String,
}

macro_rules! entries {
    ($($name:literal),* $(,)?) => {
        &[$(Entry { name: $name, text: include_str!(concat!("../../scenarios/", $name, ".ron")) }),*]
    };
}

pub const ENTRIES: &[Entry] = entries![
    "upload-then-compute",
    "stale-read",
    "pageable-download",
    "device-copy",
    "peer-copy",
    "cublas-dot",
    "cublas-dot-on-device",
    "cublas-peer",
    "compare-pageable",
    "compare-copied",
    "compare-pinned",
    "stencil",
    "host-timer",
    "host-timer-synced",
    "free-stalls",
    "free-locks-driver",
    "free-in-thread",
    "free-async",
    "allocate-in-loop",
    "one-stream",
    "many-streams",
    "device-filling",
    "priorities",
    "legacy-barrier",
    "non-blocking-streams",
    "per-thread-stream",
    "launch-blocking",
    "strided-pageable",
    "strided-pinned",
    "copy-in-line",
    "pipeline",
    "pipeline-pageable",
    "pipeline-sync-copy",
    "pipeline-device-sync",
    "pipeline-legacy",
    "pipeline-free",
    "tiny-launches",
    "tiny-graph",
    "full-queue",
    "hardware-queues",
    "more-hardware-queues",
    "host-function",
];

pub fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name == name)
}

impl Entry {
    pub fn source(&self) -> SourceFile {
        SourceFile::new(format!("{}.ron", self.name), self.text)
    }

    pub fn about(&self) -> About {
        let source = self.source();
        let scenario = syntax::parse(&source).expect("built-in scenarios are tested");
        // Prose is wrapped and indented in the file.
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        About { question: one_line(&scenario.question), answer: one_line(&scenario.answer) }
    }
}
