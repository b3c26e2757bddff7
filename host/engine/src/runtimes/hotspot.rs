//! HotSpot, the Java virtual machine of OpenJDK.

use super::jit::{Invocation, JitFunction, JitRuntime, Variable};

pub const HOTSPOT: JitRuntime = JitRuntime {
    name: "Java",
    is_in: |file| file == "libjvm.so",
    // Its one map has no times, so no method may take the place of an earlier one.
    environment: &[Variable::options(
        "JAVA_TOOL_OPTIONS",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions \
         -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit -XX:-MethodFlushing",
    )],
    environment_for: Some(|_| FOR_ANY_RELEASE.to_vec()),
    function,
    may_omit_frame_pointer: Some(may_omit_frame_pointer),
    is_told_to_keep_frame_pointers,
    aligns_frames: true,
    is_stub: |name| matches!(name, b"vtable chunks" | b"InlineCacheBuffer"),
    ..JitRuntime::DEFAULT
};

/// The same options in a form that harms no release. Java 8 exits on an unknown option, unless an
/// earlier variable has said to ignore those. The log is turned off because a failure to write the
/// map would go to the standard output.
const FOR_ANY_RELEASE: [Variable; 2] = [
    Variable::options(
        "JAVA_TOOL_OPTIONS",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer -XX:-MethodFlushing",
    ),
    Variable::options(
        "_JAVA_OPTIONS",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
         -Xlog:codecache=off",
    ),
];

/// The variables from which the virtual machine takes options.
const OPTION_VARIABLES: [&str; 2] = ["JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"];

/// The interpreter and the stub through which native code calls Java always keep a frame pointer.
/// Compiled code does so only with `-XX:+PreserveFramePointer`.
fn may_omit_frame_pointer(name: &[u8]) -> bool {
    !["Interpreter", "StubRoutines", "call_stub"]
        .iter()
        .any(|code| name.starts_with(code.as_bytes()))
}

/// The JDK's tools pass an argument on to the virtual machine if it starts with `-J`.
fn is_told_to_keep_frame_pointers(Invocation { arguments, environment }: &Invocation) -> bool {
    let settings = environment.iter().filter_map(|setting| setting.split_once('='));
    let lists = settings.filter(|(name, _)| OPTION_VARIABLES.contains(name)).map(|(_, list)| list);
    let passed = arguments.iter().map(|argument| argument.strip_prefix("-J").unwrap_or(argument));
    let options: Vec<_> = lists.flat_map(str::split_whitespace).chain(passed).collect();
    options.contains(&"-XX:+PreserveFramePointer")
        && !options.contains(&"-XX:-PreserveFramePointer")
}

/// `void java.util.HashMap.resize(int)`. Each compilation of a method has the same name.
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (result, method) = name.split_once(' ')?;
    let (qualified, _) = method.split_once('(')?;
    let is_method = qualified.contains('.') && !qualified.contains(' ') && method.ends_with(')');
    let is_type = !result.contains([':', '(']);
    (is_type && is_method).then(|| JitFunction::named(method))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_pointers_are_known_to_be_kept_only_if_no_option_says_otherwise() {
        let is_told = |arguments: &str, setting: &str| {
            let arguments = arguments.split(' ').map(String::from).collect();
            is_told_to_keep_frame_pointers(&Invocation {
                arguments,
                environment: vec![setting.into()],
            })
        };
        let setting = "JAVA_TOOL_OPTIONS=-Xmx1g  -XX:+PreserveFramePointer";
        assert!(is_told("java Main", setting) && is_told("javac -J-XX:+PreserveFramePointer", ""));
        assert!(!is_told("java -XX:-PreserveFramePointer Main", setting));
        assert!(!is_told("java Main", "UNUSED=-XX:+PreserveFramePointer"));
    }
}
