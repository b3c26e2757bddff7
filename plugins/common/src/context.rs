//! Going on from the first frame of a coroutine that `makecontext` has set up.

use xunwind_plugin_api::{Abi, Column, Evidence, Rule, Value};

/// Where `swapcontext` leaves registers in a `ucontext_t`.
pub struct Saved<'a> {
    /// The offset of the address that it returns to.
    pub return_address: i64,
    /// The offset of its caller's stack pointer.
    pub sp: i64,
    /// The offset of each register that a callee preserves.
    pub offset_of: &'a dyn Fn(Column) -> i64,
}

/// The rule that returns to the context at the address `link`, as the coroutine would at its end.
pub fn resume(abi: &Abi, link: Value, saved: &Saved<'_>) -> Rule {
    let field = |offset| link.plus(offset).load();
    let cfa = field(saved.sp).plus(-abi.sp_from_cfa);
    let mut rule =
        Rule::new(Evidence::SAVED_CONTEXT, cfa, field(saved.return_address)).losing_others();
    for &column in &abi.calls.preserved {
        rule = rule.recover(column, field((saved.offset_of)(column)));
    }
    rule
}
