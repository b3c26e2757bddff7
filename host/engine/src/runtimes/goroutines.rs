//! Going back from Go's system stack to the goroutine that left its own stack for it.
//!
//! The runtime keeps a `g` for each goroutine and an `m` for each thread. The fields that are read
//! here have stayed in their places since Go 1.4, except where that is said.

use super::native_code::NativeCode;
use super::runtime::{ProcessView, SavedContext};
use field::{G0, M, SCHED_G, SCHED_LR, SCHED_PC, SCHED_SP, STACK_HIGH, STACK_LOW};

/// The places of fields, in words.
pub mod field {
    /// In a `g`. `sched` is where a goroutine's registers are saved.
    pub const STACK_LOW: u64 = 0;
    pub const STACK_HIGH: u64 = 1;
    pub const M: u64 = 6;
    pub const SCHED_SP: u64 = 7;
    pub const SCHED_PC: u64 = 8;
    pub const SCHED_G: u64 = 9;
    /// `sched.lr` is the first of these that is not 0: until Go 1.25, an unused `ret` came before it.
    pub const SCHED_LR: [u64; 2] = [11, 12];
    /// In an `m`: the owner of the system stack.
    pub const G0: u64 = 0;
}
/// How much of a `g` is read.
pub const G_WORDS: u64 = 14;
/// `curg` is among this many words of an `m`.
pub const M_WORDS: u64 = 50;

/// Where the goroutine stands that called the function at `code`, if that runs on the system stack.
pub fn saved_context(code: &NativeCode<'_>, process: &ProcessView<'_>) -> Option<SavedContext> {
    let name = code.name().strip_suffix(b".abi0").unwrap_or(code.name());
    let grows_stack = name == b"runtime.morestack";
    if !grows_stack && name != b"runtime.systemstack" && name != b"runtime.asmcgocall" {
        return None;
    }
    let word = u64::from(code.abi.sheet.pointer_size());
    let read = |base: u64, index: u64| (process.read)(base.wrapping_add(index * word));
    let has_on_stack = |g, sp| Some((read(g, STACK_LOW)?..=read(g, STACK_HIGH)?).contains(&sp));

    let g_column = code.abi.facts.goroutine_column.into_option()?;
    let m = read(process.registers.get(g_column)?, M)?;
    let g0 = read(m, G0)?;
    let is_on_system_stack = read(g0, M)? == m && has_on_stack(g0, process.sp)?;
    if !is_on_system_stack {
        return None;
    }
    // The place of `m.curg` differs between versions, so it is searched for. No other goroutine
    // belongs to this `m` and has saved its registers.
    let is_current = |g| {
        let belongs = g != g0 && read(g, M)? == m && read(g, SCHED_G)? == g;
        Some(belongs && has_on_stack(g, read(g, SCHED_SP)?)?)
    };
    let mut candidates = (1..M_WORDS).filter_map(|index| read(m, index));
    let g = candidates.find(|&g| is_current(g) == Some(true))?;

    let pc = read(g, SCHED_PC)?;
    let function = code.binary.function_at(pc.wrapping_sub(process.bias))?;
    // `systemstack` and `asmcgocall` save the address of this function, whose frame is like their own.
    let is_placeholder = function.name.starts_with(b"runtime.systemstack_switch");
    if is_placeholder == grows_stack {
        return None;
    }
    let mut links = SCHED_LR.iter().filter_map(|&index| read(g, index));
    let link = if grows_stack { links.find(|&link| link != 0) } else { None };
    Some(SavedContext { pc, sp: read(g, SCHED_SP)?, link, is_placeholder })
}
