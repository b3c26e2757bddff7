//! The values that an unwind rule names, and how they are computed in a frame.

use super::memory::{StackMemory, Unavailable};
use gimli::{EndianSlice, EvaluationResult, Location};
use xunwind_model::wire::gimli_endian;
use xunwind_plugin_api::{Column, Registers, Value};

/// CFI expressions take a dozen steps or so.
const MAX_EXPRESSION_STEPS: u32 = 500;

/// A value, in the form that is quickest to compute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A register's value plus an offset.
    Register { column: Column, offset: i64 },
    /// The word that is saved at this offset from the CFA.
    AtCfa(i64),
    /// Any other series of offsets and loads.
    Value(Box<Value>),
    /// A DWARF expression that has to be interpreted.
    Expression(Box<Expression>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    pub code: Box<[u8]>,
    pub yields: Yields,
}

/// What an expression computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Yields {
    Cfa,
    /// Where a register is saved. The expression starts with the CFA on its stack.
    Address,
    /// A register's value. The expression starts with the CFA on its stack.
    Value,
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        match (value.base(), value.offsets()) {
            (Value::CFA_BASE, &[offset, 0]) => Self::AtCfa(offset),
            (column, &[offset]) if column < Value::ZERO_BASE => Self::Register { column, offset },
            _ => Self::Value(Box::new(value)),
        }
    }
}

/// The frame that is being left.
#[derive(Clone, Copy)]
pub struct FrameState<'a> {
    pub registers: &'a Registers,
    pub memory: &'a StackMemory<'a>,
    /// 0 while the CFA itself is computed.
    pub cfa: u64,
}

impl FrameState<'_> {
    #[inline(always)]
    pub fn evaluate(&self, operand: &Operand) -> Result<u64, Unavailable> {
        match operand {
            Operand::Register { column, offset } => {
                Ok(self.register(*column)?.wrapping_add_signed(*offset))
            }
            Operand::AtCfa(offset) => self.memory.load(self.cfa.wrapping_add_signed(*offset)),
            Operand::Value(value) => self.value(value),
            Operand::Expression(expression) => self.expression(expression),
        }
    }

    #[inline]
    fn register(&self, column: Column) -> Result<u64, Unavailable> {
        self.registers.get(column).ok_or(Unavailable::Register(column))
    }

    pub fn value(&self, value: &Value) -> Result<u64, Unavailable> {
        let mut result = match value.base() {
            Value::CFA_BASE => self.cfa,
            Value::ZERO_BASE => 0,
            column => self.register(column)?,
        };
        // There is a load between each offset and the next.
        for (loads, &offset) in value.offsets().iter().enumerate() {
            if loads > 0 {
                result = self.memory.load(result)?;
            }
            result = result.wrapping_add_signed(offset);
        }
        Ok(result)
    }

    #[cold]
    fn expression(&self, expression: &Expression) -> Result<u64, Unavailable> {
        let address_size = self.memory.pointer_mask.count_ones() as u8 / 8;
        let encoding = gimli::Encoding { address_size, format: gimli::Format::Dwarf32, version: 4 };
        let code = EndianSlice::new(&expression.code, gimli_endian(self.memory.big_endian));
        let mut evaluation = gimli::Evaluation::new(code, encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if expression.yields != Yields::Cfa {
            evaluation.set_initial_value(self.cfa);
        }
        let mut request = evaluation.evaluate();
        loop {
            request = match request {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => evaluation
                    .resume_with_register(gimli::Value::Generic(self.register(register.0)?)),
                Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                    let value = self.memory.load_sized(address, size)?;
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                _ => return Err(Unavailable::BadExpression),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: Location::Address { address }, .. }] => {
                match expression.yields {
                    Yields::Address => self.memory.load(*address),
                    _ => Ok(*address),
                }
            }
            _ => Err(Unavailable::BadExpression),
        }
    }
}
