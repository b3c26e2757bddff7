//! What a plugin's decoder knows of an instruction, in words, for code without a disassembler.

use xunwind_engine::code::{Decoded, Flow};
use xunwind_engine::images::register_name;
use xunwind_plugin_api::{Abi, Column, Operation, Operator, RNone, ROption, RSome, SCRATCH, Sum};

/// Such as `a0 = [sp + 8]`. A value that the decoder does not follow is `?`.
pub fn describe(decoded: &Decoded, abi: &Abi) -> String {
    let name = |column: Column| match SCRATCH.iter().position(|&scratch| scratch == column) {
        Some(index) => format!("temporary{index}"),
        None => register_name(abi, column),
    };
    let or_unknown = |column: ROption<Column>| column.map_or("?".into(), name);
    let sum = |sum| describe_sum(sum, &name);
    let target = |target: ROption<Sum>| target.map_or("?".into(), sum);
    let describe = |operation: &Operation| match *operation {
        Operation::Set { to, value } => format!("{} = {}", name(to), sum(value)),
        Operation::Clobber { register } => format!("{} = ?", name(register)),
        Operation::Load { to, address, .. } => format!("{} = [{}]", or_unknown(to), sum(address)),
        Operation::Store { from, address, .. } => {
            format!("[{}] = {}", sum(address), or_unknown(from))
        }
        Operation::Combine { to, operator, left, right } => {
            format!("{} = {} {} {}", name(to), name(left), sign_of(operator), sum(right))
        }
        Operation::Call { target: callee } => format!("call {}", target(callee)),
        Operation::Branch { .. } if decoded.flow == Flow::Return => "return".into(),
        Operation::Branch { target: goal } => format!("jump {}", target(goal)),
        Operation::SystemCall { .. } => "system call".into(),
        Operation::Stop => "trap".into(),
        _ => "?".into(),
    };
    let operations: Vec<_> = decoded.instruction.operations.iter().map(describe).collect();
    let condition = if decoded.instruction.conditional { "conditionally " } else { "" };
    format!("{condition}{}", operations.join("; "))
}

fn describe_sum(sum: Sum, name: &impl Fn(Column) -> String) -> String {
    let sign = |is_negative| if is_negative { '-' } else { '+' };
    let mut text = sum.base.map_or(String::new(), name);
    if let RSome(index) = sum.index {
        text += &format!(" {} {}", sign(sum.scale < 0), name(index));
        if sum.scale.unsigned_abs() != 1 {
            text += &format!("*{}", sum.scale.unsigned_abs());
        }
    }
    let whole = match (sum.base, sum.index, sum.offset) {
        (RNone, RNone, small @ -9..=9) => small.to_string(),
        (RNone, RNone, address) => format!("{address:#x}"),
        (_, _, 0) => text,
        (_, _, offset) => format!("{text} {} {}", sign(offset < 0), offset.unsigned_abs()),
    };
    // Without a base, the text begins with the sign of the index.
    whole.trim_start_matches([' ', '+']).into()
}

fn sign_of(operator: Operator) -> &'static str {
    match operator {
        Operator::AND => "&",
        Operator::OR => "|",
        Operator::XOR => "^",
        Operator::MULTIPLY => "*",
        Operator::EITHER => "or",
        _ => "?",
    }
}
