//! The code of glibc that a coroutine returns to, which passes `uc_link` to `setcontext`.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Value};
use xunwind_plugin_common::context::{Saved, resume};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, matches};

/// `movs r0, r4; bne`
const EXIT: [Pattern; 2] =
    [Pattern::word(0xe1b0_0004), Pattern::word(0x1a00_0000).ignoring(0x00ff_ffff)];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let offset_of = &|column| 32 + 4 * i64::from(column);
    let saved = Saved { return_address: offset_of(14), sp: offset_of(13), offset_of };
    matches(image, site.address, &EXIT, ByteOrder::Little)
        .then(|| resume(abi, Value::register(4), &saved))
}
