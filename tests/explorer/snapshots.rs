//! The main screens as text. Their styles are asserted apart, and the Why tab's sentences belong to `explain`.

use std::collections::HashSet;

use cuwhy::internals::tui::{Colors, Document, Theme};
use insta::assert_snapshot;
use ratatui::style::{Color, Modifier};

use crate::fixtures::{every_kind, ranks, training_step};
use crate::screen::Screen;

const PLAIN: Theme = Theme { colors: Colors::None, is_light: false, is_ascii: true, asks_for_background: false };

#[test]
fn the_tabs_at_80_by_24() {
    let mut screen = Screen::of(training_step(1500));
    assert_snapshot!("details", screen.press("2 b [").text());
    assert_snapshot!("gpu_trace", screen.press("4").text());
    assert_snapshot!("api_trace", screen.press("5").text());
    assert_snapshot!("summary", screen.press("6").text());
    assert_snapshot!("help", screen.press("?").text());
}

#[test]
fn an_area_on_a_wide_screen() {
    assert_snapshot!(Screen::of(training_step(1500)).resize(160, 36).drag((50, 3), (120, 3)).text());
}

#[test]
fn ascii_without_colour() {
    assert_snapshot!(Screen::themed(training_step(1500), PLAIN).press("2 b").text());
}

#[test]
fn eight_ranks() {
    assert_snapshot!(Screen::of(ranks(8, 2)).press("2").text());
}

#[test]
fn two_timelines() {
    let [first, second] = [1500, 500].map(|micros| Document::new(training_step(micros)));
    assert_snapshot!(Screen::new(|app| app.show(first, Some(second))).resize(100, 32).press("2 b").text());
}

#[test]
fn kinds_differ_by_colour_and_by_glyph() {
    for theme in [Theme::default(), Theme { is_light: true, colors: Colors::True, ..Theme::default() }, PLAIN] {
        let mut screen = Screen::themed(every_kind(), theme);
        screen.resize(80, 24).press("_ _");
        let rows = ["calls", "stream 1", "stream 2", "stream 3", "stream 4", "stream 5", "stream 6", "7 notes"];
        let cells = rows.map(|row| screen.buffer[(70, screen.find(row).1)].clone());
        assert_eq!(cells.iter().map(|cell| cell.symbol()).collect::<HashSet<_>>().len(), rows.len());
        let colours = cells.iter().map(|cell| (cell.fg, cell.bg)).collect::<HashSet<_>>();
        assert_eq!(colours.len(), if theme == PLAIN { 1 } else { rows.len() });
    }
}

#[test]
fn each_depth_uses_only_its_own_colours_and_keeps_the_background() {
    for colors in [Colors::None, Colors::Sixteen, Colors::Indexed, Colors::True] {
        let mut screen = Screen::themed(training_step(1500), Theme { colors, ..PLAIN });
        for keys in ["b", "3", "6 j", "?"] {
            assert!(screen.press(keys).text().is_ascii());
            for colour in screen.buffer.content.iter().flat_map(|cell| [cell.fg, cell.bg]) {
                match colour {
                    Color::Reset => {}
                    Color::Rgb(..) => assert_eq!(colors, Colors::True),
                    Color::Indexed(_) => assert_eq!(colors, Colors::Indexed),
                    _ => assert_eq!(colors, Colors::Sixteen),
                }
            }
            assert_eq!(screen.buffer[(0, 0)].bg, Color::Reset);
        }
    }
}

#[test]
fn the_selection_and_its_other_side_stand_out() {
    let mut screen = Screen::of(training_step(1500));
    let plain = screen.cell("gemm");
    let selected = screen.click("gemm").shows("◇").shows("queued for 390 µs").cell("gemm");
    let linked = screen.press("x").shows("◆").cell("gemm");
    assert_eq!([&plain, &selected, &linked].map(|cell| cell.bg).iter().collect::<HashSet<_>>().len(), 3);
    let without_colour = Screen::themed(training_step(1500), PLAIN).click("gemm").cell("[gemm");
    assert!(without_colour.modifier.contains(Modifier::REVERSED | Modifier::BOLD));
}
