//! `xunwind types`, on programs whose every access was traced.

mod bad_input;
mod build;
mod fresh;
mod keys;
mod recordings;
mod reports;
mod skid;
