//! Every threshold by which a timing is read as evidence, with its reason. Figures are from an H100, and leave room
//! for slower GPUs and hosts.

use crate::trace::{Bytes, Nanos};

/// How far past a call's return the end of its work may appear to be, since the two clocks differ.
pub const CLOCK_SLACK: Nanos = Nanos::micros(3);

/// No call takes this long unless it waits or does real work. A launch takes 3 to 10 µs.
pub const LONG_CALL: Nanos = Nanos::micros(50);

/// A sync with nothing to wait for returns within this.
pub const IDLE_SYNC: Nanos = Nanos::micros(5);

/// A sync that returns later than this after the last recorded work waited for something that the trace lacks.
/// Waking takes a few microseconds, or over a hundred if the thread slept.
pub const LONGEST_WAKE: Nanos = Nanos::micros(200);

/// An operation that was already queued starts within this of the end of the one before.
pub const BACK_TO_BACK: Nanos = Nanos::micros(5);

/// A start that is later than this may have been held by something.
pub const SUSPICIOUS_DELAY: Nanos = Nanos::micros(8);

/// A launch reaches the GPU within this, so work that ends later than this after it had it queued behind.
pub const LONGEST_SUBMISSION: Nanos = Nanos::micros(20);

/// An operation that starts later than this after it could have was surely held by something.
pub const LONGEST_LATENCY: Nanos = Nanos::micros(30);

/// A kernel's first blocks start as the last blocks of the one before are leaving, so their spans overlap by this much.
pub const KERNEL_OVERLAP: Nanos = Nanos::micros(3);

/// The same for two copies on one engine.
pub const COPY_OVERLAP: Nanos = Nanos::micros(2);

/// Entries that a hardware queue holds, where a trace doesn't show it to hold more. It is the driver's figure.
pub const QUEUE_DEPTH: u32 = 1022;

/// A launch was held by a full queue if it took at least this long with at least this many operations queued. With
/// events between them, as few as 340 of a queue's entries are operations.
pub const FULL_QUEUE_SIGNS: [(Nanos, usize); 2] = [(Nanos::micros(8), 1000), (Nanos::micros(200), 256)];

/// This many queries in a row are a loop that waits, not a program that looks now and then.
pub const FEWEST_POLLS: u32 = 32;

/// Samples are a millisecond apart, so the start or the end of one may be this far out.
pub const SAMPLE_BLUR: Nanos = Nanos::micros(500);

/// A thread that callbacks wake is seen awake within this of the last kernel's end. JAX takes half a millisecond, and
/// the rest is the blur of samples.
pub const LONGEST_CALLBACK_WAKE: Nanos = Nanos::micros(1500);

/// This many sleeps that end with the GPU's work are no longer chance.
pub const FEWEST_SLEEPS: usize = 8;

/// Up to this size a copy is about a value, and how fast it moves doesn't matter.
pub const SMALL_COPY: Bytes = Bytes::kib(64);

/// From this size on a copy's duration is nearly all transfer, so it shows the link's rate.
pub const LARGE_COPY: Bytes = Bytes::mib(1);

/// Bytes a nanosecond that no thread can copy into the driver's staging buffers. A call that was faster didn't stage.
pub const FASTEST_STAGING: f64 = 200.0;

/// A kernel's first launch that takes this long, and this many usual launches, loaded its code.
pub const SLOW_FIRST_LAUNCH: (Nanos, i64) = (Nanos::micros(100), 20);

/// A framework's code takes less than this from one launch to the next. A longer gap is some other work.
pub const LONGEST_LAUNCH_GAP: Nanos = Nanos::millis(1);

/// How far from the run's length a replay with nothing changed may end, as a share of it, and still be believed.
pub const REPLAY_ERROR: f64 = 0.02;

/// Waits bound a run if taking them away would save this share of it.
pub const BOUND_BY_WAITS: f64 = 0.15;

/// A finding with less of the steady stretch than this is listed after the program's own work.
pub const LEADING_SHARE: f64 = 0.05;

/// Host and GPU are balanced if the less busy has this share of the other's time. A host's speed differs by a fifth
/// from one process to the next, so a finer verdict would flip between recordings.
pub const BALANCED: f64 = 0.8;
