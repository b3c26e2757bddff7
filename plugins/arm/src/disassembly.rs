//! Capstone's modes for A32 and Thumb.

use crate::decode::{has_big_endian_code, thumb};
use crate::mode::Mode;
use capstone::{Arch, ExtraMode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let (mode, alignment, start) = match Mode::at(image, address) {
        Some(Mode::A32) => (capstone::Mode::Arm, 4, address),
        Some(Mode::Thumb) => {
            (capstone::Mode::Thumb, 2, thumb::it_before(image, address).unwrap_or(address))
        }
        None => return data(image, address),
    };
    let big_endian = has_big_endian_code(image);
    let with = |extra_modes| {
        Disassembler { arch: Arch::ARM, mode, extra_modes, big_endian, alignment }
            .in_context(image, start, address)
    };
    // Armv8 both added instructions and removed some.
    with(&[]).or_else(|| with(&[ExtraMode::V8]))
}

/// A literal or an entry of a jump table.
fn data(image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let is_data = |at| Mode::at(image, at).is_none();
    let fits = |&(size, _): &(u8, _)| {
        address.is_multiple_of(size.into()) && is_data(address | u64::from(size - 1))
    };
    let (size, directive) = [(4, ".word"), (2, ".short"), (1, ".byte")].into_iter().find(fits)?;
    let value = image.uint_at(address, size.into())?;
    Some(Disassembly { length: size, text: format!("{directive} {value:#x}").into() })
}
