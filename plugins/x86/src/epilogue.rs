//! The end of a function that realigned its stack, where GCC's CFI is wrong.
//!
//! Such a function keeps its caller's stack pointer in a spare register, and its CFI finds the
//! saved registers through bp. Those rules are left standing after bp has been popped.

use crate::decode;
use crate::sheet::Mode;
use iced_x86::{Mnemonic, Register};
use xunwind_plugin_api::{Image, Site};

/// The most bytes from the start of `lea sp, [spare - n]` to the `ret`.
const MAX_DISTANCE: u64 = 6;

/// Whether a sample stands in `lea sp, [spare - n]; pop spare; ret`, whose `pop` is optional.
pub fn is_realigned_exit(mode: &Mode, image: &Image<'_>, site: &Site) -> bool {
    let decoded = |address| decode::raw(mode, &image.bytes_at(address), address);
    let starts_exit = |start: u64| {
        // `lea` with sp for its destination and a displacement of one byte.
        let bytes = image.bytes_at(start).as_slice().get(usize::from(mode.is_long())..)?;
        let [0x8d, 0x60..=0x67, ..] = bytes else { return None };
        let lea =
            decoded(start).filter(|lea| lea.op0_register().full_register() == Register::RSP)?;
        let next = decoded(lea.next_ip())?;
        let last = if next.mnemonic() == Mnemonic::Pop { decoded(next.next_ip())? } else { next };
        let is_spare = !matches!(lea.memory_base().full_register(), Register::RSP | Register::RBP);
        let is_inside = [start, next.ip(), last.ip()].contains(&site.address);
        (is_spare && is_inside && last.mnemonic() == Mnemonic::Ret).then_some(())
    };
    site.interrupted
        && (site.address.saturating_sub(MAX_DISTANCE)..=site.address)
            .any(|start| starts_exit(start).is_some())
}
