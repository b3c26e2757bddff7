//! A damaged unwind table or sample costs the stacks that need it, and nothing else.

use object::{Object, ObjectSection, ObjectSymbol};
use std::fs;
use std::ops::Range;
use xunwind_tests::{Fixtures, Score, Trace};

/// One target of each family.
const FAMILIES: [&str; 10] = [
    "x86_64",
    "arm-thumb",
    "arm64",
    "sparc64",
    "s390x",
    "ppc64le",
    "riscv64",
    "loongarch64",
    "mips",
    "csky",
];
/// The function whose unwind information is damaged. It calls others, and many stacks miss it.
const VICTIM: &str = "many_saves";

/// A build whose program is about to be damaged.
struct Patient {
    fixtures: Fixtures,
    build: String,
    victim: &'static str,
    trace: Trace,
    program: Vec<u8>,
}

impl Patient {
    fn new(target: &str) -> Self {
        let (fixtures, build) = (Fixtures::unpack(&[target]), format!("{target}/O2"));
        let program = fs::read(fixtures.sysroot().join(&build).join("walk")).unwrap();
        Self { trace: fixtures.trace(&build), fixtures, build, victim: VICTIM, program }
    }

    fn elf(&self) -> object::File<'_> {
        object::File::parse(&self.program[..]).unwrap()
    }

    /// In these programs, the addresses of code and its tables are also their file offsets.
    fn section(&self, name: &str) -> Range<usize> {
        let (start, size) = self.elf().section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + size) as usize
    }

    fn victim(&self) -> Range<u64> {
        let elf = self.elf();
        let symbol = elf.symbol_by_name(self.victim).unwrap();
        symbol.address() & !1..(symbol.address() & !1) + symbol.size()
    }

    fn loaded_victim(&self) -> Range<u64> {
        let (map, victim) = (&self.trace.maps[0], self.victim());
        let base = map.start - map.file_offset;
        base + victim.start..base + victim.end
    }

    fn word(&self, offset: usize) -> i32 {
        i32::from_le_bytes(self.program[offset..][..4].try_into().unwrap())
    }

    /// The instructions of the victim's FDE.
    fn cfi(&self) -> Range<usize> {
        let header = self.section(".eh_frame_hdr");
        let resolve = |offset| header.start.wrapping_add_signed(self.word(offset) as isize);
        let mut entries = header.clone().skip(12).step_by(8);
        let entry = entries.find(|&entry| resolve(entry) as u64 == self.victim().start).unwrap();
        let fde = resolve(entry + 4);
        fde + 17..fde + 4 + self.word(fde) as usize
    }

    /// The second word of the `.ARM.exidx` entry that covers the victim.
    fn exidx_data(&self) -> usize {
        let function = |entry: usize| entry as i64 + i64::from(self.word(entry) << 1 >> 1);
        let entries = self.section(".ARM.exidx").step_by(8);
        entries.rev().find(|&entry| function(entry) <= self.victim().start as i64).unwrap() + 4
    }

    /// The stacks that are printed once `range` of the program starts with `bytes`, then zeros.
    fn stacks_with(&self, range: Range<usize>, bytes: &[u8]) -> Vec<Vec<u64>> {
        let mut damaged = self.program.clone();
        damaged[range.clone()].fill(0);
        damaged[range][..bytes.len()].copy_from_slice(bytes);
        fs::write(self.fixtures.sysroot().join(&self.build).join("walk"), damaged).unwrap();
        let run = self.fixtures.xunwind("script", &self.trace.recording());
        let samples = run.arg("--no-inline").succeeds().samples();
        assert_eq!(samples.len(), self.trace.steps.len());
        samples.iter().map(|sample| sample.addresses()).collect()
    }

    /// Stacks that cross the victim are right as far as they go, and reach it. The rest are exact.
    #[track_caller]
    fn check(&self, range: Range<usize>, bytes: &[u8]) {
        let victim = self.loaded_victim();
        let is_victim = |address: &u64| victim.contains(address);
        let mut crossing = 0;
        for (stack, truth) in self.stacks_with(range, bytes).iter().zip(self.trace.truths()) {
            let reach = truth.iter().position(is_victim);
            crossing += usize::from(reach.is_some());
            let is_right =
                truth.starts_with(stack) && stack.len() > reach.unwrap_or(truth.len() - 1);
            assert!(is_right, "{} with {bytes:x?}: {stack:x?}, not {truth:x?}", self.build);
        }
        assert!(crossing > 20);
    }
}

#[test]
fn corrupt_or_looping_cfi_costs_only_the_stacks_that_cross_it() {
    const UNKNOWN_OPCODE: &[u8] = &[0x3b];
    const RESTORE_WITHOUT_REMEMBER: &[u8] = &[0x0b];
    const EXPRESSION_PAST_THE_END: &[u8] = &[0x0f, 0xff, 0x7f];
    const EXPRESSION_THAT_SKIPS_TO_ITSELF: &[u8] = &[0x0f, 3, 0x2f, 0xfd, 0xff];
    const CFA_THAT_IS_NULL: &[u8] = &[0x0f, 1, 0x30];
    for target in ["x86_64", "arm64", "riscv64"] {
        let patient = Patient::new(target);
        for cfi in [
            UNKNOWN_OPCODE,
            RESTORE_WITHOUT_REMEMBER,
            EXPRESSION_PAST_THE_END,
            EXPRESSION_THAT_SKIPS_TO_ITSELF,
            CFA_THAT_IS_NULL,
        ] {
            patient.check(patient.cfi(), cfi);
        }
    }
}

#[test]
fn cfi_that_makes_a_frame_its_own_caller_does_not_repeat_it() {
    // The CFA is the stack pointer itself, so the "return address" is the one that led here.
    const CFA_OFFSET_0: &[u8] = &[0x0e, 0];
    let patient = Patient::new("x86_64");
    patient.check(patient.cfi(), CFA_OFFSET_0);
}

/// Clang's CFI is as empty as this for a function that never returns, and so saves nothing.
#[test]
fn a_link_that_a_functions_own_call_left_is_not_its_caller() {
    for victim in [VICTIM, "indirect_caller"] {
        let patient = Patient { victim, ..Patient::new("arm64") };
        let range = patient.loaded_victim();
        let mut stacks = patient.stacks_with(patient.cfi(), &[]);
        stacks.retain(|stack| range.contains(&stack[0]));
        assert!(stacks.len() > 3, "{victim}");
        assert!(
            !stacks.iter().filter_map(|stack| stack.get(1)).any(|caller| range.contains(caller)),
            "{victim}"
        );
    }
}

#[test]
fn corrupt_or_looping_exidx_costs_only_the_stacks_that_cross_it() {
    const REFUSES: u32 = 0x8080_00b0;
    const RESERVED_OPCODE: u32 = 0x809d_b0b0;
    const MOVES_THE_STACK_BACK: u32 = 0x807f_a8b0;
    const UNKNOWN_PERSONALITY: u32 = 0x8f00_0000;
    const TABLE_IS_THE_WORD_ITSELF: u32 = 0;
    const TABLE_OUTSIDE_THE_FILE: u32 = 0x3fff_fff0;
    let patient = Patient::new("arm-exidx");
    let at = patient.exidx_data();
    for word in [
        REFUSES,
        RESERVED_OPCODE,
        MOVES_THE_STACK_BACK,
        UNKNOWN_PERSONALITY,
        TABLE_IS_THE_WORD_ITSELF,
        TABLE_OUTSIDE_THE_FILE,
    ] {
        patient.check(at..at + 4, &word.to_le_bytes());
    }
}

#[test]
fn random_damage_to_a_table_loses_no_sample() {
    let mut random = fastrand::Rng::with_seed(3);
    let tables = [
        ("x86_64", ".eh_frame"),
        ("x86_64", ".eh_frame_hdr"),
        ("sparc64", ".eh_frame"),
        ("arm-thumb", ".debug_frame"),
        ("arm-exidx", ".ARM.exidx"),
    ];
    for (target, name) in tables {
        let patient = Patient::new(target);
        let table = patient.section(name);
        for damaged_bytes in [4, 40, 400] {
            let mut bytes = patient.program[table.clone()].to_vec();
            for _ in 0..damaged_bytes {
                bytes[random.usize(..table.len())] = random.u8(..);
            }
            let stacks = patient.stacks_with(table.clone(), &bytes);
            let truths = patient.trace.truths();
            assert!(stacks.iter().zip(truths).all(|(stack, truth)| stack[0] == truth[0]));
        }
    }
}

#[test]
fn a_wild_stack_pointer_ends_its_own_stack() {
    let wild = [0, 1, 0x1234_5678, i32::MAX as u64, i64::MAX as u64, !7, !0];
    for target in FAMILIES {
        let Patient { fixtures, trace, .. } = Patient::new(target);
        let samples = trace.samples(100).enumerate().map(|(n, mut sample)| {
            if n % 2 == 1 {
                sample.registers[trace.machine.sp_slot] = wild[n % wild.len()];
            }
            sample
        });
        let recording = trace.recording_of(trace.machine.full_mask, samples);
        let outcome = fixtures.xunwind("script", &recording).arg("--no-inline").succeeds();
        let truths = trace.truths();
        let score = Score::new(&outcome, &truths);
        assert!(score.wrong == 0 && score.short > 0, "{target}: {score:#}");
        let mut whole = outcome.samples().into_iter().zip(truths).step_by(2);
        assert!(whole.all(|(sample, truth)| sample.addresses() == truth), "{target}");
    }
}

#[test]
fn a_missing_register_ends_the_stacks_that_need_it_with_that_reason() {
    for target in FAMILIES {
        let Patient { fixtures, trace, .. } = Patient::new(target);
        let mask = 1 << trace.machine.sp_slot | 1 << trace.machine.pc_slot;
        let recording = trace.recording_of(mask, trace.samples(100));
        let score = fixtures.score(&recording, &trace.truths());
        assert!(score.wrong == 0 && score.exact > 0 && score.short > 0, "{target}: {score:#}");
        let message = fixtures.xunwind("fold", &recording).succeeds().stderr;
        assert!(message.contains("a register is unknown"), "{target}: {message}");
    }
}
