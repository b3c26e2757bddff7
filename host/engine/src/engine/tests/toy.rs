//! A made-up machine and a program for it, on which stacks can be drawn.
//!
//! An instruction is one letter: `c` calls through a register, `r` returns, and `s` moves to another
//! stack. Calls push their return address.

use crate::description::Description;
use crate::engine::{Live, Settings};
use crate::plugins::Plugins;
use gimli::constants::*;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::Mmap;
use xunwind_plugin_api::*;

pub const SP: Column = 0;
pub const FP: Column = 1;
const RA: Column = 2;
pub const SAVED: Column = 3;
const VECTOR_LENGTH: u8 = 100;

const MACHINE: u16 = 0x7079;
pub const PID: u32 = 1;
const TEXT: u64 = 0x1_0000;
const FUNCTIONS_START: u64 = 0x100;
const FUNCTION_SIZE: u64 = 16;

struct Toy;

impl Architecture for Toy {
    fn sheet() -> Sheet {
        let layout = Layout {
            registers: Register::run(0, "sp fp pc saved", Some(SP)).collect(),
            full_mask: 0b1111,
            minimal_mask: 0b111,
            sp_slot: 0,
            pc_slot: 2,
            ..Layout::default()
        };
        let frame_pointer =
            Rule::new(Evidence::FRAME_POINTER, Value::register(FP).plus(16), Value::at_cfa(-8));
        let abi = Abi {
            name: "toy".into(),
            elf: ElfKind::new(&[MACHINE], true),
            register_size: 8,
            layouts: vec![layout].into(),
            sp_column: SP,
            return_column: RA,
            frame_pointer: RSome(frame_pointer.recover(FP, Value::at_cfa(-16))),
            ..Abi::default()
        };
        Sheet { name: "toy".into(), abis: vec![abi].into(), ..Sheet::default() }
    }

    fn facts(_: &Abi) -> Facts {
        let (column, values) = (VECTOR_LENGTH.into(), vec![8, 16, 32].into());
        let inferred_registers =
            vec![InferredRegister { column, name: "vl".into(), values }].into();
        Facts { inferred_registers, kernel_chain_is_reliable: true, ..Facts::default() }
    }

    fn rules(_: &Abi, _: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        assert_ne!(query.site.address, back_in("fails_plugin"));
        Vec::new()
    }

    fn call_before(_: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        Some(CallSite {
            is_call: image.bytes_at(site.address - 1).first() == Some(&b'c'),
            target: RNone,
        })
    }

    fn decode(_: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        let operation = match image.bytes_at(address).first()? {
            b'c' => Some(Operation::Call { target: RNone }),
            b'r' => Some(Operation::Branch { target: RSome(Sum::register(RA, 0)) }),
            b's' => Some(Operation::Set { to: SP, value: Sum::register(SAVED, 0) }),
            _ => None,
        };
        Some(Instruction {
            length: 1,
            operations: operation.into_iter().collect(),
            ..Instruction::default()
        })
    }
}

export_plugin!("toy", Toy);

const FRAME_OF_16: &[u8] = &[DW_CFA_def_cfa_offset.0, 16];
const KEEPS_FP: &[u8] = &[DW_CFA_def_cfa.0, FP as u8, 16, DW_CFA_offset.0 | FP as u8, 2];
/// The CFA is the stack pointer, plus the vector length, plus 8.
const HOLDS_VECTOR: &[u8] = &[
    DW_CFA_def_cfa_expression.0,
    6,
    DW_OP_breg0.0,
    8,
    DW_OP_bregx.0,
    VECTOR_LENGTH,
    0,
    DW_OP_plus.0,
];
/// The kernel has saved the program counter, then the stack pointer.
const SIGNAL_FRAME: &[u8] =
    &[DW_CFA_def_cfa_offset.0, 16, DW_CFA_offset.0 | RA as u8, 2, DW_CFA_offset.0 | SP as u8, 1];

/// Each function's name, its code and its CFI. Those whose names say so are signal trampolines.
const FUNCTIONS: [(&str, &str, &[u8]); 14] = [
    ("start", "..c", &[DW_CFA_undefined.0, RA as u8]),
    ("main", "..c.r", FRAME_OF_16),
    ("work", "..c.r", FRAME_OF_16),
    ("leaf", "....r", &[]),
    ("framed", "..c.r", KEEPS_FP),
    ("saves_fp", "..c.r", &[DW_CFA_def_cfa_offset.0, 16, DW_CFA_offset.0 | FP as u8, 2]),
    ("by_register", "..c.r", &[DW_CFA_def_cfa.0, SAVED as u8, 8]),
    ("vector", "..c.r", HOLDS_VECTOR),
    ("switch", ".sc.r", KEEPS_FP),
    ("silent_switch", ".sc.r", FRAME_OF_16),
    ("coroutine_end", "..c", FRAME_OF_16),
    ("fails_plugin", "..c.r", FRAME_OF_16),
    ("sigreturn", "..", SIGNAL_FRAME),
    ("blank_sigreturn", "..", &[]),
];

/// The address of a function's first instruction.
pub fn start_of(function: &str) -> u64 {
    let index = FUNCTIONS.iter().position(|(name, ..)| *name == function).expect("a toy function");
    TEXT + FUNCTIONS_START + index as u64 * FUNCTION_SIZE
}

/// The address after a function's call.
pub fn back_in(function: &str) -> u64 {
    start_of(function) + 3
}

pub fn name_at(address: ProcessAddress) -> &'static str {
    let index = address.0.wrapping_sub(TEXT + FUNCTIONS_START) / FUNCTION_SIZE;
    FUNCTIONS.get(index as usize).map_or("nowhere", |(name, ..)| name)
}

/// An engine with the program mapped into one process.
pub fn process() -> Live {
    let description = Description { elf_machine: Some((MACHINE, 0)), ..Description::default() };
    let mut live =
        Live::new(description, Plugins::built_in().unwrap().into(), Settings::default()).unwrap();
    let file = ElfFile::parse(program().into(), "toy".as_ref()).unwrap();
    let mut mmap = Mmap::code(PID, ProcessAddress(TEXT).span(0x1000), b"/toy");
    mmap.build_id = xunwind_model::build_id::BuildId::new(b"toy");
    live.map(mmap, 0, Some(file));
    live
}

fn program() -> Vec<u8> {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let cfi_start = FUNCTIONS_START + FUNCTIONS.len() as u64 * FUNCTION_SIZE;
    // `.eh_frame_hdr` has no table here, and `.eh_frame` follows it.
    let encoding = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;
    let mut cfi = vec![1, encoding, DW_EH_PE_omit.0, DW_EH_PE_omit.0, 4, 0, 0, 0];
    let mut code = Vec::new();
    for (name, text, instructions) in FUNCTIONS {
        code.extend(format!("{text:16}").bytes());
        let augmentation: &[u8] = if name.ends_with("sigreturn") { b"zS\0" } else { b"z\0" };
        let at_entry = [DW_CFA_def_cfa.0, SP as u8, 8, DW_CFA_offset.0 | RA as u8, 1];
        let cie = [&[0, 0, 0, 0, 1], augmentation, &[1, 0x78, RA as u8, 0], &at_entry].concat();
        let bounds = words(&[start_of(name), text.len() as u64 + 1]);
        let fde = [&(cie.len() as u32 + 8).to_le_bytes(), &bounds[..], &[0], instructions].concat();
        for entry in [cie, fde] {
            cfi.extend((entry.len() as u32).to_le_bytes().into_iter().chain(entry));
        }
    }
    let size = cfi_start + cfi.len() as u64;
    let header = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
        0,
        3 | u64::from(MACHINE) << 16 | 1 << 32,
        0,
        64,
        0,
        64 << 32 | 56 << 48,
        2,
    ];
    let load = [1 | 5 << 32, 0, TEXT, TEXT, size, size, 0x1000];
    let eh_frame_header = [0x6474_e550 | 4 << 32, cfi_start, TEXT + cfi_start, 0, 8, 8, 4];
    let mut file = words(&[&header[..], &load, &eh_frame_header].concat());
    file.resize(FUNCTIONS_START as usize, 0);
    [file, code, cfi].concat()
}
