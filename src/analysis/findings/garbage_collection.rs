//! Python's collector stopped the thread after the warm-up. With the fix, it doesn't run.

use super::{Diagnosis, Episode, Host, IsTaken, Source};
use crate::trace::ThreadState;

pub struct GarbageCollection;

impl Diagnosis for GarbageCollection {
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        let collecting = host.code().filter(|(code, _)| code.state == ThreadState::CollectingGarbage);
        collecting.map(|(code, time)| Episode::stated(time, Source::Code { line: None, stack: code.stack })).collect()
    }
}
