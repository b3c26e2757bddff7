//! What each key does. The help is made from the same table.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
    Open,
    Back,
    Toggle,
    ExpandAll,
    CollapseAll,
    Search,
    SearchSelected,
    NextMatch,
    PreviousMatch,
    /// By its place among the tabs.
    Screen(usize),
    NextScreen,
    PreviousScreen,
    Annotate,
    RootAtSelected,
    Invert,
    Hottest,
    Arrange,
    PercentType,
    Mark,
    Tab,
    BackTab,
    Filter(PatternFilter),
    OwnCode,
    Recursion,
    Wakers,
    IdleThreads,
    NextStall,
    PreviousStall,
    Module,
    Thread,
    Undo,
    Reset,
    Freeze,
    Swap,
    Help,
    Redraw,
    Suspend,
    Quit,
    Click(Position),
    Drag(Position),
    Release,
    WheelUp,
    WheelDown,
}

/// pprof's filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternFilter {
    Focus,
    Ignore,
    Hide,
    Show,
}

impl PatternFilter {
    pub fn name(self) -> &'static str {
        match self {
            Self::Focus => "focus",
            Self::Ignore => "ignore",
            Self::Hide => "hide",
            Self::Show => "show",
        }
    }
}

/// A line of the help: what it says, and the keys that it is about, each with its action.
pub type Binding = (&'static str, &'static [(&'static str, Action)]);

use Action::*;

pub const SECTIONS: [(&str, &[Binding]); 5] = [
    (
        "Move",
        &[
            ("or the arrows", &[("h", Left), ("j", Down), ("k", Up), ("l", Right)]),
            ("a page down, up", &[("f", PageDown), ("b", PageUp)]),
            ("first, last", &[("g", First), ("G", Last)]),
            ("zoom, open, follow", &[("Enter", Open)]),
            ("go back", &[("Esc", Back)]),
            ("next, previous tab; or 1-7", &[("]", NextScreen), ("[", PreviousScreen)]),
            ("search; for this function", &[("/", Search), ("#", SearchSelected)]),
            ("next, previous match", &[("n", NextMatch), ("N", PreviousMatch)]),
        ],
    ),
    (
        "Look",
        &[
            ("annotate this function", &[("a", Annotate)]),
            ("root here; invert the graph", &[("c", RootAtSelected), ("i", Invert)]),
            ("expand; all; collapse all", &[("+", Toggle), ("E", ExpandAll), ("C", CollapseAll)]),
            ("order, threads or source", &[("s", Arrange)]),
            ("next event", &[("Tab", Tab)]),
            ("freeze a live profile", &[("z", Freeze)]),
            ("swap old and new", &[("x", Swap)]),
            ("help; quit", &[("?", Help), ("q", Quit)]),
        ],
    ),
    (
        "Filter",
        &[
            (
                "focus on, ignore stacks",
                &[("F", Filter(PatternFilter::Focus)), ("I", Filter(PatternFilter::Ignore))],
            ),
            (
                "hide, show only frames",
                &[("X", Filter(PatternFilter::Hide)), ("S", Filter(PatternFilter::Show))],
            ),
            ("own code only", &[("o", OwnCode)]),
            ("collapse recursion", &[("R", Recursion)]),
            ("wakers; idle threads", &[("w", Wakers), ("T", IdleThreads)]),
            ("this module, thread", &[("d", Module), ("t", Thread)]),
            ("undo; remove all", &[("u", Undo), ("r", Reset)]),
        ],
    ),
    (
        "Annotate",
        &[
            ("hottest; next hottest", &[("H", Hottest), ("Tab", Tab)]),
            ("local or global percent", &[("p", PercentType)]),
        ],
    ),
    (
        "Timeline",
        &[
            ("start, end a range; zoom", &[("v", Mark), ("+", Toggle)]),
            ("next, previous stall", &[(">", NextStall), ("<", PreviousStall)]),
        ],
    ),
];

pub fn action_of(key: KeyEvent) -> Option<Action> {
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return match key.code.as_char()? {
            'c' => Some(Quit),
            'z' => Some(Suspend),
            'l' => Some(Redraw),
            'd' | 'f' => Some(PageDown),
            'u' | 'b' => Some(PageUp),
            _ => None,
        };
    }
    Some(match key.code {
        KeyCode::Up => Up,
        KeyCode::Down => Down,
        KeyCode::Left => Left,
        KeyCode::Right => Right,
        KeyCode::PageUp => PageUp,
        KeyCode::PageDown => PageDown,
        KeyCode::Home => First,
        KeyCode::End => Last,
        KeyCode::Backspace => Back,
        KeyCode::BackTab => BackTab,
        KeyCode::F(1) => Help,
        KeyCode::Char(' ' | '-') => Toggle,
        KeyCode::Char('e') => ExpandAll,
        KeyCode::Char(digit @ '1'..='9') => Screen(digit as usize - '1' as usize),
        code => {
            let name = code.to_string();
            let bindings = SECTIONS.iter().flat_map(|(_, bindings)| *bindings);
            let (_, action) = bindings.flat_map(|(_, keys)| *keys).find(|(key, _)| *key == name)?;
            *action
        }
    })
}
