//! Stacks that are drawn word by word, from the stack pointer up, and what the walker makes of them.

use super::toy::{self, FP, PID, SAVED, SP, back_in, name_at, start_of};
use crate::engine::Live;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{
    ChainKind, DwarfRegisters, Memory, RecordedChain, Sample, UserMemory, UserRegisters,
};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::Column;

const STACK: u64 = 0x7000_0000;
/// Far below the first.
const OTHER_STACK: u64 = 0x2000_0000;
const JUNK: u64 = 0x5a5a_5a5a;

/// The address of the word that has this index in a drawing.
const fn word(index: u64) -> u64 {
    STACK + 8 * index
}

#[derive(Default)]
struct Drawing {
    registers: DwarfRegisters,
    stack: Vec<u8>,
    /// With it, the whole process's memory is at hand.
    other_stack: Option<Vec<u8>>,
    chain: RecordedChain,
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Drawing {
    fn new(pc: u64, words: &[u64]) -> Self {
        let registers = DwarfRegisters { is_64: true, pc, ..DwarfRegisters::default() };
        Self { registers, stack: bytes(words), ..Self::default() }.with(SP, STACK)
    }

    fn in_function(function: &str, words: &[u64]) -> Self {
        Self::new(start_of(function) + 1, words)
    }

    fn with(mut self, column: Column, value: u64) -> Self {
        self.registers.values.set(column, Some(value));
        self
    }

    fn with_other_stack(self, words: &[u64]) -> Self {
        Self { other_stack: Some(bytes(words)), ..self }
    }

    fn with_chain(mut self, callers: &[&str]) -> Self {
        let addresses =
            [self.registers.pc].into_iter().chain(callers.iter().map(|name| back_in(name)));
        (self.chain.user, self.chain.kind) =
            (addresses.map(ProcessAddress).collect(), ChainKind::ReturnAddresses);
        self
    }

    /// Returns the engine that has unwound it.
    #[track_caller]
    fn gives(&self, functions: &str, stop: Stop) -> Live {
        let rest = self.other_stack.as_ref().map(|_| self as &dyn Memory);
        let memory = UserMemory { stack: &self.stack, rest };
        let sample = Sample {
            chain: &self.chain,
            ..Sample::of_thread(UserRegisters::Dwarf(&self.registers), memory)
        };
        let mut live = toy::process();
        // The second walk goes through the caches that the first has filled.
        for _ in 0..2 {
            let stack = live.unwind(PID, &sample);
            let names: Vec<_> = stack.frames.iter().map(|frame| name_at(frame.address)).collect();
            assert_eq!((names.join(" ").as_str(), stack.stop), (functions, stop));
        }
        live
    }
}

impl Memory for Drawing {
    fn bytes_at(&self, address: ProcessAddress) -> &[u8] {
        let offset = address.0.wrapping_sub(OTHER_STACK) as usize;
        self.other_stack.as_ref().and_then(|stack| stack.get(offset..)).unwrap_or_default()
    }
}

#[test]
fn cfi_passes_over_stale_return_addresses() {
    let (stale, another) = (back_in("framed"), back_in("work"));
    let words = [back_in("work"), stale, back_in("main"), another, back_in("start")];
    Drawing::in_function("leaf", &words).gives("leaf work main start", Stop::Root);
}

#[test]
fn a_stack_that_outgrows_its_dump_says_so() {
    Drawing::in_function("leaf", &[back_in("work"), JUNK]).gives("leaf work", Stop::DumpExhausted);
}

#[test]
fn a_word_that_is_no_code_ends_the_stack_without_a_frame() {
    let words = [back_in("work"), 0, JUNK, back_in("main"), 0, back_in("start")];
    Drawing::in_function("leaf", &words).gives("leaf work", Stop::ImplausibleCaller);
}

#[test]
fn a_frame_pointer_is_restored_by_the_callee_that_saved_it() {
    let words =
        [word(3), back_in("framed"), back_in("work"), 0, back_in("main"), 0, back_in("start")];
    Drawing::in_function("saves_fp", &words)
        .with(FP, JUNK)
        .gives("saves_fp framed main start", Stop::Root);
}

#[test]
fn a_register_that_was_not_sampled_is_unknown_and_not_zero() {
    let drawing = Drawing::in_function("by_register", &[JUNK, back_in("start")]);
    drawing.gives("by_register", Stop::RegisterUnknown(SAVED));
    drawing.with(SAVED, word(1)).gives("by_register start", Stop::Root);
}

#[test]
fn a_caller_never_lies_below_its_callee() {
    let words = [back_in("framed"), 0, back_in("start")];
    Drawing::in_function("leaf", &words)
        .with(FP, word(0) - 8)
        .gives("leaf framed", Stop::ImplausibleCaller);
}

#[test]
fn a_vector_length_is_inferred_only_if_one_value_alone_gives_a_caller() {
    let drawn = |first| Drawing::in_function("vector", &[0, first, back_in("start"), 0, JUNK]);
    drawn(JUNK).gives("vector start", Stop::Root);
    drawn(back_in("main")).gives("vector", Stop::RegisterUnknown(100));
}

#[test]
fn the_address_of_a_function_is_no_caller_and_no_root() {
    Drawing::in_function("leaf", &[start_of("work"), 0, 0]).gives("leaf", Stop::ImplausibleCaller);
    Drawing::in_function("leaf", &[start_of("coroutine_end")])
        .gives("leaf coroutine_end", Stop::Root);
}

#[test]
fn a_signal_frame_leads_to_the_very_instruction_that_was_interrupted() {
    let words = [start_of("sigreturn"), start_of("leaf"), word(4), JUNK, back_in("start")];
    Drawing::in_function("leaf", &words).gives("leaf sigreturn leaf start", Stop::Root);
}

#[test]
fn a_trampoline_whose_saved_registers_cannot_be_found_is_no_root() {
    let words = [start_of("blank_sigreturn"), back_in("start"), 0];
    Drawing::in_function("leaf", &words).gives("leaf blank_sigreturn", Stop::NoUnwindInfo);
}

#[test]
fn a_handler_on_a_stack_of_its_own_is_followed_if_the_other_is_at_hand() {
    let drawing =
        Drawing::in_function("leaf", &[start_of("sigreturn"), back_in("work"), OTHER_STACK]);
    drawing.gives("leaf sigreturn work", Stop::StackSwitched);
    drawing.with_other_stack(&[0, back_in("start")]).gives("leaf sigreturn work start", Stop::Root);
}

#[test]
fn a_switch_of_stacks_is_followed_by_its_cfi_or_else_named() {
    let drawing = Drawing::in_function("leaf", &[back_in("switch")]).with(FP, OTHER_STACK);
    drawing.gives("leaf switch", Stop::StackSwitched);
    drawing.with_other_stack(&[0, back_in("start")]).gives("leaf switch start", Stop::Root);
    // The zeros at the top of a new stack are no root.
    Drawing::in_function("leaf", &[back_in("silent_switch"), 0, 0])
        .gives("leaf silent_switch", Stop::StackSwitched);
}

#[test]
fn a_call_to_no_code_keeps_its_caller() {
    let words = [back_in("main"), 0, back_in("start")];
    Drawing::new(0, &words).gives("nowhere main start", Stop::Root);
    Drawing::new(JUNK, &words).with_other_stack(&[]).gives("nowhere main start", Stop::Root);
    // A recording may only have lost the mapping, and the function there may have a frame.
    Drawing::new(JUNK, &words).gives("nowhere", Stop::NotMapped);
}

#[test]
fn a_return_to_an_overwritten_address_has_no_caller() {
    let drawing = Drawing::new(JUNK, &[]).with(SP, OTHER_STACK + 8);
    drawing
        .with_other_stack(&[JUNK, back_in("main"), 0, back_in("start")])
        .gives("nowhere", Stop::NotMapped);
}

#[test]
fn the_kernels_chain_goes_on_where_the_dump_ends_while_frames_are_known_to_keep_their_pointers() {
    let drawn = || {
        Drawing::in_function("framed", &[word(2), back_in("framed"), word(100), back_in("framed")])
            .with(FP, word(0))
    };
    drawn().gives("framed framed framed", Stop::DumpExhausted);
    let whole = ["framed", "framed", "framed", "start"];
    drawn().with_chain(&whole).gives("framed framed framed framed start", Stop::Root);
    // `work` keeps none, so the chain skips its caller.
    let skipping = ["framed", "framed", "work", "start"];
    drawn().with_chain(&skipping).gives("framed framed framed work", Stop::DumpExhausted);
    // This is not the chain that the dump's records make.
    drawn()
        .with_chain(&["framed", "switch", "framed", "start"])
        .gives("framed framed framed", Stop::DumpExhausted);
}

#[test]
fn a_plugin_that_panics_ends_the_stack_and_is_reported_once() {
    let drawing = Drawing::in_function("leaf", &[back_in("fails_plugin"), 0, back_in("start")]);
    let mut live = drawing.gives("leaf fails_plugin", Stop::PluginFailed);
    assert!(live.take_warnings().concat().contains("the toy plugin panicked in `rules`"));
    assert!(live.take_warnings().is_empty());
}
