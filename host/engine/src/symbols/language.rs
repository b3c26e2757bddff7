//! The names and lines of a language's own frames.

use super::{Scope, SourceLine, Symbolized};
use crate::description::language_frames::{LanguageFrame, SourcePosition};

/// The frame's id stands for its address. Inlined functions are left out unless `inline` is set.
pub fn symbolized(frame: &LanguageFrame, inline: bool) -> Symbolized {
    let scope = |SourcePosition { function, file, line }: &SourcePosition| Scope {
        name: Some(function.clone()),
        line: file.clone().zip(*line).map(|(file, line)| SourceLine::new(file, line)),
        declared_in: file.clone(),
    };
    let mut inlined = Vec::from_iter(frame.positions.iter().map(scope));
    let function = inlined.pop().unwrap_or_default();
    if !inline {
        inlined.clear();
    }
    Symbolized { address: frame.id, function_start: None, function_size: None, function, inlined }
}
