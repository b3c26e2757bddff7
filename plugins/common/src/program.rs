//! A binary's code, as a plugin's decoder sees it.

use xunwind_plugin_api::{
    Abi, CallSite, Column, Image, Instruction, Operation, RNone, RSome, Site, Sum,
};

/// What the shared code must know of an instruction set, beyond the [`Abi`].
#[derive(Clone, Copy)]
pub struct InstructionSet {
    /// Decodes the instruction at an address, by the conventions of [`crate::Build`].
    pub decode: fn(&Abi, &Image<'_>, u64) -> Option<Instruction>,
    /// The lengths that instructions have, shortest first. The shortest is their alignment.
    pub lengths: &'static [u8],
    /// Whether a call pushes its return address, rather than leaving it in a link register.
    pub return_on_stack: bool,
    /// The system calls that start a thread on a new stack: `clone` and `clone3`.
    pub clone_calls: &'static [i64],
    /// The system calls that never come back: `exit`, `exit_group` and the signal returns.
    pub final_calls: &'static [i64],
    /// A register that is jumped through only to leave the function, such as mips's `t9`.
    pub tail_call_register: Option<Column>,
    /// Whether data starts at an address that follows a call, which then does not come back.
    pub starts_literals: fn(&Image<'_>, u64) -> bool,
    /// The cases of a computed jump whose table lies in the code.
    pub inline_cases: fn(&Image<'_>, u64) -> Vec<u64>,
}

impl InstructionSet {
    /// An instruction set with a link register and the kernel's generic system call numbers.
    pub const fn new(
        decode: fn(&Abi, &Image<'_>, u64) -> Option<Instruction>,
        lengths: &'static [u8],
    ) -> Self {
        Self {
            decode,
            lengths,
            return_on_stack: false,
            clone_calls: &[220, 435],
            final_calls: &[93, 94, 139],
            tail_call_register: None,
            starts_literals: |_, _| false,
            inline_cases: |_, _| Vec::new(),
        }
    }

    /// The same, with other numbers for its system calls.
    pub const fn with_system_calls(
        self,
        clone_calls: &'static [i64],
        final_calls: &'static [i64],
    ) -> Self {
        Self { clone_calls, final_calls, ..self }
    }

    /// The same, for calls that push their return address.
    pub const fn with_return_on_stack(self) -> Self {
        Self { return_on_stack: true, ..self }
    }

    /// A binary's code, read as this instruction set.
    pub fn program<'a, 'i>(&'a self, abi: &'a Abi, image: &'a Image<'i>) -> Program<'a, 'i> {
        Program { set: self, abi, image }
    }
}

/// A binary's code in one instruction set.
#[derive(Clone, Copy)]
pub struct Program<'a, 'i> {
    pub(crate) set: &'a InstructionSet,
    pub(crate) abi: &'a Abi,
    pub(crate) image: &'a Image<'i>,
}

impl Program<'_, '_> {
    /// The instruction at `address`.
    pub fn decode(&self, address: u64) -> Option<Instruction> {
        (self.set.decode)(self.abi, self.image, address).filter(|decoded| decoded.length > 0)
    }

    pub(crate) fn alignment(&self) -> u64 {
        self.set.lengths.first().map_or(1, |&length| length.into())
    }

    /// The instructions that may end at `end`, with their addresses, longest first.
    pub(crate) fn ending_at(&self, end: u64) -> impl Iterator<Item = (u64, Instruction)> {
        self.set.lengths.iter().rev().filter_map(move |&length| {
            let address = end.checked_sub(length.into())?;
            Some((address, self.decode(address).filter(|decoded| decoded.length == length)?))
        })
    }

    /// The target of each call that may come back to `resume`.
    pub(crate) fn call_targets_before(&self, resume: u64) -> Vec<Option<Sum>> {
        let immediate = self.ending_at(resume).filter(|(_, call)| !call.has_delay_slot);
        let slots = self.set.lengths.iter().filter_map(|&slot| resume.checked_sub(slot.into()));
        let delayed =
            slots.flat_map(|slot| self.ending_at(slot)).filter(|(_, call)| call.has_delay_slot);
        let call = |(_, instruction): (u64, Instruction)| {
            instruction.operations.iter().find_map(|operation| match operation {
                Operation::Call { target } => Some(target.into_option()),
                _ => None,
            })
        };
        immediate.chain(delayed).filter_map(call).collect()
    }

    /// The answer to [`xunwind_plugin_api::Architecture::call_before`].
    pub fn call_before(&self, site: &Site) -> Option<CallSite> {
        if self.image.bytes_at(site.address.wrapping_sub(1)).is_empty() {
            return None;
        }
        let aligned = site.address.is_multiple_of(self.alignment());
        let calls = if aligned { self.call_targets_before(site.address) } else { Vec::new() };
        let target = match calls[..] {
            [Some(Sum { base: RNone, index: RNone, offset, .. })] => RSome(self.address(offset)),
            _ => RNone,
        };
        Some(CallSite { is_call: !calls.is_empty(), target })
    }

    /// A number, cut to the width of a pointer.
    pub(crate) fn address(&self, number: i64) -> u64 {
        if self.abi.elf.is_64 { number as u64 } else { (number as u32).into() }
    }
}
