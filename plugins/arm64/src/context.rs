//! The code of glibc that a coroutine returns to, which passes `uc_link` to `setcontext`.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Value};
use xunwind_plugin_common::context::{Saved, resume};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, matches};

/// `mov x0, x19; cbnz x0`
const EXIT: [Pattern; 2] =
    [Pattern::word(0xaa13_03e0), Pattern::word(0xb500_0000).ignoring(0x00ff_ffe0)];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let offset_of = &|column| 184 + 8 * i64::from(column);
    let saved = Saved { return_address: offset_of(30), sp: offset_of(31), offset_of };
    // A `nop` or a `bti` may come first.
    let is_exit = [0, 4].iter().any(|skipped| {
        matches(image, site.address.wrapping_add(*skipped), &EXIT, ByteOrder::Little)
    });
    is_exit.then(|| resume(abi, Value::register(19), &saved))
}
