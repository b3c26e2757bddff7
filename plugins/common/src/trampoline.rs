//! Recognising a signal trampoline by its instructions.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Value, read_uint};

/// The byte order of instructions, which need not be that of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// The least significant byte comes first.
    Little,
    /// The most significant byte comes first.
    Big,
}

impl ByteOrder {
    /// The order of a binary's data.
    pub fn of(image: &Image<'_>) -> Self {
        if image.big_endian() { Self::Big } else { Self::Little }
    }
}

/// One instruction of a trampoline, or any other run of up to 8 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    size: u8,
    value: u64,
    mask: u64,
}

impl Pattern {
    /// `size` bytes that read as `value`.
    pub const fn new(size: u8, value: u64) -> Self {
        Self { size, value, mask: !0 }
    }

    /// A 32-bit instruction.
    pub const fn word(value: u32) -> Self {
        Self::new(4, value as u64)
    }

    /// A 16-bit instruction.
    pub const fn half(value: u16) -> Self {
        Self::new(2, value as u64)
    }

    /// The same, whatever these bits hold.
    pub const fn ignoring(self, bits: u64) -> Self {
        Self { mask: self.mask & !bits, ..self }
    }
}

/// How many of the `sequence`'s instructions have run, if `site` stands in it.
///
/// A handler returns to the first instruction. A sample may land on any of them, and after the
/// last one while the kernel serves the system call; but that address may as well start the next
/// function, so it counts only where no function is known to start.
pub fn position(
    image: &Image<'_>,
    site: &Site,
    sequence: &[Pattern],
    order: ByteOrder,
) -> Option<usize> {
    let mut start = site.address;
    for (done, pattern) in sequence.iter().enumerate() {
        if matches(image, start, sequence, order) {
            return Some(done);
        }
        if !site.interrupted {
            return None;
        }
        start = start.checked_sub(pattern.size.into())?;
    }
    let after = matches(image, start, sequence, order)
        && image.function_at(site.address).into_option().is_none_or(|f| f.start != site.address);
    after.then_some(sequence.len())
}

/// The site of the next instruction, if this one is a landing pad. Where indirect branches are
/// checked, a trampoline starts with one, and a handler returns to that.
pub fn past_landing_pad(image: &Image<'_>, site: &Site, pad: Pattern, order: ByteOrder) -> Site {
    let size = if matches(image, site.address, &[pad], order) { pad.size } else { 0 };
    Site { address: site.address.saturating_add(size.into()), ..*site }
}

/// Whether `sequence` stands at `address`.
pub fn matches(image: &Image<'_>, address: u64, sequence: &[Pattern], order: ByteOrder) -> bool {
    let mut bytes = image.bytes_at(address).as_slice();
    sequence.iter().all(|pattern| {
        let size = pattern.size.into();
        let word = read_uint(bytes, size, order == ByteOrder::Big);
        bytes = bytes.get(size..).unwrap_or_default();
        word.is_some_and(|word| (word ^ pattern.value) & pattern.mask == 0)
    })
}

/// Guards the rule of a signal frame whose trampoline cannot be read. The frame has a `siginfo` at
/// `offset` from the stack pointer and then a `ucontext`, and the kernel fills in both.
pub fn only_with_siginfo(rule: Rule, abi: &Abi, offset: i64) -> Rule {
    const SIGINFO_SIZE: i64 = 128;
    const SIGNAL_NUMBERS: u64 = 0x7f;
    const STACK_FLAGS: u64 = 0x8000_0003;
    let (info, zero) = (Value::register(abi.sp_column).plus(offset), Value::constant(0));
    let context = |words| info.plus(SIGINFO_SIZE + words * i64::from(abi.register_size)).load();
    // The signal's number and errno; uc_flags; uc_link; the alternate stack's flags.
    rule.only_if(info.load(), zero, !SIGNAL_NUMBERS)
        .only_if(context(0), zero, !0)
        .only_if(context(1), zero, !0)
        .only_if(context(3), zero, 0xffff_ffff & !STACK_FLAGS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestImage, caller, interrupted};

    #[test]
    fn a_sample_may_stand_anywhere_and_a_caller_only_at_the_start() {
        let sequence = [Pattern::word(0x11), Pattern::word(0x2200).ignoring(0xff)];
        let view = TestImage::big_endian().words(0x100, &[0, 0x11, 0x2234, 0, 0]);
        let at = |view: &TestImage, site| position(&view.image(), &site, &sequence, ByteOrder::Big);
        let sampled = [0x100, 0x104, 0x108, 0x10c, 0x110].map(|a| at(&view, interrupted(a)));
        assert_eq!(sampled, [None, Some(0), Some(1), Some(2), None]);
        assert_eq!([0x104, 0x108].map(|a| at(&view, caller(a))), [Some(0), None]);
        assert_eq!(at(&view.function("next", 0x10c, 0x114), interrupted(0x10c)), None);
    }
}
