//! Returns around which CFI is wrong.
//!
//! A function that realigned its stack keeps its caller's stack pointer in a spare register, and
//! GCC's CFI finds the saved registers through bp. Those rules are left standing after bp has been
//! popped.

use crate::decode;
use crate::sheet::Mode;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};
use xunwind_plugin_api::{Image, Site};

/// The most bytes from the start of `lea sp, [spare - n]` to the `ret`.
const MAX_DISTANCE: u64 = 6;

/// Whether a sample stands in `lea sp, [spare - n]; pop spare; ret`, whose `pop` is optional.
pub fn is_realigned_exit(mode: &Mode, image: &Image<'_>, site: &Site) -> bool {
    let mut starts = site.address.saturating_sub(MAX_DISTANCE)..=site.address;
    site.interrupted
        && starts.any(|start| {
            realigned_exit(mode, image, start)
                .is_some_and(|addresses| addresses.contains(&site.address))
        })
}

/// The addresses of the instructions of such an exit, if one starts at `start`. Without a `pop`, the
/// last two are the same.
fn realigned_exit(mode: &Mode, image: &Image<'_>, start: u64) -> Option<[u64; 3]> {
    let decoded = |address| decode::raw(mode, &image.bytes_at(address), address);
    let prefix_size = usize::from(mode.is_long());
    let bytes = image.bytes_at(start).as_slice().get(prefix_size..)?;
    // `lea` with sp for its destination and a displacement of one byte.
    let [0x8d, 0x60..=0x67, ..] = bytes else { return None };
    let lea = decoded(start).filter(|lea| lea.op0_register().full_register() == Register::RSP)?;
    let next = decoded(lea.next_ip())?;
    let last = if next.mnemonic() == Mnemonic::Pop { decoded(next.next_ip())? } else { next };
    let is_spare = !matches!(lea.memory_base().full_register(), Register::RSP | Register::RBP);
    (is_spare && last.mnemonic() == Mnemonic::Ret).then_some([start, next.ip(), last.ip()])
}

/// Whether the i386 function at `start` returns a structure, and so pops its hidden argument.
pub fn pops_result_pointer(mode: &Mode, image: &Image<'_>, start: u64) -> bool {
    const RET_4: [u8; 3] = [0xc2, 4, 0];
    let first_return = || {
        let function =
            image.function_at(start).into_option().filter(|function| function.start == start)?;
        let size = usize::try_from(function.end.checked_sub(start)?).ok()?;
        let bytes = image.bytes_at(start).as_slice().get(..size)?;
        // Searching the bytes is far cheaper than decoding them, and rules out most functions.
        if !bytes.windows(3).any(|window| window == RET_4) {
            return None;
        }
        let mut code = Decoder::new(32, bytes, DecoderOptions::NONE).into_iter();
        code.find(|raw| raw.mnemonic() == Mnemonic::Ret)
    };
    !mode.is_long()
        && first_return().is_some_and(|ret| ret.op_count() == 1 && ret.immediate16() == 4)
}

/// Whether a sample stands just after a call to such a function. LLVM's CFI does not show the pop.
pub fn follows_popping_call(mode: &Mode, image: &Image<'_>, site: &Site) -> bool {
    let callee = || decode::call_before(mode, image, site.address)?.target.into_option();
    site.interrupted
        && !mode.is_long()
        && callee().is_some_and(|callee| pops_result_pointer(mode, image, callee))
}
