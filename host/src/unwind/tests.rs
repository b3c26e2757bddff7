//! Drawn stacks.
