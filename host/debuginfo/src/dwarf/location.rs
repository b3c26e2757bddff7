//! Location expressions, of the few shapes that lead to an address.

use super::{Reader, UnitRef};
use gimli::{Expression, Operation};
use xunwind_plugin_api::Column;

/// What a location counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Register(Column),
    FrameBase,
    Cfa,
    Zero,
    /// The binary's block of thread-local variables.
    ThreadBlock,
}

/// One part of a variable: `start + offset`, or with `loaded`, the word there plus that much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub start: Start,
    pub offset: i64,
    pub loaded: Option<i64>,
    /// Whether that gives the part's address rather than its value.
    pub is_address: bool,
    /// Where the part lies in the variable.
    pub position: u64,
    /// `None` for the whole variable.
    pub size: Option<u64>,
}

/// The pieces that can be followed. The others are left out.
pub fn pieces(unit: UnitRef<'_>, expression: Expression<Reader<'_>>) -> Vec<Piece> {
    let mut operations = expression.operations(unit.encoding());
    let (mut pieces, mut pending, mut bits) = (Vec::new(), Vec::new(), 0u64);
    loop {
        match operations.next() {
            Ok(Some(Operation::Piece { size_in_bits, bit_offset })) => {
                let is_whole_bytes = (bits | size_in_bits) % 8 == 0 && bit_offset.unwrap_or(0) == 0;
                if is_whole_bytes && let Some(piece) = piece(unit, &pending) {
                    pieces.push(Piece {
                        position: bits / 8,
                        size: Some(size_in_bits / 8),
                        ..piece
                    });
                }
                bits = bits.saturating_add(size_in_bits);
                pending.clear();
            }
            Ok(Some(operation)) => pending.push(operation),
            Ok(None) => {
                pieces.extend(piece(unit, &pending));
                break;
            }
            Err(_) => break,
        }
    }
    pieces
}

/// What the operations up to a `DW_OP_piece`, or up to the end, compute.
fn piece(unit: UnitRef<'_>, operations: &[Operation<Reader<'_>>]) -> Option<Piece> {
    let constant = |operation: &Operation<_>| match *operation {
        Operation::UnsignedConstant { value } | Operation::Address { address: value } => {
            Some(value as i64)
        }
        Operation::SignedConstant { value } => Some(value),
        Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
            Some(unit.address(index).ok()? as i64)
        }
        _ => None,
    };
    let (first, mut rest) = operations.split_first()?;
    let (start, offset) = match *first {
        Operation::Register { register } => (Start::Register(register.0), 0),
        Operation::RegisterOffset { register, offset, .. } => (Start::Register(register.0), offset),
        Operation::FrameOffset { offset } => (Start::FrameBase, offset),
        Operation::CallFrameCFA => (Start::Cfa, 0),
        _ => (Start::Zero, constant(first)?),
    };
    let is_address = !matches!(first, Operation::Register { .. });
    let mut piece = Piece { start, offset, loaded: None, is_address, position: 0, size: None };
    while let Some((next, after)) = rest.split_first() {
        let mut added = 0;
        rest = after;
        match (next, after.first()) {
            (Operation::PlusConstant { value }, _) => added = *value as i64,
            (_, Some(Operation::Plus)) => (added, rest) = (constant(next)?, &after[1..]),
            (_, Some(Operation::Minus)) => {
                (added, rest) = (constant(next)?.wrapping_neg(), &after[1..]);
            }
            (Operation::Deref { .. }, _) if piece.loaded.is_none() => piece.loaded = Some(0),
            (Operation::TLS, _) if start == Start::Zero => piece.start = Start::ThreadBlock,
            (Operation::StackValue, None) => piece.is_address = false,
            _ => return None,
        }
        let sum = piece.loaded.as_mut().unwrap_or(&mut piece.offset);
        *sum = sum.wrapping_add(added);
    }
    Some(piece)
}
