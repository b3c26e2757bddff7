//! xunwind

pub mod plugins;
