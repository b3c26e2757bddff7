//! Reduces the common DWARF expressions of CFI to a [`Value`], which needs no interpreter.

use gimli::{EndianSlice, Operation};
use xunwind_model::wire::gimli_endian;
use xunwind_plugin_api::{Column, Value};

/// What an expression's bytes are read with.
#[derive(Clone, Copy, Debug)]
pub struct ExpressionFormat {
    pub big_endian: bool,
    pub address_size: u8,
}

type Reader<'a> = EndianSlice<'a, gimli::RunTimeEndian>;

impl ExpressionFormat {
    /// The operations of an expression. An error is the last item.
    pub fn operations(
        self,
        code: &[u8],
    ) -> impl Iterator<Item = gimli::Result<Operation<Reader<'_>>>> {
        let (address_size, format) = (self.address_size, gimli::Format::Dwarf32);
        let expression = gimli::Expression(EndianSlice::new(code, gimli_endian(self.big_endian)));
        expression.operations(gimli::Encoding { address_size, format, version: 4 }).take(code.len())
    }

    pub(super) fn reads(self, code: &[u8], column: Column) -> bool {
        self.operations(code).any(|operation| {
            matches!(operation, Ok(Operation::RegisterOffset { register, .. }) if register.0 == column)
        })
    }

    /// The result of an expression that comes to one register, offsets and loads. `initial` is what
    /// its stack starts with, and `assumed` a register whose value is given.
    pub fn fold(
        self,
        code: &[u8],
        initial: Option<Value>,
        assumed: Option<(Column, u64)>,
    ) -> Option<Value> {
        let mut stack = Vec::from_iter(initial);
        for operation in self.operations(code) {
            let result = match operation.ok()? {
                Operation::UnsignedConstant { value } => Value::constant(value as i64),
                Operation::SignedConstant { value } => Value::constant(value),
                Operation::RegisterOffset { register, offset, .. }
                    if let Some((column, value)) = assumed
                        && register.0 == column =>
                {
                    Value::constant(value as i64).plus(offset)
                }
                Operation::RegisterOffset { register, offset, .. } => {
                    if register.0 >= Value::ZERO_BASE {
                        return None;
                    }
                    Value::register(register.0).plus(offset)
                }
                Operation::PlusConstant { value } => stack.pop()?.plus(value as i64),
                Operation::Deref { size, .. } if size == self.address_size => load(stack.pop()?)?,
                Operation::Neg => Value::constant(constant(stack.pop()?)?.wrapping_neg()),
                binary => {
                    let right = stack.pop()?;
                    combine(&binary, stack.pop()?, right)?
                }
            };
            stack.push(result);
        }
        stack.pop()
    }
}

/// The word at an address, or `None` if that takes more loads than a [`Value`] can hold.
pub fn load(address: Value) -> Option<Value> {
    (address.offsets().len() < 3).then(|| address.load())
}

fn combine(operation: &Operation<Reader<'_>>, left: Value, right: Value) -> Option<Value> {
    Some(match (operation, constant(left), constant(right)) {
        (Operation::Plus, _, Some(addend)) => left.plus(addend),
        (Operation::Plus, Some(addend), _) => right.plus(addend),
        (Operation::Minus, _, Some(subtrahend)) => left.plus(subtrahend.wrapping_neg()),
        (Operation::Mul, Some(left), Some(right)) => Value::constant(left.wrapping_mul(right)),
        (Operation::Div, Some(left), Some(right)) => Value::constant(left.checked_div(right)?),
        (Operation::Shl, Some(left), Some(right @ 0..64)) => Value::constant(left << right),
        _ => return None,
    })
}

fn constant(value: Value) -> Option<i64> {
    match *value.offsets() {
        [number] if value.base() == Value::ZERO_BASE => Some(number),
        _ => None,
    }
}
