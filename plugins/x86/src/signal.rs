//! Signal trampolines and the frames that the kernel builds for them.

use crate::sheet::{LONG, Mode, PROTECTED};
use xunwind_plugin_api::{Evidence, Image, Rule, Site, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `endbr64` or `endbr32`.
const LANDING_PAD: Pattern = Pattern::word(0xfa1e_0ff3).ignoring(0x0100_0000);

/// A trampoline's code, and for each place in it the offset from the stack pointer to the saved
/// registers. The last place is where a sample inside the system call stands.
struct Trampoline {
    code: &'static [u8],
    places: &'static [(u64, i64)],
}

const LONG_TRAMPOLINES: &[Trampoline] = &[
    // mov rax, 15; syscall
    Trampoline { code: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", places: &[(0, 40), (7, 40), (9, 40)] },
    // mov eax, 15; syscall
    Trampoline { code: b"\xb8\x0f\0\0\0\x0f\x05", places: &[(0, 40), (5, 40), (7, 40)] },
    // x32 has its own system call, and 32-bit fields before the registers.
    Trampoline {
        code: b"\x48\xc7\xc0\x01\x02\0\x40\x0f\x05",
        places: &[(0, 24), (7, 24), (9, 24)],
    },
    Trampoline { code: b"\xb8\x01\x02\0\x40\x0f\x05", places: &[(0, 24), (5, 24), (7, 24)] },
];

const PROTECTED_TRAMPOLINES: &[Trampoline] = &[
    // pop eax; mov eax, 119; int 0x80
    Trampoline { code: b"\x58\xb8\x77\0\0\0\xcd\x80", places: &[(0, 4), (1, 0), (6, 0), (8, 0)] },
    // mov eax, 173; int 0x80
    Trampoline { code: b"\xb8\xad\0\0\0\xcd\x80", places: &[(0, 160), (5, 160), (7, 160)] },
];

/// The rule at a site in a trampoline.
pub fn rule(mode: &Mode, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let site = &trampoline::past_landing_pad(image, site, LANDING_PAD, ByteOrder::Little);
    let trampolines = if mode.is_long() { LONG_TRAMPOLINES } else { PROTECTED_TRAMPOLINES };
    trampolines.iter().find_map(|Trampoline { code, places }| {
        let places = if site.interrupted { places } else { &places[..1] };
        let &(into, context) = places
            .iter()
            .find(|(into, _)| image.bytes_at(site.address.wrapping_sub(*into)).starts_with(code))?;
        let next_function = || {
            image.function_at(site.address).into_option().is_some_and(|f| f.start == site.address)
        };
        (into < code.len() as u64 || !next_function()).then(|| frame(mode, context))
    })
}

/// The rule of a signal frame whose `struct sigcontext` lies at `context` from the stack pointer.
fn frame(mode: &Mode, context: i64) -> Rule {
    let at = |offset| Value::register(mode.sp).plus(context + offset);
    if mode.is_long() {
        let columns = (8..=15).chain([5, 4, LONG.bp, 3, 1, 0, 2]);
        Rule::new(Evidence::SIGNAL_FRAME, at(120).load(), at(128).load()).recover_saved(
            columns,
            at(0),
            8,
        )
    } else {
        Rule::new(Evidence::SIGNAL_FRAME, at(28).load(), at(56).load()).recover_saved(
            (0..8).rev(),
            at(16),
            4,
        )
    }
}

/// The i386 signal frames, told by their contents, for a return into a vdso that is not at hand.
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
