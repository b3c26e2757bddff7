//! Finding the variables that are in scope at an address.

use super::FrameCode;
use crate::dwarf::{Die, DieId};
use gimli::constants as dw;

/// Blocks and inlined calls are nested some dozens deep at most.
const MAX_DEPTH: usize = 256;
/// Generated code may have more in one function, but nobody would read them.
const MAX_VARIABLES: usize = 1000;

/// One of the functions that are running at an address.
#[derive(Default)]
pub struct Scope<'a> {
    /// Its arguments, then the locals of each block from the outermost in.
    pub variables: Vec<Die<'a>>,
    /// The line that it is at.
    pub line: Option<u64>,
}

/// The real function, then those that were inlined into it.
pub fn scopes_at<'a>(code: &FrameCode<'a>) -> Vec<Scope<'a>> {
    let FrameCode { debug_info, function, address, .. } = *code;
    let calls = debug_info.inlined_at(function, address);
    let entries: Vec<_> =
        [function].into_iter().chain(calls.iter().map(|call| call.entry)).collect();
    let last_line = debug_info.line_at(function.unit, address).map(|line| line.number.into());
    let lines =
        calls.iter().map(|call| Some(call.site.line).filter(|&line| line != 0)).chain([last_line]);
    let scope = |(&id, line)| {
        let mut variables = Vec::new();
        if let Some(entry) = debug_info.die(id) {
            add_variables(&entry, address, &entries, 0, &mut variables);
        }
        variables.sort_by_key(|variable| variable.tag() != dw::DW_TAG_formal_parameter);
        Scope { variables, line }
    };
    entries.iter().zip(lines).map(scope).collect()
}

/// `scopes` are the entries that have variables of their own.
fn add_variables<'a>(
    block: &Die<'a>,
    address: u64,
    scopes: &[DieId],
    depth: usize,
    found: &mut Vec<Die<'a>>,
) {
    let mut inner_blocks = Vec::new();
    let first = found.len();
    for child in block.children() {
        match child.tag() {
            _ if is_variable(&child) && found.len() < MAX_VARIABLES => found.push(child),
            dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine
                if depth < MAX_DEPTH && !scopes.contains(&child.id) && holds(&child, address) =>
            {
                inner_blocks.push(child);
            }
            _ => {}
        }
    }
    // Blocks that hold one address are nested, so a second one here is damage.
    if let Some(inner) = inner_blocks.first() {
        add_variables(inner, address, scopes, depth + 1, found);
    }
    // An instance may leave out the variables that have no place in it, or move them into a block.
    let origin = block.reference(dw::DW_AT_abstract_origin).and_then(|_| block.origin());
    let present: Vec<_> =
        found[first..].iter().filter_map(|it| it.reference(dw::DW_AT_abstract_origin)).collect();
    for variable in origin.iter().flat_map(Die::children) {
        if is_variable(&variable) && !present.contains(&variable.id) && found.len() < MAX_VARIABLES
        {
            found.push(variable);
        }
    }
}

/// The compiler's own variables are left out, but for `this`.
fn is_variable(entry: &Die<'_>) -> bool {
    let is_artificial = || entry.owner_of(dw::DW_AT_artificial).is_some();
    match entry.tag() {
        dw::DW_TAG_formal_parameter => true,
        dw::DW_TAG_variable => !entry.has(dw::DW_AT_declaration) && !is_artificial(),
        _ => false,
    }
}

fn holds(block: &Die<'_>, address: u64) -> bool {
    block.stated_ranges().any(|range| (range.begin..range.end).contains(&address))
}
