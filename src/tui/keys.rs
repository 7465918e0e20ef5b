//! The key table. Dispatch, the footer, the help screen and the table in docs/explorer.md all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Back,
    Forward,
}

impl Way {
    pub(super) fn sign(self) -> i64 {
        if self == Self::Back { -1 } else { 1 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    ZoomIn,
    ZoomOut,
    Pan(Way),
    Fit,
    FitAll,
    UndoZoom,
    GoTo,
    Follow,
    Row(Way),
    Page(Way),
    Step(Way),
    Neighbour(Way),
    MoveCursor(Way),
    LongestBlocked(Way),
    JumpAcross,
    Cause,
    Effect,
    CriticalPath,
    Predict,
    Search,
    Hit(Way),
    Filter,
    Area,
    Mark,
    NextMark,
    ClearMarks,
    FoldTrack,
    FoldGroup,
    Pin,
    NextTab(Way),
    /// Counts from 0.
    Tab(usize),
    ScrollPanel(Way),
    PanelSize,
    Sort,
    ReverseSort,
    Enter,
    Tree,
    Rerun,
    SetParameter,
    Edit,
    Export,
    CompareWithLast,
    Align,
    JumpToPair,
    Escape,
    Help,
    Quit,
    QuitAtOnce,
    Suspend,
    Redraw,
}

/// One line of the help: related actions, each with its keys, the usual one first.
#[derive(Debug)]
pub struct Binding {
    pub actions: &'static [(Action, &'static [&'static str])],
    pub does: &'static str,
}

#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    pub bindings: &'static [Binding],
}

const fn bind(actions: &'static [(Action, &'static [&'static str])], does: &'static str) -> Binding {
    Binding { actions, does }
}

use Action::*;
use Way::{Back, Forward};

pub const SECTIONS: [Section; 8] = [
    Section {
        title: "Move",
        bindings: &[
            bind(&[(ZoomIn, &["w", "+", "="]), (ZoomOut, &["s", "-"])], "Zoom in, out at the cursor"),
            bind(&[(Pan(Back), &["a"]), (Pan(Forward), &["d"])], "Pan left, right"),
            bind(&[(Fit, &["f"])], "Fit the area or the selection"),
            bind(&[(FitAll, &["0", "Home"])], "Fit the whole trace"),
            bind(&[(UndoZoom, &["u"])], "Undo a zoom or a jump"),
            bind(&[(GoTo, &["g"])], "Go to a time"),
            bind(&[(Follow, &["G", "End"])], "Go to the end; follow a live run"),
        ],
    },
    Section {
        title: "Select",
        bindings: &[
            bind(&[(Row(Back), &["↑", "k"]), (Row(Forward), &["↓", "j"])], "Row above, below"),
            bind(&[(Page(Back), &["PgUp"]), (Page(Forward), &["PgDn"])], "A page of rows up, down"),
            bind(&[(Step(Back), &["←", "h"]), (Step(Forward), &["→", "l"])], "Previous, next span at this zoom"),
            bind(&[(Neighbour(Back), &[","]), (Neighbour(Forward), &["."])], "Previous, next span, however small"),
            bind(&[(MoveCursor(Back), &["H"]), (MoveCursor(Forward), &["L"])], "Move the cursor by a column"),
            bind(&[(JumpAcross, &["x"])], "Jump from call to GPU work, or back"),
            bind(&[(Search, &["/"])], "Search names by regex"),
            bind(&[(Hit(Forward), &["n"]), (Hit(Back), &["N"])], "Next, previous hit"),
            bind(&[(Filter, &["&"])], "Filter rows and tables by regex"),
        ],
    },
    Section {
        title: "Ask why",
        bindings: &[
            bind(
                &[(LongestBlocked(Forward), &["b"]), (LongestBlocked(Back), &["B"])],
                "Longest blocked call, then next; back",
            ),
            bind(&[(Cause, &["["]), (Effect, &["]"])], "What it waited for; what waited for it"),
            bind(&[(CriticalPath, &["c"])], "Light the critical path"),
            bind(&[(Predict, &["i"])], "Show the timeline if it were fixed"),
        ],
    },
    Section {
        title: "Measure",
        bindings: &[
            bind(&[(Area, &["v"])], "Start or end an area at the cursor"),
            bind(&[(Mark, &["m"]), (ClearMarks, &["M"])], "Mark the area or selection; clear marks"),
            bind(&[(NextMark, &["'"])], "Make the next mark the area"),
        ],
    },
    Section {
        title: "Rows and tabs",
        bindings: &[
            bind(&[(FoldTrack, &["Space"]), (FoldGroup, &["z"])], "Fold nested rows; a thread or GPU"),
            bind(&[(Pin, &["p"])], "Pin the row to the top"),
            bind(&[(NextTab(Forward), &["Tab"]), (NextTab(Back), &["Shift-Tab"])], "Next, previous tab"),
            bind(
                &[
                    (Tab(0), &["1"]),
                    (Tab(1), &["2"]),
                    (Tab(2), &["3"]),
                    (Tab(3), &["4"]),
                    (Tab(4), &["5"]),
                    (Tab(5), &["6"]),
                    (Tab(6), &["7"]),
                    (Tab(7), &["8"]),
                    (Tab(8), &["9"]),
                ],
                "That tab",
            ),
            bind(&[(ScrollPanel(Forward), &["J"]), (ScrollPanel(Back), &["K"])], "Scroll the tab down, up"),
            bind(&[(Enter, &["Enter"])], "Show the row's span on the timeline"),
            bind(&[(Sort, &["o"]), (ReverseSort, &["O"])], "Sort by the next column; reverse"),
            bind(&[(PanelSize, &["_"])], "Make the tabs larger, or hide them"),
        ],
    },
    Section {
        title: "Tree and Source",
        bindings: &[
            bind(&[(Tree, &["t"])], "Call tree; top-down or bottom-up"),
            bind(&[(Step(Back), &["←"]), (Step(Forward), &["→"])], "Close, open a row; go by a line's cost"),
            bind(&[(FoldGroup, &["z"])], "Show or fold the tree's library frames"),
        ],
    },
    Section {
        title: "Experiment",
        bindings: &[
            bind(&[(Rerun, &["r"])], "Run or read again"),
            bind(&[(SetParameter, &[":"])], "Change a parameter and rerun"),
            bind(&[(Edit, &["e"])], "Open $EDITOR at the step or line"),
            bind(&[(Export, &["E"])], "Export"),
            bind(&[(CompareWithLast, &["C"])], "Compare with the run before"),
            bind(&[(Align, &["A"])], "Align at the selection, or the start"),
            bind(&[(JumpToPair, &["X"])], "Jump to the pair in the other run"),
        ],
    },
    Section {
        title: "General",
        bindings: &[
            bind(&[(Escape, &["Esc"])], "Cancel, leave a tab, or clear"),
            bind(&[(Help, &["?", "F1"])], "Keys and legend"),
            bind(&[(Quit, &["q"]), (QuitAtOnce, &["Ctrl-C"])], "Quit or return to the gallery; quit"),
            bind(&[(Suspend, &["Ctrl-Z"]), (Redraw, &["Ctrl-L"])], "Suspend; redraw"),
        ],
    },
];

/// The keys that aren't named by the character that they type.
const NAMED: [(&str, KeyCode); 14] = [
    ("↑", KeyCode::Up),
    ("↓", KeyCode::Down),
    ("←", KeyCode::Left),
    ("→", KeyCode::Right),
    ("PgUp", KeyCode::PageUp),
    ("PgDn", KeyCode::PageDown),
    ("Home", KeyCode::Home),
    ("End", KeyCode::End),
    ("Tab", KeyCode::Tab),
    ("Shift-Tab", KeyCode::BackTab),
    ("Enter", KeyCode::Enter),
    ("Esc", KeyCode::Esc),
    ("Space", KeyCode::Char(' ')),
    ("F1", KeyCode::F(1)),
];

/// The press that a name in the table stands for.
pub fn key_named(name: &str) -> Option<KeyEvent> {
    let (rest, modifiers) = match name.strip_prefix("Ctrl-") {
        Some(letter) => (letter.to_lowercase(), KeyModifiers::CONTROL),
        None => (name.to_owned(), KeyModifiers::NONE),
    };
    let named = NAMED.iter().find(|(known, _)| *known == rest).map(|(_, code)| *code);
    Some(KeyEvent::new(named.or_else(|| rest.parse().ok().map(KeyCode::Char))?, modifiers))
}

fn actions() -> impl Iterator<Item = (Action, &'static [&'static str])> {
    SECTIONS.iter().flat_map(|section| section.bindings).flat_map(|binding| binding.actions).copied()
}

pub(super) fn action_of(key: KeyEvent) -> Option<Action> {
    let pressed = KeyEvent::new(key.code, key.modifiers & KeyModifiers::CONTROL);
    let is_pressed =
        |name: &&str| key_named(name).is_some_and(|key| (key.code, key.modifiers) == (pressed.code, pressed.modifiers));
    actions().find(|(_, names)| names.iter().any(is_pressed)).map(|(action, _)| action)
}

pub(super) fn key_of(action: Action) -> &'static str {
    actions().find(|(known, _)| *known == action).map_or("", |(_, names)| names[0])
}

impl Binding {
    /// Each action's usual key, then the second of each, and so on.
    pub fn keys(&self) -> Vec<Vec<&'static str>> {
        let nth = |rank| self.actions.iter().filter_map(|(_, names)| names.get(rank).copied()).collect::<Vec<_>>();
        (0..).map(nth).take_while(|keys| !keys.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_in_the_table_does_what_the_table_says() {
        for (action, names) in actions() {
            for name in names {
                assert_eq!(key_named(name).and_then(action_of), Some(action), "{name}");
            }
        }
    }
}
