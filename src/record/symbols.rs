//! Names and source lines for native frames, from the files that the program had loaded.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use addr2line::gimli::{Dwarf, EndianSlice, NativeEndian};
use foldhash::HashMap;
use memmap2::Mmap;
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::format::cupti::demangle;
use crate::trace::{Frame, Position};

/// The libraries between a program's call and the recorder.
const CUDA_LIBRARIES: [&str; 3] = ["libcupti.", "libcuda.", "libcudart."];
/// In the names of the functions that a compiler makes for `kernel<<<...>>>()`.
const LAUNCH_STUB: &str = "__device_stub_";

/// A file, and the build id that it had in the program, in hexadecimal. Captures of release 0.1 don't say.
type Binary = (PathBuf, Option<String>);

#[derive(Clone, Default)]
pub struct Symbols(HashMap<Binary, Option<Arc<Table>>>);

impl Symbols {
    /// Keeps the frames' files at hand, whatever becomes of their paths.
    pub fn open_files<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) {
        program_frames(frames).for_each(|(_, binary)| _ = self.table(binary));
    }

    /// From the program's call outwards.
    pub fn stack<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) -> Vec<Frame> {
        let mut named: Vec<_> = program_frames(frames).map(|(address, binary)| self.frames(address, binary)).collect();
        // nvcc links the runtime into the program by default, a few frames deep.
        let is_runtime = |frame: &Frame| {
            let name = frame.function.trim_start_matches('_');
            name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase))
        };
        let runtime = named.iter().take(6).position(|inlined| inlined.last().is_some_and(is_runtime));
        let mut frames: Vec<Frame> = named.drain(runtime.map_or(0, |index| index + 1)..).flatten().collect();
        frames.drain(..launch_stubs(&frames));
        frames
    }

    /// The functions that were inlined at an address, innermost first, and then the one that it lies in.
    fn frames(&mut self, address: u64, binary: Binary) -> Vec<Frame> {
        let (file, table) = (file_name(&binary.0), self.table(binary));
        let function = table.and_then(|table| table.function(address));
        let mut frames = table.and_then(|table| table.lines(address)).unwrap_or_default();
        match (frames.last_mut(), function) {
            // Debug information leaves out the namespace and parameters of a function that isn't exported.
            (Some(outermost), Some(function)) => outermost.function = function,
            (Some(_), None) => {}
            (None, function) => frames.push(Frame {
                function: function.unwrap_or("?".to_owned()),
                file,
                position: Position::Offset(address),
            }),
        }
        frames
    }

    fn table(&mut self, binary: Binary) -> Option<&Table> {
        self.0.entry(binary).or_insert_with_key(|binary| Table::read(binary).map(Arc::new)).as_deref()
    }
}

/// How many of the innermost frames the compiler made for a launch. The last of them has the kernel's name and the line
/// of its definition, which would pass for the line of the launch.
fn launch_stubs(frames: &[Frame]) -> usize {
    let Some(stub) = frames.iter().take(8).rposition(|frame| frame.function.contains(LAUNCH_STUB)) else { return 0 };
    let is_kernel = |frame: &Frame| {
        let qualified = frame.function.replace("(anonymous namespace)", "");
        let name =
            qualified.split(['<', '(']).next().and_then(|head| head.rsplit([' ', ':']).next()).unwrap_or_default();
        let stub = &frames[stub].function;
        stub.contains(&format!("{}{name}", name.len()))
            || stub.split(['<', '(']).next().is_some_and(|head| head.ends_with(&format!("{LAUNCH_STUB}{name}")))
    };
    stub + 1 + usize::from(frames.get(stub + 1).is_some_and(is_kernel))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn program_frames<'a>(frames: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = (u64, Binary)> {
    let is_cuda = |path: &Path| CUDA_LIBRARIES.iter().any(|library| file_name(path).starts_with(library));
    frames.filter_map(parse).skip_while(move |(_, (path, _))| is_cuda(path))
}

/// The address is moved back from where the call returns to, which may be the next line, into the call itself.
fn parse(frame: &[u8]) -> Option<(u64, Binary)> {
    let (numbers, path) = frame.split_at(memchr::memchr(b' ', frame)?);
    let mut numbers = str::from_utf8(numbers).ok()?.split(':');
    let address = u64::from_str_radix(numbers.next()?, 16).ok()?.checked_sub(1)?;
    Some((address, (OsStr::from_bytes(&path[1..]).into(), numbers.next().map(str::to_owned))))
}

type Lines = addr2line::Context<EndianSlice<'static, NativeEndian>>;

struct Table {
    /// Read when a line is first asked for. It borrows from `file`, and so comes before it, to be dropped first.
    lines: OnceLock<Option<Mutex<Lines>>>,
    file: Mmap,
    /// Sorted by address, each with where its name lies in the file.
    functions: Vec<(Range<u64>, Range<usize>)>,
}

impl Table {
    /// `None` for a file that has been rebuilt since, whose names and lines would be wrong.
    fn read((path, build_id): &Binary) -> Option<Self> {
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        // SAFETY: the program has the same file mapped, so it is one that nobody changes in place.
        let file = unsafe { Mmap::map(&file) }.ok()?;
        let object = object::File::parse(&*file).ok()?;
        let found: String =
            object.build_id().ok()?.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
        build_id.as_ref().is_none_or(|loaded| *loaded == found).then_some(())?;
        let symbols =
            object.symbols().chain(object.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let function = |symbol: object::Symbol| {
            let name = symbol.name_bytes().ok().filter(|_| symbol.size() > 0)?;
            let offset = name.as_ptr().addr().checked_sub(file.as_ptr().addr())?;
            Some((symbol.address()..symbol.address().saturating_add(symbol.size()), offset..offset + name.len()))
        };
        let mut functions: Vec<_> = symbols.filter_map(function).collect();
        functions.sort_unstable_by_key(|(addresses, _)| addresses.start);
        Some(Self { lines: OnceLock::new(), file, functions })
    }

    fn function(&self, address: u64) -> Option<String> {
        let after = self.functions.partition_point(|(addresses, _)| addresses.start <= address);
        let (_, name) = self.functions[..after].last().filter(|(addresses, _)| addresses.contains(&address))?;
        Some(demangle(&String::from_utf8_lossy(&self.file[name.clone()])).into_owned())
    }

    fn lines(&self, address: u64) -> Option<Vec<Frame>> {
        let lines = self.lines.get_or_init(|| self.read_lines().map(Mutex::new)).as_ref()?.lock().ok()?;
        let (mut found, mut frames) = (lines.find_frames(address).skip_all_loads().ok()?, Vec::new());
        while let Some(frame) = found.next().ok()? {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let place = frame.location?;
            frames.push(Frame {
                function: demangle(name.as_deref().unwrap_or("?")).into_owned(),
                file: place.file?.to_owned(),
                position: Position::Line(place.line?),
            });
        }
        Some(frames)
    }

    fn read_lines(&self) -> Option<Lines> {
        // SAFETY: the mapping never moves, and outlives `self.lines`, out of which only copies are handed.
        let bytes: &'static [u8] = unsafe { std::slice::from_raw_parts(self.file.as_ptr(), self.file.len()) };
        let object = object::File::parse(bytes).ok()?;
        let section = |name| {
            let section = object.section_by_name(name)?.compressed_data().ok()?;
            (section.format == CompressionFormat::None).then_some(section.data)
        };
        let dwarf =
            Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(section(id.name()).unwrap_or_default(), NativeEndian)));
        Lines::from_dwarf(dwarf.ok()?).ok()
    }
}
