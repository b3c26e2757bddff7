//! Reading a sample's call chain, in which markers separate the kernel's part from the user's.

use super::event::Event;
use super::extension::{self, Extension};
use super::sample::{Sample, marker};
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{ChainKind, KernelFrame, Mode, RecordedChain};
use xunwind_model::stop::Stop;
use xunwind_model::wire::Words;

/// The default of `kernel.perf_event_max_stack`, which a recording does not state.
const USUAL_MAX_STACK: usize = 127;

/// Refills `chain`. `deferred` is a user chain that came in a later record.
#[inline]
pub fn read(sample: &Sample<'_>, event: &Event, deferred: Words<'_>, chain: &mut RecordedChain) {
    chain.kernel.clear();
    chain.user.clear();
    // The marker of a deferred chain is followed by a cookie.
    let own = sample.chain.iter().take_while(|&entry| entry != marker::USER_DEFERRED);
    let (mut mode, mut is_interrupted) = (sample.mode, true);
    for entry in own.chain([marker::USER]).chain(deferred.iter()) {
        match entry {
            0 => {}
            marker::FIRST.. if !chain.user.is_empty() => {}
            marker::KERNEL => (mode, is_interrupted) = (Mode::Kernel, true),
            marker::USER => mode = Mode::User,
            marker::FIRST.. => (mode, is_interrupted) = (Mode::Elsewhere, true),
            _ if mode == Mode::User => chain.user.push(ProcessAddress(entry)),
            _ => {
                chain.kernel.push(KernelFrame {
                    mode,
                    address: ProcessAddress(entry),
                    is_interrupted,
                });
                is_interrupted = false;
            }
        }
    }
    chain.interrupted_at = chain.user.first().copied().filter(|first| Some(first.0) != sample.ip);
    let is_from_kernel = event.has_stacks() && !event.has_unwound_chains();
    let limit = if event.max_stack == 0 { USUAL_MAX_STACK } else { event.max_stack.into() };
    let is_cut = is_from_kernel && chain.kernel.len() + chain.user.len() >= limit;
    chain.stop = match Extension::of(event) {
        Some(_) => extension::stop_in(sample.misc),
        None if is_cut => Stop::ChainLimit,
        None => Stop::AsRecorded,
    };
    chain.kind = if is_from_kernel { ChainKind::ReturnAddresses } else { ChainKind::Calls };
    add_sampled_address(sample, chain);
    if is_from_kernel && event.has_branch_call_stack() && !chain.user.is_empty() {
        chain.user.truncate(1);
        chain.user.extend(sample.branches.iter().step_by(3).map(ProcessAddress));
        chain.kind = ChainKind::Calls;
    }
}

/// Refills `chain` with the sampled instruction alone.
#[inline]
pub fn read_sampled_address(sample: &Sample<'_>, event: &Event, chain: &mut RecordedChain) {
    chain.kernel.clear();
    chain.user.clear();
    chain.interrupted_at = None;
    (chain.kind, chain.stop) = (ChainKind::Calls, Stop::AsRecorded);
    if let stop @ Stop::Unsampled(_) = extension::stop_in(sample.misc)
        && Extension::of(event).is_some()
    {
        chain.stop = stop;
    }
    add_sampled_address(sample, chain);
}

/// A chain starts with the sampled instruction, unless its mode was left out of the chain.
#[inline]
fn add_sampled_address(sample: &Sample<'_>, chain: &mut RecordedChain) {
    let Some(address) = sample.ip.map(ProcessAddress) else { return };
    match sample.mode {
        Mode::User if chain.user.is_empty() => chain.user.push(address),
        Mode::User => {}
        mode if chain.kernel.is_empty() => {
            chain.kernel.push(KernelFrame { mode, address, is_interrupted: true });
        }
        _ => {}
    }
}
