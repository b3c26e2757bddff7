//! An annotation as rows of text, each piece with its role, for the text output and the viewer.

use super::{Annotation, Branch, BranchKind, Frame, Instruction, Listing, Weights};
use crate::outputs::shorten::own_name;
use crate::profile::names::bare;
use crate::profile::percent;
use xunwind_model::text::ShortNames;

/// The operands of most instructions then start in one column.
const MNEMONIC_WIDTH: usize = 7;
/// Of a longer chain of inlined calls, the middle is left out.
const INLINED_CALLS_SHOWN: usize = 3;
const PLACE_COLUMN: usize = 42;
const CALLEES_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Layout {
    /// Instructions, each run under its source line
    #[default]
    Mixed,
    /// Source lines alone
    Source,
    /// Instructions alone
    #[value(alias = "asm")]
    Assembly,
}

/// What a percentage is of, as in `perf annotate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum PercentType {
    /// The function, with its callees
    #[default]
    #[value(alias = "local-period")]
    Local,
    /// The whole profile
    #[value(alias = "global-period")]
    Global,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Code,
    Heading,
    /// Addresses, line numbers and bytes.
    Faint,
    /// Source text among instructions.
    Source,
    /// A branch's mark, or the function that it goes to.
    Target,
    Field,
}

#[derive(Default)]
pub struct Row {
    pub weights: Weights,
    /// The listing and the instruction that it shows, by their indices.
    pub instruction: Option<(usize, usize)>,
    pub pieces: Vec<(String, Role)>,
}

impl Row {
    fn of(pieces: impl IntoIterator<Item = (String, Role)>) -> Self {
        Self { pieces: pieces.into_iter().collect(), ..Self::default() }
    }

    pub fn is_heading(&self) -> bool {
        self.pieces.first().is_some_and(|(_, role)| *role == Role::Heading)
    }
}

impl Annotation {
    pub fn percent(&self, weight: u64, kind: PercentType) -> f64 {
        match kind {
            PercentType::Local => percent(weight, self.weights.total()),
            PercentType::Global => percent(weight, self.profile_weight),
        }
    }

    /// The share that `weight`, which is one of a row's, is shown as.
    pub fn percent_in(&self, row: &Row, weight: u64, kind: PercentType) -> f64 {
        match (kind, row.instruction) {
            (PercentType::Local, None) => percent(weight, self.weight_of_lines),
            _ => self.percent(weight, kind),
        }
    }

    /// `1.250 s, 12.5% of cpu-clock; 10.0% in its own code`.
    pub fn describe(&self) -> String {
        let share = |weight| self.percent(weight, PercentType::Global);
        let (total, own) = (self.weights.total(), self.weights.own);
        let amount = self.unit.amount(total);
        format!(
            "{amount}, {:.1}% of {}; {:.1}% in its own code",
            share(total),
            self.event,
            share(own)
        )
    }

    /// Code without source lines has its instructions in any layout, and a language's own its lines.
    pub fn rows(&self, layout: Layout) -> Vec<Row> {
        if (layout == Layout::Source || self.listings.is_empty()) && !self.lines.is_empty() {
            return self.source_rows();
        }
        let files = ShortNames::new(self.sources.iter().map(|source| &*source.file));
        let mut rows = Vec::new();
        for (number, listing) in self.listings.iter().enumerate() {
            if number > 0 {
                rows.push(Row::default());
            }
            rows.extend(self.heading_of(listing));
            let mut previous: Option<&Instruction> = None;
            let mut shown: &[Frame] = &[];
            for (index, instruction) in listing.instructions.iter().enumerate() {
                let follows = |previous: &Instruction| previous.end() == instruction.address;
                if !instruction.bytes.is_empty() && !previous.is_none_or(follows) {
                    rows.push(Row::of([("⋮".into(), Role::Faint)]));
                }
                let has_line = instruction.frames.iter().any(|frame| frame.line.is_some());
                let (weights, mut pieces) = (instruction.weights, instruction.pieces());
                if layout == Layout::Mixed && has_line && shown != instruction.frames {
                    match &instruction.frames[..] {
                        // A line without its text is not worth a row.
                        [only @ Frame { source: None, .. }] => {
                            let width: usize =
                                pieces.iter().map(|(text, _)| text.chars().count()).sum();
                            let gap = " ".repeat(PLACE_COLUMN.saturating_sub(width).max(2));
                            pieces.push((gap + place(only, &files).trim_end(), Role::Faint));
                        }
                        frames => rows.extend(frame_rows(shown, frames, &files)),
                    }
                    shown = &instruction.frames;
                }
                rows.push(Row { weights, instruction: Some((number, index)), pieces });
                previous = Some(instruction);
            }
        }
        if self.omitted_listings > 0 {
            let text = format!("and {} lighter copies of its code", self.omitted_listings);
            rows.extend([Row::default(), Row::of([(text, Role::Heading)])]);
        }
        rows
    }

    fn heading_of(&self, listing: &Listing) -> Option<Row> {
        let share = self.percent(listing.weights.total(), PercentType::Local);
        let text = match &listing.inlined_into {
            Some(function) => format!("{share:.1}% inlined into {function}"),
            None if self.listings.len() > 1 => format!("{share:.1}% in {}", listing.module),
            None => return None,
        };
        Some(Row::of([(text, Role::Heading)]))
    }

    fn source_rows(&self) -> Vec<Row> {
        let width = self.lines.iter().map(|line| line.line).max().unwrap_or(0).to_string().len();
        let mut rows = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            match index.checked_sub(1).map(|before| &self.lines[before]) {
                Some(before) if before.file == line.file => {
                    let has_gap = before.line + 1 < line.line && line.source.is_some();
                    if has_gap {
                        rows.push(Row::of([(format!("{:>width$}", "⋮"), Role::Faint)]));
                    }
                }
                _ => rows.push(Row::of([(line.file.to_string(), Role::Heading)])),
            }
            let text = line.source.as_deref().unwrap_or_default().to_owned();
            let pieces = vec![(format!("{:width$}  ", line.line), Role::Faint), (text, Role::Code)];
            rows.push(Row { weights: line.weights, instruction: None, pieces });
        }
        rows
    }
}

/// The rows for the function's source line and for that of the inlined code. The function's line is
/// not repeated if `shown`, the frames of the rows before, already had it.
fn frame_rows(shown: &[Frame], frames: &[Frame], files: &ShortNames<'_>) -> Vec<Row> {
    let source = |frame: &Frame| {
        (frame.source.as_deref().unwrap_or_default().trim_start().to_owned(), Role::Source)
    };
    let mut rows = Vec::new();
    let (outermost, inlined) = (&frames[0], &frames[1..]);
    let has_left_inlined_code = inlined.is_empty() && shown.len() > 1;
    if outermost.line.is_some() && (shown.first() != Some(outermost) || has_left_inlined_code) {
        rows.push(Row::of([(place(outermost, files), Role::Faint), source(outermost)]));
    }
    if let Some(innermost) = inlined.last() {
        let mut names: Vec<_> =
            inlined.iter().map(|frame| own_name(&bare(&frame.function)).to_owned()).collect();
        if names.len() > INLINED_CALLS_SHOWN {
            names.splice(1..names.len() + 1 - INLINED_CALLS_SHOWN, ["…".into()]);
        }
        let calls = (format!("  ↳ {}  ", names.join(" › ")), Role::Target);
        rows.push(Row::of([calls, (place(innermost, files), Role::Faint), source(innermost)]));
    }
    rows
}

fn place(frame: &Frame, files: &ShortNames<'_>) -> String {
    match frame.file.as_deref().zip(frame.line) {
        Some((file, line)) => {
            // Its folder tells one `mod.rs` from another.
            let path = files.of(file);
            let start = path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
            format!("{}:{line}  ", &path[start..])
        }
        None => String::new(),
    }
}

impl Instruction {
    pub fn pieces(&self) -> Vec<(String, Role)> {
        let arrival = if self.is_jump_target { '▸' } else { ' ' };
        let mark = self.branch.as_ref().map_or(' ', |branch| branch.mark(self.address));
        let mut pieces = vec![
            (format!("  {:6x} ", self.address), Role::Faint),
            (format!("{arrival}{mark} "), Role::Target),
        ];
        match &self.text {
            Some(text) => {
                let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
                let text = format!("{mnemonic:MNEMONIC_WIDTH$} {operands}");
                pieces.push((text.trim_end().into(), Role::Code));
            }
            None => {
                pieces.push((format!("{:8}  ", self.bytes), Role::Faint));
                if let Some(operations) = &self.operations {
                    pieces.push((operations.clone(), Role::Code));
                }
            }
        }
        let text = self.text.as_deref().or(self.operations.as_deref()).unwrap_or_default();
        let target = self.branch.as_ref().and_then(|branch| branch.describe_target(text));
        if let Some(target) = target {
            pieces.push((format!(" <{target}>"), Role::Target));
        }
        if let Some(field) = &self.field {
            pieces.push((format!("  # {field}"), Role::Field));
        }
        pieces
    }
}

impl Branch {
    /// The arrow that `perf annotate` shows for such a branch.
    fn mark(&self, address: u64) -> char {
        match (self.kind, self.target) {
            (BranchKind::Return, _) => '←',
            (BranchKind::Jump, Some(target)) if self.functions.is_empty() => {
                if target <= address {
                    '↑'
                } else {
                    '↓'
                }
            }
            _ => '→',
        }
    }

    /// What the instruction's `text` does not say. Some disassemblers give only a distance.
    fn describe_target(&self, text: &str) -> Option<String> {
        if self.functions.is_empty() {
            return self
                .target
                .map(|target| format!("{target:x}"))
                .filter(|hex| !text.contains(hex));
        }
        let mut names: Vec<_> =
            self.functions.iter().take(CALLEES_SHOWN).map(|name| bare(name)).collect();
        if self.functions.len() > CALLEES_SHOWN {
            names.push("…".into());
        }
        Some(names.join(" | "))
    }
}
