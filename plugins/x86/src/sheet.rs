//! The data sheet of x86-64, x32 and i386.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, DataModel, ElfKind, Evidence, Layout, RSome, Register, Rule,
    Sheet, ThreadLocals, Value,
};

const EM_386: u16 = 3;
const EM_X86_64: u16 = 62;

/// How one processor mode numbers its registers.
#[derive(Debug)]
pub struct Mode {
    /// Bytes in a register, and in a stack slot.
    pub word: i64,
    /// The columns of the general registers, in the order in which instructions encode them.
    pub general: &'static [Column],
    pub sp: Column,
    pub bp: Column,
    pub ip: Column,
    /// The base of the segment that holds thread-local storage.
    pub thread_pointer: Column,
}

/// x86-64 and x32.
pub const LONG: Mode = Mode {
    word: 8,
    general: &[0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15],
    sp: 7,
    bp: 6,
    ip: 16,
    thread_pointer: 58,
};

/// i386.
pub const PROTECTED: Mode =
    Mode { word: 4, general: &[0, 1, 2, 3, 4, 5, 6, 7], sp: 4, bp: 5, ip: 8, thread_pointer: 94 };

impl Mode {
    pub fn of(abi: &Abi) -> &'static Self {
        if abi.register_size == 8 { &LONG } else { &PROTECTED }
    }

    pub fn is_long(&self) -> bool {
        self.word == 8
    }

    /// The rule of code that has pushed this many words since it was called.
    pub fn after_pushes(&self, evidence: Evidence, pushes: i64) -> Rule {
        let cfa = Value::register(self.sp).plus((pushes + 1) * self.word);
        Rule::new(evidence, cfa, Value::at_cfa(-self.word))
    }

    /// The rule of a function between its `push bp` and `mov bp, sp`, guarded to hold only there.
    pub fn just_pushed(&self) -> Rule {
        let (top, bp) = (Value::register(self.sp).load(), Value::register(self.bp));
        self.after_pushes(Evidence::FRAME_POINTER, 1).only_if(top, bp, !0)
    }

    /// The rules of a caller that has pushed one word, to align the stack or to link a frame.
    pub fn in_trampoline(&self) -> Vec<Rule> {
        let (sp, bp) = (Value::register(self.sp), Value::register(self.bp));
        vec![self.frame_pointer().only_if(sp, bp, !0), self.after_pushes(Evidence::STUB, 1)]
    }

    /// The rule of a function past its `push bp; mov bp, sp`.
    pub fn frame_pointer(&self) -> Rule {
        let cfa = Value::register(self.bp).plus(2 * self.word);
        Rule::new(Evidence::FRAME_POINTER, cfa, Value::at_cfa(-self.word))
            .recover(self.bp, Value::at_cfa(-2 * self.word))
            .losing_others()
    }
}

pub fn sheet() -> Sheet {
    let abis = vec![x86_64(), x32(), i386()];
    Sheet { name: "x86".into(), abis: abis.into(), ..Sheet::default() }
}

/// Slots 0 to 15. The first nine seed `columns`; no unwind needs the flags or the selectors.
fn first_slots(columns: [Column; 9]) -> impl Iterator<Item = Register> {
    let general = "ax bx cx dx si di bp sp ip".split(' ').zip(columns).zip(0..);
    let general = general.map(|((name, column), slot)| Register::new(slot, name, column));
    general.chain(Register::run(9, "flags cs ss ds es fs gs", None))
}

fn abi(name: &str, elf: ElfKind, mode: &Mode, layout: Layout) -> Abi {
    Abi {
        name: name.into(),
        elf,
        register_size: mode.word as u8,
        layouts: vec![Layout { sp_slot: 7, pc_slot: 8, ..layout }].into(),
        sp_column: mode.sp,
        return_column: mode.ip,
        // GCC does not note a `pop` in the CFI, and no compiler saves registers in the red zone.
        popped_below_sp: true,
        frame_pointer: RSome(mode.frame_pointer()),
        ..Abi::default()
    }
}

fn x86_64() -> Abi {
    let registers = first_slots([0, 3, 2, 1, 4, 5, 6, 7, 16]);
    let numbered = Register::run(16, "r8 r9 r10 r11 r12 r13 r14 r15", Some(8));
    let layout = Layout {
        registers: registers.chain(numbered).collect(),
        // A 64-bit kernel refuses ds, es, fs and gs.
        full_mask: 0xff_0fff,
        minimal_mask: 0xf0_01c2,
        ..Layout::default()
    };
    Abi {
        calls: CallingConvention {
            preserved: vec![3, 6, 12, 13, 14, 15].into(),
            arguments: vec![5, 4, 1, 2, 8, 9].into(),
            result: RSome(0),
        },
        data: DataModel {
            // R_X86_64_64, GLOB_DAT, JUMP_SLOT, RELATIVE
            address_relocations: vec![1, 6, 7, 8].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: LONG.thread_pointer,
                below_pointer: true,
                offset_relocation: 18,
                module_relocation: 16,
                descriptor_relocation: RSome(36),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..abi("x86-64", ElfKind::new(&[EM_X86_64], true), &LONG, layout)
    }
}

fn x32() -> Abi {
    Abi { name: "x32".into(), elf: ElfKind::new(&[EM_X86_64], false), ..x86_64() }
}

fn i386() -> Abi {
    let layout = Layout {
        registers: first_slots([0, 3, 1, 2, 6, 7, 5, 4, 8]).collect(),
        full_mask: 0xffff,
        minimal_mask: 0x1f2,
        ..Layout::default()
    };
    Abi {
        calls: CallingConvention {
            preserved: vec![3, 5, 6, 7].into(),
            arguments: vec![].into(),
            result: RSome(0),
        },
        data: DataModel {
            // R_386_32, GLOB_DAT, JMP_SLOT, RELATIVE
            address_relocations: vec![1, 6, 7, 8].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: PROTECTED.thread_pointer,
                below_pointer: true,
                offset_relocation: 14,
                module_relocation: 35,
                descriptor_relocation: RSome(41),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..abi("i386", ElfKind::new(&[EM_386], false), &PROTECTED, layout)
    }
}
