//! The BPF program that copies, at the moment of a sample, a stack that is deeper than the kernel's
//! dump.

mod assembler;
mod copying;
mod goroutines;
mod interpreters;
mod program;

use super::syscalls::{self, BpfMap, EventFd};
use super::{Bounds, CopySettings, Interpreter, StackCopy};
use assembler::Assembler;
use assembler::Width::U64;
use copying::Destination;
use copying::{FRAME, R1, R2, R3, R4, RESULT, SCRATCH_SIZE, helper};
use interpreters::{COPIED_BITS, ChainPrograms, ENTRY_SIZE};
use parking_lot::Mutex;
use program::{Program, Registers};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use xunwind_engine::runtimes::frame_chain::ChainLayout;

/// The most that is copied of a stack.
pub const MAX_DEPTH: u64 = 4 << 20;
/// The same until a thread's first sample has been unwound. Its stack may border on other memory.
pub const FIRST_DEPTH: u64 = 1 << 20;
/// The unit of copying. Every machine's pages are a multiple of it.
pub const PAGE_SIZE: usize = 4096;
/// A record with this address holds no memory, but the address of the interpreter's thread state.
pub const THREAD_STATE_ADDRESS: u64 = 1;
/// The most interpreters whose frames are copied, and the most layouts that those have.
const MAX_INTERPRETERS: u32 = 8 << 10;
const MAX_LAYOUTS: u32 = 32;
/// Any further threads are copied as at their start.
const MAX_THREADS: u32 = 16 << 10;
/// Older kernels keep only the start of a log that does not fit, and the verdict is at its end.
const LOG_SIZE: usize = (16 << 20) - 1;
const REPORTED_LOG_LINES: usize = 12;

/// Why there is no program.
#[derive(Debug)]
pub enum BpfError {
    /// The kernel refuses even a trivial program, or a map.
    Refused(io::Error),
    /// The kernel is older than the helpers that we need.
    OldKernel,
    /// The verifier has rejected our program, which is a fault of ours. This is the end of its log.
    Rejected(String),
}

pub struct LoadedProgram {
    program: OwnedFd,
    dump_size: u32,
    has_deadline: bool,
    has_may_goto: bool,
    maps: Maps,
    /// The layouts that have their two programs in `chain_programs`, in that order.
    layouts: Mutex<Vec<ChainLayout>>,
}

struct Maps {
    scratch: BpfMap<SCRATCH_SIZE>,
    bounds: BpfMap<16>,
    page_limits: BpfMap<8>,
    outputs: BpfMap<4>,
    interpreters: BpfMap<ENTRY_SIZE>,
    chain_programs: BpfMap<4>,
    copied_code: BpfMap<8>,
}

impl Maps {
    fn new(cpu_limit: u32) -> io::Result<Self> {
        Ok(Self {
            scratch: BpfMap::new(BpfMap::<SCRATCH_SIZE>::PERCPU_ARRAY, 1)?,
            bounds: BpfMap::new(BpfMap::<16>::HASH, MAX_THREADS)?,
            page_limits: BpfMap::new(BpfMap::<8>::ARRAY, cpu_limit)?,
            outputs: BpfMap::new(BpfMap::<4>::PERF_EVENT_ARRAY, cpu_limit)?,
            interpreters: BpfMap::new(BpfMap::<ENTRY_SIZE>::HASH, MAX_INTERPRETERS)?,
            chain_programs: BpfMap::new(BpfMap::<4>::PROG_ARRAY, 2 * MAX_LAYOUTS)?,
            copied_code: BpfMap::new(BpfMap::<8>::ARRAY, 1 << COPIED_BITS)?,
        })
    }
}

impl LoadedProgram {
    pub fn load(settings: &CopySettings) -> Result<Self, BpfError> {
        Self::load_for(offered_registers()?, has_may_goto(), settings)
    }

    fn load_for(
        registers: Registers,
        has_may_goto: bool,
        settings: &CopySettings,
    ) -> Result<Self, BpfError> {
        let has_deadline = settings.time_budget.is_some();
        let maps = Maps::new(settings.cpu_limit).map_err(BpfError::Refused)?;
        let program = Program {
            registers,
            settings,
            scratch: &maps.scratch.0,
            bounds: &maps.bounds.0,
            page_limits: &maps.page_limits.0,
            destination: Destination { outputs: &maps.outputs.0, has_deadline, has_may_goto },
            interpreters: &maps.interpreters.0,
            chain_programs: &maps.chain_programs.0,
        };
        let dump_size = registers.dumped_pages() as u32 * PAGE_SIZE as u32;
        let program = verify(&program.assemble())?;
        Ok(Self { program, dump_size, has_deadline, has_may_goto, maps, layouts: Mutex::default() })
    }

    /// The index of the first of a layout's programs, which are loaded on first use.
    fn chain_programs(&self, layout: &ChainLayout) -> Result<u32, BpfError> {
        let (maps, mut layouts) = (&self.maps, self.layouts.lock());
        if let Some(known) = layouts.iter().position(|other| other == layout) {
            return Ok(2 * known as u32);
        }
        let index = 2 * layouts.len() as u32;
        let programs = ChainPrograms {
            layout,
            index: index as i32,
            programs: &maps.chain_programs.0,
            scratch: &maps.scratch.0,
            copied: &maps.copied_code.0,
            destination: Destination {
                outputs: &maps.outputs.0,
                has_deadline: self.has_deadline,
                has_may_goto: self.has_may_goto,
            },
        };
        for (instructions, index) in programs.assemble().iter().zip(index..) {
            let program = verify(instructions)?;
            let descriptor = program.as_raw_fd().to_ne_bytes();
            maps.chain_programs.set(index, Some(descriptor)).map_err(BpfError::Refused)?;
        }
        layouts.push(*layout);
        Ok(index)
    }

    /// Has the program run just before each of the event's samples is written.
    pub fn attach_to(&self, event: &EventFd) -> io::Result<()> {
        event.set_bpf(&self.program)
    }

    /// Names the `bpf-output` event that takes a CPU's pages.
    pub fn set_output(&self, cpu: u32, event: &EventFd) -> io::Result<()> {
        self.maps.outputs.set(cpu, Some(event.0.as_raw_fd().to_ne_bytes()))
    }
}

impl StackCopy for LoadedProgram {
    fn dump_size(&self) -> u32 {
        self.dump_size
    }

    fn set_bounds(&self, tid: u32, bounds: Option<Bounds>) {
        let to_bytes = |Bounds { top, depth }| {
            let mut bytes = [0; 16];
            bytes.copy_from_slice([top, depth].map(u64::to_ne_bytes).as_flattened());
            bytes
        };
        // A thread for which the map has no room is copied as at its start.
        _ = self.maps.bounds.set(tid, bounds.map(to_bytes));
    }

    fn has_bounds(&self, tid: u32) -> bool {
        self.maps.bounds.contains(tid)
    }

    fn set_interpreter(&self, pid: u32, interpreter: Option<Interpreter>) -> Result<(), BpfError> {
        let Some(Interpreter { chain, namespace: (device, inode), seed }) = interpreter else {
            // It fails only if there was no entry.
            _ = self.maps.interpreters.set(pid, None);
            return Ok(());
        };
        let words =
            [chain.interpreters, device, inode, seed, self.chain_programs(&chain.layout)?.into()];
        let mut entry = [0; ENTRY_SIZE];
        entry.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        self.maps.interpreters.set(pid, Some(entry)).map_err(BpfError::Refused)
    }

    fn set_page_limit(&self, cpu: u32, limit: u64) {
        // It fails only for a CPU that has no entry, on which the program copies nothing.
        _ = self.maps.page_limits.set(cpu, Some(limit.to_ne_bytes()));
    }
}

/// Finds what the kernel offers by programs too small to be wrong, so that a fault in the real one
/// cannot pass for an old kernel.
fn offered_registers() -> Result<Registers, BpfError> {
    try_program(|_| {}).map_err(BpfError::Refused)?;
    let newest_helper = try_program(|code| {
        code.set(R1, 0).set(R2, 0).store(U64, FRAME, -8, R1);
        code.set(R3, FRAME).add(R3, -8).set(R4, 8).call(helper::GET_NS_CURRENT_PID_TGID);
    });
    newest_helper.map_err(|_| BpfError::OldKernel)?;
    let task_registers = try_program(|code| {
        code.call(helper::GET_CURRENT_TASK_BTF).set(R1, RESULT).call(helper::TASK_PT_REGS);
    });
    Ok(if task_registers.is_ok() { Registers::OfTask } else { Registers::OfSample })
}

fn has_may_goto() -> bool {
    let tried = try_program(|code| {
        let [turn, done] = code.new_labels();
        code.place(turn).may_goto(done).call(helper::KTIME_GET_NS).jump(turn).place(done);
    });
    tried.is_ok()
}

fn try_program(body: fn(&mut Assembler)) -> io::Result<OwnedFd> {
    let mut code = Assembler::default();
    body(&mut code);
    code.set(RESULT, 1).exit();
    syscalls::load_bpf(&code.finish(), &mut [])
}

fn verify(instructions: &[[u8; 8]]) -> Result<OwnedFd, BpfError> {
    // Writing the log takes the verifier far longer than its work, so only a second attempt has one.
    let error = match syscalls::load_bpf(instructions, &mut []) {
        Ok(program) => return Ok(program),
        // It is short of memory, or of memory that we may lock.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
            return Err(BpfError::Refused(error));
        }
        Err(error) => error,
    };
    let mut log = vec![0; LOG_SIZE];
    syscalls::load_bpf(instructions, &mut log).map_err(|_| {
        log.truncate(memchr::memchr(0, &log).unwrap_or(LOG_SIZE));
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let last_lines = &lines[lines.len().saturating_sub(REPORTED_LOG_LINES)..];
        BpfError::Rejected(format!("{error}\n{}", last_lines.join("\n")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use xunwind_engine::runtimes::frame_chain::Text;
    use xunwind_plugin_api::{RSome, UserStackPointer};

    /// `None` if this kernel refuses even a trivial program.
    fn offered() -> Option<Registers> {
        // The test harness would hide what `eprintln!` prints in a test that passes.
        let skip =
            |error: &BpfError| _ = writeln!(io::stderr(), "skipped a test of BPF: {error:?}");
        offered_registers().inspect_err(skip).ok()
    }

    /// As CPython 3.11 has it on a 64-bit machine.
    fn layout(word_size: u8) -> ChainLayout {
        ChainLayout {
            word_size,
            next_interpreter: 0,
            first_thread: 16,
            next_thread: 8,
            thread_id: 160,
            current_frame: 56,
            thread_size: 312,
            frame_in_record: Some(8),
            previous: 48,
            code: 32,
            owner: 69,
            least_marker: 3,
            frame_size: 72,
            code_tag: 0,
            code_identity: 56,
            code_size: 144,
            name: 120,
            name_identity: 16,
            texts: [128, 112, 136].map(|pointer| Text { pointer, length: 16, header_size: 48 }),
        }
    }

    #[test]
    fn the_verifier_accepts_every_form_of_the_program() {
        let Some(offered) = offered() else { return };
        for (registers, may_goto) in
            [(offered, has_may_goto()), (offered, false), (Registers::OfSample, false)]
        {
            for (goroutine_offset, time_budget) in [(None, None), (Some(8), Some(40_000))] {
                let settings = CopySettings {
                    stack_pointer: UserStackPointer { offset: 16, compat_offset: RSome(24) },
                    goroutine_offset,
                    is_64: usize::BITS == 64,
                    cpu_limit: 256,
                    time_budget,
                };
                let loaded =
                    LoadedProgram::load_for(registers, may_goto, &settings).and_then(|program| {
                        [4, 8]
                            .into_iter()
                            .try_for_each(|size| program.chain_programs(&layout(size)).map(drop))
                    });
                if let Err(BpfError::Rejected(log)) = loaded {
                    panic!("the verifier rejects the program: {log}");
                }
            }
        }
    }

    #[test]
    fn a_broken_program_is_rejected_with_the_verifier_s_log() {
        if offered().is_none() {
            return;
        }
        let mut code = Assembler::default();
        code.set(RESULT, R4).exit();
        let result = verify(&code.finish());
        assert!(
            matches!(&result, Err(BpfError::Rejected(log)) if log.contains("R4")),
            "{result:?}"
        );
    }
}
