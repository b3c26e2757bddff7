//! The viewer's colours.
//!
//! They are among the 256 that every terminal has, since ssh does not pass on whether it has more.
//! Text keeps the terminal's own background, and its colours are legible on black and on white.

use ratatui::style::{Color, Style};

const ORANGE: u8 = 208;
const RED: u8 = 203;
const GREEN: u8 = 71;
const BLUE: u8 = 68;
const TEAL: u8 = 37;
const VIOLET: u8 = 134;
const GOLD: u8 = 172;
const GREY: u8 = 244;
const INK: u8 = 233;
const PAPER: u8 = 255;

#[derive(Clone, Copy)]
pub struct Theme {
    pub has_colour: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self { has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn text(self, colour: u8) -> Style {
        if self.has_colour { Style::new().fg(Color::Indexed(colour)) } else { Style::new() }
    }

    fn block(self, text: u8, background: u8) -> Style {
        if self.has_colour {
            self.text(text).bg(Color::Indexed(background))
        } else {
            Style::new().reversed()
        }
    }

    pub fn faint(self) -> Style {
        if self.has_colour { self.text(GREY) } else { Style::new().dim() }
    }

    pub fn rule(self) -> Style {
        if self.has_colour { self.text(240) } else { Style::new().dim() }
    }

    pub fn accent(self) -> Style {
        self.text(ORANGE).bold()
    }

    pub fn warning(self) -> Style {
        self.text(GOLD)
    }

    pub fn title_bar(self) -> Style {
        self.block(252, 236)
    }

    /// Lesser text in the title bar's colours.
    pub fn faint_in_bar(self) -> Style {
        self.text(248)
    }

    pub fn badge(self) -> Style {
        self.block(INK, ORANGE).bold()
    }

    pub fn filter(self) -> Style {
        self.block(PAPER, 24)
    }

    /// The cursor's row. Its colours stay, so only text that has none is given one.
    pub fn selection(self) -> Style {
        self.block(PAPER, 237).bold()
    }

    pub fn found(self) -> Style {
        self.text(170).bold().underlined()
    }

    /// A figure, by the share that it stands for.
    pub fn share(self, percent: f64) -> Style {
        match percent {
            10.0.. => self.text(RED).bold(),
            2.0.. => self.text(ORANGE),
            0.5.. => Style::new(),
            _ => self.faint(),
        }
    }

    pub fn own_bar(self) -> Style {
        self.text(ORANGE)
    }

    pub fn total_bar(self) -> Style {
        self.text(137)
    }

    pub fn growth(self) -> Style {
        self.text(RED)
    }

    pub fn decline(self) -> Style {
        self.text(BLUE)
    }

    pub fn running(self) -> Style {
        self.text(GREEN)
    }

    pub fn waiting(self) -> Style {
        self.text(BLUE)
    }

    pub fn preempted(self) -> Style {
        self.text(RED)
    }

    pub fn time_range(self) -> Style {
        if self.has_colour { Style::new().bg(Color::Indexed(238)) } else { Style::new().reversed() }
    }

    pub fn source(self) -> Style {
        self.text(TEAL)
    }

    pub fn target(self) -> Style {
        self.text(BLUE)
    }

    pub fn field(self) -> Style {
        self.text(VIOLET)
    }

    /// A frame of a flame graph, in one of the palette's colours.
    pub fn frame(self, colour: u8) -> Style {
        self.block(INK, colour)
    }

    pub fn selected_frame(self) -> Style {
        if self.has_colour {
            self.block(PAPER, 25).bold()
        } else {
            Style::new().bold().underlined()
        }
    }

    pub fn found_frame(self) -> Style {
        if self.has_colour { self.block(INK, 213) } else { Style::new().bold().reversed().italic() }
    }

    /// The frames above the one that is zoomed into.
    pub fn muted_frame(self) -> Style {
        if self.has_colour { self.block(250, 239) } else { Style::new().reversed().dim() }
    }
}
