//! How HotSpot, the Java virtual machine of OpenJDK, lays out its frames on an architecture.

use crate::{Column, Rule, Value};
use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RVec};

/// What HotSpot's own tables leave out. A *slot* is a number of words from `frame_base`.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct HotSpotFrames {
    /// The frame pointer of an interpreted frame.
    pub frame_base: Value,
    /// Where that frame has its `Method`.
    pub method_slot: i8,
    /// Where it has its bytecode pointer during a call.
    pub bcp_slot: i8,
    /// The register that has the bytecode pointer at other times.
    pub bcp_column: Column,
    /// Where it has its stack pointer during a call of a Java method, and 0 at other times. None if it
    /// has no such slot.
    pub last_sp_slot: ROption<i8>,
    /// The rule of an interpreted frame.
    pub interpreted: Rule,
    /// The rule of a compiled frame. If its CFA is a register, the host adds the frame's size.
    pub compiled: Rule,
    /// The rule of the stub through which native code calls Java, during that call.
    pub call_stub: Rule,
    /// The places that a return address and the caller's stack pointer pass through in code that has
    /// no frame, such as an adapter or the interpreter's entry. The host takes the one from which
    /// HotSpot's tables prove all further callers, if there is just one.
    pub without_frame: RVec<Rule>,
}
