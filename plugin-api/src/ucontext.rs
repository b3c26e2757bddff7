//! Where a signal handler finds the registers of the code that was interrupted.

use crate::Column;
use abi_stable::StableAbi;
use abi_stable::std_types::RVec;

/// The `ucontext_t` that the kernel passes to a handler with `SA_SIGINFO`.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct UcontextLayout {
    /// The size in bytes of the integer that holds each register: 4 or 8. It may be wider than the register.
    pub word_size: u8,
    /// The offset of the program counter.
    pub pc_offset: u16,
    /// The other registers that an unwind starts from. The stack pointer must be among them.
    pub registers: RVec<UcontextRegister>,
}

impl UcontextLayout {
    /// A layout with the program counter alone. [`with`](Self::with) adds the others.
    pub fn new(word_size: u8, pc_offset: u16) -> Self {
        Self { word_size, pc_offset, registers: RVec::new() }
    }

    /// Adds registers that follow each other, from the offset `first` on.
    pub fn with(mut self, first: u16, columns: impl IntoIterator<Item = Column>) -> Self {
        for (column, index) in columns.into_iter().zip(0..) {
            let offset = first + index * u16::from(self.word_size);
            self.registers.push(UcontextRegister { column, offset });
        }
        self
    }
}

/// Where a register lies in a `ucontext_t`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct UcontextRegister {
    /// The register.
    pub column: Column,
    /// Its offset in bytes.
    pub offset: u16,
}
