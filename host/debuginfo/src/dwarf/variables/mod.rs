//! The arguments and locals of a stopped thread's frames, and their values.
//!
//! A wrong value is worse than none, so whatever a frame does not prove is unknown.

mod evaluate;
mod pretend_arguments;
mod scopes;

use super::object::{Object, ObjectReader};
use super::types::Catalog;
use super::{DebugInfo, Die, DieId};
use evaluate::Evaluator;
use gimli::constants as dw;
use xunwind_model::text::printable;
use xunwind_plugin_api::Column;

/// A thread's real frames, which are numbered from the innermost. Restored tail calls are not
/// among them.
pub trait StoppedThread {
    fn reader(&self) -> ObjectReader<'_>;

    /// `None` if there is no such frame, or DWARF does not describe its function.
    fn frame(&self, number: usize) -> Option<FrameCode<'_>>;

    /// The value that a register holds in a frame, if that is known.
    fn register(&self, number: usize, wanted: RegisterRead) -> Option<u128>;

    /// Whether a frame's caller called its very function, and not one that then jumped to it.
    /// `callee` is what the caller's debug information says that it called.
    fn was_called_directly(&self, number: usize, callee: Option<Callee<'_>>) -> bool;
}

/// Which bits of which register an expression needs.
#[derive(Clone, Copy)]
pub struct RegisterRead {
    pub column: Column,
    /// In bits.
    pub width: u64,
    pub is_float: bool,
    /// Whether the compiler has proved that the frame's call leaves the register alone, even if the
    /// ABI would let the callee overwrite it.
    pub survives_call: bool,
}

/// What a call site says that it calls.
pub enum Callee<'a> {
    Declared(super::Identity<'a>),
    /// An address in the process.
    At(u64),
}

/// Where a frame is in its code and on its stack.
#[derive(Clone, Copy)]
pub struct FrameCode<'a> {
    pub debug_info: &'a DebugInfo,
    pub function: DieId,
    /// As the binary states it. In a caller it lies inside the call.
    pub address: u64,
    /// What is added to the addresses that the binary states.
    pub bias: u64,
    /// Whether it was stopped at `address`, rather than waiting in a call.
    pub is_interrupted: bool,
    /// Whether the instruction at `address` returns, so that the frame has been given up.
    pub is_returning: bool,
    pub sp: u64,
    pub cfa: Option<u64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variable {
    pub name: String,
    pub is_argument: bool,
    /// As its language writes it. `None` if nothing of it is known.
    pub value: Option<String>,
}

/// The variables of each function that runs in a frame: those that were inlined, innermost first,
/// and then the real one. `catalog` is that of the frame's binary.
pub fn variables_of(
    thread: &dyn StoppedThread,
    number: usize,
    catalog: &Catalog<'_>,
) -> Vec<Vec<Variable>> {
    let Some(code) = thread.frame(number) else { return Vec::new() };
    let is_frame_built = !code.is_interrupted || (!code.is_returning && !is_in_prologue(&code));
    let read = |entry: &Die<'_>, line: Option<u64>| {
        let name = printable(entry.owner_of(dw::DW_AT_name)?.name()?).into_owned();
        let is_argument = entry.tag() == dw::DW_TAG_formal_parameter;
        let value = catalog.declared_type_of(entry.id).and_then(|id| {
            let evaluator = Evaluator::new(thread);
            let object =
                evaluator.locate(number, entry, catalog.size_of(id), catalog.is_float(id))?;
            // One place for a whole scope holds only while the frame is built, and from the
            // declaration on. A location list says so itself.
            let is_on_stack = matches!(object, Object::At(_)) && evaluator.has_used_frame_base();
            let has_one_place = entry.expression(dw::DW_AT_location).is_some();
            let declared =
                entry.owner_of(dw::DW_AT_decl_line).and_then(|it| it.number(dw::DW_AT_decl_line));
            let is_declared =
                is_argument || declared.zip(line).is_none_or(|(declared, line)| declared <= line);
            if is_on_stack && has_one_place && !(is_frame_built && is_declared) {
                return None;
            }
            catalog.format_value(id, &object, thread.reader(), entry.is_rust())
        });
        Some(Variable { name, is_argument, value })
    };
    let of_scope = |scope: scopes::Scope<'_>| {
        scope.variables.iter().filter_map(|entry| read(entry, scope.line)).collect()
    };
    scopes::scopes_at(&code).into_iter().rev().map(of_scope).collect()
}

/// The prologue ends where the line table has the function's second row.
fn is_in_prologue(code: &FrameCode<'_>) -> bool {
    let FrameCode { debug_info, function, address, .. } = *code;
    let Some(parts) = debug_info.die(function).and_then(|function| function.code()) else {
        return true;
    };
    let is_in_first_part =
        |range: &std::ops::Range<u64>| range.contains(&parts.entry) && range.contains(&address);
    let after_entry = parts.entry.saturating_add(1)..address.saturating_add(1);
    parts.ranges.iter().any(is_in_first_part)
        && debug_info.line_starts(function.unit, after_entry).next().is_none()
}
