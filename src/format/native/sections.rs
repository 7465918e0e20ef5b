//! The layout of version 2: each pass is a list of named sections, so that a new table needs no new version.

use serde::Serialize;

use super::{INCONSISTENT, Pass};
use crate::format::Problem;
use crate::trace::tables::{self, Row, Tables};

const ABOUT: &str = "about";
const NAMES: &str = "names";
const LABELS: &str = "labels";
const ARGUMENTS: &str = "arguments";
const SPANS: &str = "spans";

#[derive(Default)]
struct Sections(Vec<(&'static str, Vec<u8>)>);

impl Sections {
    fn add(&mut self, name: &'static str, content: &(impl Serialize + ?Sized)) -> postcard::Result<()> {
        self.0.push((name, postcard::to_stdvec(content)?));
        Ok(())
    }
}

impl tables::Writer for Sections {
    type Error = postcard::Error;

    fn table<R: Row>(&mut self, name: &'static str, rows: &[R]) -> postcard::Result<()> {
        self.add(name, rows)
    }
}

impl tables::Reader for &[u8] {
    fn rows<R: Row>(self) -> Option<Vec<R>> {
        postcard::from_bytes(self).ok()
    }
}

/// Adds a pass to the end of `body`. The tables are the trace's own, which spares the pass a copy of them.
pub fn put(pass: &Pass, tables: &Tables, body: Vec<u8>) -> postcard::Result<Vec<u8>> {
    let mut sections = Sections::default();
    sections.add(ABOUT, pass.about)?;
    sections.add(NAMES, &pass.names)?;
    sections.add(LABELS, &pass.labels)?;
    sections.add(ARGUMENTS, &pass.arguments)?;
    sections.add(SPANS, &pass.tracks)?;
    tables.write(&mut sections)?;
    postcard::to_extend(&sections.0, body)
}

/// The first pass in `body`, and what follows it.
pub fn take(body: &[u8]) -> Result<(Pass<'_>, &[u8]), Problem> {
    let (sections, rest): (Vec<(&str, &[u8])>, _) = postcard::take_from_bytes(body).map_err(|_| INCONSISTENT)?;
    let mut pass = Pass::default();
    for (name, content) in sections {
        read_section(&mut pass, name, content).ok_or_else(|| Problem::CorruptSection(name.to_owned()))?;
    }
    Ok((pass, rest))
}

fn read_section<'a>(pass: &mut Pass<'a>, name: &'a str, content: &'a [u8]) -> Option<()> {
    match name {
        ABOUT => pass.about = postcard::from_bytes(content).ok()?,
        NAMES => pass.names = postcard::from_bytes(content).ok()?,
        LABELS => pass.labels = postcard::from_bytes(content).ok()?,
        ARGUMENTS => pass.arguments = postcard::from_bytes(content).ok()?,
        SPANS => pass.tracks = postcard::from_bytes(content).ok()?,
        _ if Tables::NAMES.contains(&name) => pass.tables.read(name, content)?,
        _ => pass.unknown.push(name),
    }
    Some(())
}
