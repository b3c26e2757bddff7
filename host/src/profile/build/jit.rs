//! Naming JIT code after the function that it was compiled from, so that one function has one row
//! across tiers, processes and recordings.

use crate::profile::FrameKind;
use xunwind_engine::runtimes::jit_function;
use xunwind_engine::symbols::{Scope, SourceLine};

/// Takes the place of the names of perf maps and jitdumps, which hold a pid.
pub const MODULE_LABEL: &str = "[JIT]";

/// What the symbolizer puts between the names of code that lay at one address at different times.
const SEPARATOR: &str = " | ";

/// Rewrites the scope of a JIT symbol. Returns the kind of its frames, and where it is defined.
pub fn rename(scope: &mut Scope) -> (FrameKind, Option<SourceLine>) {
    let Some(symbol) = scope.name.clone() else { return (FrameKind::Jit, None) };
    // A name that no runtime's pattern fits is kept whole, as the `Err`.
    let mut candidates: Vec<_> =
        symbol.split(SEPARATOR).map(|name| jit_function(name).ok_or(name)).collect();
    candidates.dedup_by(|a, b| matches!((a, b), (Ok((_, a)), Ok((_, b))) if a == b));
    let mut names = Vec::<&str>::new();
    for candidate in &candidates {
        match candidate {
            Ok((_, function)) => names.push(&function.name),
            Err(name) => names.push(name),
        }
    }
    scope.name = Some(names.join(SEPARATOR).into());
    let [Ok((runtime, function))] = &candidates[..] else { return (FrameKind::Jit, None) };
    let line = function.line.unwrap_or(0);
    let definition = function.file.map(|file| SourceLine::new(file.into(), line));
    if scope.line.is_none() {
        scope.line.clone_from(&definition);
    }
    let kind = if runtime.is_interpreter { FrameKind::Interpreted } else { FrameKind::Jit };
    (kind, definition)
}
