//! From a sample to its frames.
//!
//! | Word | Meaning |
//! |---|---|
//! | CFI, FDE, row | DWARF's call frame information, its entry for one function, and that entry's rules at one address |
//! | CFA | The canonical frame address: the stack pointer as it was at the call into a frame |
//! | slot, column | A register's number in a perf sample, and its DWARF number |
//! | link register | Where a call leaves the return address, on machines whose calls do not push it |
//! | site | A frame's offset in a module, and whether it was interrupted there or waits in a call. All that does not depend on the sample is worked out once for each site |
//! | sheet, facts | A plugin's description of an ABI. The facts are the part that later versions of the interface may extend |
//! | seed | The registers that a walk starts from |
//! | wild call | A call to an address that holds no code |
//! | unwind rule | How to compute the CFA, the return address and the caller's registers at a site |
//!
//! A frame is found like this:
//!
//! 1. `walker` takes a sample, and `registers` gives its registers their DWARF numbers.
//! 2. `site_cache` turns the program counter into a site.
//! 3. On a site's first use, `rule_sources` asks each source of rules in a fixed order: the runtimes,
//!    the plugin and the CFI. `rule` compiles their answers into one form.
//! 4. `walk` runs the site's rules in turn on the registers and the stack `memory`. Each gives a
//!    candidate caller.
//! 5. `validate` accepts or rejects the candidate. The walk goes on from the first that is accepted.
//!    If there is none, the stack ends with a [`Stop`](xunwind_model::stop::Stop) that says why.
//! 6. `language_frames` hands a frame in a runtime's generated code to that runtime, and afterwards
//!    adds the frames that interpreters were running.
//! 7. For a precise event, `skid` checks that the stack is one that the sampled address can have had.
//!
//! Nothing here knows an architecture or a language. That is left to the plugins and to
//! [`crate::runtimes`].

mod call_stack;
mod calls;
mod current_code;
mod fast_rule;
mod frame_pointer;
mod frame_registers;
#[cfg(fuzzing)]
mod fuzzing;
mod language_frames;
mod languages;
mod memory;
mod operand;
mod origin;
mod other_stack;
mod overwritten;
mod prefetch;
mod recorded_chain;
mod registers;
mod rule;
mod rule_sources;
mod site;
mod site_cache;
mod sites;
mod skid;
mod stack_trampoline;
mod unsampled;
mod validate;
mod walk;
mod walker;

pub use call_stack::{CallStack, Frame};
pub use frame_registers::FrameRegisters;
#[cfg(fuzzing)]
pub use fuzzing::exercise_row;
pub use languages::{frame_chain_in, may_hold_interpreter};
pub use origin::Origin;
pub use registers::{SlotMap, abi_by_binaries};
pub use site::{SiteId, SiteKind, SitePlace};
pub use sites::{SiteTable, Sites};
pub use walker::Walker;
