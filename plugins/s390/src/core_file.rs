//! s390's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, CoreRegister, FloatRegister, NoteField, SingleFormat};

const NT_FPREGSET: u32 = 2;
/// The floating-point registers in the order of their DWARF numbers, from 16.
const FLOATING: [u16; 16] = [0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15];

/// The PSW's mask and address, r0 to r15, the access registers and orig_r2.
pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    if !abi.elf.is_64 {
        // The alignment of the PSW pads the note to a multiple of 8 bytes.
        return vec![CoreLayout {
            prstatus_size: 224,
            ..CoreLayout::new(abi, 35, 1).with(2, 0..16)
        }];
    }
    let mut layout = CoreLayout::new(abi, 27, 1).with(2, 0..16);
    // Leaf functions save general registers in these. A control word comes before them.
    for (column, number) in (16..).zip(FLOATING) {
        let field = NoteField { note: NT_FPREGSET, offset: 8 + 8 * number, size: 8 };
        layout.registers.push(CoreRegister { column, field });
    }
    vec![layout]
}

/// f0 to f15. A callee preserves f8 to f15, or in 31-bit code f4 and f6.
pub fn float_registers(abi: &Abi) -> Vec<FloatRegister> {
    let in_note = |(column, number): (u16, u16)| {
        let is_preserved = if abi.elf.is_64 { number >= 8 } else { number == 4 || number == 6 };
        let bank = FloatRegister::bank(NT_FPREGSET, 8 + 8 * number, 8, [column]);
        let bank =
            bank.map(|register| FloatRegister { single: SingleFormat::HIGH_BITS, ..register });
        bank.map(move |register| register.preserved_if(is_preserved))
    };
    (16..).zip(FLOATING).flat_map(in_note).collect()
}
