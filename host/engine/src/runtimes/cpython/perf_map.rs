//! The trampolines with which CPython 3.12 and later can name their functions for perf.

use crate::runtimes::jit::{JitFunction, JitRuntime, Variable};

pub const CPYTHON: JitRuntime = JitRuntime {
    name: "CPython",
    is_in: |file| file.strip_prefix("lib").unwrap_or(file).starts_with("python3"),
    environment: &[Variable::Switch("PYTHONPERFSUPPORT", "1")],
    language: Some("Python"),
    function,
    is_interpreter: true,
    ..JitRuntime::DEFAULT
};

/// `py::Class.method:/path/file.py`
fn function(name: &str) -> Option<JitFunction<'_>> {
    let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
    Some(JitFunction { file: Some(file), ..JitFunction::named(function) })
}
