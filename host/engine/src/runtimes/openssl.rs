//! OpenSSL's SHA-2 for AVX2, which its forks and other users of CRYPTOGAMS share.
//!
//! It walks the stack pointer down through its message schedule, and keeps its caller's stack pointer
//! just below that, where a stack dump does not reach. The copy that its prologue made stays in the
//! frame: a known distance above the place where the walk began, which is a whole number of strides
//! above the stack pointer. Its CFI states both the distance and the stride.

use super::native_code::NativeCode;
use super::runtime::Runtime;
use crate::images::Binary;
use foldhash::HashMap;
use parking_lot::Mutex;
use xunwind_debuginfo::cfi::{CfaRule, Row};
use xunwind_plugin_api::Value;

/// SHA-512 has 80 rounds, and a stride holds eight.
const MAX_STRIDES: i64 = 10;

/// The prologue and the first stride lie within this many bytes.
const MAX_SEARCHED_SIZE: u64 = 2048;

#[derive(Default)]
struct OpenSsl {
    /// By the start of a function.
    layouts: Mutex<HashMap<u64, Option<FrameLayout>>>,
}

#[derive(Clone, Copy)]
struct FrameLayout {
    /// From where the walk began to the prologue's copy of the caller's stack pointer.
    distance: i64,
    /// How far the stack pointer moves at each step of the walk.
    stride: i64,
}

/// A CFA that is loaded from beside the stack pointer.
struct SavedCfa {
    /// Where it is loaded from, counted from the stack pointer.
    offset: i64,
    /// What is added to the loaded word.
    added: i64,
}

/// Any binary may have it linked in, and a stripped one does not name these functions.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::<OpenSsl>::default())
}

impl Runtime for OpenSsl {
    fn cfa_copies(&self, code: &NativeCode<'_>, row: &Row<'_>) -> Vec<Value> {
        let (sp, word) = (code.abi.sheet.sp_column, i64::from(code.abi.sheet.register_size));
        // Only a word below the stack pointer is missing from a dump.
        let Some(SavedCfa { offset: ..0, added }) = saved_cfa(code, row) else { return Vec::new() };
        let mut layouts = self.layouts.lock();
        let layout = layouts.entry(row.function.start).or_insert_with(|| layout(code, row, word));
        let Some(FrameLayout { distance, stride }) = *layout else { return Vec::new() };
        let copy = |strides| Value::register(sp).plus(distance).plus(stride.wrapping_mul(strides));
        (0..=MAX_STRIDES).map(|strides| copy(strides).load().plus(added)).collect()
    }
}

fn saved_cfa(code: &NativeCode<'_>, row: &Row<'_>) -> Option<SavedCfa> {
    let CfaRule::Expression(expression) = row.cfa else { return None };
    let value = row.format.fold(expression, None, None)?;
    if value.base() != code.abi.sheet.sp_column {
        return None;
    }
    let &[offset, added] = value.offsets() else { return None };
    Some(SavedCfa { offset, added })
}

/// The first row that loads the CFA is the prologue's. The next that loads it from above the stack
/// pointer has just taken a stride, and left the word that was below the pointer that much behind.
fn layout(code: &NativeCode<'_>, row: &Row<'_>, word: i64) -> Option<FrameLayout> {
    let end = row.function.end.min(row.function.start.saturating_add(MAX_SEARCHED_SIZE));
    let rows = (code.decoder().range(row.function.start..end))
        .filter_map(|decoded| code.binary.row_at(decoded.address, &code.abi.sheet).ok()?);
    let mut offsets = rows.filter_map(|row| saved_cfa(code, &row)).map(|saved| saved.offset);
    let distance = offsets.next().filter(|&offset| offset > 0)?;
    let behind = offsets.find(|&offset| offset > 0 && offset != distance)?;
    Some(FrameLayout { distance, stride: behind.checked_add(word)? })
}
