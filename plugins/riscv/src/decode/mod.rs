//! Decodes RISC-V into neutral operations. Instructions are little-endian whatever the data is.

mod compressed;
mod full;

use crate::sheet::ZERO;
use xunwind_plugin_api::{Abi, Image, Instruction, read_uint};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{field, sign_extend};

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let bytes = image.bytes_at(address);
    let decoded = match bytes.first()? {
        // Longer than any that a standard extension defines.
        first if first & 0x1f == 0x1f => return None,
        first if first & 3 == 3 => full::decode(read_uint(&bytes, 4, false)? as u32, address),
        _ => compressed::decode(read_uint(&bytes, 2, false)? as u32, address, abi.elf.is_64),
    };
    Some(decoded.with_zero_register(ZERO))
}

/// A scattered immediate. Each piece is bits `high` to `low` of the word, and their place in it.
fn gather(word: u32, pieces: &[(u32, u32, u32)]) -> i64 {
    pieces.iter().map(|&(high, low, place)| i64::from(field(word, high, low)) << place).sum()
}

/// The same, where the first piece is the sign.
fn gather_signed(word: u32, pieces: &[(u32, u32, u32)]) -> i64 {
    let (high, low, place) = pieces[0];
    sign_extend(gather(word, pieces) as u64, place + high - low + 1)
}
