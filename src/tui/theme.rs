//! Every colour and every fallback. The user's own background is kept, and no meaning rests on colour alone.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

use crate::timeline::Class;
use crate::trace::Direction;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Colors {
    None,
    Sixteen,
    Indexed,
    True,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Theme {
    pub colors: Colors,
    pub is_light: bool,
    pub is_ascii: bool,
    /// Whether the terminal's answer may overrule `is_light`.
    pub asks_for_background: bool,
}

/// What a piece of text is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    Faint,
    Rule,
    Strong,
    Key,
    Overview,
    Good,
    Warning,
    Bad,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Emphasis {
    Dimmed,
    Normal,
    Linked,
    Selected,
}

/// The styles that one span is drawn in.
#[derive(Debug, Clone, Copy)]
pub(super) struct Paint {
    /// For a glyph that stands on the terminal's background.
    pub mark: Style,
    /// The same for a solid glyph, which would outshine the pattern of a hollow bar.
    pub block: Style,
    /// For text on the bar.
    pub label: Style,
    /// For the glyphs that fill the rest of it.
    pub pattern: Style,
}

type Rgb = [u8; 3];

/// After Okabe and Ito's palette for colour-blind readers, moved to the nearest of the 256 colours.
fn hue(class: Class) -> (Rgb, Color) {
    match class {
        Class::Kernel => ([0, 175, 135], Color::Green),
        Class::CopyToDevice | Class::Inferred(Direction::HostToDevice) => ([95, 175, 255], Color::Cyan),
        Class::CopyToHost | Class::Inferred(Direction::DeviceToHost) => ([255, 175, 95], Color::Yellow),
        Class::OtherCopy | Class::Inferred(_) => ([215, 135, 175], Color::Magenta),
        Class::Memset => ([175, 175, 95], Color::LightMagenta),
        Class::Bound => ([135, 215, 175], Color::Green),
        Class::Call => ([135, 175, 215], Color::LightCyan),
        Class::Blocked => ([255, 95, 95], Color::LightRed),
        Class::HostWork => ([135, 135, 255], Color::LightBlue),
        Class::Operator => ([135, 135, 175], Color::LightBlue),
        Class::PythonFrame => ([135, 175, 175], Color::Gray),
        Class::Range => ([175, 135, 215], Color::Magenta),
        Class::Note | Class::Unrecorded => ([148, 148, 148], Color::DarkGray),
    }
}

fn blend(from: Rgb, to: Rgb, percent: u16) -> Rgb {
    std::array::from_fn(|i| ((u16::from(from[i]) * (100 - percent) + u16::from(to[i]) * percent) / 100) as u8)
}

/// The nearest of xterm's colour cube, or of its greys.
fn indexed([red, green, blue]: Rgb) -> u8 {
    if red == green && green == blue && (8..=238).contains(&red) {
        return 232 + (red - 3) / 10;
    }
    let level = |value: u8| if value < 48 { 0 } else { (value.max(75) - 35) / 40 };
    16 + 36 * level(red) + 6 * level(green) + level(blue)
}

const BLACK: Rgb = [0; 3];
const WHITE: Rgb = [255; 3];

impl Default for Theme {
    fn default() -> Self {
        Self { colors: Colors::Indexed, is_light: false, is_ascii: false, asks_for_background: false }
    }
}

impl Theme {
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty()).map(|value| value.to_lowercase());
        let term = variable("TERM").unwrap_or_default();
        let colors = match variable("COLORTERM").as_deref() {
            _ if variable("NO_COLOR").is_some() || term == "dumb" || term.starts_with("vt") => Colors::None,
            Some("truecolor" | "24bit") => Colors::True,
            _ if ["linux", "ansi", "xterm", "xterm-color", "screen"].contains(&&*term)
                || term.ends_with("-16color") =>
            {
                Colors::Sixteen
            }
            _ => Colors::Indexed,
        };
        // Containers often set no locale at all, on a terminal that takes UTF-8 like any other.
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        let is_ascii =
            variable("CUWHY_ASCII").is_some() || locale.is_some_and(|locale| !locale.replace('-', "").contains("utf8"));
        let chosen = variable("CUWHY_THEME");
        let hinted = variable("COLORFGBG").is_some_and(|colors| colors.ends_with(";15") || colors.ends_with(";7"));
        Self {
            colors,
            is_light: chosen.as_ref().map_or(hinted, |theme| theme == "light"),
            is_ascii,
            // The Linux console would print part of the question.
            asks_for_background: chosen.is_none() && colors != Colors::None && term != "linux",
        }
    }

    fn color(&self, rgb: Rgb, basic: Color) -> Color {
        match self.colors {
            Colors::None => Color::Reset,
            Colors::Sixteen => basic,
            Colors::Indexed => Color::Indexed(indexed(rgb)),
            Colors::True => Color::Rgb(rgb[0], rgb[1], rgb[2]),
        }
    }

    fn pick<T>(&self, on_dark: T, on_light: T) -> T {
        if self.is_light { on_light } else { on_dark }
    }

    fn grey(&self, on_dark: u8, on_light: u8) -> Color {
        self.color([self.pick(on_dark, on_light); 3], Color::DarkGray)
    }

    pub(super) fn text(&self, role: Role) -> Style {
        let tinted = |dark, light, basic| Style::new().fg(self.color(self.pick(dark, light), basic));
        match role {
            Role::Plain => Style::new().fg(Color::Reset).not_dim(),
            Role::Strong => self.text(Role::Plain).bold(),
            Role::Faint | Role::Rule if self.colors == Colors::None => Style::new().dim(),
            Role::Faint => Style::new().fg(self.grey(148, 98)),
            Role::Rule => Style::new().fg(self.grey(88, 178)),
            Role::Key => tinted([95, 175, 255], [0, 95, 175], self.pick(Color::Cyan, Color::Blue)).bold(),
            Role::Overview => tinted([95, 135, 175], [135, 175, 215], Color::LightBlue),
            Role::Good => tinted([0, 215, 135], [0, 135, 95], Color::Green),
            Role::Warning => tinted([255, 215, 95], [175, 95, 0], Color::Yellow),
            Role::Bad => tinted([255, 95, 95], [215, 0, 0], Color::Red),
        }
    }

    /// Lies under an area, the overview's window and the current row of a list that hasn't the keys.
    pub(super) fn shade(&self) -> Style {
        match self.colors {
            Colors::None | Colors::Sixteen => Style::new().underlined(),
            _ => Style::new().bg(self.grey(58, 228)),
        }
    }

    /// The current row of a list that has the keys.
    pub(super) fn focus(&self) -> Style {
        match self.colors {
            Colors::None | Colors::Sixteen => Style::reset().reversed(),
            _ => Style::new()
                .bg(self.color(self.pick([0, 95, 135], [175, 215, 255]), Color::Reset))
                .fg(self.color(self.pick(WHITE, BLACK), Color::Reset)),
        }
    }

    /// `variant` tells neighbours of one class apart.
    pub(super) fn paint(&self, class: Class, variant: u32, emphasis: Emphasis) -> Paint {
        let is_hollow = class.is_hollow();
        let (rgb, basic) = match emphasis {
            Emphasis::Dimmed => ([self.pick(68, 208); 3], Color::DarkGray),
            // Among 256 colours the next shade has another hue, and would read as another kind.
            Emphasis::Normal if is_hollow || self.colors != Colors::True => hue(class),
            Emphasis::Normal => (blend(hue(class).0, WHITE, [0, 18][variant as usize % 2]), hue(class).1),
            Emphasis::Linked => (self.pick([255, 255, 95], [255, 215, 0]), Color::LightYellow),
            Emphasis::Selected => self.pick((WHITE, Color::White), ([38; 3], Color::Black)),
        };
        let weight = match emphasis {
            Emphasis::Dimmed if self.colors == Colors::None => Modifier::DIM,
            Emphasis::Dimmed | Emphasis::Normal => Modifier::empty(),
            Emphasis::Linked => Modifier::BOLD,
            Emphasis::Selected if self.colors == Colors::None => Modifier::BOLD | Modifier::UNDERLINED,
            Emphasis::Selected => Modifier::BOLD,
        };
        let color = self.color(rgb, basic);
        let mark = Style::new().fg(color).add_modifier(weight);
        let is_lit = matches!(emphasis, Emphasis::Linked | Emphasis::Selected);
        if is_hollow && !is_lit {
            let readable = if emphasis == Emphasis::Dimmed { self.text(Role::Faint) } else { self.class_text(class) };
            let faded = if emphasis == Emphasis::Normal { blend(rgb, self.pick(BLACK, WHITE), 50) } else { rgb };
            return Paint { mark, block: mark.fg(self.color(faded, basic)), label: readable, pattern: mark };
        }
        if self.colors == Colors::None {
            let solid = if emphasis == Emphasis::Dimmed { mark } else { mark.reversed() };
            return Paint { mark, block: mark, label: solid, pattern: solid };
        }
        let (ink, basic_ink) = match emphasis {
            Emphasis::Dimmed => ([self.pick(168, 98); 3], Color::Gray),
            Emphasis::Selected if self.is_light => (WHITE, Color::White),
            _ => (BLACK, Color::Black),
        };
        let on_bar = |ink| Style::new().bg(color).fg(self.color(ink, basic_ink));
        Paint { mark, block: mark, label: on_bar(ink).add_modifier(weight), pattern: on_bar(blend(rgb, ink, 40)) }
    }

    /// A class's colour, dark enough to read as text.
    pub(super) fn class_text(&self, class: Class) -> Style {
        let (rgb, basic) = hue(class);
        Style::new().fg(self.color(blend(rgb, BLACK, self.pick(0, 30)), basic))
    }

    /// Panels draw in Unicode; this is the one place that knows the stand-ins.
    pub(super) fn finish(&self, buffer: &mut Buffer) {
        if self.is_ascii {
            for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
                cell.set_char(cell.symbol().chars().next().map_or('?', in_ascii));
            }
        }
    }
}

fn in_ascii(glyph: char) -> char {
    const STAND_INS: [(&str, char); 18] = [
        ("▁▂", '_'),
        ("▃▄─╌–", '-'),
        ("▅▆≡━", '='),
        ("▇█", '#'),
        ("▏▎▍▌▋▊▉│┃├┤╷", '|'),
        ("░", ':'),
        ("·…", '.'),
        ("•◆", '*'),
        ("◇", 'o'),
        ("›→▸", '>'),
        ("‹←≤", '<'),
        ("↑▴▀", '^'),
        ("↓▾▼", 'v'),
        ("╭╮╰╯", '+'),
        ("╱", '/'),
        ("µ", 'u'),
        ("×", 'x'),
        ("≈", '~'),
    ];
    STAND_INS.iter().find(|(glyphs, _)| glyphs.contains(glyph)).map_or('?', |(_, ascii)| *ascii)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn theme(variables: &[(&str, &str)]) -> Theme {
        Theme::from_environment(|name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_environment_picks_the_colours_and_the_glyphs() {
        assert_eq!(theme(&[("TERM", "tmux-256color"), ("NO_COLOR", "")]).colors, Colors::Indexed);
        assert_eq!(theme(&[("TERM", "linux")]).colors, Colors::Sixteen);
        assert_eq!(theme(&[("COLORTERM", "truecolor")]).colors, Colors::True);
        assert_eq!(theme(&[("COLORTERM", "truecolor"), ("NO_COLOR", "1")]).colors, Colors::None);
        assert!(theme(&[("LC_ALL", "C"), ("LANG", "en_US.UTF-8")]).is_ascii);
        assert!(!theme(&[("LANG", "C.utf8")]).is_ascii && !theme(&[]).is_ascii);
        assert!(theme(&[("COLORFGBG", "0;15")]).is_light && !theme(&[("CUWHY_THEME", "light")]).asks_for_background);
    }

    #[test]
    fn colours_of_the_cube_and_the_greys_keep_their_numbers() {
        assert_eq!(
            [[0, 175, 135], [255, 95, 95], BLACK, WHITE, [58; 3], [238; 3]].map(indexed),
            [36, 203, 16, 231, 237, 255]
        );
    }
}
