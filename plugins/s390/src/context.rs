//! The code of glibc that a coroutine returns to, which passes `uc_link` to `setcontext`.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Value};
use xunwind_plugin_common::context::{Saved, resume};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, matches};

/// `basr %r14, %r7`, which has called the coroutine, and `ltgr %r8, %r8`.
const EXIT: [Pattern; 2] = [Pattern::half(0x0de7), Pattern::word(0xb902_0088)];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let offset_of = &|column| 56 + 8 * i64::from(column);
    let saved = Saved { return_address: offset_of(14), sp: offset_of(15), offset_of };
    let is_exit = matches(image, site.address.wrapping_sub(2), &EXIT, ByteOrder::Big);
    is_exit.then(|| resume(abi, Value::register(8), &saved))
}
