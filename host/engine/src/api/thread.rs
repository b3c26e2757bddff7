//! The state of a thread, in the two forms in which a caller may have it.

use super::error::{Error, ErrorKind};
use anyhow::anyhow;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{
    DwarfRegisters, Memory, Mode, Sample, SlotRegisters, UserMemory, UserRegisters,
};
use xunwind_model::stop::Stop;
use xunwind_model::wire::Words;
use xunwind_plugin_api::Abi;

/// What `PERF_SAMPLE_REGS_USER` and `PERF_SAMPLE_STACK_USER` put in a sample.
#[derive(Clone, Copy, Debug)]
pub struct UserState<'a> {
    /// The sampled process.
    pub pid: u32,
    /// Whether the sample's ABI word is `PERF_SAMPLE_REGS_ABI_64`.
    pub is_64: bool,
    /// Whether the sample landed in the kernel, which does not save all registers on entry.
    pub in_kernel: bool,
    /// The `sample_regs_user` that was asked for.
    pub mask: u64,
    /// One value for each bit of the mask, lowest first. With more or fewer, nothing is unwound.
    pub registers: &'a [u64],
    /// The valid bytes of the stack dump.
    pub stack: &'a [u8],
}

/// A thread's registers by their DWARF numbers. One that is not set is unknown, never zero.
#[derive(Clone, Debug)]
pub struct Registers(DwarfRegisters);

impl Registers {
    /// Only the program counter. An unwind needs at least the stack pointer too.
    pub fn new(program_counter: u64) -> Self {
        Self(DwarfRegisters { is_64: true, pc: program_counter, ..DwarfRegisters::default() })
    }

    /// Sets the register with this DWARF number.
    pub fn set(&mut self, number: u16, value: u64) -> &mut Self {
        self.0.values.set(number, Some(value));
        self
    }

    /// The value of the register with this DWARF number, if it is known.
    pub fn get(&self, number: u16) -> Option<u64> {
        self.0.values.get(number)
    }

    /// The program counter.
    pub fn program_counter(&self) -> u64 {
        self.0.pc
    }

    pub(super) fn named(abi: &Abi, values: &[(&str, u64)]) -> Result<Self, Error> {
        let invalid = |cause| ErrorKind::InvalidInput.of(cause);
        let layout = abi.layouts.first();
        let known = || layout.into_iter().flat_map(|layout| &layout.registers);
        let pc_slot = layout.map(|layout| layout.pc_slot);
        let (mut registers, mut pc) = (Self::new(0), None);
        for &(name, value) in values {
            let by_name = known().find(|register| register.name.eq_ignore_ascii_case(name));
            let (is_pc, column) = match (by_name, name) {
                (Some(register), _) => {
                    (Some(register.slot) == pc_slot, register.column.into_option())
                }
                (None, "pc") => {
                    let register = known().find(|register| Some(register.slot) == pc_slot);
                    (true, register.and_then(|register| register.column.into_option()))
                }
                (None, "sp") => (false, Some(abi.sp_column)),
                (None, _) => {
                    let names: Vec<_> = known().map(|register| register.name.as_str()).collect();
                    let (abi, names) = (&abi.name, names.join(" "));
                    let cause = anyhow!("{abi} has no register {name:?}: give pc, sp or {names}");
                    return Err(invalid(cause));
                }
            };
            if is_pc {
                pc = Some(value);
            }
            if let Some(column) = column {
                registers.set(column, value);
            }
        }
        registers.0.pc = pc.ok_or_else(|| invalid(anyhow!("the register pc was not given")))?;
        Ok(registers)
    }
}

/// Fills the buffer with the process's memory at an address, and says whether it could.
type ReadMemory<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// A stopped thread: its registers, and what can be read of its memory.
#[derive(Clone, Copy)]
#[must_use]
pub struct ThreadState<'a> {
    pub(super) pid: u32,
    pub(super) registers: UserRegisters<'a>,
    mode: Mode,
    stack: &'a [u8],
    memory: Option<Callback<'a>>,
}

#[derive(Clone, Copy)]
struct Callback<'a> {
    read: ReadMemory<'a>,
    /// Why a stack ends that needs more than `read` gives.
    stop: Stop,
}

impl<'a> ThreadState<'a> {
    /// A thread of the process `pid`, none of whose memory is known yet.
    pub fn new(pid: u32, registers: &'a Registers) -> Self {
        let registers = UserRegisters::Dwarf(&registers.0);
        Self { pid, registers, mode: Mode::User, stack: &[], memory: None }
    }

    /// Gives a copy of the stack, from the stack pointer up. This is the fastest way to give memory.
    pub fn stack(self, stack: &'a [u8]) -> Self {
        Self { stack, ..self }
    }

    /// Gives a function that reads whatever lies outside that copy. It fills the buffer with the
    /// bytes at an address, and returns whether it could.
    pub fn memory(self, read: &'a dyn Fn(u64, &mut [u8]) -> bool) -> Self {
        Self { memory: Some(Callback { read, stop: Stop::MemoryMissing }), ..self }
    }

    /// The same for a function that reads a stack dump, so that what it lacks was never copied.
    #[doc(hidden)]
    pub fn dump(self, read: &'a dyn Fn(u64, &mut [u8]) -> bool) -> Self {
        Self { memory: Some(Callback { read, stop: Stop::DumpExhausted }), ..self }
    }

    /// The process that the thread belongs to.
    #[inline]
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether it has nothing but its registers. A perf sample has a dump, even if that is empty.
    #[doc(hidden)]
    #[inline]
    pub fn is_without_memory(&self) -> bool {
        self.stack.is_empty() && self.memory.is_none() && self.registers.slots().is_none()
    }

    /// The walk takes all memory that it lacks to lie past a dump, so that it can tell that from a
    /// wild pointer. This gives the reason in the caller's terms.
    #[inline]
    pub(super) fn reason_for(&self, stop: Stop) -> Stop {
        match (stop, self.memory) {
            (Stop::DumpExhausted, Some(callback)) => callback.stop,
            _ => stop,
        }
    }

    #[inline]
    pub(super) fn sample(&self) -> Sample<'_> {
        let rest = self.memory.as_ref().map(|callback| callback as &dyn Memory);
        Sample {
            mode: self.mode,
            ..Sample::of_thread(self.registers, UserMemory { stack: self.stack, rest })
        }
    }
}

impl<'a> From<&UserState<'a>> for ThreadState<'a> {
    #[inline]
    fn from(&UserState { pid, is_64, in_kernel, mask, registers, stack }: &UserState<'a>) -> Self {
        let is_whole = registers.len() == mask.count_ones() as usize;
        let values = if is_whole { Words::native(registers) } else { Words::default() };
        let registers = UserRegisters::Slots(SlotRegisters { is_64, mask, values });
        let mode = if in_kernel { Mode::Kernel } else { Mode::User };
        Self { pid, registers, mode, stack, memory: None }
    }
}

impl Memory for Callback<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        (self.read)(address.0, buffer)
    }

    fn stop_at(&self, _: ProcessAddress) -> Stop {
        Stop::DumpExhausted
    }

    /// The caller may not have heard of every mapping.
    fn is_whole_process(&self) -> bool {
        false
    }
}
