//! HotSpot's frames on x86-64.

use xunwind_plugin_api::{Column, HotSpotFrames, RSome, Value};
use xunwind_plugin_common::hotspot::{with_frame_records, without_frame};

const RAX: Column = 0;
const RBX: Column = 3;
const RBP: Column = 6;
const RSP: Column = 7;
const R13: Column = 13;

pub fn frames() -> HotSpotFrames {
    let [rax, rbx, rbp, rsp, r13] = [RAX, RBX, RBP, RSP, R13].map(Value::register);
    let (on_top, below_top) = (rsp.load(), rsp.plus(8).load());
    let without_frame = vec![
        without_frame(rsp.plus(8), on_top),
        // An adapter and the interpreter's entry get the caller's stack pointer in r13. They hold the
        // return address in rax while they make room for arguments and locals.
        without_frame(r13, on_top),
        without_frame(r13, rax),
        without_frame(rsp, rax),
        without_frame(r13, below_top).only_if(on_top, rbp, u64::MAX),
        without_frame(r13, below_top).only_if(rsp, rbp, u64::MAX).recover(RBP, on_top),
        // The interpreter returns with that stack pointer in rbx, and pops the return address into r13.
        without_frame(rbx, on_top),
        without_frame(rbx, r13),
    ];
    HotSpotFrames {
        last_sp_slot: RSome(-2),
        without_frame: without_frame.into(),
        ..with_frame_records(RSP, RBP, -8, R13)
    }
}
