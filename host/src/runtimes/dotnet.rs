//! .NET's CoreCLR.

use super::jit::{JitFunction, JitRuntime, Variable};

pub const DOTNET: JitRuntime = JitRuntime {
    name: ".NET",
    is_in: |file| file == "libcoreclr.so",
    environment: &[Variable::Switch("DOTNET_PerfMapEnabled", "3")],
    function,
    ..JitRuntime::DEFAULT
};

/// `instance void [Assembly] Namespace.Class::Method(int32)[OptimizedTier1]`
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (signature, _) = name.split_at(name.rfind(')')? + 1);
    let (_, method) = signature.split_at(signature[..signature.find("::")?].rfind("] ")? + 2);
    Some(JitFunction::named(method))
}
