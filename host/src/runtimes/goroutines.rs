//! Going back from Go's system stack to the goroutine that left its own stack for it.
//!
//! The runtime keeps a `g` for each goroutine and an `m` for each thread. The fields that are read
//! here have stayed in their places since Go 1.4, except where that is said.

use super::native_code::NativeCode;
use super::runtime::{ProcessView, SavedContext};

/// Fields of a `g`, in words. `sched` is where a goroutine's registers are saved.
const STACK_LOW: u64 = 0;
const STACK_HIGH: u64 = 1;
const M: u64 = 6;
const SCHED_SP: u64 = 7;
const SCHED_PC: u64 = 8;
const SCHED_G: u64 = 9;
/// `sched.lr` is the first of these that is not 0: until Go 1.25, an unused `ret` came before it.
const SCHED_LR: [u64; 2] = [11, 12];
/// An `m` starts with `g0`, the owner of the system stack. `curg` is among this many words after it.
const M_SEARCHED_WORDS: u64 = 48;

/// Where the goroutine stands that called the function at `code`, if that runs on the system stack.
pub fn saved_context(code: &NativeCode<'_>, process: &ProcessView<'_>) -> Option<SavedContext> {
    let name = code.name().strip_suffix(b".abi0").unwrap_or(code.name());
    let grows_stack = name == b"runtime.morestack";
    (grows_stack || name == b"runtime.systemstack" || name == b"runtime.asmcgocall")
        .then_some(())?;
    let word = u64::from(code.abi.sheet.pointer_size());
    let field = |base: u64, index: u64| (process.read)(base.wrapping_add(index * word));
    let has_on_stack = |g, sp| Some((field(g, STACK_LOW)?..=field(g, STACK_HIGH)?).contains(&sp));

    let m = field(process.registers.get(code.abi.facts.goroutine_column.into_option()?)?, M)?;
    let g0 = field(m, 0)?;
    (field(g0, M)? == m && has_on_stack(g0, process.sp)?).then_some(())?;
    // `curg` moves between versions. No other goroutine belongs to this `m` and has saved its registers.
    let is_current = |g| {
        let belongs = g != g0 && field(g, M)? == m && field(g, SCHED_G)? == g;
        Some(belongs && has_on_stack(g, field(g, SCHED_SP)?)?)
    };
    let mut fields = (1..=M_SEARCHED_WORDS).filter_map(|index| field(m, index));
    let g = fields.find(|&g| is_current(g) == Some(true))?;

    let pc = field(g, SCHED_PC)?;
    let function = code.binary.function_at(pc.wrapping_sub(process.bias))?;
    // The other two save the address of this function, whose frame is like their own.
    let is_placeholder = function.name.starts_with(b"runtime.systemstack_switch");
    let mut links = SCHED_LR.iter().filter_map(|&index| field(g, index));
    let link = links.find(|&link| link != 0).filter(|_| grows_stack);
    let sp = field(g, SCHED_SP)?;
    (is_placeholder != grows_stack).then_some(SavedContext { pc, sp, link, is_placeholder })
}
