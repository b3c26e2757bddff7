//! Where one build of CPython has the fields that we read.

use crate::runtimes::frame_chain::ChainLayout;

/// Offsets are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// In `_PyRuntime`.
    pub interpreters_head: u64,
    pub chain: ChainLayout,
    /// In a thread state.
    pub datastack_top: u64,
    pub gil: Gil,
    pub segments: Segments,
    /// In a frame. `tlbc_index` chooses among the copies of the bytecode that a free-threaded build
    /// makes for its threads.
    pub instr_ptr: u64,
    pub tlbc_index: Option<u64>,
    /// In any object.
    pub ob_type: u64,
    pub ob_size: u64,
    /// In a code object.
    pub co_firstlineno: u64,
    pub co_tlbc: u64,
    pub co_code_adaptive: u64,
    /// In a string: its `state`, the number of the bit there at which `kind` starts, and the size of
    /// the header if the text is not ASCII.
    pub state: u64,
    pub kind_bit: u32,
    pub compact_size: u64,
}

/// The order of [`ChainLayout::texts`].
pub const QUALNAME: usize = 0;
pub const FILENAME: usize = 1;
pub const LINETABLE: usize = 2;

/// The values of a frame's `owner`. From `BY_C_STACK` on, the frame only marks a call of the evaluator.
pub const OWNED_BY_THREAD: u64 = 0;
pub const OWNED_BY_C_STACK: u8 = 3;

/// How the frames of one call of the evaluator, a segment, are set apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segments {
    /// A `_PyCFrame` on the native stack points to the innermost, and the outermost has `is_entry`.
    CFrames { previous_cframe: u64, is_entry: u64 },
    /// They end at an entry frame on the native stack.
    EntryFrames,
}

/// What tells who holds the global interpreter lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gil {
    /// `last_holder` and `locked`, at these offsets in `_PyRuntime`.
    InRuntime { last_holder: u64, locked: u64 },
    /// The same in the interpreter.
    InInterpreter { last_holder: u64, locked: u64 },
    /// The bit `active` of the thread state's `_status`, which has this offset.
    WhileActive { status: u64 },
}

/// The `width` bits from bit `first` on of a C bit field of 32 bits. A big-endian ABI fills it from
/// the top.
pub fn bit_field(unit: u64, first: u32, width: u32, big_endian: bool) -> u64 {
    let shift = if big_endian { 32 - first - width } else { first };
    unit >> shift & ((1 << width) - 1)
}
