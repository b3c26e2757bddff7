//! Writing down what an instruction does.

use xunwind_plugin_api::{Column, Instruction, Operation, Operator, RNone, RSome, SCRATCH, Sum};

/// Builds an [`Instruction`], one operation after another.
///
/// ```
/// # use xunwind_plugin_api::{Instruction, Sum};
/// # use xunwind_plugin_common::Build;
/// let pop_pc = Instruction::of(2).load(15, Sum::register(13, 0), 4).add(13, 4).jump_through(15);
/// assert_eq!(pop_pc.operations.len(), 3);
/// ```
///
/// The analysis relies on these conventions:
/// - Every integer register that is written is named, if only by `clobber`. A call need not name
///   the link register, nor the return address that it pushes and its callee pops.
/// - A target that is read from memory is either loaded into a column and jumped through, or is a
///   `load` into no register followed by `jump(None)`.
/// - A call that only fetches its own address is a `set` of the link register, not a `call`.
pub trait Build: Sized {
    /// An instruction of `length` bytes that does nothing yet.
    fn of(length: u8) -> Self;

    /// Adds any operation.
    fn then(self, operation: Operation) -> Self;

    /// Marks it as conditional, if `conditional` is set.
    fn conditional(self, conditional: bool) -> Self;

    /// Gives it a delay slot.
    fn delayed(self) -> Self;

    /// Makes it skip its delay slot when the branch is not taken, if `annuls` is set.
    fn annulling(self, annuls: bool) -> Self;

    /// Rewrites the operations for a register that reads as zero and ignores writes.
    fn with_zero_register(self, zero: Column) -> Self;

    /// `to = value`.
    fn set(self, to: Column, value: Sum) -> Self {
        self.then(Operation::Set { to, value })
    }

    /// `to = from`.
    fn copy(self, to: Column, from: Column) -> Self {
        self.set(to, Sum::register(from, 0))
    }

    /// `register += amount`.
    fn add(self, register: Column, amount: i64) -> Self {
        self.set(register, Sum::register(register, amount))
    }

    /// `to = left OPERATOR right`.
    fn combine(self, to: Column, operator: Operator, left: Column, right: Sum) -> Self {
        self.then(Operation::Combine { to, operator, left, right })
    }

    /// `to = from & mask`.
    fn and(self, to: Column, from: Column, mask: u64) -> Self {
        self.combine(to, Operator::AND, from, Sum::constant(mask as i64))
    }

    /// `to = from | mask`.
    fn or(self, to: Column, from: Column, mask: u64) -> Self {
        self.combine(to, Operator::OR, from, Sum::constant(mask as i64))
    }

    /// `to = from ^ mask`.
    fn xor(self, to: Column, from: Column, mask: u64) -> Self {
        self.combine(to, Operator::XOR, from, Sum::constant(mask as i64))
    }

    /// Replaces the bits of `mask` in a register with those of `value`.
    fn insert(self, register: Column, mask: u64, value: u64) -> Self {
        self.and(register, register, !mask).or(register, register, value & mask)
    }

    /// The register gets some other value.
    fn clobber(self, register: Column) -> Self {
        self.then(Operation::Clobber { register })
    }

    /// Each of the registers gets some other value.
    fn clobber_all(self, registers: impl IntoIterator<Item = Column>) -> Self {
        registers.into_iter().fold(self, Self::clobber)
    }

    /// Reads memory, into an integer register unless `to` is `None`.
    fn load(self, to: impl Into<Option<Column>>, address: Sum, size: u16) -> Self {
        self.then(Operation::Load { to: to.into().into(), address, size })
    }

    /// Writes memory, from an integer register unless `from` is `None`.
    fn store(self, from: impl Into<Option<Column>>, address: Sum, size: u16) -> Self {
        self.then(Operation::Store { from: from.into().into(), address, size })
    }

    /// Calls `target`.
    fn call(self, target: impl Into<Option<Sum>>) -> Self {
        self.then(Operation::Call { target: target.into().into() })
    }

    /// Calls the function at `address + distance`.
    fn call_relative(self, address: u64, distance: i64) -> Self {
        self.call(Sum::constant(distance.wrapping_add_unsigned(address)))
    }

    /// Goes to `target`.
    fn jump(self, target: impl Into<Option<Sum>>) -> Self {
        self.then(Operation::Branch { target: target.into().into() })
    }

    /// Goes to `address + distance`.
    fn jump_relative(self, address: u64, distance: i64) -> Self {
        self.jump(Sum::constant(distance.wrapping_add_unsigned(address)))
    }

    /// Goes to the address in a register: a return or a computed jump.
    fn jump_through(self, register: Column) -> Self {
        self.jump(Sum::register(register, 0))
    }

    /// Goes to `target` and leaves `next` in a register, without being a call by the ABI.
    fn jump_leaving(self, target: Sum, register: Column, next: Sum) -> Self {
        if [target.base, target.index].contains(&RSome(register)) {
            self.set(SCRATCH[0], target).set(register, next).jump_through(SCRATCH[0])
        } else {
            self.set(register, next).jump(target)
        }
    }

    /// Enters the kernel.
    fn system_call(self, number: Sum) -> Self {
        self.then(Operation::SystemCall { number })
    }

    /// Traps.
    fn stop(self) -> Self {
        self.then(Operation::Stop)
    }
}

impl Build for Instruction {
    fn of(length: u8) -> Self {
        Self { length, ..Self::default() }
    }

    fn then(mut self, operation: Operation) -> Self {
        self.operations.push(operation);
        self
    }

    fn conditional(self, conditional: bool) -> Self {
        Self { conditional: self.conditional || conditional, ..self }
    }

    fn delayed(self) -> Self {
        Self { has_delay_slot: true, ..self }
    }

    fn annulling(self, annuls: bool) -> Self {
        Self { annuls_delay_slot: annuls, ..self }
    }

    fn with_zero_register(mut self, zero: Column) -> Self {
        let forget = |column: &mut _| {
            if *column == RSome(zero) {
                *column = RNone;
            }
        };
        let simplify = |sum: &mut Sum| {
            forget(&mut sum.base);
            forget(&mut sum.index);
            match (sum.base, sum.index, sum.scale) {
                (_, RNone, _) => sum.scale = 0,
                (RNone, RSome(index), 1) => *sum = Sum::register(index, sum.offset),
                _ => {}
            }
        };
        self.operations.retain_mut(|operation| {
            match operation {
                Operation::Set { to, .. }
                | Operation::Combine { to, .. }
                | Operation::Clobber { register: to }
                    if *to == zero =>
                {
                    return false;
                }
                Operation::Combine { to, operator, left, right } => {
                    simplify(right);
                    let to = *to;
                    *operation = match *operator {
                        Operator::OR if *right == Sum::constant(0) && *left != zero => {
                            Operation::Set { to, value: Sum::register(*left, 0) }
                        }
                        _ if *left != zero => return true,
                        Operator::OR | Operator::XOR => Operation::Set { to, value: *right },
                        _ => Operation::Clobber { register: to },
                    };
                }
                Operation::Load { to: register, address, .. }
                | Operation::Store { from: register, address, .. } => {
                    forget(register);
                    simplify(address);
                }
                Operation::Set { value: sum, .. }
                | Operation::Call { target: RSome(sum) }
                | Operation::Branch { target: RSome(sum) } => simplify(sum),
                _ => {}
            }
            true
        });
        self
    }
}
