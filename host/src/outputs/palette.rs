//! The colours of a flame graph's frames, which are the same in the SVG, the page and the viewer.
//!
//! They are among the 256 that every terminal has, and dark text is legible on each.

use crate::profile::{FrameKind, Label, NodeId, Tree};

/// From no change to the largest.
const GROWN: [u8; 5] = [UNCHANGED, 224, 217, 210, 203];
const SHRUNK: [u8; 5] = [UNCHANGED, 189, 153, 111, 69];
const UNCHANGED: u8 = 254;

/// What a frame's colour says about it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Palette {
    Own,
    Library,
    Inlined,
    Runtime,
    Kernel,
    Incomplete,
    /// A root or a thread, which is no function.
    Neutral,
}

impl Palette {
    /// `is_own_code` is by function.
    pub fn of(tree: &Tree, node: NodeId, is_own_code: &[bool]) -> Self {
        let function = match tree[node].label {
            Label::Function(function) => function,
            Label::Incomplete(_) => return Self::Incomplete,
            Label::All | Label::Comm(_) => return Self::Neutral,
        };
        match tree[node].kind {
            FrameKind::Kernel => Self::Kernel,
            FrameKind::Inlined | FrameKind::TailCall => Self::Inlined,
            FrameKind::Jit | FrameKind::Interpreted => Self::Runtime,
            _ if is_own_code[function as usize] => Self::Own,
            _ => Self::Library,
        }
    }

    /// Its entry in a legend.
    pub fn meaning(self) -> Option<&'static str> {
        Some(match self {
            Self::Own => "own code",
            Self::Library => "libraries",
            Self::Inlined => "inlined",
            Self::Runtime => "JIT or interpreted",
            Self::Kernel => "kernel",
            Self::Incomplete => "incomplete",
            Self::Neutral => return None,
        })
    }

    fn shades(self) -> &'static [u8] {
        match self {
            Self::Own => &[210, 203, 217, 174],
            Self::Library => &[228, 186, 229, 185],
            Self::Inlined => &[117, 111, 153, 110],
            Self::Runtime => &[114, 150, 120, 157],
            Self::Kernel => &[214, 208, 215, 172],
            Self::Incomplete => &[247],
            Self::Neutral => &[253],
        }
    }

    /// The shade follows from the name, so that a function looks alike in every graph. It is the
    /// next one if that would be the colour of `neighbour`.
    pub fn colour(self, name: &str, neighbour: Option<u8>) -> u8 {
        let shades = self.shades();
        let index = crc32fast::hash(name.as_bytes()) as usize % shades.len();
        if neighbour == Some(shades[index]) {
            shades[(index + 1) % shades.len()]
        } else {
            shades[index]
        }
    }
}

/// `heat` is from -1, for the largest decline, to 1, for the largest growth.
pub fn colour_of_change(heat: f64) -> u8 {
    let shades = if heat < 0.0 { SHRUNK } else { GROWN };
    shades[(heat.abs().min(1.0) * (shades.len() - 1) as f64).round() as usize]
}

/// The colours of a comparison, for its legend.
pub fn change_legend() -> [(u8, &'static str); 2] {
    [(colour_of_change(1.0), "grew"), (colour_of_change(-1.0), "shrank")]
}

/// The colours of some palettes, for a legend.
pub fn legend(palettes: impl Iterator<Item = Palette>) -> Vec<(u8, &'static str)> {
    let used: std::collections::BTreeSet<_> = palettes.collect();
    used.into_iter().filter_map(|palette| Some((palette.shades()[0], palette.meaning()?))).collect()
}
