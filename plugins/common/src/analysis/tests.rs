//! The analysis, on a small machine whose instructions are four bytes: opcode, two registers and a
//! number. Branches count instructions from the start.

use crate::testing::{TestImage, caller, frame, interrupted};
use crate::{Build, InstructionSet};
use xunwind_plugin_api::{
    Abi, CallingConvention, Evidence, Image, Instruction, RSome, Recovery, Rule, Site, Sum, Value,
};

const START: u64 = 0x1000;
const TEMP: u8 = 1;
const SAVED: u8 = 4;
const FP: u8 = 5;
const SP: u8 = 6;
const LR: u8 = 7;

type Code = [u8; 4];

const fn add(to: u8, from: u8, amount: i8) -> Code {
    [1, to, from, amount as u8]
}
const fn store(from: u8, base: u8, offset: i8) -> Code {
    [2, from, base, offset as u8]
}
const fn load(to: u8, base: u8, offset: i8) -> Code {
    [3, to, base, offset as u8]
}
const fn goto(target: u8) -> Code {
    [4, 0, 0, target]
}
const fn maybe_goto(target: u8) -> Code {
    [4, 1, 0, target]
}
const fn jump(through: u8) -> Code {
    [5, through, 0, 0]
}
const fn scramble(register: u8) -> Code {
    [6, register, 0, 0]
}
/// `TEMP = high << 8`.
const fn upper(high: u8) -> Code {
    [7, 0, 0, high]
}
const fn system_call(number: u8) -> Code {
    [8, 0, 0, number]
}
const CALL: Code = [9, 0, 0, 0];
const SUBTRACT_TEMP_FROM_SP: Code = [10, 0, 0, 0];
const WORK: Code = scramble(0);
const RETURN: Code = jump(LR);
const PROLOGUE: [Code; 2] = [add(SP, SP, -16), store(LR, SP, 12)];
const EPILOGUE: [Code; 3] = [load(LR, SP, 12), add(SP, SP, 16), RETURN];

fn decode(_: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let &[opcode, a, b, number] = image.bytes_at(address).first_chunk()?;
    let (code, register) = (Instruction::of(4), u16::from(a));
    let sum = Sum::register(b.into(), (number as i8).into());
    Some(match opcode {
        1 => code.set(register, sum),
        2 => code.store(register, sum, 4),
        3 => code.load(register, sum, 4),
        4 => code.jump_relative(START, 4 * i64::from(number)).conditional(a != 0),
        5 => code.jump_through(register),
        6 => code.clobber(register),
        7 => code.set(TEMP.into(), Sum::constant(i64::from(number) << 8)),
        8 => code.system_call(Sum::constant(number.into())),
        9 => code.call(None),
        10 => code.set(SP.into(), Sum::register(SP.into(), 0).indexed(TEMP.into(), -1)),
        _ => return None,
    })
}

fn address(index: usize) -> u64 {
    START + 4 * index as u64
}

fn stripped(parts: &[&[Code]]) -> TestImage {
    TestImage::little_endian().bytes(START, parts.concat().as_flattened())
}

fn with_symbol(name: &'static str, parts: &[&[Code]]) -> TestImage {
    stripped(parts).function(name, START, address(parts.concat().len()))
}

fn rule(view: &TestImage, site: Site) -> Option<Rule> {
    let abi = Abi {
        register_size: 4,
        sp_column: SP.into(),
        return_column: LR.into(),
        calls: CallingConvention {
            preserved: vec![SAVED.into(), FP.into()].into(),
            arguments: vec![0].into(),
            result: RSome(0),
        },
        ..Abi::default()
    };
    InstructionSet::new(decode, &[4]).program(&abi, &view.image()).analyse(&site)
}

fn sampled(view: &TestImage, index: usize) -> Option<(Value, Value)> {
    rule(view, interrupted(address(index))).as_ref().map(frame)
}

fn calling(view: &TestImage, index: usize) -> Option<(Value, Value)> {
    rule(view, caller(address(index + 1))).as_ref().map(frame)
}

fn unsaved(size: i64) -> Option<(Value, Value)> {
    Some((Value::register(SP.into()).plus(size), Value::register(LR.into())))
}

fn saved(base: u8, size: i64) -> Option<(Value, Value)> {
    let cfa = Value::register(base.into()).plus(size);
    Some((cfa, cfa.plus(-4).load()))
}

#[test]
fn every_instruction_of_a_shrink_wrapped_function_has_its_own_layout() {
    let view = stripped(&[&[maybe_goto(7)], &PROLOGUE, &[CALL], &EPILOGUE, &[WORK, RETURN]]);
    let (bare, built) = (unsaved(0), saved(SP, 16));
    let expected = [bare, bare, unsaved(16), built, built, unsaved(16), bare, bare, bare];
    assert_eq!((0..9).map(|n| sampled(&view, n)).collect::<Vec<_>>(), expected);
    assert_eq!(calling(&view, 3), built);
}

#[test]
fn a_frame_of_unknown_size_is_found_through_its_pointer() {
    let start = [store(FP, SP, 8), add(FP, SP, 0), maybe_goto(6), scramble(SP), CALL];
    let returning = stripped(&[&PROLOGUE, &start, &[add(SP, FP, 0), load(FP, SP, 8)], &EPILOGUE]);
    assert_eq!(calling(&returning, 6), saved(FP, 16));
    let endless = with_symbol("endless", &[&PROLOGUE, &start, &[goto(6)]]);
    assert_eq!(calling(&endless, 6), saved(FP, 16));
    let recoveries = rule(&endless, caller(address(7))).unwrap().recoveries;
    assert_eq!(recoveries[..], [Recovery::new(FP.into(), Value::at_cfa(-8))]);
}

#[test]
fn a_slot_is_not_read_through_the_frame_pointer_before_it_is_written() {
    let start = [add(SP, SP, -16), store(FP, SP, 8), add(FP, SP, 0), store(LR, SP, 12)];
    let view =
        stripped(&[&start, &[scramble(SP), CALL, add(SP, FP, 0), load(FP, SP, 8)], &EPILOGUE]);
    assert_eq!(sampled(&view, 3), unsaved(16));
}

#[test]
fn a_large_frame_is_measured_through_a_register() {
    let view = stripped(&[&PROLOGUE, &[upper(0x90), SUBTRACT_TEMP_FROM_SP, CALL, goto(4)]]);
    assert_eq!(calling(&view, 4), saved(SP, 0x9010));
}

#[test]
fn a_loop_that_probes_the_stack_is_not_counted_once() {
    let probe = [add(SP, SP, -64), maybe_goto(2), CALL, add(SP, SP, 64), add(SP, SP, 64)];
    let view = stripped(&[&PROLOGUE, &probe, &EPILOGUE]);
    assert_eq!(calling(&view, 4), saved(SP, 144));
    assert_eq!(sampled(&view, 2), None);
}

#[test]
fn a_call_that_never_returns_does_not_lead_into_the_next_function() {
    let next = [add(SP, SP, -8), store(LR, SP, 4), CALL, load(LR, SP, 4), add(SP, SP, 8), RETURN];
    let view = stripped(&[&PROLOGUE, &[CALL], &PROLOGUE, &[CALL], &next]);
    assert_eq!([2, 5].map(|n| calling(&view, n)), [saved(SP, 16); 2]);
    assert_eq!(sampled(&view, 4), unsaved(16));
}

#[test]
fn the_start_of_an_endless_function_does_not_get_the_frame_of_the_one_before() {
    let view = stripped(&[&PROLOGUE, &[CALL, WORK], &PROLOGUE, &[CALL]]);
    assert_eq!(sampled(&view, 3), None);
}

#[test]
fn a_call_that_never_returns_does_not_spoil_the_block_after_it() {
    let view = with_symbol("spin", &[&[maybe_goto(4)], &PROLOGUE, &[CALL, WORK, goto(4)]]);
    assert_eq!(sampled(&view, 4), unsaved(0));
}

#[test]
fn a_jump_table_is_not_taken_for_a_tail_call() {
    let switch = [CALL, scramble(TEMP), jump(TEMP), CALL];
    let view = stripped(&[&PROLOGUE, &switch, &EPILOGUE]);
    assert_eq!([3, 4, 5].map(|n| sampled(&view, n)), [saved(SP, 16); 3]);
    let tail = stripped(&[&PROLOGUE, &[CALL], &EPILOGUE[..2], &[jump(TEMP), WORK], &EPILOGUE]);
    assert_eq!([3, 4, 5].map(|n| sampled(&tail, n)), [saved(SP, 16), unsaved(16), unsaved(0)]);
}

#[test]
fn a_spilled_function_pointer_is_no_return_address() {
    let exit = [load(TEMP, SP, 28), load(LR, SP, 12), add(SP, SP, 32), jump(TEMP)];
    let (cfa, link) = calling(&stripped(&[&[CALL], &exit]), 0).unwrap();
    assert_eq!(link, cfa.plus(-20).load());
}

#[test]
fn a_jump_table_in_a_tail_callee_is_no_exit() {
    let callee = [add(SP, SP, -8), store(LR, SP, 4), scramble(TEMP), jump(TEMP)];
    let view = stripped(&[&PROLOGUE, &[CALL], &EPILOGUE[..2], &[goto(6)], &callee]);
    assert_eq!(calling(&view, 2), saved(SP, 16));
}

#[test]
fn a_case_that_only_a_table_reaches_has_the_frame_of_the_other_calls() {
    let view = with_symbol("loop", &[&PROLOGUE, &[CALL, scramble(TEMP), jump(TEMP), CALL]]);
    assert_eq!(calling(&view, 5), saved(SP, 16));
}

#[test]
fn there_is_no_answer_without_evidence() {
    assert_eq!(sampled(&with_symbol("work.cold", &[&[WORK, goto(0)]]), 0), None);
    assert_eq!(sampled(&stripped(&[&[WORK, goto(0)]]), 0), None);
    let long_jump = [load(LR, 0, 4), load(SP, 0, 8), RETURN];
    assert_eq!(sampled(&stripped(&[&long_jump]), 0), None);
}

#[test]
fn the_call_after_clone_is_a_root() {
    let child = |number| [system_call(number), maybe_goto(3), RETURN, CALL, system_call(93)];
    let at_call = |number| rule(&stripped(&[&child(number)]), caller(address(4)));
    assert_eq!(at_call(220), Some(Rule::root(Evidence::ANALYSIS)));
    assert_eq!(at_call(63), None);
}

#[test]
fn random_programs_get_an_answer_in_bounded_time() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut answers = 0;
    for _ in 0..40 {
        let instruction = |_| [random.u8(1..11), random.u8(..8), random.u8(..8), random.u8(..40)];
        let code: Vec<_> = (0..40).map(instruction).collect();
        for view in [stripped(&[&code]), with_symbol("random", &[&code])] {
            answers += (0..40).filter_map(|n| sampled(&view, n).or(calling(&view, n))).count();
        }
    }
    assert!(answers > 0);
}

#[test]
fn a_handler_that_only_computed_jumps_reach_has_the_frame_of_those_jumps() {
    let dispatch = [scramble(TEMP), jump(TEMP)];
    let parts = [&PROLOGUE[..], &dispatch, &EPILOGUE, &[CALL, WORK], &dispatch];
    let built = saved(SP, 16);
    for view in [stripped(&parts), with_symbol("interpret", &parts)] {
        assert_eq!([calling(&view, 7), sampled(&view, 8), sampled(&view, 10)], [built; 3]);
        assert_eq!(sampled(&view, 1), unsaved(16));
    }
}
