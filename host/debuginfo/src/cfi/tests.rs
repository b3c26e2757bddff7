//! Our rows against gimli's, on the CFI of the test program itself.

use super::*;
use crate::elf::ElfFile;
use gimli::UnwindSection;
use xunwind_plugin_api::{Abi, Leb128Opcode, Value};

fn own_cfi() -> (ElfFile, Placed) {
    let file = ElfFile::open(&std::env::current_exe().unwrap()).unwrap();
    let section = file.section(".eh_frame").unwrap();
    let data = Placed { address: section.address, bytes: section.bytes().clone() };
    (file, data)
}

#[test]
fn rows_agree_with_gimli() {
    let (file, data) = own_cfi();
    let header = file
        .section(".eh_frame_hdr")
        .map(|header| Placed { address: header.address, bytes: header.bytes().clone() });
    let ours = [header, None].map(|header| {
        FrameSection::new(
            SectionKind::EhFrame,
            data.clone(),
            header,
            file.big_endian,
            file.pointer_size(),
        )
    });
    let theirs = gimli::EhFrame::new(&data.bytes, gimli::NativeEndian);
    let bases = gimli::BaseAddresses::default().set_eh_frame(data.address);
    let (mut entries, mut context) = (theirs.entries(&bases), gimli::UnwindContext::new());
    let mut compared = 0;
    while let Ok(Some(entry)) = entries.next()
        && compared < 20_000
    {
        let gimli::CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(gimli::EhFrame::cie_from_offset).unwrap();
        let mut table = fde.rows(&theirs, &bases, &mut context).unwrap();
        while let Ok(Some(expected)) = table.next_row()
            && expected.start_address() < expected.end_address()
        {
            let address = expected.end_address() - 1;
            let fde = ours[compared % 2].fde_at(address).unwrap().unwrap();
            let row = fde.row(address, &Abi::default(), &[]).unwrap();
            if let gimli::CfaRule::RegisterAndOffset { register, offset } = *expected.cfa() {
                assert_eq!(row.cfa, CfaRule::Offset { column: register.0, offset });
            }
            for (register, rule) in expected.registers() {
                if let gimli::RegisterRule::Offset(offset) = *rule {
                    assert_eq!(
                        row.rule(register.0),
                        Some(RegisterRule::Value(Value::at_cfa(offset)))
                    );
                }
            }
            assert!(row.registers.len() <= expected.registers().count() + 1);
            compared += 1;
        }
    }
    assert!(compared > 1000);
}

/// A B-key CIE with the CFA in column 31, and an FDE for 0x1000..0x1010 with these instructions.
fn section_with(instructions: &[u8]) -> FrameSection {
    let cie = [&[0, 0, 0, 0, 1][..], b"zRB\0", &[4, 0x78, 30, 1, 0x03, 0x0c, 31, 0]].concat();
    let fields = [cie.len() as u32 + 8, 0x1000, 0x10].map(u32::to_le_bytes).concat();
    let fde = [&fields[..], &[0], instructions].concat();
    let sized = |entry: &[u8]| [&(entry.len() as u32).to_le_bytes(), entry].concat();
    let data = Placed { address: 0, bytes: [sized(&cie), sized(&fde)].concat().into() };
    FrameSection::new(SectionKind::EhFrame, data, None, false, 8)
}

fn row(section: &FrameSection, address: u64) -> Row<'_> {
    let opcodes = [Leb128Opcode { opcode: 0x2b, operands: 2 }];
    section.fde_at(address).unwrap().unwrap().row(address, &Abi::default(), &opcodes).unwrap()
}

#[test]
fn what_gimli_refuses_is_read() {
    // GNU_negative_offset_extended, and deeply nested states.
    let section =
        section_with(&[&[0x2f, 19, 2][..], &[0x0a; 6], &[0x0e, 32, 0x41], &[0x0b; 6]].concat());
    assert_eq!(row(&section, 0x1000).cfa, CfaRule::Offset { column: 31, offset: 32 });
    assert_eq!(row(&section, 0x1004).cfa, CfaRule::Offset { column: 31, offset: 0 });
    assert_eq!(row(&section, 0x1004).rule(19), Some(RegisterRule::Value(Value::at_cfa(16))));
    assert!(section.fde_at(0x1010).unwrap().is_none());
}

#[test]
fn a_vendor_opcode_is_skipped_with_its_leb128_operands() {
    // set_ra_state 2, -129; def_cfa_offset 32
    let section = section_with(&[0x2b, 2, 0xff, 0x7e, 0x0e, 32]);
    assert_eq!(row(&section, 0x1000).cfa, CfaRule::Offset { column: 31, offset: 32 });
    let fde = section.fde_at(0x1000).unwrap().unwrap();
    assert!(fde.row(0x1000, &Abi::default(), &[]).is_err());
}

#[test]
fn def_cfa_register_after_an_expression_takes_the_last_offset() {
    // def_cfa_offset 16; def_cfa_expression {breg31 8; deref}; then, an instruction apart:
    // def_cfa_register 29; the expression again and def_cfa_offset 48; def_cfa_register 31
    let expression = [0x0f, 3, 0x8f, 8, 0x06];
    let parts = [&[0x0e, 16][..], &expression, &[0x41, 0x0d, 29, 0x41], &expression];
    let section = section_with(&[&parts.concat()[..], &[0x0e, 48, 0x41, 0x0d, 31]].concat());
    assert_eq!(row(&section, 0x1004).cfa, CfaRule::Offset { column: 29, offset: 16 });
    assert_eq!(row(&section, 0x1008).cfa, CfaRule::Expression(&expression[2..]));
    assert_eq!(row(&section, 0x100c).cfa, CfaRule::Offset { column: 31, offset: 48 });
}

#[test]
fn a_vector_length_turns_expressions_into_offsets() {
    const VLENB: u16 = 0x1c22;
    let times_vlenb = [0x92, 0xa2, 0x38, 0, 0x1e, 0x22];
    // The CFA is sp + 48 + 2 * vlenb, and column 9 is saved at CFA - 16 - vlenb.
    let cfa = [&[0x0f, 13, 0x72, 0, 0x11, 48, 0x22, 0x11, 2][..], &times_vlenb].concat();
    let saved = [&[0x10, 9, 11, 0x11, 0x70, 0x22, 0x11, 0x7f][..], &times_vlenb].concat();
    let section = section_with(&[cfa, saved].concat());
    let row = row(&section, 0x1000);
    assert!(row.cfa_reads(VLENB) && !row.cfa_reads(46));
    let folded = row.assuming(VLENB, 32);
    assert_eq!(folded.cfa, CfaRule::Offset { column: 2, offset: 112 });
    assert_eq!(folded.rule(9), Some(RegisterRule::Value(Value::at_cfa(-48))));
}
