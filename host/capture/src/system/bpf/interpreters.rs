//! The BPF programs that copy an interpreter's chain of frames at a sample: see
//! [`xunwind_engine::runtimes::frame_chain`].
//!
//! They are built for each layout when a process is first seen to have it, so that other recordings
//! pay nothing for them. One finds the thread's state, and the other follows its frames. An older
//! verifier takes time for each turn of a loop, so each makes a few turns and then calls itself.

use super::assembler::Test::{AtLeast, Below, Equal, NotEqual};
use super::assembler::Width::{self, U8, U32, U64};
use super::assembler::{Assembler, Label, Register};
use super::copying::{
    Destination, FRAME, Loop, R1, R2, R3, R4, RESULT, SCRATCH, SOURCE, add_time_taken, begin,
    helper, jump_if_past_deadline, look_up, output, place, read, tail_call,
};
use super::{PAGE_SIZE, THREAD_STATE_ADDRESS};
use std::os::fd::OwnedFd;
use xunwind_engine::runtimes::frame_chain::{ChainLayout, MAX_TEXT_SIZE, Text};

/// The kernel runs at most 33 programs after the first. So a thread that is the 1,000th of its
/// process still has 1,000 frames copied.
const THREADS_PER_RUN: i32 = 128;
const FRAMES_PER_RUN: i32 = 40;
/// The table of code objects whose texts have been copied has 2 to the power of this many entries.
pub const COPIED_BITS: i32 = 14;
/// The texts are copied again after 2 to the power of this many nanoseconds, in case they were lost.
const EPOCH_BITS: i32 = 30;
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// A process's entry has these four words as the scratch memory does, and then its programs' index.
pub const ENTRY_SIZE: usize = 40;
const ENTRY_PLACES: [i16; 4] =
    [place::INTERPRETERS, place::NAMESPACE_DEVICE, place::NAMESPACE_INODE, place::SEED];

/// Goes on in those programs if the process whose id is at the top of the frame has an entry.
pub fn start(code: &mut Assembler, entries: &OwnedFd, programs: &OwnedFd) {
    let [done] = code.new_labels();
    look_up(code, entries);
    code.jump_if(RESULT, Equal, 0, done);
    for (place, offset) in ENTRY_PLACES.into_iter().zip((0..).step_by(8)) {
        code.load(U64, R1, RESULT, offset).store(U64, SCRATCH, place, R1);
    }
    code.load(U64, R3, RESULT, 8 * ENTRY_PLACES.len() as i16);
    tail_call(code, programs);
    code.place(done);
}

pub struct ChainPrograms<'a> {
    pub layout: &'a ChainLayout,
    /// That of the first program among `programs`. The second follows it.
    pub index: i32,
    pub programs: &'a OwnedFd,
    pub scratch: &'a OwnedFd,
    /// The hashes of the code objects whose texts have been copied.
    pub copied: &'a OwnedFd,
    pub destination: Destination<'a>,
}

impl ChainPrograms<'_> {
    pub fn assemble(&self) -> [Vec<[u8; 8]>; 2] {
        [Self::find_thread, Self::follow_frames].map(|body| {
            let mut code = Assembler::default();
            let [go_on, done, exit] = code.new_labels();
            begin(&mut code, self.scratch, exit);
            body(self, &mut code, go_on, done);
            code.place(go_on);
            tail_call(&mut code, self.programs);
            code.place(done);
            if self.destination.has_deadline {
                add_time_taken(&mut code);
            }
            code.place(exit).set(RESULT, 1).exit();
            code.finish()
        })
    }

    /// `go_on` runs the program whose index is in `R3`.
    fn find_thread(&self, code: &mut Assembler, go_on: Label, done: Label) {
        let layout = self.layout;
        let [has_begun, has_thread, next, not_found, found] = code.new_labels();
        let (tid, pid) = (-16, -12);
        code.load(U64, R1, SCRATCH, place::NAMESPACE_DEVICE).load(
            U64,
            R2,
            SCRATCH,
            place::NAMESPACE_INODE,
        );
        code.set(R3, FRAME)
            .add(R3, i32::from(tid))
            .set(R4, 8)
            .call(helper::GET_NS_CURRENT_PID_TGID);
        code.jump_if(RESULT, NotEqual, 0, done);
        code.load(U64, SOURCE, SCRATCH, place::INTERPRETERS).jump_if(SOURCE, Equal, 0, has_begun);
        self.read_word(code, 0, done).store(U64, SCRATCH, place::NEXT_INTERPRETER, R1);
        code.call(helper::KTIME_GET_NS).shift_right(RESULT, EPOCH_BITS);
        code.load(U64, R1, SCRATCH, place::SEED).add(R1, RESULT).store(
            U64,
            SCRATCH,
            place::SEED,
            R1,
        );
        code.set(R1, 0);
        for place in [place::INTERPRETERS, place::NEXT_THREAD, place::LAST_THREAD, place::LAST_CODE]
        {
            code.store(U64, SCRATCH, place, R1);
        }

        code.place(has_begun);
        let threads = Loop::begin(code, self.destination.has_may_goto);
        code.load(U64, SOURCE, SCRATCH, place::NEXT_THREAD)
            .jump_if(SOURCE, NotEqual, 0, has_thread);
        code.load(U64, SOURCE, SCRATCH, place::NEXT_INTERPRETER)
            .jump_if(SOURCE, Equal, 0, not_found);
        self.read_word(code, layout.first_thread, done).store(U64, SCRATCH, place::NEXT_THREAD, R1);
        code.load(U64, SOURCE, SCRATCH, place::NEXT_INTERPRETER);
        self.read_word(code, layout.next_interpreter, done).store(
            U64,
            SCRATCH,
            place::NEXT_INTERPRETER,
            R1,
        );
        code.jump(next).place(has_thread).store(U64, SCRATCH, place::LAST_THREAD, SOURCE);
        read_object(code, layout.thread_size, done);
        self.load(code, R1, layout.next_thread).store(U64, SCRATCH, place::NEXT_THREAD, R1);
        self.load(code, R1, layout.thread_id)
            .load(U32, R2, FRAME, tid)
            .jump_if(R1, Equal, R2, found);
        threads.repeat(code.place(next), THREADS_PER_RUN);
        code.set(R3, self.index).jump(go_on);

        // After a fork, the one state that is left may still have its id from the parent.
        code.place(not_found).load(U32, R1, FRAME, tid).load(U32, R2, FRAME, pid);
        code.jump_if(R1, NotEqual, R2, done).load(U64, SOURCE, SCRATCH, place::LAST_THREAD);
        read_object(code, layout.thread_size, done);

        code.place(found);
        self.output(code, layout.thread_size, done);
        self.load(code, R1, layout.current_frame).store(U64, SCRATCH, place::NEXT_FRAME, R1);
        code.store(U64, SCRATCH, place::CONTENTS, SOURCE).set(SOURCE, THREAD_STATE_ADDRESS as i32);
        self.output(code, 8, done);
        if let Some(offset) = layout.frame_in_record {
            code.load(U64, SOURCE, SCRATCH, place::NEXT_FRAME);
            self.read_word(code, offset, done).store(U64, SCRATCH, place::NEXT_FRAME, R1);
        }
        code.set(R3, self.index + 1);
    }

    fn follow_frames(&self, code: &mut Assembler, _go_on: Label, done: Label) {
        let layout = self.layout;
        let [next] = code.new_labels();
        if self.destination.has_deadline {
            jump_if_past_deadline(code, done);
        }
        let frames = Loop::begin(code, self.destination.has_may_goto);
        code.load(U64, SOURCE, SCRATCH, place::NEXT_FRAME);
        read_object(code, layout.frame_size, done);
        self.output(code, layout.frame_size, done);
        self.load(code, R1, layout.previous).store(U64, SCRATCH, place::NEXT_FRAME, R1);
        code.load(U8, R1, SCRATCH, place::CONTENTS + layout.owner as i16);
        code.jump_if(R1, AtLeast, i32::from(layout.least_marker), next);
        self.load(code, SOURCE, layout.code).and(SOURCE, !i32::from(layout.code_tag));
        code.load(U64, R1, SCRATCH, place::LAST_CODE).jump_if(R1, Equal, SOURCE, next);
        code.store(U64, SCRATCH, place::LAST_CODE, SOURCE);
        self.copy_code(code, next);
        frames.repeat(code.place(next), FRAMES_PER_RUN);
        code.set(R3, self.index + 1);
    }

    /// Copies the identity of the code object at `SOURCE`, and its texts unless they have been copied.
    fn copy_code(&self, code: &mut Assembler, done: Label) {
        let (layout, word_size) = (self.layout, u64::from(self.layout.word_size));
        read_object(code, layout.code_size, done);
        self.output(code, layout.code_size, done);
        for (text, place) in layout.texts.iter().zip((place::TEXTS..).step_by(8)) {
            self.load(code, R1, text.pointer).store(U64, SCRATCH, place, R1);
        }
        code.load(U64, R1, SCRATCH, place::SEED).xor(R1, SOURCE);
        self.hash(code, layout.code_identity / word_size * word_size..layout.code_size);

        self.load(code, SOURCE, layout.name).add(SOURCE, layout.name_identity as i32);
        read_object(code, 2 * word_size, done);
        self.output(code, 2 * word_size, done);
        code.load(U64, R1, SCRATCH, place::HASH);
        self.hash(code, 0..2 * word_size);

        code.shift_right(R1, 64 - COPIED_BITS).store(U32, FRAME, -8, R1);
        look_up(code, self.copied);
        code.jump_if(RESULT, Equal, 0, done).load(U64, R1, SCRATCH, place::HASH);
        code.load(U64, R2, RESULT, 0).jump_if(R1, Equal, R2, done).store(U64, RESULT, 0, R1);
        for (text, place) in layout.texts.iter().zip((place::TEXTS..).step_by(8)) {
            self.copy_text(code, text, place, done);
        }
    }

    /// `place` has the text's address.
    fn copy_text(&self, code: &mut Assembler, text: &Text, place: i16, done: Label) {
        let [fits] = code.new_labels();
        let (size, largest) = (-16, MAX_TEXT_SIZE as i32);
        code.load(U64, SOURCE, SCRATCH, place);
        self.read_word(code, text.length, done).add(R1, text.header_size as i32 + 7).and(R1, !7);
        code.jump_if(R1, Below, largest, fits).set(R1, largest).place(fits);
        // The verifier then sees the same bounds on both paths, and follows only one.
        code.store(U64, SCRATCH, place::END, R1).load(U64, R2, SCRATCH, place::END);
        code.and(R2, PAGE_SIZE as i32 - 1)
            .store(U64, FRAME, size, R2)
            .load(U64, SOURCE, SCRATCH, place);
        read(code, R2, done);
        code.load(U64, R1, FRAME, size);
        output(code, self.destination.outputs, R1, done);
    }

    /// Mixes some words of what has just been read into `R1`, and stores that as the hash.
    fn hash(&self, code: &mut Assembler, offsets: std::ops::Range<u64>) {
        code.set_wide(R3, HASH_MULTIPLIER);
        for offset in offsets.step_by(self.layout.word_size.into()) {
            self.load(code, R2, offset).multiply(R1, R3).xor(R1, R2);
        }
        code.multiply(R1, R3).store(U64, SCRATCH, place::HASH, R1);
    }

    /// Leaves in `R1` the word that lies `offset` bytes past `SOURCE`, and in `SOURCE` its address.
    fn read_word<'c>(
        &self,
        code: &'c mut Assembler,
        offset: u64,
        on_failure: Label,
    ) -> &'c mut Assembler {
        code.add(SOURCE, offset as i32);
        read(code, self.word().size(), on_failure);
        self.load(code, R1, 0)
    }

    /// Loads a word of what has just been read.
    fn load<'c>(
        &self,
        code: &'c mut Assembler,
        target: Register,
        offset: u64,
    ) -> &'c mut Assembler {
        code.load(self.word(), target, SCRATCH, place::CONTENTS + offset as i16)
    }

    fn output(&self, code: &mut Assembler, size: u64, on_failure: Label) {
        output(code, self.destination.outputs, whole_words(size), on_failure);
    }

    fn word(&self) -> Width {
        if self.layout.word_size == 8 { U64 } else { U32 }
    }
}

/// A read that fails costs a page fault, so a null pointer is not tried.
fn read_object(code: &mut Assembler, size: u64, on_failure: Label) {
    code.jump_if(SOURCE, Below, PAGE_SIZE as i32, on_failure);
    read(code, whole_words(size), on_failure);
}

/// A record's contents are a multiple of 8 bytes.
fn whole_words(size: u64) -> i32 {
    size.next_multiple_of(8) as i32
}
