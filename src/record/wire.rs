//! What cuwhy and its injection library tell each other. Both compile this file, so it uses only std.
//!
//! cuwhy puts [`Settings`] in a folder, and each recorded process appends [`Record`]s to a capture of its own there.
//! A record is a tag and its fields, with numbers as LEB128. Any prefix of a capture can be read, which is what
//! survives a crash. Times are nanoseconds of `CLOCK_MONOTONIC`. Small codes are CUPTI's own.

use std::time::Duration;

/// Names the folder of settings and captures.
pub const FOLDER_VARIABLE: &str = "CUWHY_RECORDING";
pub const SETTINGS_FILE: &str = "settings";
pub const CAPTURE_EXTENSION: &str = "capture";
/// A capture's first bytes.
pub const MAGIC: &[u8] = b"cuwhy capture 1\n";
/// How often a process hands over what it has.
pub const FLUSH_PERIOD: Duration = Duration::from_millis(200);
/// Nanoseconds between two looks at a thread.
pub const SAMPLE_PERIOD: u64 = 1_000_000;
/// A process stops recording while CUPTI holds more than this in buffers that it hasn't handed back.
pub const MOST_BACKLOG_BYTES: usize = 256 << 20;
/// Ends each frame of a stack.
pub const FRAME_END: u8 = 0;

/// The frames of a stack record.
pub fn frames(stack: &[u8]) -> impl Iterator<Item = &[u8]> {
    stack.split(|&byte| byte == FRAME_END).filter(|frame| !frame.is_empty())
}

/// The time of `CLOCK_MONOTONIC`, which `Instant` keeps to itself.
pub extern "C" fn now() -> u64 {
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, seconds_and_nanos: &mut [i64; 2]) -> i32;
    }
    const CLOCK_MONOTONIC: i32 = 1;
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    /// The bytes end inside a record. The rest may still come.
    Cut,
    Damaged,
}

pub trait Wire<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &'a [u8]) -> Result<Self, Unreadable>;
}

impl Wire<'_> for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        // `take` refuses more than 63 bits, and one wild number must not cost the rest of the capture.
        let mut rest = (*self).min(i64::MAX as u64);
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        let mut value = 0;
        // Nine bytes hold 63 bits, so whatever is read also fits an i64.
        for shift in (0..63).step_by(7) {
            let byte = *input.split_off_first().ok_or(Unreadable::Cut)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Unreadable::Damaged)
    }
}

macro_rules! narrow_numbers {
    ($($number:ty),*) => {$(
        impl Wire<'_> for $number {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                u64::from(*self).put(out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
                u64::take(input)?.try_into().map_err(|_| Unreadable::Damaged)
            }
        }
    )*};
}

narrow_numbers!(bool, u8, u16, u32);

impl Wire<'_> for [u32; 3] {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|number| number.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        Ok([u32::take(input)?, u32::take(input)?, u32::take(input)?])
    }
}

impl<'a> Wire<'a> for &'a [u8] {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    fn take(input: &mut &'a [u8]) -> Result<Self, Unreadable> {
        let length = u32::take(input)? as usize;
        input.split_off(..length).ok_or(Unreadable::Cut)
    }
}

impl Wire<'_> for Vec<String> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|text| text.as_bytes().put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
        (0..u32::take(input)?).map(|_| Ok(String::from_utf8_lossy(Wire::take(input)?).into_owned())).collect()
    }
}

macro_rules! structs {
    ($($(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        pub struct $name { $($(#[$note])* pub $field: $type,)* }

        impl Wire<'_> for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self, Unreadable> {
                Ok(Self { $($field: Wire::take(input)?,)* })
            }
        }
    )*};
}

macro_rules! enums {
    ($(
        $(#[$about:meta])*
        pub enum $name:ident$(<$life:lifetime>)? {
            $($(#[$note:meta])* $tag:literal => $variant:ident $({ $($field:ident: $type:ty),* })?,)*
        }
    )*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name$(<$life>)? { $($(#[$note])* $variant $({ $($field: $type),* })?,)* }

        impl<'a> Wire<'a> for $name$(<$life>)? {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }

            #[inline]
            fn take(input: &mut &'a [u8]) -> Result<Self, Unreadable> {
                match u8::take(input)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::take(input)?),* })?),)*
                    _ => Err(Unreadable::Damaged),
                }
            }
        }
    )*};
}

structs! {
    #[derive(Debug, Clone)]
    pub struct Settings {
        /// Bytes of capture after which a process stops recording.
        pub size_limit: u64,
        /// Nothing is recorded before this time.
        pub not_before: u64,
        /// Wait for `cudaProfilerStart`.
        pub on_request: bool,
        /// Counted from the start of recording; 0 for no end.
        pub duration: u64,
        pub scope: Scope,
        /// The environment variables to report. No other leaves the process.
        pub variables: Vec<String>,
    }

    /// When and where the GPU did something.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Operation {
        pub start: u64,
        pub end: u64,
        pub device: u32,
        pub stream: u32,
        pub correlation: u32,
    }

    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Transfer {
        pub bytes: u64,
        pub direction: u8,
        pub from: u8,
        pub to: u8,
    }

    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub struct Launch {
        pub name: u32,
        pub grid: [u32; 3],
        pub block: [u32; 3],
        pub registers: u16,
        pub static_shared: u32,
        pub dynamic_shared: u32,
    }
}

enums! {
    /// What is recorded. The narrow ones cost least, and are handed over only when the process exits.
    pub enum Scope {
        1 => Everything,
        /// GPU operations and the calls that submit them.
        2 => Operations,
        /// The same without kernels.
        3 => Transfers,
    }

    pub enum Failure {
        1 => NoCupti,
        2 => CuptiTaken,
        3 => CuptiRefused,
        /// A fault in the library itself.
        4 => Fault,
    }

    /// What sites are without, in a release that the library doesn't know.
    pub enum SiteDetail {
        1 => PythonLines,
        2 => Operators,
        3 => Shapes,
    }

    pub enum Stop {
        1 => Requested,
        2 => DurationOver,
        3 => SizeLimit,
        /// See [`MOST_BACKLOG_BYTES`].
        4 => Backlog,
    }

    pub enum ThreadState {
        0 => Unknown,
        1 => Running,
        2 => Asleep,
        3 => WaitingForInterpreterLock,
        4 => CollectingGarbage,
    }

    /// Of managed memory.
    pub enum Paging {
        1 => BytesToDevice,
        2 => BytesToHost,
        3 => GpuFaults,
        4 => HostFaults,
    }

    /// A `name` or a `stack` is the id of an earlier `Name` or stack record.
    pub enum Record<'a> {
        /// The first record. `unix_time` is the wall clock at `time`.
        1 => Process { pid: u32, program: &'a [u8], host: &'a [u8], time: u64, unix_time: u64 },
        2 => Variable { name: &'a [u8], value: &'a [u8] },
        /// `driver` is as `cuDriverGetVersion` gives it.
        3 => Attached { driver: u32 },
        4 => Failed { failure: Failure, detail: &'a [u8] },
        /// `late` if the process may already have had work on the GPU.
        5 => Started { time: u64, late: bool },
        6 => Stopped { time: u64, reason: Stop },
        /// Everything that began before `complete_until` and has ended is in the capture.
        7 => Progress { time: u64, complete_until: u64 },
        /// Nothing more will be recorded.
        8 => Finished { time: u64 },
        /// Records of this stretch were lost.
        9 => Dropped { count: u64, start: u64, end: u64 },
        10 => Name { id: u32, text: &'a [u8] },
        11 => Call { start: u64, end: u64, thread: u32, correlation: u32, name: u32, result: u32 },
        12 => Kernel { on: Operation, launch: Launch },
        13 => Copy { on: Operation, transfer: Transfer },
        14 => Memset { on: Operation, bytes: u64, memory: u16 },
        15 => Overhead { start: u64, end: u64, thread: u32, kind: u32 },
        16 => Device { id: u32, name: &'a [u8], multiprocessors: u32, threads_per_multiprocessor: u32 },
        17 => Context { id: u32, device: u32, legacy_stream: u32 },
        /// `priority` holds the bits of an i32.
        18 => Stream { id: u32, context: u32, flag: u32, priority: u32 },
        19 => StreamName { stream: u32, name: &'a [u8] },
        /// `chosen` by the program through NVTX, rather than read from the system.
        20 => ThreadName { thread: u32, name: &'a [u8], chosen: bool },
        /// `event` is the program's handle. `stream` is 0 if it is unknown, or the event was recorded in a whole context.
        21 => EventRecorded { correlation: u32, event: u64, stream: u32 },
        /// A sync or a stream's wait. What it doesn't name is 0.
        22 => Awaited { correlation: u32, context: u32, stream: u32, event: u64 },
        /// Frames are as shown, innermost first.
        23 => PythonStack { id: u32, frames: &'a [u8] },
        /// Each frame is a return address within a file, a colon and the file's build id, both in hexadecimal,
        /// then a space and the file's path.
        24 => NativeStack { id: u32, frames: &'a [u8] },
        /// Comes before its call.
        25 => Caller { correlation: u32, stack: u32 },
        26 => RangeOpened { range: u64, time: u64, thread: u32, name: u32 },
        27 => RangeClosed { range: u64, time: u64 },
        /// Several copies that ran as one operation. The bytes are their sum.
        28 => CopyBatch { on: Operation, transfer: Transfer, copies: u64 },
        /// The context has only a part of its device.
        29 => GreenContext { id: u32 },
        30 => DeviceUuid { id: u32, uuid: &'a [u8] },
        /// What one multiprocessor holds at once. `shared` is in bytes.
        31 => DeviceLimits { id: u32, blocks: u32, registers: u32, shared: u32 },
        /// This and the next three define the stack `id` as a frame inside the stack `caller`, which is 0 for none.
        40 => PythonFrame { id: u32, caller: u32, function: &'a [u8], file: &'a [u8], line: u32 },
        41 => OperatorFrame { id: u32, caller: u32, name: &'a [u8], shapes: &'a [u8] },
        /// A `ModuleName` for `module` may come later.
        42 => ModuleFrame { id: u32, caller: u32, class: &'a [u8], module: u32 },
        43 => BackwardFrame { id: u32, caller: u32 },
        44 => ModuleName { module: u32, name: &'a [u8] },
        /// The call with this stack was captured as a node of a graph.
        45 => NodeCaptured { node: u64, stack: u32 },
        46 => NodeCloned { node: u64, original: u64 },
        /// The next operation is this node of an executable graph.
        47 => RunsNode { graph: u32, node: u64 },
        /// From this call on, the graph's nodes do another graph's work. `graph` is 0 if it is unknown.
        48 => GraphUpdated { graph: u32, correlation: u32 },
        49 => SitesLack { detail: SiteDetail },
        /// `frame` is a name, spelt as in the other stack records. Ids are the sampler's own, and 0 is no stack.
        50 => SampledStack { id: u32, caller: u32, frame: u32, native: bool },
        51 => Sample { thread: u32, start: u64, length: u64, stack: u32, state: ThreadState },
        /// The sampler may not read the interpreter's memory.
        52 => MemoryRefused,
        /// With a `correlation` of 0, it is the sum of those made during a pause.
        53 => Allocation { time: u64, device: u32, memory: u16, bytes: u64, is_free: bool, correlation: u32 },
        54 => Paged { time: u64, device: u32, what: Paging, amount: u64 },
        55 => HostFunction { start: u64, end: u64, stream: u32, correlation: u32 },
        /// Since the thread's last such record: nanoseconds spent on sites, and PyTorch's operators that were hooked.
        56 => OwnCost { time: u64, thread: u32, reading_sites: u64, operators: u64 },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_whole_and_every_prefix_is_cut() {
        let on = Operation { start: 1 << 62, end: 128, device: 0, stream: u32::MAX, correlation: 127 };
        let records = [
            Record::Copy { on, transfer: Transfer { bytes: 1 << 40, direction: 255, from: 1, to: 3 } },
            Record::ThreadName { thread: 7, name: b"loader \xff", chosen: true },
            Record::Stopped { time: 5, reason: Stop::SizeLimit },
        ];
        for record in records {
            let mut bytes = Vec::new();
            record.put(&mut bytes);
            assert_eq!(Record::take(&mut &bytes[..]), Ok(record));
            (0..bytes.len()).for_each(|end| assert_eq!(Record::take(&mut &bytes[..end]), Err(Unreadable::Cut)));
        }
    }

    #[test]
    fn whatever_number_is_written_can_be_read() {
        let mut bytes = Vec::new();
        Record::RangeClosed { range: u64::MAX, time: 5 }.put(&mut bytes);
        assert_eq!(Record::take(&mut &bytes[..]), Ok(Record::RangeClosed { range: i64::MAX as u64, time: 5 }));
    }
}
