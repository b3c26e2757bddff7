//! The registers and stack of the frame that is being left, and values computed from them.

use crate::wire::gimli_endian;
use gimli::{EndianSlice, EvaluationResult, Location};
use std::ops::Range;
use xunwind_plugin_api::{Abi, Column, Registers, Value, read_uint};

/// CFI expressions take a dozen steps or so.
const MAX_EXPRESSION_STEPS: u32 = 500;

/// Why a value cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    Register(Column),
    /// A load at this distance from the dump's start.
    OutsideDump(i64),
    BadExpression,
}

/// A value, in the form that is quickest to compute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Register { column: Column, offset: i64 },
    AtCfa(i64),
    Value(Box<Value>),
    Expression(Box<Expression>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    pub code: Box<[u8]>,
    /// A register's expression starts with the CFA on its stack; the CFA's own does not.
    pub starts_with_cfa: bool,
    /// Whether it gives the address of the value.
    pub is_address: bool,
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

/// The part of a task's memory that a sample holds.
#[derive(Clone, Copy)]
pub struct Dump<'a> {
    bytes: &'a [u8],
    base: u64,
    big_endian: bool,
    has_wide_registers: bool,
    pub pointer_mask: u64,
}

impl<'a> Dump<'a> {
    pub fn new(bytes: &'a [u8], base: u64, big_endian: bool, abi: &Abi) -> Self {
        let pointer_mask = if abi.elf.is_64 { u64::MAX } else { u32::MAX.into() };
        let (base, has_wide_registers) = (base & pointer_mask, abi.register_size == 8);
        Self { bytes, base, big_endian, has_wide_registers, pointer_mask }
    }

    #[inline]
    fn bytes_at(&self, address: u64) -> (&'a [u8], Unavailable) {
        let distance = (address & self.pointer_mask).wrapping_sub(self.base);
        let bytes = usize::try_from(distance).ok().and_then(|start| self.bytes.get(start..));
        (bytes.unwrap_or_default(), Unavailable::OutsideDump(distance as i64))
    }

    #[inline]
    pub fn prefetch(&self, address: u64) {
        if let (bytes @ [_, ..], _) = self.bytes_at(address) {
            prefetch_index::prefetch_index(bytes, 0);
        }
    }

    /// The saved register at `address`.
    #[inline]
    pub fn load(&self, address: u64) -> Result<u64, Unavailable> {
        let (bytes, outside) = self.bytes_at(address);
        let value = match (self.has_wide_registers, self.big_endian) {
            (true, false) => bytes.first_chunk().map(|word| u64::from_le_bytes(*word)),
            (true, true) => bytes.first_chunk().map(|word| u64::from_be_bytes(*word)),
            (false, false) => bytes.first_chunk().map(|word| u32::from_le_bytes(*word).into()),
            (false, true) => bytes.first_chunk().map(|word| u32::from_be_bytes(*word).into()),
        };
        value.ok_or(outside)
    }

    /// Sets registers from consecutive words, if the dump has them all.
    #[inline]
    pub fn load_run(
        &self,
        address: u64,
        columns: Range<Column>,
        registers: &mut Registers,
    ) -> bool {
        let (bytes, _) = self.bytes_at(address);
        match (self.has_wide_registers, self.big_endian) {
            (true, false) => set_all(registers, columns, bytes, u64::from_le_bytes),
            (true, true) => set_all(registers, columns, bytes, u64::from_be_bytes),
            (false, false) => set_all(registers, columns, bytes, u32::from_le_bytes),
            (false, true) => set_all(registers, columns, bytes, u32::from_be_bytes),
        }
    }
}

#[inline(always)]
fn set_all<const SIZE: usize, Word: Into<u64>>(
    registers: &mut Registers,
    columns: Range<Column>,
    bytes: &[u8],
    decode: impl Fn([u8; SIZE]) -> Word,
) -> bool {
    let Some(words) = bytes.as_chunks().0.get(..columns.len()) else { return false };
    for (column, word) in columns.zip(words) {
        registers.set(column, Some(decode(*word).into()));
    }
    true
}

/// What operands are computed from.
#[derive(Clone, Copy)]
pub struct FrameState<'a> {
    pub registers: &'a Registers,
    pub dump: &'a Dump<'a>,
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
            Operand::AtCfa(offset) => self.dump.load(self.cfa.wrapping_add_signed(*offset)),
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
        for (loads, &offset) in value.offsets().iter().enumerate() {
            if loads > 0 {
                result = self.dump.load(result)?;
            }
            result = result.wrapping_add_signed(offset);
        }
        Ok(result)
    }

    #[cold]
    fn expression(&self, expression: &Expression) -> Result<u64, Unavailable> {
        let address_size = self.dump.pointer_mask.count_ones() as u8 / 8;
        let encoding = gimli::Encoding { address_size, format: gimli::Format::Dwarf32, version: 4 };
        let code = EndianSlice::new(&expression.code, gimli_endian(self.dump.big_endian));
        let mut evaluation = gimli::Evaluation::new(code, encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if expression.starts_with_cfa {
            evaluation.set_initial_value(self.cfa);
        }
        let mut request = evaluation.evaluate();
        loop {
            request = match request {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => evaluation
                    .resume_with_register(gimli::Value::Generic(self.register(register.0)?)),
                Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                    let (bytes, outside) = self.dump.bytes_at(address);
                    let value =
                        read_uint(bytes, size.into(), self.dump.big_endian).ok_or(outside)?;
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                _ => return Err(Unavailable::BadExpression),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: Location::Address { address }, .. }] => {
                if expression.is_address { self.dump.load(*address) } else { Ok(*address) }
            }
            _ => Err(Unavailable::BadExpression),
        }
    }
}
