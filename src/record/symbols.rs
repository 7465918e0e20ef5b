//! Names for native frames, from the symbol tables of the files that the program had loaded.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use memmap2::Mmap;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::format::cupti::demangle;
use crate::trace::{Frame, Position};

/// The libraries between a program's call and the recorder.
const CUDA_LIBRARIES: [&str; 3] = ["libcupti.", "libcuda.", "libcudart."];

#[derive(Clone, Default)]
pub struct Symbols(HashMap<PathBuf, Option<Arc<Table>>>);

impl Symbols {
    /// From the program's call outwards.
    pub fn stack<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) -> Vec<Frame> {
        let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_cuda = |path: &Path| CUDA_LIBRARIES.iter().any(|library| file_name(path).starts_with(library));
        let frames = frames.filter_map(parse).skip_while(|(_, path)| is_cuda(path));
        let named: Vec<_> =
            frames.map(|(address, path)| (file_name(path), address, self.function(path, address))).collect();
        // nvcc links the runtime into the program by default, a few frames deep.
        let is_runtime =
            |name: &str| name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
        let runtime = named.iter().take(4).position(|(.., function)| function.as_deref().is_some_and(is_runtime));
        let shown = |(file, address, function): &(String, u64, Option<String>)| Frame {
            function: function.as_deref().unwrap_or("?").to_owned(),
            file: file.clone(),
            position: Position::Offset(*address),
        };
        named[runtime.map_or(0, |index| index + 1)..].iter().map(shown).collect()
    }

    fn function(&mut self, path: &Path, address: u64) -> Option<String> {
        let table = self.0.entry(path.to_owned()).or_insert_with(|| Table::read(path).map(Arc::new)).as_ref()?;
        let after = table.functions.partition_point(|(addresses, _)| addresses.start <= address);
        let (_, name) = table.functions[..after].last().filter(|(addresses, _)| addresses.contains(&address))?;
        Some(demangle(&String::from_utf8_lossy(&table.file[name.clone()])).into_owned())
    }
}

/// The address is moved back from where the call returns to, which may be the next line, into the call itself.
fn parse(frame: &[u8]) -> Option<(u64, &Path)> {
    let (address, path) = frame.split_at(memchr::memchr(b' ', frame)?);
    let address = u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok()?.checked_sub(1)?;
    Some((address, Path::new(OsStr::from_bytes(&path[1..]))))
}

struct Table {
    file: Mmap,
    /// Sorted by address, each with where its name lies in the file.
    functions: Vec<(Range<u64>, Range<usize>)>,
}

impl Table {
    fn read(path: &Path) -> Option<Self> {
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        // SAFETY: the program has the same file mapped, so it is one that nobody changes in place.
        let file = unsafe { Mmap::map(&file) }.ok()?;
        let object = object::File::parse(&*file).ok()?;
        let symbols =
            object.symbols().chain(object.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let function = |symbol: object::Symbol| {
            let name = symbol.name_bytes().ok().filter(|_| symbol.size() > 0)?;
            let offset = name.as_ptr().addr().checked_sub(file.as_ptr().addr())?;
            Some((symbol.address()..symbol.address().saturating_add(symbol.size()), offset..offset + name.len()))
        };
        let mut functions: Vec<_> = symbols.filter_map(function).collect();
        functions.sort_unstable_by_key(|(addresses, _)| addresses.start);
        Some(Self { file, functions })
    }
}
