//! HotSpot in the recordings that perf makes, whose names come from a perf map or a jitdump.

use crate::runtimes::jit::{JitFunction, JitRuntime, Variable};

pub const HOTSPOT: JitRuntime = JitRuntime {
    name: "Java",
    is_in: |file| file == "libjvm.so",
    // Its one map has no times, so no method may take the place of an earlier one.
    environment: &[Variable::options(
        "JAVA_TOOL_OPTIONS",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions \
         -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit -XX:-MethodFlushing",
    )],
    language: Some("Java"),
    function,
    may_omit_frame_pointer: Some(may_omit_frame_pointer),
    aligns_frames: true,
    is_stub: |name| matches!(name, b"vtable chunks" | b"InlineCacheBuffer"),
    ..JitRuntime::DEFAULT
};

/// The interpreter and the stub through which native code calls Java always keep a frame pointer.
/// Compiled code does so only with `-XX:+PreserveFramePointer`.
fn may_omit_frame_pointer(name: &[u8]) -> bool {
    !["Interpreter", "StubRoutines", "call_stub"]
        .iter()
        .any(|code| name.starts_with(code.as_bytes()))
}

/// `void java.util.HashMap.resize(int)`. Each compilation of a method has the same name.
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (result, method) = name.split_once(' ')?;
    let (qualified, _) = method.split_once('(')?;
    let is_method = qualified.contains('.') && !qualified.contains(' ') && method.ends_with(')');
    let is_type = !result.contains([':', '(']);
    (is_type && is_method).then(|| JitFunction::named(method))
}
