//! Making a file appear whole or not at all, in the place that its user meant.

pub mod place;
pub mod replace;
