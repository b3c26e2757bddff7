//! Reading a function's instructions through its plugin.

use super::{Branch, BranchKind, Instruction, operations};
use std::collections::BTreeSet;
use std::ops::Range;
use xunwind_engine::code::{Decoder, Flow};

/// Bytes that are no instruction are shown in rows of this many.
const BYTES_IN_ROW: usize = 4;

/// Decodes the instructions in `range`. `starts` are addresses at which an instruction is known to
/// begin, so decoding recovers there if it has mistaken data for code.
pub fn in_range(
    decoder: Decoder<'_>,
    range: Range<u64>,
    starts: &BTreeSet<u64>,
) -> Vec<Instruction> {
    let (mut code, mut address) = (Vec::<Instruction>::new(), range.start);
    while address < range.end {
        let limit = starts.range(address + 1..).next().map_or(u64::MAX, |&start| start);
        if let Some(instruction) = at(decoder, address).filter(|found| found.end() <= limit) {
            address = instruction.end();
            code.push(instruction);
            continue;
        }
        let Some(byte) = hexadecimal(decoder, address, 1) else { break };
        let has_room = |last: &&mut Instruction| {
            last.text.is_none() && last.operations.is_none() && last.bytes.len() < 2 * BYTES_IN_ROW
        };
        match code.last_mut().filter(has_room) {
            Some(last) if !starts.contains(&address) => last.bytes += &byte,
            _ => code.push(Instruction { address, bytes: byte, ..Instruction::default() }),
        }
        address += 1;
    }
    let branches = code.iter().filter_map(|instruction| instruction.branch.as_ref());
    let jumps = branches.filter(|branch| branch.kind == BranchKind::Jump);
    let targets: BTreeSet<_> = jumps.filter_map(|jump| jump.target).collect();
    for instruction in &mut code {
        instruction.is_jump_target = targets.contains(&instruction.address);
    }
    code
}

/// `None` if neither the disassembler nor the decoder knows it.
pub fn at(decoder: Decoder<'_>, address: u64) -> Option<Instruction> {
    let Decoder { binary, abi } = decoder;
    let decoded = decoder.at(address);
    let disassembly = abi.plugin.disassemble(&abi.sheet, &binary.image(), address).ok().flatten();
    // The decoder goes first: it knows the lengths of instructions that the disassembler lacks.
    let length = match &decoded {
        Some(decoded) => decoded.instruction.length,
        None => disassembly.as_ref()?.length,
    };
    let text = disassembly.filter(|disassembly| disassembly.length == length);
    let text = text.map(|disassembly| {
        xunwind_model::text::printable(disassembly.text.as_bytes()).into_owned()
    });
    let branch = decoded.as_ref().and_then(|decoded| {
        let kind = match decoded.flow {
            Flow::Call(_) => BranchKind::Call,
            Flow::Jump(_) | Flow::IndirectJump => BranchKind::Jump,
            Flow::Return => BranchKind::Return,
            Flow::Next | Flow::Stop => return None,
        };
        Some(Branch { kind, target: decoded.flow.target(), functions: Vec::new() })
    });
    let operations = match &decoded {
        Some(decoded) if text.is_none() => Some(operations::describe(decoded, &abi.sheet)),
        _ => None,
    };
    Some(Instruction {
        address,
        bytes: hexadecimal(decoder, address, length.into())?,
        has_delay_slot: decoded.as_ref().is_some_and(|decoded| decoded.instruction.has_delay_slot),
        operations,
        text,
        branch,
        ..Instruction::default()
    })
}

fn hexadecimal(decoder: Decoder<'_>, address: u64, length: usize) -> Option<String> {
    let image = decoder.binary.image();
    let bytes = image.bytes_at(address).as_slice().get(..length)?;
    Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
