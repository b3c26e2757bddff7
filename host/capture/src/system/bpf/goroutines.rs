//! The part of the BPF program that follows Go's own records of its stacks.
//!
//! On a goroutine's stack, they tell where that ends. On the system stack, they lead to the goroutine
//! that is waiting, so they and its stack are copied. The unwinder checks them as it does in a core.

use super::PAGE_SIZE;
use super::assembler::Test::{AtLeast, Below, Equal, NotEqual};
use super::assembler::Width::{self, U64};
use super::assembler::{Assembler, Label, Register};
use super::copying::{
    COUNT, Destination, R1, R2, SCRATCH, SOURCE, copy_pages, output, place, read,
};
use xunwind_engine::runtimes::goroutines::{G_WORDS, M_WORDS, field};

/// The most that is copied of a waiting goroutine's stack. The verifier takes time for each page.
const MAX_WAITING_DEPTH: u64 = 512 << 10;

pub struct Goroutines<'a> {
    pub word: Width,
    pub destination: Destination<'a>,
}

impl Goroutines<'_> {
    /// `SOURCE` has the register in which Go keeps `g`. In other code, that leads to no such records.
    pub fn follow(&self, code: &mut Assembler) {
        let [on_system_stack, done] = code.new_labels();
        self.read_words(code, G_WORDS, done);
        code.load(U64, R2, SCRATCH, place::STACK_POINTER);
        self.load(code, R1, field::STACK_LOW).jump_if(R2, Below, R1, done);
        self.load(code, R1, field::STACK_HIGH).jump_if(R2, AtLeast, R1, done);
        code.store(U64, SCRATCH, place::END, R1).store(U64, SCRATCH, place::G, SOURCE);
        self.load(code, SOURCE, field::M).store(U64, SCRATCH, place::M, SOURCE);
        self.read_words(code, M_WORDS, done);
        self.load(code, R2, field::G0).load(U64, R1, SCRATCH, place::G);
        code.jump_if(R1, Equal, R2, on_system_stack).set(SOURCE, R2);

        self.read_g_of_this_m(code, done);
        code.load(U64, R1, SCRATCH, place::END).store(U64, SCRATCH, place::TOP, R1).jump(done);

        code.place(on_system_stack);
        self.output_words(code, M_WORDS, done);
        code.load(U64, SOURCE, SCRATCH, place::G);
        self.read_words(code, G_WORDS, done);
        self.output_words(code, G_WORDS, done);
        self.find_waiting_g(code, done);
        self.output_words(code, G_WORDS, done);
        self.load(code, R1, field::STACK_HIGH).store(U64, SCRATCH, place::END, R1);
        code.set(R1, 0).store(U64, SCRATCH, place::HOLES_LEFT, R1);
        self.load(code, SOURCE, field::SCHED_SP).and(SOURCE, -(PAGE_SIZE as i32));
        copy_pages(code, self.destination, MAX_WAITING_DEPTH);
        code.place(done);
    }

    /// Reads the `g` that `m.curg` points to. That field moves between versions of Go.
    fn find_waiting_g(&self, code: &mut Assembler, on_failure: Label) {
        let [candidate, next, found] = code.new_labels();
        code.set(COUNT, self.word.size()).place(candidate);
        code.load(U64, SOURCE, SCRATCH, place::M).add(SOURCE, COUNT);
        self.read_words(code, 1, next);
        self.load(code, SOURCE, 0).load(U64, R1, SCRATCH, place::G);
        code.jump_if(SOURCE, Equal, R1, next);
        self.read_g_of_this_m(code, next);
        self.load(code, R1, field::SCHED_G).jump_if(R1, Equal, SOURCE, found);
        code.place(next).add(COUNT, self.word.size());
        code.jump_if(COUNT, Below, self.size_of(M_WORDS), candidate).jump(on_failure).place(found);
    }

    fn read_g_of_this_m(&self, code: &mut Assembler, on_failure: Label) {
        self.read_words(code, G_WORDS, on_failure);
        self.load(code, R1, field::M).load(U64, R2, SCRATCH, place::M);
        code.jump_if(R1, NotEqual, R2, on_failure);
    }

    /// A read that fails costs a page fault, and most values that are no pointers are small.
    fn read_words(&self, code: &mut Assembler, count: u64, on_failure: Label) {
        code.jump_if(SOURCE, Below, PAGE_SIZE as i32, on_failure);
        read(code, self.size_of(count), on_failure);
    }

    fn output_words(&self, code: &mut Assembler, count: u64, on_failure: Label) {
        output(code, self.destination.outputs, self.size_of(count), on_failure);
    }

    /// Loads a field of the record that has just been read.
    fn load<'c>(&self, code: &'c mut Assembler, target: Register, field: u64) -> &'c mut Assembler {
        code.load(self.word, target, SCRATCH, place::CONTENTS + self.size_of(field) as i16)
    }

    fn size_of(&self, words: u64) -> i32 {
        words as i32 * self.word.size()
    }
}
