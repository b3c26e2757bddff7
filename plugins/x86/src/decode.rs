//! x86 instructions as neutral operations.

use crate::epilogue;
use crate::sheet::Mode;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfo, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register, UsedMemory,
};
use std::cell::RefCell;
use xunwind_plugin_api::{
    Abi, CallSite, Column, Image, Instruction, Operation, Operator, RNone, RSome, SCRATCH, Sum,
};

const AX: Column = 0;
/// Holds an operand that came from memory.
const LOADED: Column = SCRATCH[0];
/// Holds the part of an address that a sum has no room for.
const PARTIAL: Column = SCRATCH[1];

/// The instruction at the start of `bytes`, as iced sees it.
pub fn raw(mode: &Mode, bytes: &[u8], address: u64) -> Option<iced_x86::Instruction> {
    let bits = if mode.is_long() { 64 } else { 32 };
    let raw = Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).decode();
    (!raw.is_invalid()).then_some(raw)
}

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let mode = Mode::of(abi);
    let raw = raw(mode, &image.bytes_at(address), address)?;
    let mut lowering = Lowering { mode, raw: &raw, operations: Vec::new() };
    let modelled =
        lowering.control(image).or_else(|_| lowering.stack()).or_else(|_| lowering.arithmetic());
    if modelled.is_err() {
        lowering.operations.clear();
        lowering.side_effects();
    }
    Some(Instruction {
        length: raw.len() as u8,
        conditional: raw.flow_control() == FlowControl::ConditionalBranch
            || raw.mnemonic() == Mnemonic::Xbegin,
        operations: lowering.operations,
        ..Instruction::default()
    })
}

/// Instructions cannot be read backwards, so every length that a call can have is tried.
pub fn call_before(mode: &Mode, image: &Image<'_>, address: u64) -> Option<CallSite> {
    if image.bytes_at(address.checked_sub(1)?).is_empty() {
        return None;
    }
    let ending_here = |length: u64| {
        let start = address.checked_sub(length)?;
        raw(mode, &image.bytes_at(start), start).filter(|raw| raw.len() as u64 == length)
    };
    let calls: Vec<_> = (2..=8).filter_map(ending_here).collect();
    if calls.iter().any(|raw| raw.is_call_near_indirect()) {
        return Some(CallSite { is_call: true, target: RNone });
    }
    let mut direct =
        calls.iter().filter(|raw| raw.is_call_near()).map(|raw| raw.near_branch_target());
    let target = direct.find(|&target| !image.bytes_at(target).is_empty());
    // JIT code calls out of its own bytes.
    let is_call = calls.iter().any(|raw| raw.is_call_near() && raw.len() == 5);
    Some(CallSite { is_call, target: target.filter(|_| is_call).into() })
}

/// An instruction or an operand has a form that the method at hand does not translate.
#[derive(Clone, Copy, PartialEq)]
struct Unmodelled;

/// Translates one of iced's instructions into operations.
struct Lowering<'a> {
    mode: &'a Mode,
    raw: &'a iced_x86::Instruction,
    operations: Vec<Operation>,
}

impl Lowering<'_> {
    /// Calls, branches and traps.
    fn control(&mut self, image: &Image<'_>) -> Result<(), Unmodelled> {
        let raw = self.raw;
        let direct = RSome(Sum::constant(raw.near_branch_target() as i64));
        if raw.is_call_near() {
            self.direct_call(image);
        } else if raw.is_call_near_indirect() {
            let target = self.source(0).ok().into();
            self.operations.push(Operation::Call { target });
        } else if raw.is_jmp_near_indirect() {
            let target = self.source(0).ok().into();
            self.operations.push(Operation::Branch { target });
        } else if raw.mnemonic() == Mnemonic::Ret {
            let arguments = if raw.op_count() == 1 { i64::from(raw.immediate16()) } else { 0 };
            self.pop(Some(self.mode.ip), self.mode.word + arguments);
            self.operations
                .push(Operation::Branch { target: RSome(Sum::register(self.mode.ip, 0)) });
        } else if matches!(raw.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64) {
            // `loop` counts down, and `xbegin` reports in eax.
            if !(raw.is_jcc_short_or_near() || raw.is_jmp_short_or_near()) {
                self.side_effects();
            }
            self.operations.push(Operation::Branch { target: direct });
        } else {
            match raw.mnemonic() {
                Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int => {
                    let number = Sum::register(AX, 0);
                    self.operations.push(Operation::SystemCall { number });
                    self.side_effects();
                    self.operations.push(Operation::Clobber { register: AX });
                }
                Mnemonic::Int3 | Mnemonic::Hlt => self.operations.push(Operation::Stop),
                Mnemonic::Xend | Mnemonic::Xabort => {}
                _ if raw.flow_control() == FlowControl::Next => return Err(Unmodelled),
                _ if raw.flow_control() == FlowControl::Call => {
                    self.operations.push(Operation::Unknown);
                }
                _ => self.operations.push(Operation::Stop),
            }
        }
        Ok(())
    }

    /// i386 code learns its own address with a call, to the next instruction or to a thunk.
    fn direct_call(&mut self, image: &Image<'_>) {
        let target = self.raw.near_branch_target();
        let next = Sum::constant(self.raw.next_ip() as i64);
        if target == self.raw.next_ip() {
            return self.push(Some(next));
        }
        self.operations.push(Operation::Call { target: RSome(Sum::constant(target as i64)) });
        if epilogue::pops_result_pointer(self.mode, image, target) {
            self.set(self.mode.sp, Sum::register(self.mode.sp, 4));
        }
        // mov reg, [esp]; ret
        if let [0x8b, modrm @ ..0x40, 0x24, 0xc3, ..] = *image.bytes_at(target).as_slice()
            && modrm & 7 == 4
            && !self.mode.is_long()
        {
            self.set(self.mode.general[usize::from(modrm >> 3)], next);
        }
    }

    /// Pushes and pops of whole words.
    fn stack(&mut self) -> Result<(), Unmodelled> {
        let Mode { sp, bp, word, .. } = *self.mode;
        let whole = i64::from(self.raw.stack_pointer_increment()).abs() == word;
        match self.raw.mnemonic() {
            Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq if whole => {
                let value = if self.raw.op_count() == 1 { self.source(0).ok() } else { None };
                self.push(value);
            }
            Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq if whole => {
                let register = self.register(0).ok().filter(|&register| register != sp);
                if register.is_none() && self.raw.op_count() == 1 {
                    return Err(Unmodelled);
                }
                self.pop(register, word);
            }
            Mnemonic::Leave => {
                self.set(sp, Sum::register(bp, 0));
                self.pop(Some(bp), word);
            }
            _ => return Err(Unmodelled),
        }
        Ok(())
    }

    fn push(&mut self, value: Option<Sum>) {
        let Mode { sp, word, .. } = *self.mode;
        let from = value.map(|value| self.in_register(value)).into();
        let top = Sum::register(sp, -word);
        self.operations.push(Operation::Store { from, address: top, size: word as u16 });
        self.set(sp, top);
    }

    fn pop(&mut self, to: Option<Column>, bytes: i64) {
        let Mode { sp, word, .. } = *self.mode;
        let address = Sum::register(sp, 0);
        self.operations.push(Operation::Load { to: to.into(), address, size: word as u16 });
        self.set(sp, Sum::register(sp, bytes));
    }

    /// The instructions that move or compute addresses and indices.
    fn arithmetic(&mut self) -> Result<(), Unmodelled> {
        use Mnemonic::*;
        let raw = self.raw;
        match raw.mnemonic() {
            Nop | Reservednop | Endbr32 | Endbr64 | Cdqe => {}
            Mov | Movsxd | Movzx | Movsx => self.mov()?,
            Lea => {
                let value = self
                    .sum(raw.memory_base(), raw.memory_index(), self.displacement())
                    .ok_or(Unmodelled)?;
                self.set(self.register(0)?, value);
            }
            Xchg => {
                let (first, second) = (self.register(0)?, self.register(1)?);
                self.set(LOADED, Sum::register(first, 0));
                self.set(first, Sum::register(second, 0));
                self.set(second, Sum::register(LOADED, 0));
            }
            Xor | Sub if self.register(0).is_ok() && self.register(0) == self.register(1) => {
                self.set(self.register(0)?, Sum::constant(0));
            }
            Imul if raw.op_count() == 3 => {
                let (to, factor) = (self.register(0)?, self.source(2)?.offset as i32);
                let source = self.source(1)?.base.into_option().ok_or(Unmodelled)?;
                self.set(to, Sum::constant(0).indexed(source, factor));
            }
            Imul if raw.op_count() == 2 => self.combine(Operator::MULTIPLY)?,
            And => self.combine(Operator::AND)?,
            Or => self.combine(Operator::OR)?,
            Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne
            | Cmovno | Cmovnp | Cmovns | Cmovo | Cmovp | Cmovs => self.combine(Operator::EITHER)?,
            Add | Sub => {
                let sign = if raw.mnemonic() == Add { 1 } else { -1 };
                self.update(|to, right| match right?.base {
                    RSome(column) => Some(Sum::register(to, 0).indexed(column, sign)),
                    RNone => Some(Sum::register(to, right?.offset.wrapping_mul(sign.into()))),
                })?;
            }
            Inc => self.update(|to, _| Some(Sum::register(to, 1)))?,
            Dec => self.update(|to, _| Some(Sum::register(to, -1)))?,
            Neg => self.update(|to, _| Some(Sum::constant(0).indexed(to, -1)))?,
            Shl | Sal => self.update(|to, count| {
                let count = count.filter(|count| count.base.is_none())?.offset;
                (0..31).contains(&count).then(|| Sum::constant(0).indexed(to, 1 << count))
            })?,
            _ => return Err(Unmodelled),
        }
        Ok(())
    }

    fn mov(&mut self) -> Result<(), Unmodelled> {
        if self.raw.op0_kind() == OpKind::Memory {
            let from = self.source(1).ok().map(|value| self.in_register(value)).into();
            let (address, size) = self.memory();
            self.operations.push(Operation::Store { from, address, size });
            return Ok(());
        }
        // Assembly gives a system call its number this way, after clearing the rest.
        if (self.raw.op0_register(), self.raw.op1_kind()) == (Register::AL, OpKind::Immediate8) {
            let parts = [(Operator::AND, !0xff), (Operator::OR, self.raw.immediate8().into())];
            for (operator, constant) in parts {
                let right = Sum::constant(constant);
                self.operations.push(Operation::Combine { to: AX, operator, left: AX, right });
            }
            return Ok(());
        }
        let to = self.register(0)?;
        let value = self.source(1)?;
        match self.operations.last_mut() {
            Some(Operation::Load { to: loaded, .. }) => *loaded = RSome(to),
            _ => self.set(to, value),
        }
        Ok(())
    }

    /// Replaces the first operand, in a register or in memory, by what `compute` makes of it and
    /// of the second, if there is one.
    fn update(
        &mut self,
        compute: impl FnOnce(Column, Option<Sum>) -> Option<Sum>,
    ) -> Result<(), Unmodelled> {
        let to = self.source(0)?.base.into_option().ok_or(Unmodelled)?;
        let right = if self.raw.op_count() > 1 { self.source(1).ok() } else { None };
        self.set(to, compute(to, right).ok_or(Unmodelled)?);
        if self.raw.op0_kind() == OpKind::Memory {
            let (address, size) = self.memory();
            self.operations.push(Operation::Store { from: RSome(to), address, size });
        }
        Ok(())
    }

    fn combine(&mut self, operator: Operator) -> Result<(), Unmodelled> {
        let (to, right) = (self.register(0)?, self.source(1)?);
        self.operations.push(Operation::Combine { to, operator, left: to, right });
        Ok(())
    }

    /// Any other instruction: the memory that it touches, then the registers that it writes.
    fn side_effects(&mut self) {
        thread_local! {
            /// It is reused, because making one allocates.
            static FACTORY: RefCell<InstructionInfoFactory> = InstructionInfoFactory::new().into();
        }
        FACTORY.with_borrow_mut(|factory| self.effects(factory.info(self.raw)));
    }

    fn effects(&mut self, info: &InstructionInfo) {
        for used in info.used_memory() {
            self.access(used);
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(register) = self.column(used.register()) {
                self.operations.push(Operation::Clobber { register });
            }
        }
    }

    fn access(&mut self, used: &UsedMemory) {
        let explicit = (0..self.raw.op_count()).any(|n| self.raw.op_kind(n) == OpKind::Memory);
        let address = if explicit && used.base() != Register::RSP && used.base() != Register::ESP {
            self.memory().0
        } else {
            let sum = self.sum(used.base(), used.index(), i64::from(used.displacement() as i32));
            self.in_segment(sum, used.segment())
        };
        let size = used.memory_size().size() as u16;
        if reads(used.access()) {
            self.operations.push(Operation::Load { to: RNone, address, size });
        }
        if writes(used.access()) {
            self.operations.push(Operation::Store { from: RNone, address, size });
        }
    }

    /// An operand's value. One in memory is loaded first.
    fn source(&mut self, operand: u32) -> Result<Sum, Unmodelled> {
        match self.raw.op_kind(operand) {
            OpKind::Register => Ok(Sum::register(self.register(operand)?, 0)),
            OpKind::Memory => {
                let (address, size) = self.memory();
                let thread_pointer = Sum::register(self.mode.thread_pointer, 0);
                // The word at the thread pointer points to itself.
                if address == thread_pointer && self.raw.op0_kind() == OpKind::Register {
                    self.operations.push(Operation::Load { to: RNone, address, size });
                    self.set(LOADED, thread_pointer);
                } else {
                    self.operations.push(Operation::Load { to: RSome(LOADED), address, size });
                }
                Ok(Sum::register(LOADED, 0))
            }
            // A 64-bit register gets zeros above a 32-bit constant; any other use is signed.
            OpKind::Immediate32 if self.raw.mnemonic() != Mnemonic::Mov || !self.mode.is_long() => {
                Ok(Sum::constant(i64::from(self.raw.immediate32() as i32)))
            }
            _ => {
                let immediate = self.raw.try_immediate(operand).map_err(|_| Unmodelled)?;
                Ok(Sum::constant(immediate as i64))
            }
        }
    }

    /// The address and size of the explicit memory operand.
    fn memory(&mut self) -> (Sum, u16) {
        let raw = self.raw;
        let sum = self.sum(raw.memory_base(), raw.memory_index(), self.displacement());
        (self.in_segment(sum, raw.memory_segment()), raw.memory_size().size() as u16)
    }

    fn displacement(&self) -> i64 {
        let displacement = self.raw.memory_displacement64();
        let narrow = !self.mode.is_long()
            || self.raw.memory_base().is_gpr32()
            || self.raw.memory_index().is_gpr32();
        if narrow { i64::from(displacement as i32) } else { displacement as i64 }
    }

    /// `None` for an index of vectors, and for 16-bit addressing.
    fn sum(&self, base: Register, index: Register, offset: i64) -> Option<Sum> {
        let mut sum = Sum::constant(offset);
        if !matches!(base, Register::None | Register::RIP | Register::EIP) {
            sum.base = RSome(self.wide_column(base)?);
        }
        if index != Register::None {
            sum = sum.indexed(self.wide_column(index)?, self.raw.memory_index_scale() as i32);
        }
        Some(sum)
    }

    /// Adds the segment's base to an address. One of fs and gs holds the thread pointer. The kernel
    /// uses the other for per-CPU variables, whose addresses the file states, so it counts as zero.
    fn in_segment(&mut self, sum: Option<Sum>, segment: Register) -> Sum {
        let Some(sum) = sum else {
            self.operations.push(Operation::Clobber { register: PARTIAL });
            return Sum::register(PARTIAL, 0);
        };
        let pointer = self.mode.thread_pointer;
        let thread_segment = if self.mode.is_long() { Register::FS } else { Register::GS };
        if segment != thread_segment {
            return sum;
        }
        if sum.base.is_none() {
            return Sum { base: RSome(pointer), ..sum };
        }
        self.set(PARTIAL, sum);
        Sum::register(pointer, 0).indexed(PARTIAL, 1)
    }

    fn in_register(&mut self, value: Sum) -> Column {
        value.base.unwrap_or_else(|| {
            self.set(LOADED, value);
            LOADED
        })
    }

    fn set(&mut self, to: Column, value: Sum) {
        self.operations.push(Operation::Set { to, value });
    }

    /// An operand that is a general register of 32 bits or more.
    fn register(&self, operand: u32) -> Result<Column, Unmodelled> {
        if self.raw.op_kind(operand) != OpKind::Register {
            return Err(Unmodelled);
        }
        self.wide_column(self.raw.op_register(operand)).ok_or(Unmodelled)
    }

    fn wide_column(&self, register: Register) -> Option<Column> {
        self.column(register).filter(|_| register.size() >= 4)
    }

    fn column(&self, register: Register) -> Option<Column> {
        if !register.is_gpr() {
            return None;
        }
        self.mode.general.get(register.full_register().number()).copied()
    }
}

fn reads(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
