//! Julia, whose LLVM writes a jitdump when asked to.

use super::jit::{JitFunction, JitRuntime, Variable};

pub const JULIA: JitRuntime = JitRuntime {
    name: "Julia",
    is_in: |file| file.starts_with("libjulia-internal.so"),
    environment: &[Variable::Switch("ENABLE_JITPROFILING", "1")],
    function,
    ..JitRuntime::DEFAULT
};

/// `julia_name_123`. The number differs with each specialisation and each run.
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (function, number) = name.strip_prefix("julia_")?.rsplit_once('_')?;
    number.parse::<u64>().ok().map(|_| JitFunction::named(function))
}
