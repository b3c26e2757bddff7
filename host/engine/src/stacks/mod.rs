//! Passes over unwound stacks.

pub mod tail_calls;
pub mod waits;
