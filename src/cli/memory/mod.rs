//! Ends a command with advice when memory runs out, where it would otherwise abort or be killed by the kernel.
//!
//! Memory runs out in two ways. Under `ulimit -v` or `ulimit -d` a request is refused, which `allocator` sees.
//! Otherwise Linux grants every request, and kills a process once too many pages are touched; `gauge` sees that coming.
//!
//! Both end in [`run_out`], which runs no destructors. No output is left half written, since a file gets its name only
//! when it is whole.

mod allocator;
mod gauge;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{panic, thread};

pub use allocator::Allocator;

use super::BAD_INPUT;
use crate::tui;

const USUAL_ADVICE: &str = "error: out of memory; keep a part of the trace with --from and --to. A single .cuwhy file \
    is then read only in part, and any other input is still read whole first\n";

/// Gives the exit status, and may wait for it. It must not allocate.
type Status = Box<dyn Fn() -> u8 + Send>;

static ENDING: Mutex<Option<(String, Status)>> = Mutex::new(None);
static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);

/// Covers what [`Allocator`] can't see alone.
pub fn guard() {
    allocator::fit_address_limit();
    allocator::reuse_freed_memory();
    // Starting a thread and making a zstd context panic when they are refused memory.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| if allocator::was_refused() { run_out() } else { report(panic) }));
    thread::spawn(|| gauge::wait_until_short().map(|()| run_out()));
}

/// For a command to which the usual advice doesn't apply.
pub fn advise(advice: &str) {
    end_with(format!("error: out of memory; {advice}\n"), || BAD_INPUT);
}

/// Replaces both the message and the exit status.
pub fn end_with(message: String, status: impl Fn() -> u8 + Send + 'static) {
    let ending = Some((message, Box::new(status) as Status));
    *ENDING.lock().expect("nothing panics with it") = ending;
}

/// Once one thread has run out, stops the caller for good.
#[inline]
pub fn yield_if_run_out() {
    if HAS_RUN_OUT.load(Ordering::Relaxed) {
        run_out();
    }
}

/// Never allocates. Of several threads that come here, the first speaks and the rest wait for the exit.
pub fn run_out() -> ! {
    if HAS_RUN_OUT.swap(true, Ordering::SeqCst) {
        loop {
            thread::sleep(Duration::MAX);
        }
    }
    tui::give_terminal_back();
    let ending = ENDING.lock().ok().and_then(|mut ending| ending.take());
    let message = ending.as_ref().map_or(USUAL_ADVICE, |(message, _)| message);
    let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
    signal_hook::low_level::exit(ending.as_ref().map_or(BAD_INPUT, |(_, status)| status()).into())
}
