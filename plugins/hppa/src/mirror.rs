//! The shared analysis knows stacks that grow down. So it is shown a program in which every register
//! holds the negative of its value, and its rules are negated again.

use crate::decode;
use xunwind_plugin_api::{Abi, Image, Instruction, Operation, Recovery, Rule, Sum, Value};
use xunwind_plugin_common::InstructionSet;

const WORD: i64 = 4;

/// The numbers of the system calls are negated like all others: `clone` and `clone3`, then `exit`,
/// `exit_group` and `rt_sigreturn`.
pub const MIRRORED: InstructionSet =
    InstructionSet::new(instruction, &[4, 8]).with_system_calls(&[-120, -435], &[-1, -222, -173]);

/// The targets of branches stay as they are, since the code is not mirrored.
fn instruction(_: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let mut decoded = decode::at(image, address)?;
    let negate = |sum: &mut Sum, size: u16| sum.offset = -sum.offset - i64::from(size);
    for operation in &mut decoded.operations {
        match operation {
            Operation::Set { value, .. } => negate(value, 0),
            // In the mirror, the last byte of an access is its first.
            Operation::Load { address, size, .. } | Operation::Store { address, size, .. } => {
                negate(address, *size);
            }
            _ => {}
        }
    }
    Some(decoded)
}

/// The rule for the real program.
pub fn rule(mut mirrored: Rule) -> Rule {
    for Recovery { value: recovered, .. } in &mut mirrored.recoveries {
        *recovered = recovered.map(value);
    }
    Rule {
        cfa: value(mirrored.cfa),
        return_address: mirrored.return_address.map(value),
        ..mirrored
    }
}

fn value(mirrored: Value) -> Value {
    let (last, loaded) = mirrored.offsets().split_last().unwrap_or((&0, &[]));
    let load = |value: Value, offset: &i64| value.plus(offset.wrapping_neg()).plus(-WORD).load();
    loaded.iter().fold(Value::register(mirrored.base()), load).plus(last.wrapping_neg())
}
