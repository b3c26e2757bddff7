//! Tests that need a whole engine.

mod drawn_stacks;
mod perf_maps;
mod toy;
