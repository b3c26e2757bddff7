//! What the parts of the BPF program share: its registers, its scratch memory, and the steps that
//! copy a task's memory into the ring.

use super::PAGE_SIZE;
use super::assembler::Test::{AtLeast, Below, Equal, NotEqual};
use super::assembler::Width::{U32, U64};
use super::assembler::{Assembler, Label, Operand, Register};
use std::os::fd::OwnedFd;

/// The places in each CPU's scratch memory. What stands here rather than in a register is unknown to
/// the verifier, which then has fewer cases to follow.
pub mod place {
    pub const STACK_POINTER: i16 = 0;
    /// The top of the stack that the task runs on if its runtime tells, else 0.
    pub const TOP: i16 = 8;
    pub const END: i16 = 16;
    pub const HOLES_LEFT: i16 = 24;
    /// Go's `g` and `m`.
    pub const G: i16 = 32;
    pub const M: i16 = 40;
    /// How many pages have been written on this CPU so far, and how many may be.
    pub const PAGES_WRITTEN: i16 = 48;
    pub const PAGE_LIMIT: i16 = 56;
    /// With a budget of time: when this run began, and when it has to stop copying.
    pub const START_TIME: i16 = 64;
    pub const DEADLINE: i16 = 72;
    /// The time that the runs on this CPU have taken, in which older runs count for ever less.
    pub const DECAYING_TIME: i16 = 80;
    /// An interpreter's process, as its entry in the map has it: the address of its list of
    /// interpreters, the device and the inode of its pid namespace, and a number of its own.
    pub const INTERPRETERS: i16 = 88;
    pub const NAMESPACE_DEVICE: i16 = 96;
    pub const NAMESPACE_INODE: i16 = 104;
    pub const SEED: i16 = 112;
    /// What is visited next in that process, and what was visited last.
    pub const NEXT_INTERPRETER: i16 = 120;
    pub const NEXT_THREAD: i16 = 128;
    pub const LAST_THREAD: i16 = 136;
    pub const NEXT_FRAME: i16 = 144;
    pub const LAST_CODE: i16 = 152;
    /// Of that code object: its hash, and its pointers to its three texts.
    pub const HASH: i16 = 160;
    pub const TEXTS: i16 = 168;
    /// How many turns the current loop has made.
    pub const TURNS: i16 = 192;
    /// These three make up a record. The first is the stack pointer in a sample's first record, else 0.
    pub const HEADER: i16 = 200;
    pub const ADDRESS: i16 = 208;
    pub const CONTENTS: i16 = 216;
}
pub const SCRATCH_SIZE: usize = place::CONTENTS as usize + PAGE_SIZE;

pub mod helper {
    pub const MAP_LOOKUP_ELEM: i32 = 1;
    pub const KTIME_GET_NS: i32 = 5;
    pub const GET_SMP_PROCESSOR_ID: i32 = 8;
    pub const TAIL_CALL: i32 = 12;
    pub const GET_CURRENT_PID_TGID: i32 = 14;
    pub const PERF_EVENT_OUTPUT: i32 = 25;
    pub const PROBE_READ_USER: i32 = 112;
    pub const GET_NS_CURRENT_PID_TGID: i32 = 120;
    pub const GET_CURRENT_TASK_BTF: i32 = 158;
    pub const TASK_PT_REGS: i32 = 175;
}

pub const RESULT: Register = Register(0);
pub const R1: Register = Register(1);
pub const R2: Register = Register(2);
pub const R3: Register = Register(3);
pub const R4: Register = Register(4);
pub const R5: Register = Register(5);
/// Calls preserve these. `SOURCE` is the address in the task that is read next.
pub const CONTEXT: Register = Register(6);
pub const SOURCE: Register = Register(7);
pub const SCRATCH: Register = Register(8);
pub const COUNT: Register = Register(9);
pub const FRAME: Register = Register(10);

/// Reads `size` bytes at `SOURCE` into the scratch memory.
pub fn read(code: &mut Assembler, size: impl Into<Operand>, on_failure: Label) {
    code.set(R2, size).set(R1, SCRATCH).add(R1, i32::from(place::CONTENTS)).set(R3, SOURCE);
    code.call(helper::PROBE_READ_USER).jump_if(RESULT, NotEqual, 0, on_failure);
}

/// Writes what has just been read into the ring. `outputs` has the event for each CPU.
pub fn output(
    code: &mut Assembler,
    outputs: &OwnedFd,
    size: impl Into<Operand>,
    on_failure: Label,
) {
    let (current_cpu, header_size) = (u32::MAX.into(), place::CONTENTS - place::HEADER);
    code.set(R5, size).store(U64, SCRATCH, place::ADDRESS, SOURCE);
    code.set(R1, CONTEXT).set_map(R2, outputs).set_wide(R3, current_cpu);
    code.set(R4, SCRATCH).add(R4, i32::from(place::HEADER));
    code.add(R5, i32::from(header_size)).call(helper::PERF_EVENT_OUTPUT);
    code.jump_if(RESULT, NotEqual, 0, on_failure).store(U64, SCRATCH, place::HEADER, RESULT);
}

/// Starts a program: sets `CONTEXT` and `SCRATCH`. `scratch` is the map of each CPU's scratch memory.
pub fn begin(code: &mut Assembler, scratch: &OwnedFd, on_failure: Label) {
    code.set(CONTEXT, R1).set(R1, 0).store(U32, FRAME, -8, R1);
    look_up(code, scratch);
    code.jump_if(RESULT, Equal, 0, on_failure).set(SCRATCH, RESULT);
}

/// Looks up the key that lies at the top of the frame.
pub fn look_up(code: &mut Assembler, map: &OwnedFd) {
    code.set_map(R1, map).set(R2, FRAME).add(R2, -8).call(helper::MAP_LOOKUP_ELEM);
}

/// Goes on in the program whose index is in `R3`, unless there is none or too many have run.
pub fn tail_call(code: &mut Assembler, programs: &OwnedFd) {
    code.set(R1, CONTEXT).set_map(R2, programs).call(helper::TAIL_CALL);
}

/// Adds the time since `START_TIME` to `DECAYING_TIME`, and starts to count anew.
pub fn add_time_taken(code: &mut Assembler) {
    code.call(helper::KTIME_GET_NS).load(U64, R1, SCRATCH, place::START_TIME);
    code.store(U64, SCRATCH, place::START_TIME, RESULT).subtract(RESULT, R1);
    code.load(U64, R1, SCRATCH, place::DECAYING_TIME).add(R1, RESULT);
    code.store(U64, SCRATCH, place::DECAYING_TIME, R1);
}

pub fn jump_if_past_deadline(code: &mut Assembler, target: Label) {
    code.call(helper::KTIME_GET_NS).load(U64, R1, SCRATCH, place::DEADLINE);
    code.jump_if(RESULT, AtLeast, R1, target);
}

pub fn jump_if_at_end(code: &mut Assembler, target: Label) {
    code.load(U64, R1, SCRATCH, place::END).jump_if(SOURCE, AtLeast, R1, target);
}

/// A loop with a bound on its turns. The verifier follows each turn of one that counts in a register.
/// With `may_goto` the count can lie in memory, and it follows only a few.
pub struct Loop {
    start: Label,
    has_may_goto: bool,
}

impl Loop {
    pub fn begin(code: &mut Assembler, has_may_goto: bool) -> Self {
        let [start] = code.new_labels();
        code.set(COUNT, 0).store(U64, SCRATCH, place::TURNS, COUNT).place(start);
        Self { start, has_may_goto }
    }

    /// Goes back to the start, unless this was the last of `turns`.
    pub fn repeat(self, code: &mut Assembler, turns: i32) {
        if !self.has_may_goto {
            code.add(COUNT, 1).jump_if(COUNT, Below, turns, self.start);
            return;
        }
        let [end] = code.new_labels();
        code.load(U64, R1, SCRATCH, place::TURNS).add(R1, 1).store(U64, SCRATCH, place::TURNS, R1);
        code.jump_if(R1, AtLeast, turns, end).may_goto(end).jump(self.start).place(end);
    }
}

/// Where copied pages go, and what limits them.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// By CPU, the event that takes the pages.
    pub outputs: &'a OwnedFd,
    /// Whether copying stops at `DEADLINE`.
    pub has_deadline: bool,
    /// Whether the kernel has `may_goto`. Without it, loading the program takes 0.1 s longer.
    pub has_may_goto: bool,
}

/// Copies the pages from `SOURCE` to `END`, but no more than `max_size` bytes, and past no more holes
/// than `HOLES_LEFT`. A hole's record has no contents.
pub fn copy_pages(code: &mut Assembler, destination: Destination<'_>, max_size: u64) {
    let Destination { outputs, has_deadline, has_may_goto } = destination;
    let [hole, next, done] = code.new_labels();
    let pages = Loop::begin(code, has_may_goto);
    jump_if_at_end(code, done);
    // Pages that filled the ring would leave no room for the sample that they belong to.
    code.load(U64, R1, SCRATCH, place::PAGES_WRITTEN).load(U64, R2, SCRATCH, place::PAGE_LIMIT);
    code.jump_if(R1, AtLeast, R2, done);
    if has_deadline {
        jump_if_past_deadline(code, done);
    }
    read(code, PAGE_SIZE as i32, hole);
    output(code, outputs, PAGE_SIZE as i32, done);
    code.load(U64, R1, SCRATCH, place::PAGES_WRITTEN).add(R1, 1);
    code.store(U64, SCRATCH, place::PAGES_WRITTEN, R1);
    code.jump(next).place(hole);
    output(code, outputs, 0, done);
    code.load(U64, R1, SCRATCH, place::HOLES_LEFT);
    code.jump_if(R1, Equal, 0, done).add(R1, -1).store(U64, SCRATCH, place::HOLES_LEFT, R1);
    code.place(next).add(SOURCE, PAGE_SIZE as i32);
    pages.repeat(code, (max_size / PAGE_SIZE as u64) as i32);
    code.place(done);
}
