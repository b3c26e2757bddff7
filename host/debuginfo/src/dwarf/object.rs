//! Where the bits of a value are: in a process's memory, or put together from pieces.

use std::rc::Rc;

/// A process's memory, with the constants of its files.
pub trait ProcessMemory {
    /// Up to `size` bytes. It ends early where the memory is not at hand.
    fn read(&self, address: u64, size: usize) -> Vec<u8>;
}

/// Bits in the order of memory, where a byte's first bit is its most significant on a big-endian
/// machine and its least significant otherwise. DWARF counts so. `None` is a bit that is not known.
pub type Bits = Vec<Option<bool>>;

#[derive(Clone)]
pub enum Object {
    At(u64),
    /// The bits from a byte on.
    Pieces(Rc<Bits>, u64),
}

impl Object {
    /// The part that starts `offset` bytes into it.
    pub fn part(&self, offset: u64) -> Self {
        match self {
            Self::At(address) => Self::At(address.wrapping_add(offset)),
            Self::Pieces(bits, start) => Self::Pieces(bits.clone(), start.saturating_add(offset)),
        }
    }
}

/// Reads objects in a process's byte order.
#[derive(Clone, Copy)]
pub struct ObjectReader<'a> {
    pub memory: &'a dyn ProcessMemory,
    pub big_endian: bool,
}

impl ObjectReader<'_> {
    pub fn bits_of_bytes(self, bytes: &[u8]) -> Bits {
        bytes.iter().flat_map(|&byte| self.bits_of_integer(byte.into(), 8)).collect()
    }

    /// The low `width` bits of an integer, which are at most 128.
    pub fn bits_of_integer(self, value: u128, width: u64) -> impl Iterator<Item = Option<bool>> {
        let big_endian = self.big_endian;
        let shifts =
            (0..width).map(move |index| if big_endian { width - 1 - index } else { index });
        shifts.map(move |shift| Some(value.checked_shr(shift as u32)? & 1 != 0))
    }

    /// `count` bits of an object, from its bit `first` on.
    pub fn bits(self, object: &Object, first: u64, count: u64) -> Bits {
        let skip = (first % 8) as usize;
        let mut bits: Bits = match object.part(first / 8) {
            Object::At(address) => {
                let bytes = self.memory.read(address, (skip + count as usize).div_ceil(8));
                self.bits_of_bytes(&bytes).into_iter().skip(skip).collect()
            }
            Object::Pieces(bits, start) => {
                let from = usize::try_from(start.saturating_mul(8)).unwrap_or(usize::MAX);
                bits.iter().copied().skip(from.saturating_add(skip)).take(count as usize).collect()
            }
        };
        bits.resize(count as usize, None);
        bits
    }

    /// The unsigned integer in `width` bits of an object, if all are known and they are at most 128.
    pub fn bit_field(self, object: &Object, first: u64, width: u64) -> Option<u128> {
        if width > 128 {
            return None;
        }
        // Nearly all values are whole bytes in memory, and taking those apart is slow.
        if let (&Object::At(address), 0, 0) = (object, first, width % 8) {
            let size = width as usize / 8;
            let mut bytes = self.memory.read(address, size);
            if !self.big_endian {
                bytes.reverse();
            }
            let value = bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte));
            return (bytes.len() == size).then_some(value);
        }
        let mut bits = self.bits(object, first, width);
        if !self.big_endian {
            bits.reverse();
        }
        bits.into_iter().try_fold(0, |value, bit| Some(value << 1 | u128::from(bit?)))
    }

    /// The unsigned integer in the first `size` bytes of an object.
    pub fn integer(self, object: &Object, size: u64) -> Option<u128> {
        self.bit_field(object, 0, size.checked_mul(8)?)
    }

    /// Up to `size` bytes of an object. They end at the first that is not known.
    pub fn bytes(self, object: &Object, size: usize) -> Vec<u8> {
        match object {
            Object::At(address) => self.memory.read(*address, size),
            Object::Pieces(..) => {
                let byte = |offset| Some(self.integer(&object.part(offset), 1)? as u8);
                (0..size as u64).map_while(byte).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl ProcessMemory for [u8; 3] {
        fn read(&self, address: u64, size: usize) -> Vec<u8> {
            self.iter().copied().skip(address as usize).take(size).collect()
        }
    }

    #[test]
    fn bit_fields_follow_the_byte_order_and_end_with_the_memory() {
        let memory = &[0x12, 0x34, 0x56];
        for (big_endian, word, field) in [(false, 0x3412, 0x41), (true, 0x1234, 0x23)] {
            let reader = ObjectReader { memory, big_endian };
            let pieces = Object::Pieces(Rc::new(reader.bits_of_bytes(memory)), 0);
            for object in [Object::At(0), pieces] {
                assert_eq!(reader.integer(&object, 2), Some(word));
                assert_eq!(reader.bit_field(&object, 4, 8), Some(field));
                assert_eq!(reader.integer(&object.part(2), 2), None);
            }
        }
    }
}
