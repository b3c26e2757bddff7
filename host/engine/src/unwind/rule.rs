//! A CFI row or a plugin's rule, compiled once into the one form that the walk runs.

use super::Origin;
use super::operand::{Expression, Operand, Yields};
use xunwind_debuginfo::cfi;
use xunwind_debuginfo::cfi::{CfaRule, RegisterRule, Row};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Abi, Column, Guard, Recovery, Registers, Rule, Value};

/// What the sources of rules have said about a site.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct RuleList {
    /// Best first.
    pub rules: Vec<UnwindRule>,
    /// The rule for each value that something unknown may have. They count only if all that give
    /// a valid caller agree on the CFA.
    pub alternatives: Vec<UnwindRule>,
    /// Why the stack ends here if none of them gives a caller.
    pub stop: Option<Stop>,
}

/// A hundred thousand sites have a few hundred distinct lists of rules, which are numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuleListId(pub u32);

impl RuleListId {
    /// The list without rules.
    pub const EMPTY: Self = Self(0);
}

/// How to get from a frame to its caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnwindRule {
    /// What the caller's frame will say about how it was found.
    pub origin: Origin,
    /// Whether it is from CFI, whose callers are believed without checking that they follow a call.
    pub is_trusted: bool,
    /// Whether the function raises exceptions, and so may have replaced its own return address by
    /// that of a landing pad.
    pub may_return_to_landing_pad: bool,
    /// Whether the function is to build its caller's frame, and has not begun.
    pub caller_has_no_frame: bool,
    /// Whether the registers that it does not mention keep their values. Otherwise they are lost.
    pub keeps_others: bool,
    /// The call overwrote this register, so the caller's value is lost.
    pub return_column: Column,
    pub cfa: Operand,
    /// `None` in a thread's outermost function.
    pub return_address: Option<Operand>,
    /// `None` if the CFA gives it.
    pub stack_pointer: Option<Operand>,
    /// Registers that are saved at an offset from the CFA, which is nearly all of them.
    pub saves: Box<[Saves]>,
    /// The other registers that change, each with the caller's value, or `None` if that is lost.
    pub recoveries: Box<[(Column, Option<Operand>)]>,
    /// The rule is passed over for a sample that fails one of these.
    pub guards: Box<[Guard]>,
}

/// Registers with consecutive numbers, saved one after the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Saves {
    pub first: Column,
    pub count: Column,
    /// Of the first, from the CFA.
    pub offset: i32,
}

impl Saves {
    /// Adds a register to the last run if it continues that, and else as a new run.
    fn add(all: &mut Vec<Self>, column: Column, offset: i32, abi: &Abi) {
        let end = |run: &Self| {
            i64::from(run.offset) + i64::from(run.count) * i64::from(abi.register_size)
        };
        match all.last_mut() {
            Some(run) if run.first + run.count == column && end(run) == i64::from(offset) => {
                run.count += 1;
            }
            _ => all.push(Self { first: column, count: 1, offset }),
        }
    }
}

impl UnwindRule {
    pub fn from_row(row: &Row<'_>, abi: &Abi) -> Self {
        let operand = |rule| match rule {
            RegisterRule::Undefined => None,
            RegisterRule::Value(value) => Some(value.into()),
            RegisterRule::SavedAtExpression(code) => {
                Some(expression(code, Yields::Address, row, abi))
            }
            RegisterRule::Expression(code) => Some(expression(code, Yields::Value, row, abi)),
        };
        let cfa = match row.cfa {
            CfaRule::Offset { column, offset } => Operand::Register { column, offset },
            CfaRule::Expression(code) => expression(code, Yields::Cfa, row, abi),
        };
        let in_register = RegisterRule::Value(Value::register(row.return_column));
        let return_address = operand(row.rule(row.return_column).unwrap_or(in_register));
        let registers = row.registers.iter().map(|&(column, rule)| (column, operand(rule)));
        let origin = if row.is_signal_frame { Origin::SignalFrame } else { Origin::Cfi };
        let compiled = Self::new(origin, cfa, return_address, row.return_column, registers, abi);
        Self { is_trusted: true, ..compiled }
    }

    pub fn from_rule(rule: &Rule, abi: &Abi) -> Self {
        let registers = rule.recoveries.iter();
        let registers = registers
            .map(|recovery| (recovery.column, recovery.value.into_option().map(Into::into)));
        let return_address = rule.return_address.into_option().map(Into::into);
        let origin = Origin::of(rule.evidence);
        // Millicode is called through another register, and leaves the link register alone.
        let kept_link = Recovery::new(abi.return_column, Value::register(abi.return_column));
        let return_column = match return_address {
            Some(Operand::Register { column, .. }) if rule.recoveries.contains(&kept_link) => {
                column
            }
            _ => abi.return_column,
        };
        let compiled =
            Self::new(origin, rule.cfa.into(), return_address, return_column, registers, abi);
        Self { keeps_others: rule.keeps_others, guards: rule.guards[..].into(), ..compiled }
    }

    fn new(
        origin: Origin,
        cfa: Operand,
        return_address: Option<Operand>,
        return_column: Column,
        registers: impl Iterator<Item = (Column, Option<Operand>)>,
        abi: &Abi,
    ) -> Self {
        let (mut saves, mut recoveries, mut stack_pointer) = (Vec::new(), Vec::new(), None);
        for (column, operand) in registers {
            let is_overwritten = column == return_column && origin != Origin::SignalFrame;
            if is_overwritten || usize::from(column) >= Registers::COLUMNS {
                continue;
            }
            match operand {
                operand if column == abi.sp_column => stack_pointer = operand,
                Some(Operand::AtCfa(offset)) if let Ok(offset) = offset.try_into() => {
                    Saves::add(&mut saves, column, offset, abi);
                }
                operand => recoveries.push((column, operand)),
            }
        }
        Self {
            origin,
            is_trusted: false,
            may_return_to_landing_pad: false,
            caller_has_no_frame: false,
            keeps_others: true,
            return_column,
            cfa,
            return_address,
            stack_pointer,
            saves: saves.into(),
            recoveries: recoveries.into(),
            guards: Box::default(),
        }
    }

    /// Where it saves a register, as an offset from the CFA.
    #[inline]
    pub fn save_offset(&self, column: Column, abi: &Abi) -> Option<i64> {
        let run = self.saves.iter().find(|run| column.wrapping_sub(run.first) < run.count)?;
        Some(i64::from(run.offset) + i64::from(column - run.first) * i64::from(abi.register_size))
    }

    pub fn is_root(&self) -> bool {
        self.return_address.is_none() && self.guards.is_empty()
    }

    /// Whether the return address is taken to be still in the register where the call left it.
    pub fn returns_by_link_register(&self) -> bool {
        self.return_register() == Some(self.return_column)
    }

    /// The register that holds the return address, unless that is on the stack.
    pub fn return_register(&self) -> Option<Column> {
        match self.return_address {
            Some(Operand::Register { column, .. }) => Some(column),
            _ => None,
        }
    }

    pub fn is_signal_frame(&self) -> bool {
        self.origin == Origin::SignalFrame
    }

    /// Whether its site is a signal trampoline in every sample.
    pub fn is_signal_trampoline(&self) -> bool {
        self.is_signal_frame() && self.guards.is_empty()
    }
}

impl RuleList {
    /// Whether its site is a signal trampoline in every sample. Guarded rules may come first, for
    /// the states in which the kernel's frame must be read in another way.
    pub fn is_signal_trampoline(&self) -> bool {
        let mut leading = self.rules.iter().take_while(|rule| rule.is_signal_frame());
        leading.any(UnwindRule::is_signal_trampoline)
    }
}

/// Compiles a DWARF expression. Those of signal frames and realigned stacks use only offsets and
/// loads, and are folded into a value that needs no interpreter.
fn expression(code: &[u8], yields: Yields, row: &Row<'_>, abi: &Abi) -> Operand {
    let folded = match yields {
        Yields::Cfa => row.format.fold(code, None, None),
        Yields::Value => row.format.fold(code, Some(Value::CFA), None),
        Yields::Address => row.format.fold(code, Some(Value::CFA), None).and_then(cfi::load),
    };
    // An expression loads pointers and a value loads registers, so their sizes must be the same.
    match folded.filter(|_| abi.pointer_size() == abi.register_size) {
        Some(value) => value.into(),
        None => Operand::Expression(Box::new(Expression { code: code.into(), yields })),
    }
}
