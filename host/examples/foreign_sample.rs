//! Unwinds one perf sample from a machine of another architecture, with no recording.
//!
//! `cargo run --example foreign_sample -- examples/s390x/sysroot`
//!
//! A profiler takes the mappings from `/proc/PID/maps`, and the registers and the stack from
//! `perf_event_open`. Here they are written out, for the bundled s390x program.

use xunwind::{Mapping, Options, Unwinder, UserState};

const PID: u32 = 4242;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sysroot = std::env::args_os().nth(1).ok_or("usage: foreign_sample SYSROOT")?;
    let mut unwinder = Unwinder::new("s390x", true, &Options::default().symfs(sysroot))?;
    unwinder.map(PID, Mapping::new(0x100_0000..0x100_1000, 0, "/usr/bin/wordcount"))?;

    // This goes into `perf_event_attr.sample_regs_user`.
    let mask = unwinder.register_set(true).ok_or("no 64-bit tasks")?.minimal_mask;
    println!("sample_regs_user = {mask:#x}");

    // The kernel answers with a value for each bit: here r14, r15 and the program counter matter.
    let value = |slot| match slot {
        14 => 0x100_02ec,
        15 => 0x3ff_ffff_e000,
        33 => 0x100_01f8,
        _ => 0,
    };
    let registers: Vec<u64> = (0..64).filter(|slot| mask >> slot & 1 != 0).map(value).collect();
    // The two callers' frames, each with its saved r14 and r15.
    let mut words = [0u64; 64];
    words[34..36].copy_from_slice(&[0x100_0192, 0x3ff_ffff_e0a0]);
    words[54..56].copy_from_slice(&[0x100_07e6, 0x3ff_ffff_e140]);
    let stack = words.map(u64::to_be_bytes).concat();

    let state = UserState {
        pid: PID,
        is_64: true,
        in_kernel: false,
        mask,
        registers: &registers,
        stack: &stack,
    };
    let (pc, sp) = (unwinder.program_counter(&state), unwinder.stack_pointer(&state));
    println!("pc = {:#x}, sp = {:#x}", pc.ok_or("no pc")?, sp.ok_or("no sp")?);

    let unwound = unwinder.unwind(&state);
    for frame in &unwound.frames {
        let name = frame.location.function.name.as_deref().unwrap_or("[unknown]");
        println!("{:#x} {name} ({})", frame.address, frame.origin.name());
    }
    println!("{}", unwound.stop);
    if unwound.stop.is_incomplete() { Err("the stack is incomplete".into()) } else { Ok(()) }
}
