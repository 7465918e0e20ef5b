//! Which format a file's name asks for, and writing it.

use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Origins, WriteError, chrome, csv, native, write_whole};
use crate::trace::Trace;

/// Draws a trace as SVG. The caller supplies `report::svg::write`, since drawing needs more than a trace's formats know.
pub type Draw = fn(&Trace, &mut dyn Write) -> io::Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Export {
    Native,
    Json,
    GzippedJson,
    Csv,
    Svg,
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of .cuwhy, .json, .json.gz, .csv and .svg")]
pub struct UnknownEnding;

impl Export {
    pub const ALL: [Self; 5] = [Self::Native, Self::Json, Self::GzippedJson, Self::Csv, Self::Svg];

    pub fn ending(self) -> &'static str {
        match self {
            Self::Native => "cuwhy",
            Self::Json => "json",
            Self::GzippedJson => "json.gz",
            Self::Csv => "csv",
            Self::Svg => "svg",
        }
    }

    pub fn of_path(path: &Path) -> Result<Self, UnknownEnding> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        Self::ALL.into_iter().find(|format| name.ends_with(&format!(".{}", format.ending()))).ok_or(UnknownEnding)
    }

    /// Writes the file whole or not at all. `-` is standard output. `report::export::save` adds spans' lines, operators
    /// and modules.
    pub fn save(self, trace: &Trace, path: &Path, draw: Draw) -> Result<(), WriteError> {
        self.save_with(trace, &Origins::default(), path, draw)
    }

    pub(crate) fn save_with(self, trace: &Trace, origins: &Origins, path: &Path, draw: Draw) -> Result<(), WriteError> {
        write_whole(path, |out| match self {
            Self::Native => native::write(trace, out),
            Self::Json => chrome::write_with(trace, origins, out),
            Self::GzippedJson => {
                // The encoder is slow with many small writes.
                let mut packer = io::BufWriter::with_capacity(256 << 10, GzEncoder::new(out, Compression::new(3)));
                chrome::write_with(trace, origins, &mut packer)?;
                packer.into_inner()?.finish().map(drop)
            }
            Self::Csv => csv::write_with(trace, origins, out),
            Self::Svg => draw(trace, out),
        })
    }
}
