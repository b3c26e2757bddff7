//! Where qemu's gdb stub keeps each register, and how each processor makes a call.

use std::ops::Range;

/// Where a call leaves its return address.
#[derive(Clone, Copy)]
pub enum Link {
    Stack,
    Slot(usize),
}

#[derive(Clone)]
pub struct Cpu {
    /// Bytes in a register.
    pub word: usize,
    /// For each perf slot, its bytes among gdb's registers. The other slots are sampled as 0.
    pub slots: Vec<(usize, Range<usize>)>,
    pub link: Link,
    /// The slot through which millicode or a division routine is called.
    pub millicode_link: Option<usize>,
    /// Works out the slots that gdb has no register for.
    pub derive: fn(&mut [u64]),
    /// From a stored return address to the instruction where the caller resumes.
    pub return_offset: u64,
    /// The bits of a stored return address that are address.
    pub code_mask: u64,
    /// The most bytes from the last instruction before a callee's first to the return address.
    pub call_size: u64,
    /// Whether the kernel writes register windows to the stack before it takes a sample.
    pub has_windows: bool,
    /// Whether qemu gives its registers only to a debugger that has read their description.
    pub needs_description: bool,
}

impl Cpu {
    fn new(word: usize, link: Link, call_size: u64) -> Self {
        let slots = Vec::new();
        Self {
            word,
            slots,
            link,
            millicode_link: None,
            derive: |_| {},
            return_offset: 0,
            code_mask: !0,
            call_size,
            has_windows: false,
            needs_description: false,
        }
    }

    /// These slots are words that follow each other from gdb's byte `offset`.
    fn words(self, offset: usize, slots: impl IntoIterator<Item = usize>) -> Self {
        let size = self.word;
        self.cells(offset, size, slots)
    }

    fn cells(mut self, offset: usize, size: usize, slots: impl IntoIterator<Item = usize>) -> Self {
        let ranges = (offset..).step_by(size).map(|start| start..start + size);
        self.slots.extend(slots.into_iter().zip(ranges));
        self
    }

    pub fn x86_64() -> Self {
        Self::new(8, Link::Stack, 15).words(0, (0..8).chain(16..24).chain([8])).cells(136, 4, 9..12)
    }

    pub fn i386() -> Self {
        Self::new(4, Link::Stack, 15).words(0, [0, 2, 3, 1, 7, 6, 4, 5]).words(32, 8..16)
    }

    pub fn m68k() -> Self {
        Self::new(4, Link::Stack, 10).words(0, 0..18)
    }

    pub fn arm() -> Self {
        Self { code_mask: !1, ..Self::new(4, Link::Slot(14), 4).words(0, 0..16) }
    }

    pub fn arm64() -> Self {
        Self::new(8, Link::Slot(30), 4).words(0, 0..33)
    }

    pub fn sparc(word: usize) -> Self {
        let pc = if word == 8 { 512 } else { 272 };
        let cpu = Self::new(word, Link::Slot(15), 4).words(0, 0..16).words(pc, [17, 18]);
        Self { return_offset: 8, has_windows: true, ..cpu }
    }

    /// The floating-point slots stay 0: a real kernel fills them with stale values.
    pub fn s390(code_mask: u64) -> Self {
        Self { code_mask, ..Self::new(8, Link::Slot(14), 6).words(0, [32, 33]).words(16, 0..16) }
    }

    pub fn powerpc(word: usize) -> Self {
        let nip = 32 * word;
        let cpu = Self::new(word, Link::Slot(36), 4).words(0, 0..32).words(nip, [32, 33]);
        Self { needs_description: true, ..cpu.words(nip + 2 * word + 4, [36, 35]) }
    }

    /// The processors whose slot 0 is the PC, which is gdb's register number `pc`.
    pub fn pc_first(word: usize, link: usize, pc: usize, call_size: u64) -> Self {
        Self::new(word, Link::Slot(link), call_size).words(word, 1..32).words(pc * word, [0])
    }

    /// qemu 7.2 gives the PC as register 33, and takes it as register 32.
    pub fn loongarch() -> Self {
        Self::pc_first(8, 1, 32, 4).words(33 * 8, [0])
    }

    pub fn alpha() -> Self {
        let cpu = Self::new(8, Link::Slot(26), 4).words(0, 0..31).words(64 * 8, [32]);
        Self { millicode_link: Some(23), ..cpu }
    }

    /// Slot 0 is the status word, and slots 33 and 34 are the instruction address offset queue.
    pub fn hppa() -> Self {
        let cpu =
            Self::new(4, Link::Slot(2), 8).words(0, 0..32).words(33 * 4, [33]).words(35 * 4, [34]);
        let derive = |slots: &mut [u64]| {
            // qemu leaves out the bits that are always set in user mode.
            slots[0] |= 0x4_000f;
            let is_nullified = slots[0] >> 21 & 1 == 1;
            slots[32] = slots[if is_nullified { 34 } else { 33 }] & !3;
        };
        Self { millicode_link: Some(31), derive, code_mask: !3, ..cpu }
    }

    pub fn mips(word: usize) -> Self {
        Self::pc_first(word, 31, 37, 8)
    }
}
