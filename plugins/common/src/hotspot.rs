//! The two ways in which HotSpot's ports link their frames, on 64-bit machines.

use xunwind_plugin_api::{Column, Evidence, HotSpotFrames, RNone, RVec, Rule, Value};

/// Java code preserves no register for its caller.
fn rule(cfa: Value, return_address: Value) -> Rule {
    Rule::new(Evidence::FRAME_CHAIN, cfa, return_address).losing_others()
}

/// Every frame starts with its caller's frame pointer and its return address. Only an interpreted one
/// points its own frame pointer there, and has its caller's stack pointer just below.
pub fn with_frame_records(
    sp: Column,
    fp: Column,
    bcp_slot: i8,
    bcp_column: Column,
) -> HotSpotFrames {
    let base = Value::register(fp);
    let by_record = |cfa| rule(cfa, base.plus(8).load()).recover(fp, base.load());
    HotSpotFrames {
        frame_base: base,
        method_slot: -3,
        bcp_slot,
        bcp_column,
        last_sp_slot: RNone,
        interpreted: by_record(base.plus(-8).load()),
        compiled: rule(Value::register(sp), Value::at_cfa(-8)).recover(fp, Value::at_cfa(-16)),
        call_stub: by_record(base.plus(16)),
        without_frame: RVec::new(),
    }
}

/// Every frame starts with its caller's stack pointer, and has its return address `return_offset`
/// bytes into its caller's frame. An interpreted frame has its state just below that frame.
pub fn with_back_chain(
    sp: Column,
    link: Column,
    return_offset: i64,
    bcp_column: Column,
) -> HotSpotFrames {
    let base = Value::register(sp).load();
    let by_chain = rule(base, Value::at_cfa(return_offset));
    HotSpotFrames {
        frame_base: base,
        method_slot: -13,
        bcp_slot: -8,
        bcp_column,
        last_sp_slot: RNone,
        interpreted: by_chain.clone(),
        compiled: by_chain.clone(),
        call_stub: by_chain,
        without_frame: vec![without_frame(Value::register(sp), Value::register(link))].into(),
    }
}

/// An entry of [`HotSpotFrames::without_frame`] that leaves the frame pointer as it is.
pub fn without_frame(caller_sp: Value, return_address: Value) -> Rule {
    Rule::new(Evidence::STUB, caller_sp, return_address)
}
