//! Signal trampolines and the frames that the kernel builds for them.

use crate::sheet::{LONG, Mode, PROTECTED};
use xunwind_plugin_api::{Abi, Column, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `endbr64` or `endbr32`.
const LANDING_PAD: Pattern = Pattern::word(0xfa1e_0ff3).ignoring(0x0100_0000);

/// A 64-bit `struct sigcontext` starts with r8 to r15, di, si, bp, bx, dx, ax and cx. sp and ip follow.
const LONG_COLUMNS: [Column; 15] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, LONG.bp, 3, 1, 0, 2];

struct Trampoline {
    code: &'static [u8],
    /// Where a frame may stand in it. The last place is that of a sample inside the system call.
    places: &'static [Place],
}

struct Place {
    /// The offset from the start of the trampoline.
    offset: u64,
    /// The offset from the stack pointer to the saved registers.
    context: i64,
}

const fn place(offset: u64, context: i64) -> Place {
    Place { offset, context }
}

const LONG_TRAMPOLINES: &[Trampoline] = &[
    // mov rax, 15; syscall
    Trampoline {
        code: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
        places: &[place(0, 40), place(7, 40), place(9, 40)],
    },
    // mov eax, 15; syscall
    Trampoline {
        code: b"\xb8\x0f\0\0\0\x0f\x05",
        places: &[place(0, 40), place(5, 40), place(7, 40)],
    },
    // x32 has its own system call, and 32-bit fields before the registers.
    Trampoline {
        code: b"\x48\xc7\xc0\x01\x02\0\x40\x0f\x05",
        places: &[place(0, 24), place(7, 24), place(9, 24)],
    },
    Trampoline {
        code: b"\xb8\x01\x02\0\x40\x0f\x05",
        places: &[place(0, 24), place(5, 24), place(7, 24)],
    },
];

const PROTECTED_TRAMPOLINES: &[Trampoline] = &[
    // pop eax; mov eax, 119; int 0x80
    Trampoline {
        code: b"\x58\xb8\x77\0\0\0\xcd\x80",
        places: &[place(0, 4), place(1, 0), place(6, 0), place(8, 0)],
    },
    // mov eax, 173; int 0x80
    Trampoline {
        code: b"\xb8\xad\0\0\0\xcd\x80",
        places: &[place(0, 160), place(5, 160), place(7, 160)],
    },
];

/// The rule at a site in a trampoline.
pub fn rule(mode: &Mode, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let site = &trampoline::past_landing_pad(image, site, LANDING_PAD, ByteOrder::Little);
    let trampolines = if mode.is_long() { LONG_TRAMPOLINES } else { PROTECTED_TRAMPOLINES };
    trampolines.iter().find_map(|Trampoline { code, places }| {
        let places = if site.interrupted { places } else { &places[..1] };
        let place = places.iter().find(|place| {
            image.bytes_at(site.address.wrapping_sub(place.offset)).starts_with(code)
        })?;
        // The address after the trampoline may also be the start of the next function.
        let starts_function = || {
            image.function_at(site.address).into_option().is_some_and(|f| f.start == site.address)
        };
        let is_inside = place.offset < code.len() as u64 || !starts_function();
        is_inside.then(|| frame(mode, place.context))
    })
}

/// The rule of a signal frame whose `struct sigcontext` lies at `context` from the stack pointer.
fn frame(mode: &Mode, context: i64) -> Rule {
    let at = |offset| Value::register(mode.sp).plus(context + offset);
    if mode.is_long() {
        let rule = Rule::new(Evidence::SIGNAL_FRAME, at(120).load(), at(128).load());
        rule.recover_saved(LONG_COLUMNS, at(0), 8)
    } else {
        // Four selectors, then di, si, bp, sp, bx, dx, cx, ax, the trap's number and code, and ip.
        let rule = Rule::new(Evidence::SIGNAL_FRAME, at(28).load(), at(56).load());
        rule.recover_saved((0..8).rev(), at(16), 4)
    }
}

/// The i386 signal frames, recognised by their contents, for a return into a vdso that is not at
/// hand.
pub fn guarded_i386_frames(site: &Site) -> Vec<Rule> {
    // The user code and stack selectors of a 64-bit kernel, and of a 32-bit one.
    const SELECTORS: [(i64, i64); 2] = [(0x23, 0x2b), (0x73, 0x7b)];
    let contexts: &[i64] = if site.interrupted { &[160, 4, 0] } else { &[160, 4] };
    let word = |offset| Value::register(PROTECTED.sp).plus(offset).load();
    let guarded = |context: i64| {
        SELECTORS.map(|(code, stack)| {
            frame(&PROTECTED, context)
                .only_if(word(context + 60), Value::constant(code), 0xffff)
                .only_if(word(context + 72), Value::constant(stack), 0xffff)
                // The kernel saves the stack pointer twice.
                .only_if(word(context + 28), word(context + 68), 0xffff_ffff)
        })
    };
    contexts.iter().copied().flat_map(guarded).collect()
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    if Mode::of(abi).is_long() {
        // x32 has 32-bit fields before the registers.
        let first = if abi.elf.is_64 { 40 } else { 24 };
        let context = UcontextLayout::new(8, first + 128).with(first, LONG_COLUMNS);
        context.with(first + 120, [LONG.sp, LONG.ip])
    } else {
        let first = 20;
        let context = UcontextLayout::new(4, first + 56).with(first + 16, (0..8).rev());
        context.with(first + 56, [PROTECTED.ip])
    }
}
