//! Erlang's BEAM, each of whose processes has a stack on its heap.

use super::jit::{JitRuntime, Variable};

pub const ERLANG: JitRuntime = JitRuntime {
    name: "Erlang",
    is_in: |file| file.starts_with("beam."),
    environment: &[Variable::Options("ERL_AFLAGS", "+JPperf true")],
    has_own_stacks: true,
    ..JitRuntime::DEFAULT
};
