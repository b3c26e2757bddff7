//! Unwinds a thread to addresses alone, as a crash reporter would, and names them afterwards.
//!
//! `cargo run --example name_later -- examples/s390x/sysroot`
//!
//! A reporter takes the registers from ptrace or a signal's context, and reads the process's memory.
//! Here they are written out, for the bundled s390x program.

use xunwind::{Mapping, Options, Registers, Symbolizer, ThreadState, Unwinder};

const PID: u32 = 4242;
const STACK: u64 = 0x3ff_ffff_e000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sysroot = std::env::args_os().nth(1).ok_or("usage: name_later SYSROOT")?;
    let options = Options::default().built_in_plugins().symfs(sysroot).source_lines(true);
    let mut unwinder = Unwinder::new("s390x", true, &options)?;
    unwinder.map(PID, Mapping::new(0x100_0000..0x100_1000, 0, "/usr/bin/wordcount"))?;

    // On s390x, DWARF register 14 holds the return address, and 15 the stack pointer.
    let mut registers = Registers::new(0x100_01f8);
    registers.set(14, 0x100_02ec).set(15, STACK);
    let mut words = [0u64; 64];
    words[34..36].copy_from_slice(&[0x100_0192, STACK + 0xa0]);
    words[54..56].copy_from_slice(&[0x100_07e6, STACK + 0x140]);
    let memory = words.map(u64::to_be_bytes).concat();
    let read = |address: u64, buffer: &mut [u8]| {
        let start = address.wrapping_sub(STACK) as usize;
        let bytes = memory.get(start..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    };

    let stack = unwinder.unwind_addresses(ThreadState::new(PID, &registers).memory(&read));
    let report: Vec<_> = stack
        .frames()
        .map(|frame| (frame.module(), frame.build_id(), frame.file_offset()))
        .collect();

    // The rest can run later, and on another machine.
    let symbolizer = Symbolizer::new(&options)?;
    for (module, build_id, offset) in report {
        let function = symbolizer.open(module, build_id)?.at_file_offset(offset).function;
        let line = function.line.map(|line| format!(" at {}:{}", line.file, line.line));
        println!("{}{}", function.name.as_deref().unwrap_or("[unknown]"), line.unwrap_or_default());
    }
    if stack.stop().is_incomplete() { Err(stack.stop().to_string().into()) } else { Ok(()) }
}
