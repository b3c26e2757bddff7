//! One block of bytes serves as the index, the table that it points into, and the code.
#![no_main]

use std::sync::LazyLock;
use xunwind_arch_arm::Arm;
use xunwind_plugin_api::{Architecture, Sheet, Stage};
use xunwind_plugin_common::testing::{TestImage, caller, interrupted};

const START: u64 = 0x100;
static SHEET: LazyLock<Sheet> = LazyLock::new(Arm::sheet);

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [flags, index_size, offset, bytes @ ..] = data else { return };
    let (index, rest) = bytes.split_at(bytes.len().min(usize::from(*index_size)));
    let image = if flags & 1 == 0 { TestImage::little_endian() } else { TestImage::big_endian() };
    let image = image.bytes(START, index).named(".ARM.exidx");
    let image = image.bytes(START + index.len() as u64, rest);
    let address = START + 2 * u64::from(*offset);
    for mut site in [caller(address), interrupted(address)] {
        site.mode_bit = flags & 2 != 0;
        image.rules::<Arm>(&SHEET.abis[0], site, Stage::WITHOUT_CFI);
    }
});
