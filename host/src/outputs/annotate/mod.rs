//! One function's source and instructions, with their weights.
//!
//! An [`Annotation`] is what JSON shows, so its field names do not change. [`rows`] lays it out for
//! both the text and the viewer.

mod annotator;
mod instructions;
mod line_weights;
mod lister;
mod operations;
pub mod rows;
mod sampled;
mod source_lines;
mod sources;
mod text;

pub use annotator::Annotator;
pub use text::{TextOptions, write_text};

use crate::profile::{Totals, Unit};
use serde::Serialize;
use std::sync::Arc;

#[derive(Serialize)]
pub struct Annotation {
    pub function: String,
    pub module: Arc<str>,
    pub event: String,
    pub unit: Unit,
    /// Whether the event is precise. If not, a sample lands just after the instruction that caused
    /// it.
    pub is_precise: bool,
    /// Of all the samples, in any function.
    pub profile_weight: u64,
    #[serde(flatten)]
    pub weights: Weights,
    /// What the percentages of lines are of. Skid can move weight into or out of inlined code.
    #[serde(skip)]
    weight_of_lines: u64,
    /// The function's own lines, summed over all the copies of its code. Unlike the listings, they
    /// are corrected for skid.
    pub lines: Vec<Line>,
    /// The heaviest first.
    pub listings: Vec<Listing>,
    /// How many lighter copies of its code are left out.
    pub omitted_listings: usize,
    pub sources: Vec<Source>,
    /// What is missing or doubtful, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Weights {
    /// Of the samples that landed here, in inlined code too.
    #[serde(rename = "self")]
    pub own: u64,
    pub self_samples: u64,
    /// Of the samples in functions that were called from here.
    pub callees: u64,
}

impl Weights {
    fn of(totals: &Totals) -> Self {
        let (own, total) = (totals.own, totals.total);
        Self { own: own.weight, self_samples: own.samples, callees: total.weight - own.weight }
    }

    pub fn total(self) -> u64 {
        self.own.saturating_add(self.callees)
    }
}

impl std::ops::AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        self.own = self.own.saturating_add(other.own);
        self.self_samples += other.self_samples;
        self.callees = self.callees.saturating_add(other.callees);
    }
}

#[derive(Serialize)]
pub struct Line {
    pub file: Arc<str>,
    pub line: u32,
    pub source: Option<Arc<str>>,
    #[serde(flatten)]
    pub weights: Weights,
}

/// One copy of the function's code: its own, or its part of a function that it was inlined into.
#[derive(Serialize)]
pub struct Listing {
    pub module: Arc<str>,
    pub inlined_into: Option<String>,
    #[serde(flatten)]
    pub weights: Weights,
    pub instructions: Vec<Instruction>,
}

#[derive(Default, Serialize)]
pub struct Instruction {
    /// As the binary states it, or else the offset in the module.
    pub address: u64,
    /// In hexadecimal. Empty where the code is not at hand.
    pub bytes: String,
    /// From the plugin's disassembler.
    pub text: Option<String>,
    /// Where there is no text, what the plugin's decoder knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<String>,
    #[serde(flatten)]
    pub weights: Weights,
    /// The annotated function, then those that were inlined into it here.
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<Branch>,
    pub is_jump_target: bool,
    /// The variable or field that it loads or stores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(skip)]
    has_delay_slot: bool,
}

impl Instruction {
    /// The address after it. An instruction whose bytes are not at hand counts as one byte.
    fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.len().max(2) as u64 / 2)
    }
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Frame {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub source: Option<Arc<str>>,
}

#[derive(Serialize)]
pub struct Branch {
    pub kind: BranchKind,
    /// Of a direct call or jump.
    pub target: Option<u64>,
    /// Where it leaves the function: the target's name, or else the callees that were sampled,
    /// the heaviest first.
    pub functions: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BranchKind {
    Call,
    Jump,
    Return,
}

#[derive(Serialize)]
pub struct Source {
    pub file: Arc<str>,
    pub status: sources::Status,
    pub found_at: Option<String>,
}
