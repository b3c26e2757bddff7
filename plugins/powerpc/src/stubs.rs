//! Linker stubs. They lie among the functions, often without symbols, and are told by their code.

use crate::sheet::{CTR, LR, SP, TOC};
use crate::{POWER, decode};
use std::collections::HashMap;
use xunwind_plugin_api::{
    Abi, Column, Evidence, Image, Instruction, Operation, RSome, Rule, SCRATCH, Site, Stub, Value,
};
use xunwind_plugin_common::{Program, link, plt_stub};

/// No stub runs more instructions than this before it jumps.
const MAX_LENGTH: u64 = 10;
const DT_PPC_GOT: u64 = 0x7000_0000;
/// The register in which 32-bit position-independent code keeps its GOT pointer.
const GOT_32: Column = 30;
/// `bcl 20, 31, .+4`, by which code learns its own address.
const BCL: u32 = 0x429f_0005;
const BCTRL: u32 = 0x4e80_0421;
const BNECTR: u32 = 0x4ce2_0420;
/// `mtctr r11`, `mtctr r12`
const TARGET_MOVES: [u32; 2] = [0x7d69_03a6, 0x7d89_03a6];
/// `std r2, 24(r1)`, `std r2, 40(r1)`
const TOC_SAVES: [u32; 2] = [0xf841_0018, 0xf841_0028];

/// The call stubs, named after the PLT slot that each reads.
pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let program = POWER.program(abi, image);
    let relocations = image.relocations();
    let by_slot: HashMap<_, _> = relocations.iter().map(|r| (r.address, r)).collect();
    let pointers = table_pointers(abi, image);
    let mut stubs = Vec::new();
    for section in [".init", ".text", ".plt", ".plt.got", ".iplt", ".glink"] {
        let RSome(section) = image.section(section.into()) else { continue };
        let read = if image.big_endian() { u32::from_be_bytes } else { u32::from_le_bytes };
        let words = section.bytes.as_chunks().0.iter().map(|&bytes| read(bytes));
        for (n, _) in words.enumerate().filter(|(_, word)| TARGET_MOVES.contains(word)) {
            let target_move = section.address.wrapping_add(4 * n as u64);
            if in_large_function(image, target_move) {
                continue;
            }
            let found = pointers.iter().find_map(|pointer| {
                let stub = call_stub(&program, image, target_move, pointer)?;
                Some(plt_stub(image, stub.start, stub.end, by_slot.get(&stub.slot)?))
            });
            stubs.extend(found);
        }
    }
    stubs
}

/// The values that callers may have given the register which stubs find their slots by.
fn table_pointers(abi: &Abi, image: &Image<'_>) -> Vec<(Column, u64)> {
    let section = |name: &str| image.section(name.into()).into_option();
    if abi.elf.is_64 {
        // Without a TOC there may still be stubs that are relative to themselves.
        return vec![(TOC, section(".got").map_or(0, |got| got.address.wrapping_add(0x8000)))];
    }
    let got = image.dynamic_value(DT_PPC_GOT).unwrap_or(0);
    let mut pointers = vec![(GOT_32, got)];
    // With -fPIC each object file has its own part of `.got2`, and stubs that differ only in it.
    pointers.extend(only_got2_pointer(image).map(|pointer| (GOT_32, pointer)));
    pointers
}

/// The one value that code gives r30 with `bcl; mflr r30; addis r30; addi r30`, if there is but one.
fn only_got2_pointer(image: &Image<'_>) -> Option<u64> {
    let text = image.section(".text".into()).into_option()?;
    let addresses = (0..text.bytes.len() as u64 / 4).map(|n| text.address.wrapping_add(4 * n));
    let mut pointers =
        addresses.filter(|&at| decode::word(image, at) == Some(BCL)).filter_map(|at| {
            let following = || (1..32).map_while(|n| decode::word(image, at.wrapping_add(4 * n)));
            let half = |opcode| {
                following().find(|word| word >> 16 == opcode).map(|word| word as i16 as u64)
            };
            Some(at.wrapping_add(4).wrapping_add(half(0x3fde)? << 16).wrapping_add(half(0x3bde)?))
        });
    let got = image.dynamic_value(DT_PPC_GOT).into_option();
    let first = pointers.find(|&pointer| Some(pointer) != got)?;
    pointers.all(|pointer| pointer == first || Some(pointer) == got).then_some(first)
}

struct CallStub {
    start: u64,
    end: u64,
    /// The address of the PLT slot that it jumps through.
    slot: u64,
}

/// The stub whose `mtctr` stands at `target_move`.
fn call_stub(
    program: &Program<'_, '_>,
    image: &Image<'_>,
    target_move: u64,
    pointer: &(Column, u64),
) -> Option<CallStub> {
    let mut starts = (1..MAX_LENGTH).map_while(|n| target_move.checked_sub(4 * n));
    let CallStub { start, end, slot } = starts.find_map(|start| {
        let (slot, end) = program.slot_jumped_through(start, &[*pointer])?;
        (end > target_move).then_some(CallStub { start, end, slot })
    })?;
    let is_one_of = |address: u64, words: &[u32]| {
        decode::word(image, address).is_some_and(|w| words.contains(&w))
    };
    // A function that is built without a PLT has the same code inline, ending in `bctrl`.
    if is_one_of(end.wrapping_sub(4), &[BCTRL]) {
        return None;
    }
    let before = start.wrapping_sub(4);
    // A thread-safe ELFv1 stub ends in `bnectr+` and a branch to the resolver.
    let tail = if is_one_of(end.wrapping_sub(4), &[BNECTR]) { 4 } else { 0 };
    let start = if is_one_of(before, &TOC_SAVES) { before } else { start };
    Some(CallStub { start, end: end.wrapping_add(tail), slot })
}

/// The rule for a sample in the stub that calls the loader, to which only GNU ld gives CFI. It
/// learns its own address by `mflr rN; bcl`, and puts the link back by `mtlr rN`.
pub fn in_resolver(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    const MTLR: u32 = 0x7c08_03a6;
    if !site.interrupted
        || link::section_holding(image, &[".glink", ".plt"], site.address).is_none()
    {
        return None;
    }
    let words = (0..4).map_while(|n| decode::word(image, site.address.checked_add(4 * n)?));
    let restore = words.take_while(|&word| word != BCL).find(|word| word & 0xfc1f_ffff == MTLR);
    let saved_link = Value::register(restore.map_or(LR, |word| (word >> 21 & 31) as Column));
    Some(Rule { return_address: RSome(saved_link), ..link::frameless(abi, Evidence::STUB) })
}

/// The rule for a sample in a stub that leaves the link register alone: what remains of it writes
/// only the registers that the ABI gives to linkers, and then jumps.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    if !site.interrupted || in_large_function(image, site.address) {
        return None;
    }
    let addresses = (0..MAX_LENGTH).map_while(|n| site.address.checked_add(4 * n));
    let mut instructions = addresses.map_while(|address| decode::at(abi, image, address));
    let Instruction { operations, .. } =
        instructions.find(|i| !i.operations.iter().all(prepares))?;
    let leaves = match operations[..] {
        [Operation::Branch { target: RSome(target) }] => match target.base {
            RSome(through) => through == CTR,
            _ => starts_stub_or_function(image, target.offset as u64),
        },
        _ => false,
    };
    leaves.then(|| link::frameless(abi, Evidence::STUB))
}

/// Whether an operation is one that a stub runs before its jump.
fn prepares(operation: &Operation) -> bool {
    let is_linkers = |column| [0, TOC, 11, 12, CTR, SCRATCH[0]].contains(&column);
    match *operation {
        Operation::Set { to, value } => is_linkers(to) && value.base != RSome(LR),
        Operation::Combine { to, .. } | Operation::Clobber { register: to } => is_linkers(to),
        Operation::Load { to, .. } => to.into_option().is_some_and(is_linkers),
        Operation::Store { from, address, .. } => from == RSome(TOC) && address.base == RSome(SP),
        _ => false,
    }
}

/// Whether a branch goes to a function's entry, global or local, or to the resolver's `mflr`.
fn starts_stub_or_function(image: &Image<'_>, target: u64) -> bool {
    let function = image.function_at(target).into_option();
    let is_mflr = decode::word(image, target).is_some_and(|word| word & 0xfc1f_ffff == 0x7c08_02a6);
    is_mflr || function.is_some_and(|function| matches!(target.wrapping_sub(function.start), 0 | 8))
}

/// A symbol or an FDE may cover a stub, but a named function that is longer than any is not one.
fn in_large_function(image: &Image<'_>, address: u64) -> bool {
    let function = image.function_at(address).into_option();
    function.is_some_and(|f| !f.name.is_empty() && f.end.wrapping_sub(f.start) > 8 * MAX_LENGTH)
}
