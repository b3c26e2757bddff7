//! All that xunwind knows of C libraries, language runtimes and hand-written assembly: a file for each.
//!
//! To add one whose code is in a binary, implement [`Runtime`] and add a line to `RECOGNISERS`. To add
//! one that describes the code that it compiles, fill in a [`jit::JitRuntime`] and add it to
//! `JIT_RUNTIMES`. To read one's own frames out of its memory, add a [`Language`] to `LANGUAGES`.

mod assembly;
mod boost;
mod cgo;
mod cpython;
mod dotnet;
mod erlang;
pub mod frame_chain;
mod go;
pub mod goroutines;
mod hotspot;
pub mod jit;
mod julia;
pub mod language;
mod launch;
mod libc;
mod libgcc;
mod loader;
mod native_code;
mod node;
mod openssl;
pub mod reader;
mod runtime;
mod v8;

pub use launch::Launch;
pub use libc::ends_coroutine;
pub use libgcc::is_raise_routine_at;
pub use native_code::{NativeCode, rule_at_entry};
pub use runtime::{Boundary, ProcessView, Runtime, SavedContext};

use crate::images::Binary;
use jit::{JitFunction, JitRuntime};
use language::Language;
use std::ffi::OsString;
use xunwind_debuginfo::cfi::Row;
use xunwind_plugin_api::{Rule, Stage, Value};

/// Gives a runtime if its code may be in the binary.
type Recogniser = fn(&Binary) -> Option<Box<dyn Runtime>>;

/// The first that has an answer is believed.
const RECOGNISERS: &[Recogniser] = &[
    loader::recognise,
    go::recognise,
    libgcc::recognise,
    libc::recognise,
    boost::recognise,
    openssl::recognise,
    v8::recognise,
    assembly::recognise,
];

/// V8 lists its builtins in its jitdump too.
const JITDUMP_RECOGNISERS: &[Recogniser] = &[v8::recognise];

pub const JIT_RUNTIMES: &[&JitRuntime] = &[
    &cpython::CPYTHON,
    &v8::V8,
    &dotnet::DOTNET,
    &erlang::ERLANG,
    &hotspot::HOTSPOT,
    &julia::JULIA,
];

pub const LANGUAGES: &[&Language] = &[&cpython::PYTHON, &hotspot::JAVA];

/// The runtimes of one binary. Its methods ask each in turn: see [`Runtime`].
#[derive(Default)]
pub struct RuntimeSet(Box<[Box<dyn Runtime>]>);

impl RuntimeSet {
    pub fn of(binary: &Binary) -> Self {
        let recognisers = if binary.jit.is_some() { JITDUMP_RECOGNISERS } else { RECOGNISERS };
        Self(recognisers.iter().filter_map(|recognise| recognise(binary)).collect())
    }

    pub fn boundary(&self, code: &NativeCode<'_>, stage: Stage) -> Option<Boundary> {
        self.0.iter().find_map(|runtime| runtime.boundary(code, stage))
    }

    pub fn rule(&self, code: &NativeCode<'_>, stage: Stage) -> Option<Rule> {
        self.0.iter().find_map(|runtime| runtime.rule(code, stage))
    }

    pub fn caller_has_no_frame(&self, code: &NativeCode<'_>) -> bool {
        self.0.iter().any(|runtime| runtime.caller_has_no_frame(code))
    }

    pub fn is_cfi_wrong(&self, code: &NativeCode<'_>, row: &Row<'_>) -> bool {
        self.0.iter().any(|runtime| runtime.is_cfi_wrong(code, row))
    }

    pub fn cfa_copies(&self, code: &NativeCode<'_>, row: &Row<'_>) -> Vec<Value> {
        self.0.iter().flat_map(|runtime| runtime.cfa_copies(code, row)).collect()
    }

    pub fn saved_context(
        &self,
        code: &NativeCode<'_>,
        process: &ProcessView<'_>,
    ) -> Option<SavedContext> {
        self.0.iter().find_map(|runtime| runtime.saved_context(code, process))
    }

    pub fn raises_exception(&self, code: &NativeCode<'_>) -> bool {
        self.0.iter().any(|runtime| runtime.raises_exception(code))
    }

    pub fn keeps_frame_pointer(&self, code: &NativeCode<'_>) -> bool {
        self.0.iter().any(|runtime| runtime.keeps_frame_pointer(code))
    }
}

/// The JIT compiler that a program or a library holds, by its file's name.
pub fn jit_runtime_in(file_name: &str) -> Option<&'static JitRuntime> {
    JIT_RUNTIMES.iter().copied().find(|runtime| (runtime.is_in)(file_name))
}

/// The function that a name from a perf map or a jitdump stands for, and the runtime that wrote it.
pub fn jit_function(name: &str) -> Option<(&'static JitRuntime, JitFunction<'_>)> {
    JIT_RUNTIMES.iter().find_map(|&runtime| Some((runtime, (runtime.function)(name)?)))
}

pub fn language_numbered(number: u8) -> Option<&'static Language> {
    LANGUAGES.iter().copied().find(|language| language.number == number)
}

/// The variables that make the runtimes describe their code whose frames we cannot read otherwise,
/// as far as that does them no harm.
pub fn jit_environment(launch: &Launch) -> Vec<(String, OsString)> {
    let runtimes = JIT_RUNTIMES.iter().filter(|runtime| runtime.language.is_none());
    let variables = runtimes.flat_map(|runtime| match runtime.environment_for {
        Some(environment_for) => environment_for(launch),
        None => runtime.environment.to_vec(),
    });
    variables.map(|variable| variable.setting(|name| launch.variable(name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jit_function_is_the_same_at_every_tier() {
        let read = |name| {
            let (runtime, JitFunction { name, file, line }) = jit_function(name)?;
            Some(format!(
                "{} | {name} | {} | {}",
                runtime.name,
                file.unwrap_or(""),
                line.unwrap_or(0)
            ))
        };
        for (names, function) in [
            (
                &[
                    "JS:*add /a b/c.js:3:14",
                    "JS:~add /a b/c.js:3:14",
                    "LazyCompile:^add file:///a b/c.js:3",
                ][..],
                "Node.js | add | /a b/c.js | 3",
            ),
            (
                &["JS:+get size node:internal/util:20:5"],
                "Node.js | get size | node:internal/util | 20",
            ),
            (&["JS:~ /c.js:9:1"], "Node.js | (anonymous:9) | /c.js | 9"),
            (&["julia_sum_all_123", "julia_sum_all_4567"], "Julia | sum_all |  | 0"),
            (&["py::Parser.feed:/lib/html.py"], "CPython | Parser.feed | /lib/html.py | 0"),
            (
                &["void java.util.HashMap.put(int, long)"],
                "Java | java.util.HashMap.put(int, long) |  | 0",
            ),
            (
                &[
                    "int32 [app] App.Tree::Depth(int32)[QuickJitted]",
                    "int32 [app] App.Tree::Depth(int32)[OptimizedTier1]",
                ],
                ".NET | App.Tree::Depth(int32) |  | 0",
            ),
        ] {
            for name in names {
                assert_eq!(read(name).as_deref(), Some(function));
            }
        }
        for other in
            ["Interpreter", "StubRoutines (1)", "Builtin:ArrayMap", "ns::f(int)", "$lists:map/2"]
        {
            assert_eq!(read(other), None);
        }
    }

    #[test]
    fn the_users_own_settings_are_kept() {
        let own = [("NODE_OPTIONS", "--trace-warnings"), ("DOTNET_PerfMapEnabled", "3")];
        let environment = own.map(|(name, value)| (name.into(), value.into())).into();
        let launch = Launch { environment, ..Launch::default() };
        let environment: foldhash::HashMap<_, _> = jit_environment(&launch).into_iter().collect();
        let node = environment["NODE_OPTIONS"].to_str().unwrap();
        assert!(node.starts_with("--perf-") && node.ends_with(" --trace-warnings"));
        assert_eq!(
            [&environment["DOTNET_PerfMapEnabled"], &environment["ENABLE_JITPROFILING"]],
            ["3", "1"]
        );
        assert!(
            !environment.contains_key("PYTHONPERFSUPPORT")
                && !environment.contains_key("JAVA_TOOL_OPTIONS")
        );
    }
}
