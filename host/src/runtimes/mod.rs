//! Functions of loaders and language runtimes that do not return as their CFI says.

mod exceptions;
mod roots;
mod stacks;

pub use exceptions::{is_deliverer, is_in_deliverer, may_have_delivered};
pub use roots::{is_entry_code, is_go_root};
pub use stacks::{has_switched_stacks, misleads};
