//! The BPF program that copies the part of a stack that the kernel's dump lacks.
//!
//! It runs just before the kernel writes a sample, and writes each page as a record of its own into
//! the same ring. So a sample's pages are the records right before it.

use super::assembler::Test::{Above, AtLeast, Below, Equal, NotEqual};
use super::assembler::Width::{U32, U64};
use super::assembler::{Assembler, Register};
use super::{FIRST_DEPTH, MAX_DEPTH, PAGE_SIZE};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use xunwind_plugin_api::UserStackPointer;

/// A large array that was never written leaves pages that do not exist. Each costs a page fault.
const MAX_HOLES: i32 = 256;

/// The places in each CPU's scratch memory. The last two make up a record. What stands here rather
/// than in a register is unknown to the verifier, which then has fewer cases to follow.
const END: i16 = 0;
const HOLES_LEFT: i16 = 8;
const ADDRESS: i16 = 16;
const CONTENTS: i16 = 24;
pub const SCRATCH_SIZE: usize = CONTENTS as usize + PAGE_SIZE;

mod helper {
    pub const MAP_LOOKUP_ELEM: i32 = 1;
    pub const GET_CURRENT_PID_TGID: i32 = 14;
    pub const PERF_EVENT_OUTPUT: i32 = 25;
    pub const PROBE_READ_USER: i32 = 112;
    pub const GET_NS_CURRENT_PID_TGID: i32 = 120;
    pub const GET_CURRENT_TASK_BTF: i32 = 158;
    pub const TASK_PT_REGS: i32 = 175;
}

const RESULT: Register = Register(0);
const R1: Register = Register(1);
const R2: Register = Register(2);
const R3: Register = Register(3);
const R4: Register = Register(4);
const R5: Register = Register(5);
/// Calls preserve these.
const CONTEXT: Register = Register(6);
const PAGE: Register = Register(7);
const SCRATCH: Register = Register(8);
const COUNT: Register = Register(9);
const FRAME: Register = Register(10);

/// Which registers the stack pointer is taken from.
#[derive(Clone, Copy)]
pub enum Registers {
    /// The task's user registers. This needs Linux 5.15 with BTF.
    OfTask,
    /// The interrupted registers, which are of no use for a sample in the kernel.
    OfSample,
}

impl Registers {
    /// How many pages the kernel's own dump is to hold.
    pub fn dumped_pages(self) -> i32 {
        match self {
            // Most stacks fit, and are then copied only once.
            Self::OfTask => 4,
            // As many as fit a record, since samples in the kernel get no more.
            Self::OfSample => 15,
        }
    }
}

pub struct Program<'a> {
    pub registers: Registers,
    pub stack_pointer: UserStackPointer,
    pub register_size: u8,
    pub scratch: &'a OwnedFd,
    /// By thread, the stack's top and the depth to copy.
    pub bounds: &'a OwnedFd,
    /// By CPU, the event that takes the pages.
    pub outputs: &'a OwnedFd,
}

impl Program<'_> {
    pub fn assemble(&self) -> Vec<[u8; 8]> {
        let mut code = Assembler::default();
        code.set(CONTEXT, R1);
        self.load_stack_pointer(&mut code);
        code.set(R1, 0).store(U32, FRAME, -8, R1);
        look_up(&mut code, self.scratch);
        code.jump_if(RESULT, Equal, 0, "done").set(SCRATCH, RESULT);
        self.choose_end(&mut code);
        code.and(PAGE, -(PAGE_SIZE as i32));
        skip_dumped_pages(&mut code, self.registers.dumped_pages());
        self.copy_pages(&mut code);
        // Any other result would drop the sample.
        code.label("done").set(RESULT, 1).exit();
        code.finish()
    }

    fn load_stack_pointer(&self, code: &mut Assembler) {
        match self.registers {
            Registers::OfTask => {
                code.call(helper::GET_CURRENT_TASK_BTF).set(R1, RESULT).call(helper::TASK_PT_REGS)
            }
            Registers::OfSample => code.set(RESULT, CONTEXT),
        };
        let width = if self.register_size == 8 { U64 } else { U32 };
        code.load(width, PAGE, RESULT, self.stack_pointer.offset as i16);
        // A 32-bit task that keeps its stack pointer elsewhere leaves the usual place at 0.
        if let Some(offset) = self.stack_pointer.compat_offset.into_option() {
            code.jump_if(PAGE, NotEqual, 0, "has sp").load(width, PAGE, RESULT, offset as i16);
            code.set_wide(R1, u32::MAX.into()).and(PAGE, R1).label("has sp");
        }
    }

    /// Up to the stack's top if that is known and within the depth, else up to the first hole.
    fn choose_end(&self, code: &mut Assembler) {
        // A thread's id is the one that samples have: in our pid namespace.
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let (device, inode) = namespace.map_or((0, 0), |file| (file.dev(), file.ino()));
        code.set_wide(R1, device).set_wide(R2, inode).set(R3, FRAME).add(R3, -8).set(R4, 8);
        code.call(helper::GET_NS_CURRENT_PID_TGID).jump_if(RESULT, Equal, 0, "has tid");
        code.call(helper::GET_CURRENT_PID_TGID).store(U32, FRAME, -8, RESULT).label("has tid");
        look_up(code, self.bounds);

        let (top, end, holes) = (R1, R2, R3);
        code.set(top, 0).set(end, FIRST_DEPTH as i32).jump_if(RESULT, Equal, 0, "has bounds");
        code.load(U64, top, RESULT, 0).load(U64, end, RESULT, 8).label("has bounds");
        code.add(end, PAGE).set(holes, 0);
        code.jump_if(PAGE, AtLeast, top, "has end").jump_if(top, Above, end, "has end");
        code.set(end, top).set(holes, MAX_HOLES).label("has end");
        code.store(U64, SCRATCH, END, end).store(U64, SCRATCH, HOLES_LEFT, holes);
    }

    fn copy_pages(&self, code: &mut Assembler) {
        code.label("copy").set(COUNT, 0).label("page");
        read_page(code, PAGE_SIZE as i32);
        code.jump_if(RESULT, NotEqual, 0, "hole").store(U64, SCRATCH, ADDRESS, PAGE);
        let current_cpu = u32::MAX.into();
        code.set(R1, CONTEXT).set_map(R2, self.outputs).set_wide(R3, current_cpu);
        code.set(R4, SCRATCH).add(R4, i32::from(ADDRESS)).set(R5, 8 + PAGE_SIZE as i32);
        code.call(helper::PERF_EVENT_OUTPUT).jump_if(RESULT, NotEqual, 0, "done").jump("next");
        code.label("hole").load(U64, R1, SCRATCH, HOLES_LEFT).jump_if(R1, Equal, 0, "done");
        code.add(R1, -1).store(U64, SCRATCH, HOLES_LEFT, R1);
        code.label("next").add(PAGE, PAGE_SIZE as i32).add(COUNT, 1);
        code.jump_if(COUNT, Below, (MAX_DEPTH / PAGE_SIZE as u64) as i32, "page");
    }
}

/// The kernel's dump ends at the first hole.
fn skip_dumped_pages(code: &mut Assembler, count: i32) {
    code.set(COUNT, 0).label("probe");
    read_page(code, 1);
    code.jump_if(RESULT, NotEqual, 0, "copy").add(PAGE, PAGE_SIZE as i32).add(COUNT, 1);
    code.jump_if(COUNT, Below, count, "probe");
}

/// Reads from the current page, unless that is past the end.
fn read_page(code: &mut Assembler, size: i32) {
    code.load(U64, R1, SCRATCH, END).jump_if(PAGE, AtLeast, R1, "done");
    code.set(R1, SCRATCH).add(R1, i32::from(CONTENTS)).set(R2, size).set(R3, PAGE);
    code.call(helper::PROBE_READ_USER);
}

/// Looks up the key that lies at the top of the frame.
fn look_up(code: &mut Assembler, map: &OwnedFd) {
    code.set_map(R1, map).set(R2, FRAME).add(R2, -8).call(helper::MAP_LOOKUP_ELEM);
}
