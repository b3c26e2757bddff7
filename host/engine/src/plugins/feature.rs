//! The features that need more of a plugin than the first version of the interface could give.

use super::Plugin;
use std::fmt;

/// Something that a plugin may be unable to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// `Facts::core_layouts`.
    ThreadRegisters,
    /// `Facts::user_stack_pointer`.
    DeepStacks,
    /// The `disassemble` hook.
    Disassembly,
    /// `Facts::float_registers`.
    FloatRegisters,
    /// `Facts::hotspot`.
    JavaFrames,
    /// `Facts::ucontext`.
    SignalContexts,
}

impl Feature {
    /// Its name in messages, and the minor version of the interface that brought it.
    fn description(self) -> (&'static str, u32) {
        match self {
            Self::ThreadRegisters => ("core files and live processes", 1),
            Self::DeepStacks => ("copying stacks beyond the kernel's dump", 1),
            Self::Disassembly => ("disassembly", 1),
            Self::FloatRegisters => ("variables in floating-point registers", 2),
            Self::JavaFrames => ("HotSpot's frames", 2),
            Self::SignalContexts => ("reading a signal handler's context", 2),
        }
    }
}

/// A plugin lacks a feature. The message says whether that is because of its age.
#[derive(Clone, Debug)]
pub struct Unsupported(String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

impl Plugin {
    /// The error or warning for a feature whose facts or hook this plugin does not give.
    pub fn lacks(&self, feature: Feature) -> Unsupported {
        let (what, since) = feature.description();
        let version = self.interface_version();
        let plugin = format!("the {} plugin ({})", self.sheet().name, self.origin());
        Unsupported(if version.minor < since {
            format!(
                "{plugin} is too old for {what}: it has plugin interface {version}; \
                 install one for {}.{since} or later",
                version.major
            )
        } else {
            format!("{plugin} does not support {what}")
        })
    }
}
