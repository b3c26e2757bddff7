//! The three ways to say where code is. A mapping turns the first into the second, and a binary's
//! segments turn that into the third.

macro_rules! address_type {
    ($(#[$comment:meta])* $name:ident) => {
        $(#[$comment])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u64);

        // Addresses come from untrusted input, so their arithmetic wraps.
        impl std::ops::Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0.wrapping_add(distance))
            }
        }

        impl std::ops::Sub<u64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, distance: u64) -> Self {
                Self(self.0.wrapping_sub(distance))
            }
        }

        impl std::ops::Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, start: Self) -> u64 {
                self.0.wrapping_sub(start.0)
            }
        }

        impl std::fmt::LowerHex for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

address_type! {
    /// An address in a running process or kernel.
    ProcessAddress
}

impl ProcessAddress {
    /// The `size` bytes from here on, or as many as there are addresses for.
    pub fn span(self, size: u64) -> std::ops::Range<Self> {
        self..Self(self.0.saturating_add(size))
    }
}

address_type! {
    /// An offset in a mapped file, which is the same in every process. Code that has no file, such as
    /// the kernel's or a JIT compiler's, has its own address as its offset.
    FileOffset
}

address_type! {
    /// An address as a binary states it: in its symbols, its CFI and its debug information.
    ElfAddress
}
