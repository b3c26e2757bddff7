//! Our rows against gimli's, on the CFI of the test program itself.

use super::*;
use crate::images::elf::ElfFile;
use gimli::UnwindSection;
use xunwind_plugin_api::{Abi, Value};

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
        .map(|it| Placed { address: it.address, bytes: it.bytes().clone() });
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
            let row = fde.row(address, &Abi::default()).unwrap();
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

#[test]
fn what_gimli_refuses_is_read() {
    // A B-key CIE, then an FDE for 0x1000..0x1010 with GNU_negative_offset_extended and deep states.
    let cie = [&[0, 0, 0, 0, 1][..], b"zRB\0", &[4, 0x78, 30, 1, 0x03, 0x0c, 31, 0]].concat();
    let program = [&[0x2f, 19, 2][..], &[0x0a; 6], &[0x0e, 32, 0x41], &[0x0b; 6]].concat();
    let fields = [cie.len() as u32 + 8, 0x1000, 0x10].map(u32::to_le_bytes).concat();
    let fde = [&fields[..], &[0], &program].concat();
    let sized = |entry: &[u8]| [&(entry.len() as u32).to_le_bytes(), entry].concat();
    let data = Placed { address: 0, bytes: [sized(&cie), sized(&fde)].concat().into() };
    let section = FrameSection::new(SectionKind::EhFrame, data, None, false, 8);
    let row =
        |address| section.fde_at(address).unwrap().unwrap().row(address, &Abi::default()).unwrap();
    assert_eq!(row(0x1000).cfa, CfaRule::Offset { column: 31, offset: 32 });
    assert_eq!(row(0x1004).cfa, CfaRule::Offset { column: 31, offset: 0 });
    assert_eq!(row(0x1004).rule(19), Some(RegisterRule::Value(Value::at_cfa(16))));
    assert!(section.fde_at(0x1010).unwrap().is_none());
}
