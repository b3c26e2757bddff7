//! Runtimes whose own frames are read out of a process that was started with no flags.
//!
//! One reader serves cores, stopped processes and the recorder, since it sees only a [`Process`]. A
//! runtime that has its frames on the native stack implements [`FrameReader::walk`]. One that keeps
//! them in its heap implements [`FrameReader::interpreted`], and gives a [`FrameChain`].

use super::frame_chain::FrameChain;
use super::reader::Reader;
use crate::description::language_frames::LanguageFrame;
use crate::images::PluginAbi;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Abi, Guard, Registers, Rule, Value};

pub struct Language {
    /// As users call it.
    pub name: &'static str,
    /// Recordings hold this number, which is below 16.
    pub number: u8,
    /// Whether a library of this file name may hold the runtime.
    pub may_be_in: fn(&str) -> bool,
    pub open: fn(&Library<'_>, &Process<'_>) -> Opened,
    /// What the recorder must copy at each sample, if the binary holds such a runtime.
    pub frame_chain: Option<fn(&Library<'_>) -> Option<FrameChain>>,
}

impl Language {
    /// Whether a file is worth opening to see if it holds the runtime. An interpreter is often linked
    /// into its program.
    pub fn is_candidate(&self, file_name: &str, is_program: bool) -> bool {
        (self.may_be_in)(file_name) || (is_program && self.is_interpreted())
    }

    /// Whether the native frames between its own are those of an interpreter at work.
    pub fn is_interpreted(&self) -> bool {
        self.frame_chain.is_some()
    }
}

/// A binary that may hold a runtime, as one process has loaded it.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub file: &'a ElfFile,
    /// What is added to the addresses that it states.
    pub bias: u64,
    /// The alignment that its ABI gives a 64-bit integer in a structure.
    pub wide_alignment: u8,
}

impl Library<'_> {
    /// Fills the buffer if the process cannot have changed those bytes. A core leaves most of them out.
    pub fn read_constants(&self, address: u64, buffer: &mut [u8]) -> bool {
        let constants = self.file.constants_at(address.wrapping_sub(self.bias)).unwrap_or_default();
        let Some(bytes) = constants.get(..buffer.len()) else { return false };
        buffer.copy_from_slice(bytes);
        true
    }
}

pub type Opened = Result<Box<dyn FrameReader>, NoReader>;

pub enum NoReader {
    /// The binary does not hold the runtime.
    Absent,
    /// The runtime has not set itself up yet, or its memory is not at hand.
    NotReady,
    /// Why its frames cannot be read, for the user.
    Unsupported(String),
}

/// What can be read of a process for one sample.
pub struct Process<'a> {
    pub abi: &'a PluginAbi,
    /// Its memory as it was at the sample. Of a running process, only a little is at hand.
    pub at_sample: Reader<'a>,
    /// Its memory as it is by now. What is read here counts only if it is shown not to have changed.
    pub later: Reader<'a>,
    /// The time of the sample, and one before which `later` is not read. Both are 0 in a process
    /// that stands still.
    pub sample_time: u64,
    pub later_time: u64,
    /// The runtime's record of the thread, if that was found at the sample.
    pub thread_state: Option<u64>,
}

/// One process's runtime, with what has been read of it so far.
pub trait FrameReader: Send {
    /// The frames from this one on, for as long as they are in the runtime's generated code. `None`
    /// if this one is not.
    fn walk(&mut self, _from: &GeneratedFrame<'_>, _: &Process<'_>) -> Option<Walked> {
        None
    }

    /// The frames that the native ones were interpreting.
    fn interpreted(&mut self, _native: &[NativeFrame], _: &Process<'_>) -> Interpreted {
        Interpreted::default()
    }

    /// Adds what the runtime knows of the thread that has these frames, in a process that stands still.
    fn describe_thread(&mut self, native: &[NativeFrame], _: &Process<'_>, notes: &mut ThreadNotes);
}

/// A frame in code that is in no binary.
pub struct GeneratedFrame<'a> {
    pub pc: u64,
    pub sp: u64,
    /// Otherwise `pc` is a return address.
    pub is_interrupted: bool,
    pub registers: &'a Registers,
    /// Computes a value from some registers and a CFA, on the stack as it was at the sample.
    pub value: &'a dyn Fn(&Value, &Registers, u64) -> Result<u64, Stop>,
    /// How many frames are wanted at most.
    pub max_depth: usize,
}

impl GeneratedFrame<'_> {
    /// Runs a rule on the registers of this frame or of a caller. `frame_size` is added to its CFA,
    /// and `sp_from_cfa` to that for the caller's stack pointer.
    pub fn apply(
        &self,
        rule: &Rule,
        (frame_size, sp_from_cfa): (u64, i64),
        registers: &Registers,
        abi: &Abi,
    ) -> Result<Caller, Stop> {
        let cfa = (self.value)(&rule.cfa, registers, 0)?.wrapping_add(frame_size);
        let value = |value: &Value| (self.value)(value, registers, cfa);
        for Guard { left, right, mask } in &rule.guards {
            if (value(left)? ^ value(right)?) & mask != 0 {
                return Err(Stop::ImplausibleCaller);
            }
        }
        let pc = value(&rule.return_address.into_option().ok_or(Stop::ImplausibleCaller)?)?;
        let mut own = if rule.keeps_others { registers.clone() } else { Registers::default() };
        own.set(abi.sp_column, Some(cfa.wrapping_add_signed(sp_from_cfa)));
        for recovery in &rule.recoveries {
            own.set(
                recovery.column,
                recovery.value.into_option().and_then(|saved| value(&saved).ok()),
            );
        }
        own.set(abi.return_column, None);
        let sp = own.get(abi.sp_column).ok_or(Stop::ImplausibleCaller)?;
        Ok(Caller { pc, sp, registers: own })
    }
}

pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub registers: Registers,
}

pub struct Walked {
    /// Innermost first, and at least one.
    pub frames: Vec<WalkedFrame>,
    /// The native caller of the last.
    pub caller: Result<Caller, Stop>,
}

pub struct WalkedFrame {
    pub pc: u64,
    pub sp: u64,
    pub frame: Arc<LanguageFrame>,
}

/// A frame that the unwinder has found.
#[derive(Clone, Copy)]
pub struct NativeFrame {
    pub pc: u64,
    /// Its part of the stack is from `sp` to `end`. That is empty if its caller is not known, or is on
    /// another stack.
    pub sp: u64,
    pub end: u64,
    pub is_interrupted: bool,
    pub is_jit: bool,
}

#[derive(Default)]
pub struct Interpreted {
    /// Innermost first, each with the index of the native frame that runs it.
    pub frames: Vec<(usize, Arc<LanguageFrame>)>,
    /// Whether the native frames were running more than these.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ThreadNotes {
    /// The name that the program gave it.
    pub name: Option<Arc<str>>,
    /// Whether it holds Python's global interpreter lock.
    pub holds_gil: bool,
}
