//! AT&T syntax, as objdump and perf print it. The decoder's own formatter knows more of AVX-512
//! than Capstone does.

use crate::decode;
use crate::sheet::Mode;
use iced_x86::{Formatter, GasFormatter};
use xunwind_plugin_api::{Abi, Disassembly, Image};

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let instruction = decode::raw(Mode::of(abi), &image.bytes_at(address), address)?;
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_space_after_operand_separator(true);
    formatter.format(&instruction, &mut text);
    Some(Disassembly { length: instruction.len() as u8, text: text.into() })
}
