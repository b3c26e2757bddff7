//! Starts a program, and reads and writes its state in perf's terms.

use crate::binary::{Binary, LOW_STACK, PAGE};
use crate::cpu::Link;
use crate::gdb::Debugger;
use crate::targets::{Loading, Target};
use anyhow::{Context, Result};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use xunwind_tests::Machine;
use xunwind_tests::perf_data::Bytes;

pub const LIBRARY: &str = "libwalk.so";
/// Above every address of a 32-bit program.
const MIRROR: u64 = 1 << 32;

/// The registers at one instruction.
#[derive(Clone)]
pub struct State {
    pub slots: Vec<u64>,
    pub pc: u64,
    /// The stack's top: the stack pointer, plus any bias. If the stack grows up, it is counted down
    /// from [`MIRROR`], so that a callee's is always the lower.
    pub top: u64,
    /// Where a call that has just been made would return to.
    pub link: u64,
    /// The same for a call of millicode.
    pub millicode_link: Option<u64>,
}

pub struct Process<'a> {
    pub debugger: Debugger,
    pub target: &'a Target,
    pub machine: Machine,
    pub big_endian: bool,
    /// sparc's last sixteen window registers for each stack top.
    windows: HashMap<u64, Vec<u8>>,
}

impl<'a> Process<'a> {
    /// Runs the program `name` up to its entry point, and sets the biases of its files.
    pub fn start(
        target: &'a Target,
        folder: &Path,
        name: &str,
        program: &mut Binary<'_>,
        library: Option<&mut Binary<'_>>,
    ) -> Result<Self> {
        let mut qemu = Command::new(format!("/usr/bin/qemu-{}", target.qemu));
        qemu.env_clear();
        if let Loading::Dynamic(loader) = target.loading {
            qemu.args(["-L", loader, "-E", "LD_LIBRARY_PATH=."]);
        }
        let mut process = Self {
            debugger: Debugger::start(&mut qemu, folder, name)?,
            target,
            machine: Machine { abi: target.abi, ..Machine::named(target.uname) },
            big_endian: !program.elf.is_little_endian(),
            windows: HashMap::new(),
        };
        if target.cpu.needs_description {
            process.debugger.read_description()?;
        }
        program.bias = process.debugger.load_bias()?;
        if target.loading == Loading::Widened {
            process.set_slot(process.machine.sp_slot, LOW_STACK.end - PAGE)?;
        }
        let Some(library) = library else { return Ok(process) };
        if target.loading == Loading::BoundByRecipe {
            library.bias = process.state()?.pc - (library.elf.entry() & target.cpu.code_mask);
            process.bind(program, library)?;
            process.bind(library, program)?;
            process.enter(program.bias + program.elf.entry())?;
        } else {
            process.debugger.run_to(program.address("_start")?, 0)?;
            let size = if program.elf.is_64() { 8 } else { 4 };
            let anchor = process.debugger.memory(program.address("library_anchor")?, size)?;
            library.bias = process.number(&anchor) - library.address("library_data")?;
        }
        Ok(process)
    }

    /// Applies the dynamic relocations of `file`, all of which write one address.
    fn bind(&mut self, file: &Binary<'_>, other: &Binary<'_>) -> Result<()> {
        let symbols = file.elf.dynamic_symbol_table().context("no dynamic symbols")?;
        for (offset, relocation) in file.elf.dynamic_relocations().into_iter().flatten() {
            let place = file.bias + offset;
            let value = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let name = symbols.symbol_by_index(index)?.name()?;
                    let defined = |binary: &Binary<'_>| {
                        let symbol = binary.elf.symbol_by_name(name)?;
                        (!symbol.is_undefined()).then(|| binary.bias + symbol.address())
                    };
                    defined(file).or(defined(other)).unwrap_or(0)
                }
                _ if relocation.has_implicit_addend() => {
                    let addend = self.debugger.memory(place, self.target.cpu.word)?;
                    file.bias + self.number(&addend)
                }
                _ => file.bias,
            };
            self.set_word(place, value.wrapping_add_signed(relocation.addend()))?;
        }
        Ok(())
    }

    fn enter(&mut self, address: u64) -> Result<()> {
        self.set_slot(self.machine.pc_slot, address & self.target.cpu.code_mask)
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number, byte: &u8| number << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    fn word(&self, value: u64) -> Vec<u8> {
        Bytes::new(self.big_endian).uint(value, self.target.cpu.word).bytes.clone()
    }

    fn set_word(&mut self, address: u64, value: u64) -> Result<()> {
        self.debugger.set_memory(address, &self.word(value))
    }

    fn set_slot(&mut self, slot: usize, value: u64) -> Result<()> {
        let mut slots = self.state()?.slots;
        slots[slot] = value;
        let mut registers = self.debugger.registers()?;
        for (slot, range) in &self.target.cpu.slots {
            let mut bytes = Bytes::new(self.big_endian);
            registers[range.clone()].copy_from_slice(&bytes.uint(slots[*slot], range.len()).bytes);
        }
        self.debugger.set_registers(&registers)
    }

    /// Makes the function that is about to start return to `address`.
    pub fn set_link(&mut self, state: &State, address: u64) -> Result<()> {
        match self.target.cpu.link {
            Link::Stack => self.set_word(state.top, address),
            Link::Slot(slot) => self.set_slot(slot, address - self.target.cpu.return_offset),
        }
    }

    /// The address of the stack's top, for a value of the stack pointer.
    fn top(&self, sp: u64) -> u64 {
        if self.machine.stack_grows_up() {
            return MIRROR - sp;
        }
        if self.target.cpu.has_windows && sp & 1 == 1 { sp + 2047 } else { sp }
    }

    /// Runs one instruction, and returns the state after it unless the program has ended.
    pub fn step(&mut self) -> Result<Option<State>> {
        if !self.debugger.step()? {
            return Ok(None);
        }
        let state = self.state()?;
        if state.pc & !self.target.cpu.code_mask == 0 {
            return Ok(Some(state));
        }
        // In 31-bit mode qemu forgets to drop the top bit of a branch's target.
        self.enter(state.pc)?;
        self.state().map(Some)
    }

    pub fn state(&mut self) -> Result<State> {
        let cpu = &self.target.cpu;
        let registers = self.debugger.registers()?;
        let mut slots = vec![0; 64];
        for (slot, range) in &cpu.slots {
            slots[*slot] = self.number(&registers[range.clone()]);
        }
        (cpu.derive)(&mut slots);
        let top = self.top(slots[self.machine.sp_slot]);
        if cpu.has_windows {
            self.windows.insert(top, registers[16 * cpu.word..32 * cpu.word].to_vec());
        }
        let stored = match cpu.link {
            Link::Stack => {
                let word = self.debugger.memory(top, cpu.word)?;
                self.number(&word)
            }
            Link::Slot(slot) => slots[slot],
        };
        let link = stored.wrapping_add(cpu.return_offset) & cpu.code_mask;
        let millicode_link = cpu.millicode_link.map(|slot| slots[slot] & cpu.code_mask);
        Ok(State { pc: slots[self.machine.pc_slot], slots, top, link, millicode_link })
    }

    /// Whether a signal at `pc` would be taken at the mips branch before it instead.
    pub fn in_mips_delay_slot(&mut self, pc: u64) -> Result<bool> {
        if self.machine.uname != "mips64" || pc.is_multiple_of(PAGE) {
            return Ok(false);
        }
        let before = self.debugger.memory(pc - 4, 4)?;
        let before = self.number(&before);
        Ok(matches!((before >> 26, before & 0x3f), (1..=7, _) | (0, 8 | 9)))
    }

    /// The stack from `top` to `end`, as a kernel would dump it.
    pub fn stack(&mut self, top: u64, end: u64) -> Result<Vec<u8>> {
        if self.machine.stack_grows_up() {
            let stack = self.debugger.memory(MIRROR - end, (end - top) as usize)?;
            return Ok(stack.into_iter().rev().collect());
        }
        let mut stack = self.debugger.memory(top, (end - top) as usize)?;
        let word = self.target.cpu.word;
        let mut frame = top;
        while let Some(window) = self.windows.get(&frame) {
            stack[(frame - top) as usize..][..window.len()].copy_from_slice(window);
            let caller = self.top(self.number(&window[14 * word..][..word]));
            if caller <= frame || caller >= end {
                break;
            }
            frame = caller;
        }
        Ok(stack)
    }
}
