//! Naming JIT code after the function that it was compiled from, so that one function has one row
//! across tiers, processes and recordings.

use crate::profile::FrameKind;
use crate::runtimes::jit_function;
use crate::symbols::{Scope, SourceLine};

/// Takes the place of the names of perf maps and jitdumps, which hold a pid.
pub const MODULE_LABEL: &str = "[JIT]";

/// What the symbolizer puts between the names of code that lay at one address at different times.
const RIVALS: &str = " | ";

/// Rewrites the scope of a JIT symbol. Returns the kind of its frames, and where it is defined.
pub fn rename(scope: &mut Scope) -> (FrameKind, Option<SourceLine>) {
    let Some(symbol) = scope.name.clone() else { return (FrameKind::Jit, None) };
    let mut rivals: Vec<_> =
        symbol.split(RIVALS).map(|name| jit_function(name).ok_or(name)).collect();
    rivals.dedup_by(|a, b| matches!((a, b), (Ok((_, a)), Ok((_, b))) if a == b));
    let names = rivals
        .iter()
        .map(|rival| rival.as_ref().map_or_else(|name| *name, |(_, function)| &function.name));
    scope.name = Some(names.collect::<Vec<_>>().join(RIVALS).into());
    let [Ok((runtime, function))] = &rivals[..] else { return (FrameKind::Jit, None) };
    let line = function.line.unwrap_or(0);
    let definition = function.file.map(|file| SourceLine { file: file.into(), line });
    scope.line = scope.line.take().or_else(|| definition.clone());
    (if runtime.is_interpreter { FrameKind::Interpreted } else { FrameKind::Jit }, definition)
}
