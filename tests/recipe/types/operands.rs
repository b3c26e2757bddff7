//! The address that an instruction touches, from objdump's text and the registers before it runs.

use anyhow::{Context, Result};
use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cpu {
    X86_64,
    Aarch64,
    Ppc64le,
}

impl Cpu {
    pub fn uname(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Ppc64le => "ppc64le",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-linux-gnu", self.uname().replace("ppc", "powerpc"))
    }
}

pub struct Disassembled {
    pub function: String,
    pub text: String,
}

pub fn disassemble(cpu: Cpu, file: &Path) -> Result<HashMap<u64, Disassembled>> {
    let mut objdump = Command::new("objdump");
    objdump
        .args(["-dC", "--no-show-raw-insn"])
        .args((cpu == Cpu::X86_64).then_some("-Mintel"))
        .arg(file);
    let listing = String::from_utf8(objdump.output().context("cannot run objdump")?.stdout)?;
    let (mut function, mut instructions) = ("", HashMap::new());
    for line in listing.lines() {
        if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <")) {
            function = name.split('(').next().unwrap_or(name);
        } else if let Some((address, text)) = line.split_once(":\t") {
            let instruction =
                Disassembled { function: function.into(), text: text.replace('\t', " ") };
            instructions.insert(u64::from_str_radix(address.trim(), 16)?, instruction);
        }
    }
    Ok(instructions)
}

/// In gdb's order.
pub struct Registers {
    cpu: Cpu,
    bytes: Vec<u8>,
}

const X86_NAMES: [&str; 16] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
/// After rip, the flags and six selectors.
const X86_FS_BASE: usize = 17 * 8 + 7 * 4;

impl Registers {
    pub fn new(cpu: Cpu, bytes: Vec<u8>) -> Self {
        Self { cpu, bytes }
    }

    fn at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.bytes[offset..].first_chunk().expect("a whole register"))
    }

    pub fn pc(&self) -> u64 {
        self.at(8 * match self.cpu {
            Cpu::X86_64 => 16,
            Cpu::Aarch64 | Cpu::Ppc64le => 32,
        })
    }

    pub fn argument(&self, n: usize) -> u64 {
        self.at(8 * match self.cpu {
            Cpu::X86_64 => [5, 4, 3, 2, 8][n],
            Cpu::Aarch64 => n,
            Cpu::Ppc64le => 3 + n,
        })
    }

    /// The address of the instruction's first access.
    pub fn address(&self, text: &str, bias: u64) -> Option<u64> {
        let (mnemonic, operands) = text.split_once(' ')?;
        match self.cpu {
            Cpu::X86_64 if mnemonic == "lea" || text.contains("nop") => None,
            Cpu::X86_64 => self.x86(operands, bias),
            Cpu::Aarch64 => self.arm(operands),
            Cpu::Ppc64le => self.power(mnemonic, operands.trim()),
        }
    }

    /// `fs:[base+index*scale-offset]`, of which every part may be missing.
    fn x86(&self, operands: &str, bias: u64) -> Option<u64> {
        if operands.contains("[rip") {
            return Some(
                bias + u64::from_str_radix(operands.split("# ").nth(1)?.split(' ').next()?, 16)
                    .ok()?,
            );
        }
        let start = operands.find('[').or_else(|| Some(operands.find("s:0x")? + 1))? + 1;
        let sum = operands[start..].split([']', ',']).next()?.replace('-', "+-");
        let factor = |word: &str| {
            X86_NAMES
                .iter()
                .position(|&name| name == word)
                .map(|n| self.at(8 * n))
                .or_else(|| number(word))
        };
        let segment = if operands.contains("fs:") { self.at(X86_FS_BASE) } else { 0 };
        sum.split('+').try_fold(segment, |total, term| {
            Some(
                total.wrapping_add(
                    term.split('*').try_fold(1u64, |product, word| {
                        Some(product.wrapping_mul(factor(word)?))
                    })?,
                ),
            )
        })
    }

    /// `[base]`, `[base, #offset]` or `[base, index, extension #shift]`.
    fn arm(&self, operands: &str) -> Option<u64> {
        let mut words = operands.rsplit_once(" [")?.1.split(']').next()?.split(", ");
        let register = |word: &str| {
            Some(self.at(8 * if word == "sp" { 31 } else { word[1..].parse().ok()? }))
        };
        let base = register(words.next()?)?;
        let added = match (words.next(), words.next().unwrap_or_default()) {
            (None, _) => 0,
            (Some(offset), _) if offset.starts_with('#') => number(&offset[1..])?,
            (Some(index), extension) => {
                let index = match extension.get(..4) {
                    Some("sxtw") => register(index)? as i32 as u64,
                    Some("uxtw") => register(index)? as u32 as u64,
                    _ => register(index)?,
                };
                index << extension.split_once('#').map_or(Some(0), |(_, shift)| number(shift))?
            }
        };
        Some(base.wrapping_add(added))
    }

    /// `offset(base)`, or the two registers of an indexed form. A base of `0` is zero.
    fn power(&self, mnemonic: &str, operands: &str) -> Option<u64> {
        let value = |word: &str| {
            word.strip_prefix('r')
                .map_or(number(word), |n| Some(self.at(8 * n.parse::<usize>().ok()?)))
        };
        let is_access =
            mnemonic.starts_with("st") || mnemonic.starts_with('l') && !mnemonic.starts_with("lvs");
        let mut terms = operands.trim_end_matches(')').split([',', '(']).skip(1);
        Some(value(terms.next().filter(|_| is_access)?)?.wrapping_add(value(terms.next()?)?))
    }
}

fn number(word: &str) -> Option<u64> {
    if let Some(magnitude) = word.strip_prefix('-') {
        return number(magnitude).map(u64::wrapping_neg);
    }
    word.strip_prefix("0x").map_or(word.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}
