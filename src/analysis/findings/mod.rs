//! What time is put down to. Each cause is one file, which says how to recognise it and how its fix rewrites the
//! program, and one row in the table below. Its words are in `report`.

mod aside;
mod blame;
mod blocking_copy;
mod capture;
mod episodes;
mod excerpt;
mod excess;
mod finding;
mod neighbours;
mod pricing;
mod recorder;

mod allocation;
mod autotuning;
mod compilation;
mod copy_engine_busy;
mod data_loading;
mod default_stream;
mod device_full;
mod explicit_sync;
mod garbage_collection;
mod gpu_bound;
mod host_bound;
mod host_code;
mod host_function;
mod implicit_sync;
mod kernel_choice;
mod launch_bound;
mod module_load;
mod page_faults;
mod pageable_copy;
mod queue_full;
mod repeated_setup;
mod serial_copy;
mod shared_gpu;
mod shared_hardware_queue;
mod straggler;
mod sync_copy;

pub use self::allocation::Allocated;
pub use self::blame::{Blame, Case};
use self::blocking_copy::BlockingCopy;
pub use self::capture::Obstacles;
use self::episodes::{Episode, Host, Source};
pub use self::explicit_sync::Asker;
pub use self::finding::{Circumstances, Detail, Finding, Library};
pub use self::kernel_choice::SlowChoice;
pub use self::launch_bound::launch_gap;
pub use self::pageable_copy::RateSource;
pub use self::pricing::{Baseline, Fix, Priced, find, price, rank, try_fixes};
pub use self::repeated_setup::Made;
pub use self::shared_gpu::most_processes;
pub use self::straggler::Slowness;
use super::explain::CriticalPath;
use crate::execution::{Evidence, Execution, Meaning, Wait};
use crate::model::{CallIndex, Rewrite, WorkIndex};
use crate::trace::{Interval, Nanos, Trace};

macro_rules! causes {
    ($($(#[$doc:meta])* $cause:ident, $key:literal, $family:ident, $diagnosis:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause {
            $($(#[$doc])* $cause,)*
        }

        const TABLE: &[(Cause, &str, Family, &dyn Diagnosis)] = &[$((Cause::$cause, $key, Family::$family, &$diagnosis),)*];
    };
}

// Where two causes would claim one call, delay or stretch of time, the earlier row has it. Rewrites are applied in this order too.
causes! {
    Straggler,           "straggler",             Imbalance, straggler::Straggler;
    Autotuning,          "autotuning",            Overhead,  autotuning::Autotuning;
    Compilation,         "compilation",           Overhead,  compilation::Compilation;
    DataLoading,         "data_loading",          Overhead,  data_loading::DataLoading;
    GarbageCollection,   "garbage_collection",    Overhead,  garbage_collection::GarbageCollection;
    RepeatedSetup,       "repeated_setup",        Overhead,  repeated_setup::RepeatedSetup;
    Allocation,          "allocation",            Overhead,  allocation::Allocation;
    PageFaults,          "page_faults",           Slowdown,  page_faults::PageFaults;
    SharedGpu,           "shared_gpu",            Slowdown,  shared_gpu::SharedGpu;
    KernelChoice,        "kernel_choice",         Slowdown,  kernel_choice::KernelChoice;
    QueueFull,           "queue_full",            Capacity,  queue_full::QueueFull;
    ImplicitSync,        "implicit_sync",         Wait,      implicit_sync::ImplicitSync;
    ExplicitSync,        "explicit_sync",         Wait,      explicit_sync::ExplicitSync;
    SyncCopy,            "sync_copy",             Wait,      sync_copy::SyncCopy;
    PageableCopy,        "pageable_copy",         Wait,      pageable_copy::PageableCopy;
    DefaultStream,       "default_stream",        Wait,      default_stream::DefaultStream;
    SharedHardwareQueue, "shared_hardware_queue", Wait,      shared_hardware_queue::SharedHardwareQueue;
    SerialCopy,          "serial_copy",           Wait,      serial_copy::SerialCopy;
    HostFunction,        "host_function",         Wait,      host_function::HostFunction;
    HostCode,            "host_code",             Overhead,  host_code::HostCode;
    LaunchBound,         "launch_bound",          Overhead,  launch_bound::LaunchBound;
    ModuleLoad,          "module_load",           Overhead,  module_load::ModuleLoad;
    DeviceFull,          "device_full",           Capacity,  device_full::DeviceFull;
    CopyEngineBusy,      "copy_engine_busy",      Capacity,  copy_engine_busy::CopyEngineBusy;
    HostBound,           "host_bound",            Work,      host_bound::HostBound;
    GpuBound,            "gpu_bound",             Work,      gpu_bound::GpuBound;
    /// The microseconds between a launch or an operation's end and the start of the next. Never a finding.
    Latency,             "latency",               Remainder, NoFinding;
    /// Nothing in the trace accounts for it. Never a finding.
    Unknown,             "unknown",               Remainder, NoFinding;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Its fix takes away a wait between host and GPU, or between streams.
    Wait,
    /// Its fix takes away time on the host.
    Overhead,
    /// Its fix evens out the ranks. Its time is that of other causes, on the late rank.
    Imbalance,
    /// Work ran more slowly than it could. By how much isn't known, so there is no fix to replay.
    Slowdown,
    /// Something that streams share was in use. There is no fix to replay.
    Capacity,
    /// The program's own work.
    Work,
    /// Time on the critical path that is none of those.
    Remainder,
}

impl Cause {
    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn family(self) -> Family {
        TABLE[self as usize].2
    }

    pub fn has_fix(self) -> bool {
        matches!(self.family(), Family::Wait | Family::Overhead | Family::Imbalance)
    }

    pub fn of_key(key: &str) -> Option<Self> {
        Self::all().find(|cause| cause.key() == key && cause.family() != Family::Remainder)
    }

    pub fn all() -> impl ExactSizeIterator<Item = Self> + Clone {
        TABLE.iter().map(|row| row.0)
    }

    fn diagnosis(self) -> &'static dyn Diagnosis {
        TABLE[self as usize].3
    }
}

impl serde::Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}

/// One call or operation that a cause cost time.
#[derive(Debug, Clone, Copy)]
struct Instance {
    /// The call to change.
    call: CallIndex,
    /// Where it is an operation that was held, and not the call.
    operation: Option<WorkIndex>,
    time: Nanos,
    evidence: Evidence,
}

impl Instance {
    fn of_call(call: CallIndex, time: Nanos, evidence: Evidence) -> Self {
        Self { call, operation: None, time, evidence }
    }
}

/// Time that a cause took from one operation, or that the operation took from its stream.
#[derive(Debug, Clone, Copy)]
pub struct Slowed {
    pub work: WorkIndex,
    pub time: Nanos,
    evidence: Evidence,
}

/// Whether an earlier cause has any of this time.
type IsTaken<'a> = &'a dyn Fn(Interval) -> bool;

/// How to recognise one cause, and how to fix it. Each method has a default, for a cause that has no such part.
trait Diagnosis: Sync {
    /// The stretches of a thread's time that it accounts for. Its fix takes them out.
    fn episodes(&self, _: &Host, _: IsTaken) -> Vec<Episode> {
        Vec::new()
    }

    /// The steady operations of one part whose time it accounts for.
    fn slowed(&self, _: &Trace, _: &Execution, _part: usize) -> Vec<Slowed> {
        Vec::new()
    }

    /// Whether the fix would change this call, whether or not it blocked this time. Launches that didn't block aren't
    /// asked about.
    fn claims(&self, _: &Execution, _: CallIndex, _: Option<BlockingCopy>) -> bool {
        false
    }

    /// Whether the time in a call counts under this cause on the critical path. `is_claimed` is by this cause.
    fn explains_call(&self, execution: &Execution, call: CallIndex, is_claimed: bool) -> bool {
        is_claimed && execution.why(call).is_some()
    }

    /// The same for the time of a copy or a memset, and the delay before it.
    fn explains_transfer(&self, _: &Execution, _: WorkIndex, _: &Meaning) -> bool {
        false
    }

    /// Whether this cause kept an operation waiting after its own stream was ready.
    fn explains_hold(&self, _: &Execution, _: WorkIndex, _: Wait) -> bool {
        false
    }

    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        case.blocked_claims(cause).chain(case.holds(cause)).chain(case.slowed_by(cause)).for_each(found);
    }

    /// Host time that it counts too, whichever cause has it.
    fn shared_episodes(&self, _: &Case, _: &mut dyn FnMut(&Episode)) {}

    /// Instances that count only on the critical path.
    fn instances_on_path(&self, _: &Case, _: &CriticalPath, _: &mut dyn FnMut(Instance)) {}

    /// A finding that is the critical path's own time, and has no instances.
    fn of_path(&self, _: &Case, _: &CriticalPath) -> Option<Finding> {
        None
    }

    /// Whether it is a cost of starting up, which a longer run wouldn't pay again.
    fn is_one_off(&self, case: &Case, instance: &Instance) -> bool {
        instance.operation.is_none() && case.is_one_off(instance.call)
    }

    /// Whether the finding is worth listing. Most causes take a little time in any busy program.
    fn matters(&self, case: &Case, finding: &Finding) -> bool {
        finding.blocked >= case.steady_wall() / 100
    }

    /// Adds what the wording of its remedy needs, beyond what every finding has.
    fn describe(&self, _: &Case, _: &mut Finding) {}

    /// The fix for its one-off instances, or for its steady ones.
    fn rewrite<'a>(&self, _: Case<'a>, _one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        None
    }

    /// Where the trace lacks a figure that the fix needs: the fix at its most hopeful. `rewrite` is then its least.
    fn best_rewrite<'a>(&self, _: Case<'a>, _: &Finding) -> Option<Box<dyn Rewrite + 'a>> {
        None
    }
}

struct NoFinding;

impl Diagnosis for NoFinding {}
