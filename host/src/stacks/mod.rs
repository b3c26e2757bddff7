//! Passes over unwound stacks.

pub mod waits;
