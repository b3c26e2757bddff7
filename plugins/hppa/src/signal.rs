//! The signal trampoline and its frame.

use crate::facts::PSW_NULLIFY;
use crate::sheet::{IAOQ, SP};
use xunwind_plugin_api::{Evidence, Image, Rule, Site, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `ldi 0,r25; ldi 173,r20; be,l 0x100(sr2,r0); nop`. A second copy, for a signal that has
/// interrupted a system call, starts with `ldi 1,r25`.
const TRAMPOLINE: [Pattern; 4] = [
    Pattern::word(0x3419_0000).ignoring(2),
    Pattern::word(0x3414_015a),
    Pattern::word(0xe400_8200),
    Pattern::word(0x0800_0240),
];

/// Offsets in the `sigcontext`.
const REGISTERS: i64 = 4;
const QUEUE: i64 = 400;

/// The rules at a site in the trampoline. If the interrupted instruction was to be nullified, the
/// thread goes on at the back of the queue.
pub fn rules(image: &Image<'_>, site: &Site) -> Option<[Rule; 2]> {
    trampoline::position(image, site, &TRAMPOLINE, ByteOrder::Big)?;
    let context = Value::register(SP).plus(context_offset(image, site)?);
    let register = |number: i64| context.plus(REGISTERS + 4 * number);
    let resuming_at = |offset| {
        let pc = context.plus(offset).load();
        Rule::new(Evidence::SIGNAL_FRAME, register(SP.into()).load(), pc)
            .recover_saved(1..32, register(1), 4)
            .recover(IAOQ, pc)
    };
    let (status, all) = (register(0).load(), Value::constant(-1));
    Some([resuming_at(QUEUE + 4).only_if(status, all, PSW_NULLIFY), resuming_at(QUEUE)])
}

/// From the stack pointer with which a handler starts to the `sigcontext`. It differs between
/// kernels, so the vdso states it, at the last multiple of 64 bytes before the trampoline.
fn context_offset(image: &Image<'_>, site: &Site) -> Option<i64> {
    let stated = image.uint_at(site.address & !63, 4).map(|word| i64::from(word as i32));
    stated.filter(|offset| (-4096..-QUEUE).contains(offset))
}
