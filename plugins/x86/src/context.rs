//! The code of glibc that a coroutine returns to, which passes `uc_link` to `setcontext`.

use crate::sheet::PROTECTED;
use xunwind_plugin_api::{Abi, Column, Image, Rule, Site, Value};
use xunwind_plugin_common::context::{Saved, resume};

const BX: Column = 3;
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `mov rsp, rbx; mov rdi, [rsp]`
const LONG_EXIT: &[u8] = &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24];
/// `lea esp, [esp + 4 * ebx]; cmp dword [esp], 0`
const PROTECTED_EXIT: &[u8] = &[0x8d, 0x24, 0x9c, 0x83, 0x3c, 0x24, 0x00];
const MAX_ARGUMENTS: i64 = 8;

pub fn rules(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
    let code = image.bytes_at(site.address).as_slice();
    if abi.elf.is_64 && code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(LONG_EXIT) {
        let offset_of = &|column| match column {
            BX => 128,
            6 => 120,
            // r12 to r15
            _ => 72 + 8 * (i64::from(column) - 12),
        };
        let saved = Saved { return_address: 168, sp: 160, offset_of };
        return vec![suspended(abi, Value::register(BX).load(), &saved)];
    }
    if abi.register_size != 4 || !code.starts_with(PROTECTED_EXIT) {
        return Vec::new();
    }
    // ebp, esi and edi lie in the reverse of their order.
    let offset_of = &|column| if column == BX { 52 } else { 44 - 4 * (i64::from(column) - 5) };
    // The link lies above the coroutine's arguments, which ebx counts.
    let with_arguments = |count| {
        let link = Value::register(PROTECTED.sp).plus(4 * count).load();
        let rule = suspended(abi, link, &Saved { return_address: 76, sp: 48, offset_of });
        rule.only_if(Value::register(BX), Value::constant(count), !0)
    };
    (0..=MAX_ARGUMENTS).map(with_arguments).collect()
}

/// While a context waits in `swapcontext`, that call's return address is still on its stack.
fn suspended(abi: &Abi, link: Value, saved: &Saved<'_>) -> Rule {
    let pushed = Value::at_cfa(-i64::from(abi.register_size));
    resume(abi, link, saved).only_if(pushed, link.plus(saved.return_address).load(), !0)
}
