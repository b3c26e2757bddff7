//! Code that several architecture plugins share.
//!
//! A plugin describes its decoder in an [`InstructionSet`], and binds that to a binary as a
//! [`Program`]. The program then answers most hooks: [`Program::analyse`] for code without CFI,
//! [`Program::call_before`] and [`Program::plt_entries`]. [`RuleSources`] says when each kind of
//! rule is offered, and a [`HookTable`] names the function behind each hook.
#![deny(missing_docs)]

mod analysis;
pub mod bits;
mod build;
pub mod context;
#[cfg(feature = "disassembly")]
mod disassembly;
pub mod facts;
mod hook_table;
pub mod hotspot;
pub mod link;
mod plt;
mod program;
mod rule_sources;
mod symbolic;
pub mod testing;
pub mod trampoline;

pub use build::Build;
#[cfg(feature = "disassembly")]
pub use disassembly::Disassembler;
pub use hook_table::HookTable;
pub use plt::{plt_in_order, plt_stub};
pub use program::{InstructionSet, Program};
pub use rule_sources::RuleSources;
/// For the code that [`export_hooks!`] expands to.
#[doc(hidden)]
pub use xunwind_plugin_api as plugin_api;
