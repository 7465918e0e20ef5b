//! The timeline as a picture for a pull request or a page: no script, no outside file, and a size that doesn't grow
//! with the trace.
//!
//! A span a few pixels long is drawn whole. Shorter ones become columns as high as their share of the pixel's time,
//! since a pixel painted for each would make a sparse stretch look full.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::picture::{self, Picture, Room, Strip};
use super::{cut, percent};
use crate::analysis::overlap::Split;
use crate::execution::Blocking;
use crate::timeline::{self, Class};
use crate::trace::{Direction, Interval, Nanos, Trace};

const EDGE: f64 = 20.0;
const LEFT: f64 = 150.0;
const COLUMNS: usize = 930;
const WIDTH: f64 = LEFT + COLUMNS as f64 + EDGE;
const BAR: f64 = 18.0;
const ROW: f64 = 22.0;
/// Of the monospace text, in pixels.
const LETTER: f64 = 6.7;
const SHORTEST_WHOLE: i64 = 3;

const TEXT: &str = "#1f2328";
const FAINT: &str = "#59636e";
const RULE: &str = "#d8dee4";
const UNPROVEN: &str = "url(#unrecorded)";
/// Both, host only, GPU only, neither and unproven.
const PART_FILLS: [&str; 5] = ["#009e73", "#0072b2", "#8c959f", "#eaeef2", UNPROVEN];

/// Tints of Okabe and Ito's palette for colour-blind readers, light enough to take dark text.
fn colour(class: Class) -> &'static str {
    match class {
        Class::Kernel => "#4cc3a1",
        Class::CopyToDevice => "#6dbfee",
        Class::CopyToHost => "#f3b950",
        Class::OtherCopy => "#dc9fc1",
        Class::Memset => "#d5cd62",
        Class::Inferred(Direction::HostToDevice) => "url(#inferred-upload)",
        Class::Inferred(Direction::DeviceToHost) => "url(#inferred-download)",
        Class::Inferred(_) => "url(#inferred)",
        Class::Bound => "url(#bound)",
        Class::Call => "#8fb0d8",
        Class::Blocked => "url(#blocked)",
        Class::HostWork => "#aaa6f2",
        Class::Operator | Class::PythonFrame => "#c3c5dd",
        Class::Range => "#dccbee",
        Class::Note | Class::Unrecorded => UNPROVEN,
    }
}

/// Stripes tell these apart without colour: an id, a ground and a stripe.
const PATTERNS: [[&str; 3]; 6] = [
    ["blocked", "#f9c4b4", "#f19c83"],
    ["inferred-upload", "#e2f2fc", "#6dbfee"],
    ["inferred-download", "#fdf1dc", "#f3b950"],
    ["inferred", "#f8ecf3", "#dc9fc1"],
    ["bound", "#e6f7f1", "#a5e1d0"],
    ["unrecorded", "#f6f8fa", "#c8ced5"],
];

pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let blocking = Blocking::of(trace);
    let picture = Picture::of(trace, &blocking, Room { columns: COLUMNS, threads: 8, stream_rows: 48, depth: 2 });
    let mut canvas = Canvas { body: String::new(), y: EDGE, classes: BTreeSet::new() };
    let heading = format!("{} · {} · {}", cut(&trace.meta.title, 80), trace.meta.source, trace.wall());
    canvas.text(EDGE, r#" font-size="16" font-weight="bold""#, &heading);
    canvas.y += ROW;
    let mut facts = super::provenance(trace);
    facts.extend(trace.meta.kept.iter().flat_map(|kept| &kept.range).map(|name| format!("ranges named \"{name}\"")));
    facts.extend(picture.iter().flat_map(|picture| &picture.part).map(|part| format!("showing {part}")));
    canvas.note(&facts.join(" · "));
    if let Some(picture) = &picture {
        canvas.timeline(trace, &blocking, picture);
    }
    trace.meta.warnings.iter().take(8).for_each(|warning| canvas.note(&format!("Warning: {warning}")));
    let height = canvas.y + EDGE / 2.0;
    let font = r#"font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="11""#;
    let size = format!(r#"width="{WIDTH}" height="{height}""#);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" {font} fill="{TEXT}">"#
    )?;
    writeln!(out, "<title>{}</title>\n<defs>", escaped(&heading))?;
    for [id, ground, stripe] in PATTERNS {
        let frame = r#"width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)""#;
        let stripes = format!(r#"<path d="M0 0h6v6H0z" fill="{ground}"/><path d="M0 0h2v6H0z" fill="{stripe}"/>"#);
        writeln!(out, r#"<pattern id="{id}" {frame}>{stripes}</pattern>"#)?;
    }
    // Its own ground, so that it reads on a dark page too.
    writeln!(out, "</defs>\n<rect {size} rx=\"6\" fill=\"#fff\"/>\n{}</svg>", canvas.body)
}

/// For printable text. XML has no way to write the last two code points of a plane.
fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Drawn from the top down.
struct Canvas {
    body: String,
    /// The top of the next row.
    y: f64,
    classes: BTreeSet<Class>,
}

impl Canvas {
    fn push(&mut self, element: std::fmt::Arguments) {
        writeln!(self.body, "{element}").expect("a string takes any text");
    }

    fn text(&mut self, x: f64, attributes: &str, text: &str) {
        let y = self.y + 13.0;
        self.push(format_args!(r#"<text x="{x:.1}" y="{y}"{attributes}>{}</text>"#, escaped(text)));
    }

    fn faint(&mut self, x: f64, text: &str) {
        self.text(x, &format!(r#" fill="{FAINT}""#), text);
    }

    fn note(&mut self, text: &str) {
        if !text.is_empty() {
            self.faint(EDGE, &cut(text, ((WIDTH - 2.0 * EDGE) / LETTER) as usize));
            self.y += ROW;
        }
    }

    fn timeline(&mut self, trace: &Trace, blocking: &Blocking, picture: &Picture) {
        let rows: usize = picture.bands.iter().map(|band| 1 + band.strips.len()).sum();
        let (top, depth) = (self.y + 4.0, (rows + 1) as f64 * ROW);
        for tick in timeline::ticks(&timeline::Viewport::fit(picture.viewport.window(), COLUMNS / 9), picture.origin) {
            let x = x_of(picture, tick.time);
            if tick.time <= picture.window.end {
                self.push(format_args!(r#"<path d="M{x:.1} {top}v{depth}" stroke="{RULE}"/>"#));
            }
            if x + 4.0 + tick.label.width() as f64 * LETTER < WIDTH {
                self.faint(x + 4.0, &tick.label);
            }
        }
        self.y += ROW;
        for band in &picture.bands {
            self.text(EDGE, r#" font-weight="bold""#, &cut(&band.title, 80));
            self.y += ROW;
            for strip in &band.strips {
                self.faint(EDGE + 10.0, &cut(&strip.title, ((LEFT - EDGE - 16.0) / LETTER) as usize));
                self.strip(trace, blocking, picture, strip);
                self.y += ROW;
            }
        }
        self.y += 8.0;
        let shown: Split = picture.overlap.iter().copied().sum();
        let has_overlap = trace.tracks().iter().any(crate::analysis::summary::holds_work);
        if has_overlap {
            self.overlap(picture);
        }
        self.legend(self.classes.iter().map(|&class| (colour(class), class.name().to_owned())).collect());
        if has_overlap {
            let names = picture::parts(&shown).map(|(name, _)| name).into_iter().chain(["GPU unproven"]);
            let entries = PART_FILLS
                .into_iter()
                .zip(shown.with_unproven_apart())
                .zip(names)
                .filter(|&((fill, time), _)| fill != UNPROVEN || time.0 > 0);
            let entry = |((fill, time), name): ((_, Nanos), _)| {
                (fill, format!("{name} {}", percent(time.share_of(shown.wall()))))
            };
            self.legend(entries.map(entry).collect());
        }
        self.note(picture.left_out.as_deref().unwrap_or_default());
    }

    fn strip(&mut self, trace: &Trace, blocking: &Blocking, picture: &Picture, strip: &Strip) {
        let (lane, viewport) = (strip.lane.get(trace), &picture.viewport);
        let mut rest: Vec<Nanos> = strip.cells.iter().map(|cell| cell.busy).collect();
        let mains: BTreeSet<usize> = strip.cells.iter().filter_map(|cell| Some(cell.main?.0)).collect();
        let whole: BTreeSet<usize> =
            mains.into_iter().filter(|&index| lane.duration(index).0 / SHORTEST_WHOLE >= viewport.cell.0).collect();
        for &index in &whole {
            let span = lane.span(index);
            for column in viewport.columns_of(span.time) {
                rest[column] -=
                    span.time.intersection(viewport.time_of(column)).map_or(Nanos::ZERO, Interval::duration);
            }
            let blocked = blocking
                .of_call(trace, strip.lane.span(index))
                .and_then(|blocked| blocked.time.intersection(span.time));
            let label = trace.label(&span);
            let hint = format!("{}: {}{}", cut(trace.name(&span), 200), label.certainty.sign(), span.time.duration());
            if blocked != Some(span.time) {
                self.bar(picture, span.time, Class::of(label), &hint);
            }
            blocked.into_iter().for_each(|time| self.bar(picture, time, Class::Blocked, &hint));
            let (left, right) = (x_of(picture, span.time.start), x_of(picture, span.time.end));
            let letters = ((right - left - 6.0) / LETTER) as usize;
            let name = picture::fitted_caption(trace, label, letters);
            if !name.is_empty() {
                self.text(left + 3.0, "", &name);
            }
        }
        let mut heights: BTreeMap<Class, Vec<(f64, f64)>> = BTreeMap::new();
        for (column, cell) in strip.cells.iter().enumerate() {
            let Some((main, class)) = cell.main else { continue };
            // What shares a pixel with the end of a long span has a class of its own.
            let short = if whole.contains(&main) {
                cell.spans.clone().find(|index| !whole.contains(index))
            } else {
                Some(main)
            };
            let Some(short) = short else { continue };
            let class = if short == main { class } else { Class::of(trace.label(&lane.span(short))) };
            let height = (BAR * rest[column].share_of(viewport.cell)).max(1.0);
            heights.entry(class).or_insert_with(|| vec![(0.0, 0.0); COLUMNS])[column] = (0.0, height);
        }
        for (class, heights) in heights {
            self.classes.insert(class);
            self.columns(colour(class), &heights);
        }
    }

    fn bar(&mut self, picture: &Picture, time: Interval, class: Class, hint: &str) {
        self.classes.insert(class);
        let (x, y, fill) = (x_of(picture, time.start), self.y, colour(class));
        let frame = format!(r#"x="{x:.2}" y="{y}" width="{:.2}" height="{BAR}""#, x_of(picture, time.end) - x);
        let outline = r##"rx="1.5" stroke="#000" stroke-opacity=".3" stroke-width=".5""##;
        self.push(format_args!(r#"<rect {frame} fill="{fill}" {outline}><title>{}</title></rect>"#, escaped(hint)));
    }

    /// A column a pixel wide for each floor and height above the row's bottom, with equal neighbours joined.
    fn columns(&mut self, fill: &str, heights: &[(f64, f64)]) {
        let tenths = |&(floor, height): &(f64, f64)| ((floor * 10.0).round(), ((floor + height) * 10.0).round());
        let (mut path, mut x) = (String::new(), LEFT);
        for run in heights.chunk_by(|left, right| tenths(left) == tenths(right)) {
            let ((floor, top), width) = (tenths(&run[0]), run.len());
            if top > floor {
                let (y, height) = (self.y + BAR - top / 10.0, (top - floor) / 10.0);
                write!(path, "M{x} {y:.1}h{width}v{height}h-{width}z").expect("a string takes any text");
            }
            x += width as f64;
        }
        if !path.is_empty() {
            self.push(format_args!(r#"<path d="{path}" fill="{fill}"/>"#));
        }
    }

    fn overlap(&mut self, picture: &Picture) {
        self.text(EDGE, r#" font-weight="bold""#, "Overlap");
        let mut heights = vec![(0.0, 0.0); COLUMNS];
        for (layer, fill) in PART_FILLS.into_iter().enumerate() {
            for ((floor, height), split) in heights.iter_mut().zip(&picture.overlap) {
                (*floor, *height) = (*floor + *height, BAR * split.with_unproven_apart()[layer].share_of(split.wall()));
            }
            self.columns(fill, &heights);
        }
        self.y += ROW + 10.0;
    }

    fn legend(&mut self, entries: Vec<(&str, String)>) {
        let mut x = LEFT;
        for (fill, name) in &entries {
            let width = 34.0 + name.width() as f64 * LETTER;
            if x + width > WIDTH {
                (x, self.y) = (LEFT, self.y + ROW);
            }
            let y = self.y + 3.0;
            self.push(format_args!(r#"<rect x="{x:.1}" y="{y}" width="12" height="12" rx="2" fill="{fill}"/>"#));
            self.faint(x + 17.0, name);
            x += width;
        }
        self.y += ROW;
    }
}

fn x_of(picture: &Picture, instant: Nanos) -> f64 {
    LEFT + (instant - picture.viewport.start).share_of(picture.viewport.cell).clamp(0.0, COLUMNS as f64)
}
