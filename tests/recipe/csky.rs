//! C-SKY, for which there is a compiler but neither a linker nor an emulator. The code and its CFI
//! are the compiler's; the samples come from acting out the compiler's assembly text.

use crate::binary::Binary;
use crate::{run, workshop, write_archive};
use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use xunwind_tests::{Machine, Step, Trace};

pub const NAME: &str = "csky";

const RUSTC: &str = "rustc +nightly csky.rs --target csky-unknown-linux-gnuabiv2 --crate-type lib \
    --emit asm,obj -C debug-assertions=off -C panic=abort -C relocation-model=static";
/// The registers that the program uses, in the order of their perf slots.
const SLOTS: [&str; 18] = [
    "tls", "lr", "pc", "sr", "sp", "", "a0", "a1", "a2", "a3", "l0", "l1", "l2", "l3", "l4", "l5",
    "l6", "l7",
];
const LR: usize = 1;
const PC: usize = 2;
const SP: usize = 4;
const STACK_START: u64 = 0x7fff_0000;
const STACK_SIZE: usize = 0x4000;

pub fn make_fixture() -> Result<()> {
    let mut files = Vec::new();
    let builds =
        [("O0", '0', "yes"), ("O2", '2', "yes"), ("Os", 's', "yes"), ("no-cfi-O2", '2', "no")];
    for (build, level, tables) in builds {
        let (folder, _) = workshop()?;
        let folder = folder.path();
        run(folder, &format!("{RUSTC} -C opt-level={level} -C force-unwind-tables={tables}"))?;
        let linked = link(folder)?;
        let program = Binary::new(&linked, 0)?;
        let trace = Trace {
            machine: Machine::named(NAME),
            big_endian: false,
            maps: program.mappings(&format!("/{NAME}/{build}/walk")).collect(),
            steps: act_out(&fs::read_to_string(folder.join("csky.s"))?, &program)?,
        };
        println!("{NAME}/{build}: {} instructions", trace.steps.len());
        files.push((format!("{NAME}/{build}/trace"), trace.to_string().into_bytes()));
        files.push((format!("{NAME}/{build}/walk"), linked));
    }
    write_archive(NAME, &files)
}

/// The object has only plain 32-bit relocations, so lld can link it in the guise of RV32.
fn link(folder: &Path) -> Result<Vec<u8>> {
    const MACHINE: usize = 18;
    const FLAGS: std::ops::Range<usize> = 36..40;
    const EM_RISCV: u8 = 243;
    const R_RISCV_32_PCREL: u8 = 57;
    run(folder, "llvm-objcopy-19 -R .csky.attributes -R .comment csky.o")?;
    let object = fs::read(folder.join("csky.o"))?;
    let mut disguised = object.clone();
    disguised[MACHINE] = EM_RISCV;
    disguised[FLAGS].fill(0);
    let elf = object::File::parse(&object[..])?;
    let relocations = elf.section_by_name(".rela.eh_frame").and_then(|table| table.file_range());
    let (start, size) = relocations.unwrap_or_default();
    for entry in (start..start + size).step_by(12) {
        disguised[entry as usize + 4] = R_RISCV_32_PCREL;
    }
    fs::write(folder.join("csky.o"), disguised)?;
    run(folder, "ld.lld-19 --eh-frame-hdr --defsym opaque=tiny_leaf -o walk csky.o")?;
    let mut linked = fs::read(folder.join("walk"))?;
    linked[MACHINE] = object[MACHINE];
    linked[FLAGS].copy_from_slice(&object[FLAGS]);
    Ok(linked)
}

/// The words of each instruction by its address, and the symbol in each entry of a literal pool.
type Listing<'a> = (HashMap<u64, Vec<&'a str>>, HashMap<&'a str, &'a str>);

fn list<'a>(assembly: &'a str, program: &Binary<'_>) -> Result<Listing<'a>> {
    let (mut code, mut pool) = (HashMap::new(), HashMap::new());
    let (mut address, mut label) = (0, "");
    for line in assembly.lines() {
        let words = line.split([' ', '\t', ',', '(', ')', '[', ']']);
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        match words[..] {
            [name] if name.ends_with(':') => {
                label = name.trim_end_matches(':');
                address = program.address(label).unwrap_or(address);
            }
            [".long", symbol] => drop(pool.insert(label, symbol)),
            [mnemonic, ..] if !mnemonic.starts_with('.') => {
                let halfword =
                    |s: object::Section<'_, '_>| Some(s.data_range(address, 2).ok().flatten()?[1]);
                let top = program.elf.sections().find_map(halfword).context("no such code")?;
                ensure!((top >= 0xc0) == (size(mnemonic) == 4), "{line} is not at {address:#x}");
                code.insert(address, words);
                address += size(mnemonic);
            }
            _ => {}
        }
    }
    Ok((code, pool))
}

fn size(mnemonic: &str) -> u64 {
    if mnemonic.contains("32") { 4 } else { 2 }
}

/// Runs the program until its closing loop.
fn act_out(assembly: &str, program: &Binary<'_>) -> Result<Vec<Step>> {
    let (code, pool) = list(assembly, program)?;
    let (mut registers, mut stack) = (vec![0; 64], vec![0; STACK_SIZE]);
    (registers[PC], registers[SP]) = (program.elf.entry(), STACK_START + STACK_SIZE as u64 - 20);
    let (mut callers, mut steps) = (Vec::new(), Vec::new());
    loop {
        let dump = stack[(registers[SP] - STACK_START) as usize..].to_vec();
        steps.push(Step { registers: registers.clone(), stack: dump, callers: callers.clone() });
        let words = code.get(&registers[PC]).context("the program ran astray")?;
        registers[PC] += size(words[0]);
        let slot = |n: usize| SLOTS.iter().position(|name| *name == words[n]).expect("a register");
        let value = |n: usize| words[n].parse().unwrap_or_else(|_| registers[slot(n)]);
        // The last two operands: an instruction with only two also writes the first.
        let operands = || (value(words.len() - 2), value(words.len() - 1));
        let cell = || (value(2) + value(3) - STACK_START) as usize;
        match words[0].replace("16", "").replace("32", "").as_str() {
            "mov" | "movi" => registers[slot(1)] = value(2),
            "addi" | "addu" => registers[slot(1)] = operands().0 + operands().1,
            "subi" | "subu" => registers[slot(1)] = operands().0 - operands().1,
            "andni" => registers[slot(1)] = operands().0 & !operands().1,
            "ld.w" => {
                registers[slot(1)] = u32::from_le_bytes(stack[cell()..][..4].try_into()?).into();
            }
            "st.w" => stack[cell()..][..4].copy_from_slice(&value(1).to_le_bytes()[..4]),
            "jsri" => {
                callers.push(registers[PC] - 1);
                (registers[LR], registers[PC]) = (registers[PC], program.address(pool[words[1]])?);
            }
            "rts" => {
                ensure!(callers.pop() == Some(registers[LR] - 1), "a return went astray");
                registers[PC] = registers[LR];
            }
            "br" if callers.is_empty() => return Ok(steps),
            other => bail!("cannot act out {other}"),
        }
    }
}
