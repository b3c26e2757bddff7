//! The recorder: a [`session`] of events on a system, the [`live`] source that unwinds its samples, and
//! the consumers that [`record`] them.
//!
//! This is a layer of [xunwind](https://docs.rs/xunwind), and its items may change in any version.

pub mod live;
pub mod record;
pub mod session;
mod workers;
