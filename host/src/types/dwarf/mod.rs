//! What the debug information says of types and variables. Only what is asked for is read.

mod catalog;
mod entries;
mod field;
mod function;
mod index;
mod layout;
mod location;
mod names;

pub use catalog::{Catalog, TypeId};
pub use entries::{Die, Entries};
pub use field::{Field, Precision};
pub use function::{Anchor, Binding, Callee, Function, Holder};
pub use index::Space;
pub use layout::{LayoutMember, TypeLayout};
