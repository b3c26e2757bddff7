//! The code of glibc that a coroutine returns to, which passes `uc_link` to `setcontext`.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Value};
use xunwind_plugin_common::context::{Saved, resume};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, matches};

/// `mov x0, x19; cbnz x0`
const EXIT: [Pattern; 2] =
    [Pattern::word(0xaa13_03e0), Pattern::word(0xb500_0000).ignoring(0x00ff_ffe0)];

pub fn rules(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
    // A `nop` or a `bti` may come first.
    let is_exit =
        |skipped| matches(image, site.address.wrapping_add(skipped), &EXIT, ByteOrder::Little);
    if !is_exit(0) && !is_exit(4) {
        return Vec::new();
    }
    let offset_of = &|column| 184 + 8 * i64::from(column);
    // A `swapcontext` that suits BTI has its own label in x30, and its return address in x1.
    let saved = |column| Saved { return_address: offset_of(column), sp: offset_of(31), offset_of };
    [30, 1].map(|column| resume(abi, Value::register(19), &saved(column))).into()
}
