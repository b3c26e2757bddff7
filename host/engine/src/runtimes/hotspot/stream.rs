//! HotSpot's compressed streams, whose integers have the UNSIGNED5 encoding of Pack200.

/// A byte from here up is followed by another, unless it is the fifth.
const FIRST_HIGH_BYTE: u8 = 192;
const MAX_BYTES: u32 = 5;
const DIGIT_BITS: u32 = 6;

pub struct Stream<'a> {
    pub rest: &'a [u8],
    /// What has been added to each byte. From JDK 20 on that is 1, so that none is 0.
    pub bias: u8,
}

impl Stream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum: u32 = 0;
        for index in 0..MAX_BYTES {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.bias)?) << (DIGIT_BITS * index));
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// Bit 0 is the sign.
    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|value| (value >> 1) as i32 ^ -((value & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_read_with_and_without_the_bias() {
        let mut old = Stream { rest: &[5, 191, 192, 0, 200, 2, 3], bias: 0 };
        assert_eq!([(); 4].map(|()| old.unsigned()), [5, 191, 192, 328].map(Some));
        assert_eq!((old.signed(), old.unsigned()), (Some(-2), None));
        let mut new = Stream { rest: &[6, 191, 192, 1, 0], bias: 1 };
        assert_eq!([(); 4].map(|()| new.unsigned()), [Some(5), Some(190), Some(191), None]);
    }
}
