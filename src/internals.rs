//! What the project's own tests and benchmarks need beyond the library. It may change in any release.
//!
//! Items are named one by one, so that the compiler still reports code that nothing uses.

pub mod execution {
    pub use crate::execution::tolerances::CLOCK_SLACK;
    pub use crate::execution::{Blocking, Evidence, Execution, Why};
}

pub mod model {
    pub use crate::model::{NodeIndex, Profile, Reason, Release, Role, Schedule, simulate};
}

pub mod record {
    pub use crate::record::Decoder;
}

pub mod scenario {
    pub use crate::scenario::{Plan, SourceFile, hazards};

    pub mod gallery {
        pub use crate::scenario::gallery::{ENTRIES, find};
    }
}

pub mod timeline {
    pub use crate::timeline::rows;
}

pub mod tui {
    pub use crate::tui::{App, Background, Colors, Document, Effect, Theme, live};

    pub mod keys {
        pub use crate::tui::keys::{Binding, SECTIONS, key_named};
    }
}
