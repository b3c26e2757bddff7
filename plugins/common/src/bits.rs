//! Fields of an instruction word.

/// Bits `high` down to `low` of `word`, both included, as manuals number them.
pub const fn field(word: u32, high: u32, low: u32) -> u32 {
    (word << (31 - high)) >> (31 - high + low)
}

/// The same bits, as a two's complement number.
pub const fn signed_field(word: u32, high: u32, low: u32) -> i64 {
    sign_extend(field(word, high, low) as u64, high - low + 1)
}

/// Whether bit `n` is set.
pub const fn bit(word: u32, n: u32) -> bool {
    word >> n & 1 != 0
}

/// The low `width` bits of `value`, as a two's complement number.
pub const fn sign_extend(value: u64, width: u32) -> i64 {
    ((value << (64 - width)) as i64) >> (64 - width)
}

/// The numbers of the bits that are set, from the lowest: the registers in a list.
pub fn set_bits(mask: u32) -> impl DoubleEndedIterator<Item = u16> {
    (0..32).filter(move |&n| bit(mask, n.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_reach_both_ends_of_the_word() {
        assert_eq!(field(0x8765_4321, 31, 0), 0x8765_4321);
        assert_eq!(field(0x8765_4321, 11, 4), 0x32);
        assert_eq!(signed_field(0x8765_4321, 31, 28), -8);
        assert_eq!(signed_field(0x8765_4321, 3, 0), 1);
        assert_eq!(set_bits(0x8000_0005).collect::<Vec<_>>(), [0, 2, 31]);
    }
}
