//! A CFI row or a plugin's rule, compiled once into the one form that the walk runs.

use super::plain::Plain;
use super::state::{Expression, Operand};
use super::{Origin, Stop};
use crate::cfi::{CfaRule, RegisterRule, Row};
use crate::wire::Cursor;
use foldhash::HashMap;
use gimli::constants::{DW_OP_breg0, DW_OP_breg31, DW_OP_deref, DW_OP_plus_uconst};
use parking_lot::Mutex;
use xunwind_plugin_api::{Abi, Column, Guard, Registers, Rule, Value};

/// The ways to leave a site, best first, and why it has no better one.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Steps {
    pub steps: Box<[Step]>,
    pub defect: Option<Stop>,
    /// The first step again, if it is of the commonest kind.
    pub plain: Option<Plain>,
}

impl Steps {
    pub fn new(steps: Vec<Step>, defect: Option<Stop>, abi: &Abi) -> Self {
        let plain = steps.first().and_then(|step| Plain::of(step, abi));
        Self { steps: steps.into(), defect, plain }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepsId(u32);

impl StepsId {
    /// No steps at all.
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A hundred thousand sites have a few hundred distinct steps, which stay in the cache if shared.
pub struct StepPool {
    /// That of the recorded machine.
    pub big_endian: bool,
    all: boxcar::Vec<Steps>,
    ids: Mutex<HashMap<Steps, StepsId>>,
}

impl StepPool {
    pub fn new(big_endian: bool) -> Self {
        let pool = Self { big_endian, all: boxcar::Vec::new(), ids: Mutex::default() };
        pool.intern(Steps::default());
        pool
    }

    pub fn intern(&self, steps: Steps) -> StepsId {
        *self
            .ids
            .lock()
            .entry(steps)
            .or_insert_with_key(|it| StepsId(self.all.push(it.clone()) as u32))
    }

    #[inline]
    pub fn get(&self, id: StepsId) -> &Steps {
        &self.all[id.index()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// What the caller's frame will say about how it was found.
    pub origin: Origin,
    /// Whether the result is believed without checking that it follows a call.
    pub is_trusted: bool,
    /// Whether the function may have put an exception's handler in place of its return address.
    pub may_be_redirected: bool,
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
    /// The other registers that change. `None` loses one.
    pub recoveries: Box<[(Column, Option<Operand>)]>,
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
    fn add(all: &mut Vec<Self>, column: Column, offset: i32, abi: &Abi) {
        let end = |run: &Self| {
            i64::from(run.offset) + i64::from(run.count) * i64::from(abi.register_size)
        };
        match all.last_mut() {
            Some(run) if run.first + run.count == column && end(run) == i64::from(offset) => {
                run.count += 1
            }
            _ => all.push(Self { first: column, count: 1, offset }),
        }
    }
}

impl Step {
    pub fn from_row(row: &Row<'_>, abi: &Abi) -> Self {
        let operand = |rule| match rule {
            RegisterRule::Undefined => None,
            RegisterRule::Value(value) => Some(value.into()),
            RegisterRule::SavedAtExpression(code) => Some(expression(code, true, true, abi)),
            RegisterRule::Expression(code) => Some(expression(code, true, false, abi)),
        };
        let cfa = match row.cfa {
            CfaRule::Offset { column, offset } => Operand::Register { column, offset },
            CfaRule::Expression(code) => expression(code, false, false, abi),
        };
        let in_register = RegisterRule::Value(Value::register(row.return_column));
        let return_address = operand(row.rule(row.return_column).unwrap_or(in_register));
        let registers = row.registers.iter().map(|&(column, rule)| (column, operand(rule)));
        let origin = if row.is_signal_frame { Origin::SignalFrame } else { Origin::Cfi };
        let step = Self::new(origin, cfa, return_address, row.return_column, registers, abi);
        Self { is_trusted: true, ..step }
    }

    pub fn from_rule(rule: &Rule, abi: &Abi) -> Self {
        let registers = rule.recoveries.iter();
        let registers = registers.map(|it| (it.column, it.value.into_option().map(Into::into)));
        let return_address = rule.return_address.into_option().map(Into::into);
        let origin = Origin::of(rule.evidence);
        let step =
            Self::new(origin, rule.cfa.into(), return_address, abi.return_column, registers, abi);
        Self { keeps_others: rule.keeps_others, guards: rule.guards[..].into(), ..step }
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
            match operand {
                _ if is_overwritten || usize::from(column) >= Registers::COLUMNS => {}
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
            may_be_redirected: false,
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
    pub fn slot_of(&self, column: Column, abi: &Abi) -> Option<i64> {
        let run = self.saves.iter().find(|run| column.wrapping_sub(run.first) < run.count)?;
        Some(i64::from(run.offset) + i64::from(column - run.first) * i64::from(abi.register_size))
    }

    pub fn is_root(&self) -> bool {
        self.return_address.is_none() && self.guards.is_empty()
    }

    /// Whether the return address is taken to be still in the register where the call left it.
    pub fn returns_by_link(&self) -> bool {
        let link = self.return_column;
        matches!(self.return_address, Some(Operand::Register { column, .. }) if column == link)
    }

    pub fn is_signal_frame(&self) -> bool {
        self.origin == Origin::SignalFrame
    }
}

fn expression(code: &[u8], starts_with_cfa: bool, is_address: bool, abi: &Abi) -> Operand {
    // An expression loads pointers, and a value loads registers.
    let plain = plain_value(code, is_address).filter(|_| abi.pointer_size() == abi.register_size);
    let general = || Expression { code: code.into(), starts_with_cfa, is_address };
    plain.map_or_else(|| Operand::Expression(Box::new(general())), Into::into)
}

/// Signal frames and realigned stacks use only offsets and loads, which need no interpreter.
fn plain_value(code: &[u8], is_address: bool) -> Option<Value> {
    let mut code = Cursor::new(code, false);
    let opcode = code.u8().filter(|opcode| (DW_OP_breg0.0..=DW_OP_breg31.0).contains(opcode))?;
    let mut value = Value::register((opcode - DW_OP_breg0.0).into()).plus(code.sleb()?);
    let load = |value: Value| (value.offsets().len() < 3).then(|| value.load());
    while let Some(opcode) = code.u8() {
        value = match opcode {
            _ if opcode == DW_OP_deref.0 => load(value)?,
            _ if opcode == DW_OP_plus_uconst.0 => value.plus(code.uleb()? as i64),
            _ => return None,
        };
    }
    if is_address { load(value) } else { Some(value) }
}
