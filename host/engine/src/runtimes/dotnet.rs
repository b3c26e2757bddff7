//! .NET's CoreCLR.

use super::jit::{JitFunction, JitRuntime, Variable};

pub const DOTNET: JitRuntime = JitRuntime {
    name: ".NET",
    is_in: |file| file == "libcoreclr.so",
    environment: &[Variable::Switch("DOTNET_PerfMapEnabled", "1")],
    function,
    aligns_frames: true,
    is_stub: |name| name.starts_with(b"stub ") || name.starts_with(b"stub<"),
    // RyuJIT sets no frame pointer in a method that has at most three blocks and two calls.
    frameless_size: 128,
    // Code for on-stack replacement goes on in the frame of the method that it replaces.
    takes_over_frame: |name| name.ends_with(b"OSR]"),
    // A method saves the frame pointer in its first instruction.
    frame_pointer_save_end: 4,
    ..JitRuntime::DEFAULT
};

/// `instance void [Assembly] Namespace.Class::Method(int32)[OptimizedTier1]`
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (signature, _) = name.split_at(name.rfind(')')? + 1);
    let (before, _) = signature.split_once("::")?;
    let (_, method) = signature.split_at(before.rfind("] ")? + 2);
    Some(JitFunction::named(method))
}
