//! Runtimes that compile code as they run, and what holds for all of them.

use super::launch::Launch;
use std::borrow::Cow;
use std::ffi::OsString;

/// JIT compilers make no call, and put nothing else in the link register, this early in a function.
pub const LINK_REGISTER_INTACT_SIZE: u64 = 32;

/// JIT code has set the frame pointer this far into a function, after the checks at its entry.
pub const PROLOGUE_SIZE: u64 = 64;

/// Without bounds, two addresses this close are taken to be in one function.
pub const USUAL_FUNCTION_SIZE: u64 = 4096;

/// A function this short has room to pass a call on, as CPython's do, and for nothing else.
pub fn is_trampoline(size: u64) -> bool {
    size <= 16
}

/// A question about JIT code, by its name in a perf map or a jitdump.
pub type NameTest = fn(&[u8]) -> bool;

/// The facts about one runtime. End a literal with `..JitRuntime::DEFAULT`.
pub struct JitRuntime {
    /// As users call it.
    pub name: &'static str,
    /// Whether a program or a library of this file name holds it.
    pub is_in: fn(&str) -> bool,
    /// The environment that makes it describe its code for profilers.
    pub environment: &'static [Variable],
    /// The name of its [`Language`](super::language::Language), if our recorder reads its frames. Only
    /// perf then needs that environment.
    pub language: Option<&'static str>,
    /// For a runtime that this environment may harm: what a command gets in its place.
    pub environment_for: Option<fn(&Launch) -> Vec<Variable>>,
    /// Reads a name from its perf map or jitdump. `None` if the name is not of its making.
    pub function: fn(&str) -> Option<JitFunction<'_>>,
    /// For a runtime that keeps frame pointers only when told to: whether the code of this name may
    /// have none.
    pub may_omit_frame_pointer: Option<NameTest>,
    /// Whether the stack pointer is a multiple of two words in each frame that its code allocates.
    pub aligns_frames: bool,
    /// Whether the code of this name only passes calls on, and so never has a frame.
    pub is_stub: NameTest,
    /// Functions shorter than this may make calls without setting a frame pointer.
    pub frameless_size: u64,
    /// Whether the code of this name has taken over a running function's frame. Its own frame record
    /// then has that function in the place of a return address.
    pub takes_over_frame: NameTest,
    /// A function has saved the frame pointer within this many bytes, if it ever does.
    pub frame_pointer_save_end: u64,
    /// For a runtime whose jitdump lags far behind until it exits: whether the code of this name is
    /// never replaced.
    pub is_lasting: Option<NameTest>,
    /// Whether its code runs on stacks of its own, apart from the thread's.
    pub has_own_stacks: bool,
    /// Whether the native frames between its functions' are those of an interpreter at work.
    pub is_interpreter: bool,
}

impl JitRuntime {
    pub const DEFAULT: Self = Self {
        name: "",
        is_in: |_| false,
        environment: &[],
        language: None,
        environment_for: None,
        function: |_| None,
        may_omit_frame_pointer: None,
        aligns_frames: false,
        is_stub: |_| false,
        frameless_size: 0,
        takes_over_frame: |_| false,
        frame_pointer_save_end: PROLOGUE_SIZE,
        is_lasting: None,
        has_own_stacks: false,
        is_interpreter: false,
    };
}

/// A setting in the environment.
#[derive(Clone)]
pub enum Variable {
    /// A name and a value, unless the user has set another.
    Switch(&'static str, &'static str),
    /// A name, and options that go before the user's own.
    Options(Cow<'static, str>, &'static str),
}

impl Variable {
    pub const fn options(name: &'static str, options: &'static str) -> Self {
        Self::Options(Cow::Borrowed(name), options)
    }

    /// Its name, and its new value given its current one.
    pub fn setting(&self, current: impl Fn(&str) -> Option<OsString>) -> (String, OsString) {
        match self {
            Self::Switch(name, value) => (name.to_string(), current(name).unwrap_or(value.into())),
            Self::Options(name, options) => {
                let mut value = OsString::from(options);
                if let Some(users_own) = current(name) {
                    value.push(" ");
                    value.push(users_own);
                }
                (name.to_string(), value)
            }
        }
    }
}

/// A function of the runtime's language, however and however often it has been compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitFunction<'a> {
    pub name: Cow<'a, str>,
    pub file: Option<&'a str>,
    /// Where it is defined.
    pub line: Option<u32>,
}

impl<'a> JitFunction<'a> {
    pub fn named(name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: name.into(), file: None, line: None }
    }
}
