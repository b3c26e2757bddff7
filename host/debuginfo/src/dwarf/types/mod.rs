//! What the debug information says of types and variables. Only what is asked for is read.

mod catalog;
mod containers;
mod field;
mod function;
mod kinds;
mod layout;
mod lookup;
mod names;
mod tables;
mod value;
mod whole;

pub use catalog::Catalog;
pub use field::{Field, Precision};
pub use function::{Anchor, Binding, Callee, Function, Holder};
pub use kinds::TypeId;
pub use layout::{LayoutMember, TypeLayout};
pub use tables::Space;
