//! The BPF program that copies the part of a stack that the kernel's dump lacks.
//!
//! It runs just before the kernel writes a sample, and writes each page as a record of its own into
//! the same ring. So a sample's pages are the records right before it.

use super::assembler::Assembler;
use super::assembler::Test::{Above, AtLeast, Below, Equal, NotEqual};
use super::assembler::Width::{self, U32, U64};
use super::copying::{
    CONTEXT, COUNT, Destination, FRAME, R1, R2, R3, R4, RESULT, SCRATCH, SOURCE, add_time_taken,
    begin, copy_pages, helper, jump_if_at_end, look_up, place, read,
};
use super::goroutines::Goroutines;
use super::{FIRST_DEPTH, MAX_DEPTH, PAGE_SIZE, interpreters};
use crate::system::CopySettings;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

/// A large array that was never written leaves pages that do not exist. Below a known top all are
/// crossed, since OpenBLAS recurses with half a megabyte of them in each frame.
const MAX_HOLES: i32 = (MAX_DEPTH / PAGE_SIZE as u64) as i32;
/// Each hole costs a page fault. A new thread's copy does not end at the stack's top, past which all may be holes.
const FIRST_HOLES: i32 = 32;

/// The kernel averages the time of a PMU's interrupts over 2 to the power of this many.
const AVERAGE_SHIFT: i32 = 7;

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
    pub settings: &'a CopySettings,
    pub scratch: &'a OwnedFd,
    /// By thread, the stack's top and the depth to copy.
    pub bounds: &'a OwnedFd,
    /// By CPU, how many pages may have been written.
    pub page_limits: &'a OwnedFd,
    pub destination: Destination<'a>,
    /// By process, where it has an interpreter's frames, and the programs that copy those.
    pub interpreters: &'a OwnedFd,
    pub chain_programs: &'a OwnedFd,
}

impl Program<'_> {
    pub fn assemble(&self) -> Vec<[u8; 8]> {
        let (time_budget, destination) = (self.settings.time_budget, self.destination);
        let mut code = Assembler::default();
        let [done] = code.new_labels();
        begin(&mut code, self.scratch, done);
        code.set(R1, 0).store(U64, SCRATCH, place::TOP, R1);

        code.call(helper::GET_SMP_PROCESSOR_ID).store(U32, FRAME, -8, RESULT);
        look_up(&mut code, self.page_limits);
        code.jump_if(RESULT, Equal, 0, done);
        code.load(U64, R1, RESULT, 0).store(U64, SCRATCH, place::PAGE_LIMIT, R1);
        if let Some(budget) = time_budget {
            set_deadline(&mut code, budget);
        }

        self.point_to_registers(&mut code);
        self.save_stack_pointer(&mut code);
        if let Some(offset) = self.settings.goroutine_offset {
            code.load(self.word(), SOURCE, RESULT, offset as i16);
            Goroutines { word: self.word(), destination }.follow(&mut code);
        }
        self.choose_end(&mut code);
        code.and(SOURCE, -(PAGE_SIZE as i32));
        skip_dumped_pages(&mut code, self.registers.dumped_pages());
        copy_pages(&mut code, destination, MAX_DEPTH);
        if time_budget.is_some() {
            add_time_taken(&mut code);
        }
        code.load(U32, R1, FRAME, -16).store(U32, FRAME, -8, R1);
        interpreters::start(&mut code, self.interpreters, self.chain_programs);
        // Any other result would drop the sample.
        code.place(done).set(RESULT, 1).exit();
        code.finish()
    }

    /// The size of a register.
    fn word(&self) -> Width {
        if self.settings.is_64 { U64 } else { U32 }
    }

    /// Leaves the address of the `pt_regs` in `RESULT`.
    fn point_to_registers(&self, code: &mut Assembler) {
        match self.registers {
            Registers::OfTask => {
                code.call(helper::GET_CURRENT_TASK_BTF).set(R1, RESULT).call(helper::TASK_PT_REGS)
            }
            Registers::OfSample => code.set(RESULT, CONTEXT),
        };
    }

    fn save_stack_pointer(&self, code: &mut Assembler) {
        code.load(self.word(), R1, RESULT, self.settings.stack_pointer.offset as i16);
        // A 32-bit task that keeps its stack pointer elsewhere leaves the usual place at 0.
        if let Some(offset) = self.settings.stack_pointer.compat_offset.into_option() {
            let [has_sp] = code.new_labels();
            code.jump_if(R1, NotEqual, 0, has_sp).load(self.word(), R1, RESULT, offset as i16);
            code.set_wide(R2, u32::MAX.into()).and(R1, R2).place(has_sp);
        }
        code.store(U64, SCRATCH, place::STACK_POINTER, R1).store(U64, SCRATCH, place::HEADER, R1);
    }

    /// Up to the stack's top if that is known and within the depth, else up to the first hole. It
    /// leaves the stack pointer in `SOURCE`, and the process's id 16 bytes below `FRAME`.
    fn choose_end(&self, code: &mut Assembler) {
        let [has_tid, has_learnt_bounds, has_bounds, has_end] = code.new_labels();
        // A thread's id is the one that samples have: in our pid namespace.
        let namespace = std::fs::metadata("/proc/self/ns/pid");
        let (device, inode) = namespace.map_or((0, 0), |file| (file.dev(), file.ino()));
        code.set_wide(R1, device).set_wide(R2, inode).set(R3, FRAME).add(R3, -8).set(R4, 8);
        code.call(helper::GET_NS_CURRENT_PID_TGID).jump_if(RESULT, Equal, 0, has_tid);
        code.call(helper::GET_CURRENT_PID_TGID).store(U32, FRAME, -8, RESULT);
        code.shift_right(RESULT, 32).store(U32, FRAME, -4, RESULT).place(has_tid);
        code.load(U32, R1, FRAME, -4).store(U32, FRAME, -16, R1);
        look_up(code, self.bounds);

        let (top, end, holes) = (R1, R2, R3);
        code.set(top, 0).set(end, FIRST_DEPTH as i32).set(holes, FIRST_HOLES);
        code.jump_if(RESULT, Equal, 0, has_learnt_bounds).set(holes, 0);
        code.load(U64, top, RESULT, 0).load(U64, end, RESULT, 8).place(has_learnt_bounds);
        code.load(U64, R4, SCRATCH, place::TOP).jump_if(R4, Equal, 0, has_bounds);
        code.set(top, R4).set(end, MAX_DEPTH as i32).place(has_bounds);
        code.load(U64, SOURCE, SCRATCH, place::STACK_POINTER).add(end, SOURCE);
        code.jump_if(SOURCE, AtLeast, top, has_end).jump_if(top, Above, end, has_end);
        code.set(end, top).set(holes, MAX_HOLES).place(has_end);
        code.store(U64, SCRATCH, place::END, end).store(U64, SCRATCH, place::HOLES_LEFT, holes);
    }
}

/// Keeps the same moving average as the kernel, and lets this run take what raises it to `budget`.
/// So one deep stack among shallow ones is still copied whole.
fn set_deadline(code: &mut Assembler, budget: u32) {
    code.load(U64, R1, SCRATCH, place::DECAYING_TIME).set(R2, R1).shift_right(R2, AVERAGE_SHIFT);
    code.subtract(R1, R2).store(U64, SCRATCH, place::DECAYING_TIME, R1);
    code.call(helper::KTIME_GET_NS).store(U64, SCRATCH, place::START_TIME, RESULT);
    code.set_wide(R1, u64::from(budget) << AVERAGE_SHIFT).add(RESULT, R1);
    code.load(U64, R1, SCRATCH, place::DECAYING_TIME).subtract(RESULT, R1);
    code.store(U64, SCRATCH, place::DEADLINE, RESULT);
}

/// The kernel's dump ends at the first hole.
fn skip_dumped_pages(code: &mut Assembler, count: i32) {
    let [probe, done] = code.new_labels();
    code.set(COUNT, 0).place(probe);
    jump_if_at_end(code, done);
    read(code, 1, done);
    code.add(SOURCE, PAGE_SIZE as i32)
        .add(COUNT, 1)
        .jump_if(COUNT, Below, count, probe)
        .place(done);
}
