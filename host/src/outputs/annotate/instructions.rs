//! Reading a function's instructions through its plugin.

use super::{Branch, BranchKind, Instruction, operations};
use std::collections::BTreeSet;
use std::ops::Range;
use xunwind_engine::code::{Decoder, Flow};

/// Bytes that are no instruction are shown in rows of this many.
const BYTES_IN_ROW: usize = 4;

/// Decodes the instructions in some sorted ranges. `starts` are addresses at which an instruction
/// is known to begin. They show where decoding has mistaken data for code.
pub fn in_ranges(
    decoder: Decoder<'_>,
    ranges: &[Range<u64>],
    mut starts: BTreeSet<u64>,
) -> Vec<Instruction> {
    add_jump_targets(decoder, ranges, &mut starts);
    let mut code = Vec::new();
    for range in ranges {
        let mut address = range.start;
        while address < range.end {
            let next_start = starts.range(address + 1..).next().copied().unwrap_or(u64::MAX);
            code.extend(up_to_next_start(decoder, address..next_start.min(range.end), next_start));
            address = next_start;
        }
    }
    let branches = code.iter().filter_map(|instruction| instruction.branch.as_ref());
    let jumps = branches.filter(|branch| branch.kind == BranchKind::Jump);
    let targets: BTreeSet<_> = jumps.filter_map(|jump| jump.target).collect();
    for instruction in &mut code {
        instruction.is_jump_target = targets.contains(&instruction.address);
    }
    code
}

/// Adds the targets of the jumps that execution can get to from `starts`.
fn add_jump_targets(decoder: Decoder<'_>, ranges: &[Range<u64>], starts: &mut BTreeSet<u64>) {
    let is_inside = |address: u64| {
        let before = &ranges[..ranges.partition_point(|range| range.start <= address)];
        before.last().is_some_and(|range| address < range.end)
    };
    let mut pending = Vec::from_iter(starts.iter().copied());
    let mut visited = foldhash::HashSet::default();
    while let Some(address) = pending.pop() {
        if !is_inside(address) || !visited.insert(address) {
            continue;
        }
        let Some(decoded) = decoder.at(address) else { continue };
        if let Flow::Jump(target) = decoded.flow {
            starts.insert(target);
            pending.push(target);
        }
        if !decoded.always_leaves() {
            pending.push(decoded.end());
        }
    }
}

/// Decodes `range`, which begins with an instruction. If the last one would reach past `next_start`,
/// then what follows the first unconditional jump or return is taken for data.
fn up_to_next_start(decoder: Decoder<'_>, range: Range<u64>, next_start: u64) -> Vec<Instruction> {
    let (mut code, mut address) = (Vec::<Instruction>::new(), range.start);
    while address < range.end {
        match at(decoder, address) {
            Some(instruction) if instruction.end() <= next_start => {
                address = instruction.end();
                code.push(instruction);
            }
            Some(_) => {
                let leaves = |instruction: &Instruction| {
                    decoder.at(instruction.address).is_some_and(|decoded| decoded.always_leaves())
                };
                if let Some(jump) = code.iter().position(leaves) {
                    code.truncate(jump + 1 + usize::from(code[jump].has_delay_slot));
                }
                let data = code.last().map_or(range.start, Instruction::end)..range.end;
                add_bytes(decoder, data, &mut code);
                break;
            }
            None if decoder.binary.image().bytes_at(address).is_empty() => break,
            None => {
                add_bytes(decoder, address..address + 1, &mut code);
                address += 1;
            }
        }
    }
    code
}

/// Adds bytes that are no instruction.
fn add_bytes(decoder: Decoder<'_>, range: Range<u64>, code: &mut Vec<Instruction>) {
    let has_room = |last: &&mut Instruction| {
        last.text.is_none() && last.operations.is_none() && last.bytes.len() < 2 * BYTES_IN_ROW
    };
    for address in range {
        let Some(byte) = hexadecimal(decoder, address, 1) else { return };
        match code.last_mut().filter(has_room) {
            Some(last) => last.bytes += &byte,
            None => code.push(Instruction { address, bytes: byte, ..Instruction::default() }),
        }
    }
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
