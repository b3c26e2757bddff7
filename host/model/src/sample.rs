//! A thread at one moment, in terms that belong to no file format.

use crate::address::ProcessAddress;
use crate::stop::Stop;
use crate::wire::Words;
use xunwind_plugin_api::Registers;

/// Times from here on are made up: perf gives them to its totals of time off the CPU.
pub const FIRST_FAKE_TIME: u64 = 0xffff_ffff_0000_0000;

/// What the processor was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    #[default]
    User,
    /// A hypervisor or a guest, whose mappings we do not have.
    Elsewhere,
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// An index into the source's events.
    pub event: u16,
    /// In nanoseconds.
    pub time: Option<u64>,
    pub cpu: Option<u32>,
    /// How much of the event the sample stands for.
    pub period: u64,
    /// The address of the data that the instruction touched.
    pub data_address: Option<ProcessAddress>,
    /// The cost that the hardware measured, such as a load's latency.
    pub weight: Option<u64>,
    pub mode: Mode,
    /// Whether the program counter may be that of an earlier instruction than the stack pointer and
    /// the stack, as with a precise event.
    pub may_skid: bool,
    /// `None` in a kernel thread, or if they were not asked for.
    pub registers: Option<UserRegisters<'a>>,
    /// `None` if the source takes no memory, so that there is nothing to unwind.
    pub memory: Option<UserMemory<'a>>,
    pub chain: &'a RecordedChain,
}

impl<'a> Sample<'a> {
    /// A thread that is stopped in user code, with nothing measured.
    pub fn of_thread(registers: UserRegisters<'a>, memory: UserMemory<'a>) -> Self {
        static NO_CHAIN: RecordedChain = RecordedChain::EMPTY;
        Self {
            event: 0,
            time: None,
            cpu: None,
            period: 1,
            data_address: None,
            weight: None,
            mode: Mode::User,
            may_skid: false,
            registers: Some(registers),
            memory: Some(memory),
            chain: &NO_CHAIN,
        }
    }
}

/// A task's registers, as of its last entry to the kernel.
#[derive(Clone, Copy)]
pub enum UserRegisters<'a> {
    Slots(SlotRegisters<'a>),
    Dwarf(&'a DwarfRegisters),
}

impl<'a> UserRegisters<'a> {
    #[inline]
    pub fn is_64(&self) -> bool {
        match self {
            Self::Slots(slots) => slots.is_64,
            Self::Dwarf(dwarf) => dwarf.is_64,
        }
    }

    /// The slots that are present.
    #[inline]
    pub fn mask(&self) -> u64 {
        self.slots().map_or(0, |slots| slots.mask)
    }

    #[inline]
    pub fn slots(&self) -> Option<SlotRegisters<'a>> {
        match self {
            Self::Slots(slots) => Some(*slots),
            Self::Dwarf(_) => None,
        }
    }
}

/// Registers by their DWARF numbers, as a debugger has them.
#[derive(Clone, Debug, Default)]
pub struct DwarfRegisters {
    /// Whether they are 64 bits wide.
    pub is_64: bool,
    pub pc: u64,
    pub values: Registers,
}

/// Registers by *slot*, which is a register's bit in perf's `sample_regs_user`.
#[derive(Clone, Copy)]
pub struct SlotRegisters<'a> {
    /// Whether the kernel calls the task 64-bit. That is not always the size of its pointers.
    pub is_64: bool,
    /// The slots that are present.
    pub mask: u64,
    /// One for each bit of the mask.
    pub values: Words<'a>,
}

/// What is known of a task's memory.
#[derive(Clone, Copy, Default)]
pub struct UserMemory<'a> {
    /// The stack from the stack pointer up. If it is empty, it is taken from `rest`.
    pub stack: &'a [u8],
    /// The memory outside `stack`, if the source has any.
    pub rest: Option<&'a dyn Memory>,
}

/// A process's memory, as it was when its registers were taken.
pub trait Memory {
    /// The bytes from `address` on, for as far as they are at hand in one piece.
    fn bytes_at(&self, _address: ProcessAddress) -> &[u8] {
        &[]
    }

    /// Fills `buffer`. False if some of those bytes are not at hand.
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        read_pieces(address, buffer, |address| self.bytes_at(address))
    }

    /// Why a stack ends that needs the bytes at `address`, which are not at hand. By default the
    /// process had none there, so a wild pointer has led to them.
    fn stop_at(&self, _address: ProcessAddress) -> Stop {
        Stop::ImplausibleCaller
    }

    /// Up to `size` bytes of the code that a running process has at `address` by now.
    fn current_code(&self, _address: ProcessAddress, _size: u64) -> Option<Vec<u8>> {
        None
    }

    /// Whether this is the memory of a stopped process, all of whose mappings are known.
    fn is_whole_process(&self) -> bool {
        true
    }

    /// Without this, a runtime such as CPython is not asked for its own frames.
    #[doc(hidden)]
    fn runtime_memory(&self) -> Option<&dyn RuntimeMemory> {
        None
    }
}

/// What it takes, beside a sample's own memory, to read a runtime's frames.
#[doc(hidden)]
pub trait RuntimeMemory {
    /// As [`Memory::read`], from the process as it is by now.
    fn read_later(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool;

    /// The time on the clock of the samples. `None` if the process stands still.
    fn now(&self) -> Option<u64> {
        None
    }

    /// The interpreter's record of the thread, if that was found at the sample.
    fn thread_state(&self) -> Option<u64> {
        None
    }
}

/// Fills `buffer` from memory that is at hand in pieces. False if one of them is missing.
#[doc(hidden)]
pub fn read_pieces<Piece: AsRef<[u8]>>(
    ProcessAddress(mut address): ProcessAddress,
    mut buffer: &mut [u8],
    piece_at: impl Fn(ProcessAddress) -> Piece,
) -> bool {
    while !buffer.is_empty() {
        let piece = piece_at(ProcessAddress(address));
        let size = piece.as_ref().len().min(buffer.len());
        if size == 0 {
            return false;
        }
        let (filled, rest) = buffer.split_at_mut(size);
        filled.copy_from_slice(&piece.as_ref()[..size]);
        (address, buffer) = (address.wrapping_add(size as u64), rest);
    }
    true
}

/// The addresses that came with a sample, innermost first. Without a call chain, that is the sampled
/// instruction alone.
#[derive(Clone, Debug)]
pub struct RecordedChain {
    /// The frames in the kernel, a hypervisor or a guest.
    pub kernel: Vec<KernelFrame>,
    /// The instruction at which the task was stopped, then its callers.
    pub user: Vec<ProcessAddress>,
    /// Where the kernel began the user chain, if that is not the sampled address: a precise event's
    /// interrupt came there.
    pub interrupted_at: Option<ProcessAddress>,
    pub kind: ChainKind,
    /// Why there are no more.
    pub stop: Stop,
}

impl RecordedChain {
    pub const EMPTY: Self = Self {
        kernel: Vec::new(),
        user: Vec::new(),
        interrupted_at: None,
        kind: ChainKind::Calls,
        stop: Stop::AsRecorded,
    };
}

impl Default for RecordedChain {
    fn default() -> Self {
        Self::EMPTY
    }
}

/// What stands for each caller in a user chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainKind {
    /// Its return address, found by the frame pointer. Such a chain may skip a caller.
    ReturnAddresses,
    /// An address inside its call, from an unwinder or the processor's branch records.
    Calls,
}

#[derive(Clone, Copy, Debug)]
pub struct KernelFrame {
    pub mode: Mode,
    pub address: ProcessAddress,
    /// Whether it is the first of its mode. The others are return addresses.
    pub is_interrupted: bool,
}
