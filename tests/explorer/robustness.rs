//! No size and no sequence of input may panic, or let a name's control characters through.

use crossterm::event::{MouseButton, MouseEventKind};
use cuwhy::internals::tui::keys::SECTIONS;
use cuwhy::internals::tui::{Colors, Document, Theme};
use cuwhy::trace::Trace;

use crate::fixtures::{awkward, ranks, training_step};
use crate::program::program;
use crate::screen::{Screen, simulated};

fn screens() -> Vec<Screen> {
    vec![
        Screen::of(Trace::default()),
        Screen::of(awkward()),
        Screen::of(program("/\x1b[2J\u{202e}/核\x07.py".as_ref())),
        Screen::themed(ranks(3, 12), Theme { colors: Colors::None, is_ascii: true, ..Theme::default() }),
        Screen::new(|app| app.show(Document::new(training_step(900)), Some(Document::new(awkward())))),
        Screen::new(|app| app.open(simulated("pipeline-pageable"))),
        Screen::new(|app| app.open_gallery(simulated(""))),
    ]
}

#[track_caller]
fn assert_is_text(screen: &Screen) {
    assert!(
        !screen.buffer.content.iter().any(|cell| cell.symbol().contains(|c: char| c.is_control() || c == '\u{202e}'))
    );
}

#[test]
fn every_size_from_nothing_draws() {
    for mut screen in screens() {
        for (round, height) in (0..14).chain([24, 60]).enumerate() {
            screen.resize(80, 24).press(["b v", "Tab", "Tab", "Tab _", "Tab m", "Tab ?", "Tab /", "Esc"][round % 8]);
            for width in [0, 1, 29, 30, 31, 45, 149, 150] {
                assert_is_text(screen.resize(width, height));
            }
        }
    }
}

/// `CUWHY_SEEDS=200` tries longer.
#[test]
fn random_keys_and_mouse_never_panic() {
    use MouseEventKind::*;
    let actions = SECTIONS.iter().flat_map(|section| section.bindings).flat_map(|binding| binding.actions);
    // An export would write files named by the keys after it.
    let keys: Vec<&str> =
        actions.map(|(_, keys)| keys[0]).filter(|&key| key != "E").chain(["Enter", "Esc", "w", "w", "j"]).collect();
    let (left, right) = (MouseButton::Left, MouseButton::Right);
    let gestures =
        [Down(left), Down(left), Drag(left), Up(left), Down(right), Drag(right), ScrollUp, ScrollDown, ScrollLeft];
    for seed in 0..std::env::var("CUWHY_SEEDS").map_or(1, |count| count.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        // The gallery's larger scenarios would only make this slow.
        for mut screen in screens().into_iter().take(6) {
            for _ in 0..400 {
                let area = screen.buffer.area;
                assert_is_text(match random.u8(..40) {
                    0 => screen.resize(random.u16(20..110), random.u16(4..36)),
                    1..12 => screen.mouse(
                        random.choice(gestures).unwrap(),
                        (random.u16(..=area.width), random.u16(..=area.height)),
                    ),
                    _ => screen.press(random.choice(&keys).unwrap()),
                });
            }
        }
    }
}
